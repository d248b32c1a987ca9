"""The keys of `join` and `merge`: which can match, and which kinds can never be equal."""

from collections.abc import Iterable, Mapping, Set
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from numbers import Number
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

from datafun.values.arrays import is_tensor_type
from datafun.values.keys import PLAIN_KEYS, settled
from datafun.values.nan import is_nan

#: A kind's name in messages, or the kinds of a tuple's parts. `None` may equal anything.
KeyKind: TypeAlias = "str | tuple[KeyKind, ...] | None"

#: The packages whose `__eq__` methods are known to keep to the kinds below.
_KNOWN_PACKAGES = frozenset(
    {"builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "uuid"}
    | {"numpy", "pandas"}
)
_NUMPY_KINDS = {
    "bool": "numbers",
    "bool_": "numbers",
    "datetime64": "NumPy datetimes",
    "timedelta64": "NumPy durations",
}
_KINDS: dict[Any, str] = {
    str: "text",
    Number: "numbers",
    bytes | bytearray | memoryview: "bytes",
    datetime: "datetimes",
    date: "dates",
    time: "times",
    timedelta: "durations",
    UUID: "UUIDs",
    PurePath: "paths",
    tuple: "tuples",
    list: "lists",
    Mapping: "dicts",
    Set: "sets",
}
#: A NumPy day equals its date, but does not hash as one.
_OVERLAPS = {
    ("NumPy datetimes", "naive datetimes"),
    ("NumPy durations", "durations"),
    ("NumPy durations", "numbers"),
}
_DEEPEST = 8


@lru_cache(maxsize=1024)
def kind_of_type(cls: type) -> str | None:
    if is_tensor_type(cls):  # only a scalar is taken as a key
        return "numbers"
    comparer = next(base for base in cls.__mro__ if "__eq__" in vars(base))
    if comparer is object:
        return f"{cls.__name__} objects"
    package = comparer.__module__.partition(".")[0]
    if package not in _KNOWN_PACKAGES:
        return None
    if package == "numpy" and cls.__name__ in _NUMPY_KINDS:
        return _NUMPY_KINDS[cls.__name__]
    return next((kind for base, kind in _KINDS.items() if issubclass(cls, base)), None)


def kind_of(key: Any, depth: int = 0) -> KeyKind:
    cls: type = type(key)
    kind = kind_of_type(cls)
    if kind == "tuples":
        if depth >= _DEEPEST:
            return None
        return tuple([kind_of(part, depth + 1) for part in key])
    if kind in ("datetimes", "times"):
        return f"naive {kind}" if key.utcoffset() is None else f"aware {kind}"
    return kind


def may_equal(one: KeyKind, other: KeyKind) -> bool:
    if one is None or other is None:
        return True
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(may_equal, one, other))
    return one == other or (one, other) in _OVERLAPS or (other, one) in _OVERLAPS


def is_text_against_numbers(one: KeyKind, other: KeyKind) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return any(map(is_text_against_numbers, one, other))
    return {one, other} == {"text", "numbers"}


def named(kinds: Iterable[KeyKind]) -> str:
    return " or ".join(sorted(map(_name, kinds)))


def _name(kind: KeyKind) -> str:
    if isinstance(kind, tuple):
        return f"tuples of ({', '.join(map(_name, kind))})"
    return kind or "objects"


def matchable(key: Any, blanks_match: bool = False) -> Any:
    """Make a key fit for a table, or give `None` if it can match nothing: `None`, NaN or ""."""
    parts = key if type(key) is tuple else (key,)
    if PLAIN_KEYS.issuperset(map(type, parts)):
        return key if blanks_match or "" not in parts else None
    if any(part is None or is_nan(part) for part in parts):
        return None
    if not blanks_match and any(isinstance(part, str) and not part for part in parts):
        return None
    return settled(key)
