"""A key as text that is the same in every process and release."""

from collections.abc import Mapping, Set
from datetime import UTC, date, datetime, time
from decimal import Decimal
from json.encoder import encode_basestring_ascii
from math import isfinite
from typing import Any
from uuid import UUID

from datafun.util.nan import is_nan


def canonical(key: Any) -> str:
    """One text for all keys that are equal. Splits and job stores depend on it."""
    if isinstance(key, str):
        return encode_basestring_ascii(key)
    if key is None:
        return "null"
    if isinstance(key, int):
        return str(int(key))
    if isinstance(key, float | Decimal):
        if is_nan(key):
            return "nan"
        return str(int(key)) if isfinite(key) and key == int(key) else repr(float(key))
    # Plain loops take one frame for each level, so the deepest JSON fits on the stack.
    parts = []
    if isinstance(key, list | tuple):
        for item in key:
            parts.append(canonical(item))
        return f"[{','.join(parts)}]"
    if isinstance(key, Mapping):
        for name, item in key.items():
            parts.append(f"{canonical(name)}:{canonical(item)}")
        return "{" + ",".join(sorted(parts)) + "}"
    if isinstance(key, Set):
        return f"[{','.join(sorted(map(canonical, key)))}]"
    if isinstance(key, date | time):
        zoned = isinstance(key, datetime) and key.tzinfo
        return f'"{(key.astimezone(UTC) if zoned else key).isoformat()}"'  # type: ignore[union-attr]
    if isinstance(key, bytes | bytearray | UUID):
        return f'"{key if isinstance(key, UUID) else key.hex()}"'
    # NumPy. A long double has no Python form, and gives itself.
    if hasattr(key, "tolist") and type(plain := key.tolist()) is not type(key):
        return canonical(plain)
    if is_nan(key):  # last, as the two kinds of NaT have had texts of their own
        return "nan"
    raise TypeError(
        f"A {type(key).__name__} is not the same key in every process. "
        "Give by= (in a job, key) values that are text, numbers, dates, lists or dicts."
    )
