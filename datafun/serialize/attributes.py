"""The plain attributes of a user's node or config, as a checkpoint can store and compare them."""

import re
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

from datafun.serialize.digest import digest

#: Credentials may change before a resume, and even a hash of one is kept out of checkpoints.
_SECRET = re.compile(r"(?i)passw|secret|token|credential|auth|header|(api|access|private)_?key")
_DEEPEST = 8


class _NotPlainError(Exception):
    """A function, a client or a model, which may differ between two runs that agree."""


def plain_attributes(thing: object) -> dict[str, Any]:
    """Numbers stay as they are, for messages. Other values are hashed, as they may be private."""
    found = {}
    for name, value in _attributes(thing).items():
        if value is None or type(value) in (bool, int, float):
            found[name] = value if value == value else "nan"
        elif not _SECRET.search(name):
            try:
                found[name] = digest(_plain(value, _DEEPEST))
            except _NotPlainError:
                continue
    return found


def _attributes(thing: object) -> dict[str, Any]:
    if is_dataclass(thing):
        names = [each.name for each in fields(thing) if each.init and each.compare and each.repr]
    else:
        names = [name for name in getattr(thing, "__dict__", ()) if not name.startswith("_")]
    return {name: getattr(thing, name, None) for name in names}


def _plain(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes | date | time | timedelta | Decimal | PurePath | Enum):
        return str(value)
    if not depth:
        raise _NotPlainError
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, Set):
        return sorted(repr(_plain(item, depth - 1)) for item in value)
    if isinstance(value, Mapping):
        return sorted(repr(_plain(pair, depth - 1)) for pair in value.items())
    if is_dataclass(value) and not isinstance(value, type):
        return plain_attributes(value)
    raise _NotPlainError
