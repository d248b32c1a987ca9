"""A key as text that is the same in every process and release."""

from collections.abc import Mapping, Set
from datetime import UTC, date, datetime, time
from decimal import Decimal
from json.encoder import encode_basestring_ascii
from math import isfinite
from typing import Any
from uuid import UUID


def canonical(key: Any) -> str:
    """One text for all keys that are equal. Splits and job stores depend on it."""
    if isinstance(key, str):
        return encode_basestring_ascii(key)
    if key is None:
        return "null"
    if isinstance(key, int):
        return str(int(key))
    if isinstance(key, float | Decimal):
        return str(int(key)) if isfinite(key) and key == int(key) else repr(float(key))
    if isinstance(key, list | tuple):
        return f"[{','.join(map(canonical, key))}]"
    if isinstance(key, Mapping):
        return (
            "{" + ",".join(sorted(f"{canonical(k)}:{canonical(v)}" for k, v in key.items())) + "}"
        )
    if isinstance(key, Set):
        return f"[{','.join(sorted(map(canonical, key)))}]"
    if isinstance(key, date | time):
        zoned = isinstance(key, datetime) and key.tzinfo
        return f'"{(key.astimezone(UTC) if zoned else key).isoformat()}"'  # type: ignore[union-attr]
    if isinstance(key, bytes | bytearray | UUID):
        return f'"{key if isinstance(key, UUID) else key.hex()}"'
    if hasattr(key, "tolist"):  # NumPy
        return canonical(key.tolist())
    raise TypeError(
        f"A {type(key).__name__} is not the same key in every process. "
        "Give by= (in a job, key) values that are text, numbers, dates, lists or dicts."
    )
