"""A hash that stands for a value in what is stored."""

import copyreg
import json
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from hashlib import blake2b, sha256
from json.encoder import encode_basestring_ascii
from math import isfinite
from types import FunctionType
from typing import Any
from uuid import UUID

import msgspec

from datafun.values.nan import is_nan
from datafun.values.plain_json import all_plain


def digest(value: object) -> str:
    """A short hash of JSON-like data, which can be stored where the data may be secret."""
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


_packed = msgspec.msgpack.Encoder(order="sorted").encode


def content_hash(item: Any) -> str:
    plain = plain_content_hashes([item])
    return plain[0] if plain else described_hash(item, object_parts)


def plain_content_hashes(items: list[Any]) -> list[str] | None:
    """Give each item's `content_hash` much faster, or `None` unless all are plain JSON."""
    with suppress(OverflowError, ValueError):  # a huge integer, or a lone surrogate
        if all_plain(items):
            return [blake2b(data, digest_size=12).hexdigest() for data in map(_packed, items)]
    return None


def described_hash(item: Any, parts_of: Callable[[Any], Any]) -> str:
    return blake2b(b"\xc1" + _described(item, parts_of).encode(), digest_size=12).hexdigest()


def _described(value: Any, parts_of: Callable[[Any], Any]) -> str:
    """Text that is the same for equal content of the same types, in any process."""
    # Plain loops take one frame for each level, so the deepest JSON fits on the stack.
    inner = []
    if isinstance(value, Mapping):
        for key, item in value.items():
            inner.append(f"{_described(key, parts_of)}:{_described(item, parts_of)}")
        inner.sort()
    elif isinstance(value, list | tuple | Set):
        for item in value:
            inner.append(_described(item, parts_of))
        if isinstance(value, Set):
            inner.sort()
    elif isinstance(value, str | bytes | int | float | None):
        inner = [ascii(value)]
    elif isinstance(value, type | FunctionType) or (parts := parts_of(value)) is None:
        inner = [getattr(value, "__qualname__", type(value).__name__)]
    else:
        inner = [_described(part, parts_of) for part in parts]
    return f"{type(value).__name__}({','.join(inner)})"


def object_parts(value: Any) -> list[Any] | None:
    """What an object consists of, with no trace of how it was built or lies in memory."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if hasattr(kind, "iloc") and hasattr(kind, "columns"):  # a data frame
        return [value.columns, value.index, [column.array for _, column in value.items()]]
    if hasattr(kind, "iloc") and hasattr(kind, "array"):  # a series
        return [value.name, value.index, value.array]
    if package == "pyarrow" and hasattr(kind, "column_names"):
        return [value.column_names, value.columns]
    if package == "pyarrow" and hasattr(kind, "to_pylist"):
        return [str(value.type), value.to_pylist()]
    if hasattr(value, "tolist"):
        items = value.tolist()
        # A long double has no Python form, and gives itself.
        return [str(items) if type(items) is kind else items, _array_traits(value)]
    if isinstance(value, BaseException):
        # Not by the reducer that Dask installs, which also gives an error an empty `__dict__`.
        recipe = value.__reduce_ex__(4)
        return [recipe[1], *filter(None, recipe[2:])]
    if reducer := copyreg.dispatch_table.get(kind):  # as for `str | None`, or a compiled pattern
        return pickled_parts(reducer(value))
    return pickled_parts(value.__reduce_ex__(4))


def _array_traits(array: Any) -> list[Any]:
    """What `tolist` leaves out."""
    item_type = array.format if isinstance(array, memoryview) else getattr(array, "typecode", "")
    item_type = str(getattr(array, "dtype", item_type))
    others = [getattr(array, name, None) for name in ("names", "categories", "ordered")]
    return [item_type, tuple(getattr(array, "shape", ())), others]


def pickled_parts(recipe: Any) -> list[Any] | None:
    """List the parts in what `__reduce__` gave, or give `None` if that is only a name."""
    if isinstance(recipe, str):
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]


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
        if isfinite(key) and key == int(key):
            return str(int(key))
        return repr(float(key))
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
        if isinstance(key, datetime) and key.tzinfo:
            key = key.astimezone(UTC)
        return f'"{key.isoformat()}"'
    if isinstance(key, bytes | bytearray):
        return f'"{key.hex()}"'
    if isinstance(key, UUID):
        return f'"{key}"'
    # NumPy. A long double has no Python form, and gives itself.
    if hasattr(key, "tolist") and type(plain := key.tolist()) is not type(key):
        return canonical(plain)
    if is_nan(key):  # last, as the two kinds of NaT have had texts of their own
        return "nan"
    raise TypeError(
        f"A {type(key).__name__} is not the same key in every process. "
        "Give by= (in a job, key) values that are text, numbers, dates, lists or dicts."
    )
