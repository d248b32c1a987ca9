"""The attributes of a user's node or config, as a checkpoint can store and compare them."""

import re
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

from datafun.values.hashes import digest

#: Credentials may change before a resume, and even a hash of one is kept out of checkpoints.
_SECRET = re.compile(
    r"(?i).*(passw(or)?d|secret|credential).*|(.*_)?(auth|authorization|auth_headers)"
    r"|token|(.*_)?(api|access|private|auth|bearer|refresh|session|hf)_?(key|token)"
)
_WRITTEN_OUT = bytes | date | time | timedelta | Decimal | PurePath | Enum | range
_DEEPEST = 8


def plain_attributes(thing: object) -> dict[str, Any]:
    """Give an object's attributes in the form in which a checkpoint stores them.

    Numbers stay as they are, for messages. Other values are hashed, as they may be private. The
    attributes of another object among them, such as a client, go under dotted names.
    """
    found = {}
    for name, value in _attributes(thing).items():
        found[name] = _stored(value)
        if not callable(value) and not is_dataclass(value) and _plain(value, 1) is _OPAQUE:
            found |= {f"{name}.{inner}": _stored(v) for inner, v in _attributes(value).items()}
    return found


def _attributes(thing: object) -> dict[str, Any]:
    if is_dataclass(thing):
        names = [each.name for each in fields(thing) if each.init and each.compare and each.repr]
    else:
        names = [name for name in getattr(thing, "__dict__", ()) if not name.startswith("_")]
    return {name: getattr(thing, name, None) for name in names if not _SECRET.fullmatch(name)}


def _stored(value: Any) -> Any:
    plain = _plain(value, _DEEPEST)
    return plain if isinstance(plain, int | float | None) else digest(plain)


#: Stands for a function, a client or a model, which may differ between two runs that agree.
_OPAQUE = "<an object>"


def _plain(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, _WRITTEN_OUT | str):
        return str(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if value == value else "nan"
    if isinstance(value, re.Pattern):
        return [repr(value.pattern), value.flags]
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, sha256(value.tobytes()).hexdigest()]
    if not depth:
        return _OPAQUE
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, Set):
        return sorted(repr(_plain(item, depth - 1)) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        value = _attributes(value)
    if isinstance(value, Mapping):
        pairs = (
            pair for pair in value.items() if not _SECRET.fullmatch(str(pair[0]).replace("-", "_"))
        )
        return sorted(repr(_plain(list(pair), depth - 1)) for pair in pairs)
    return _OPAQUE
