"""Checksums of elements, which are the same in every process.

Whatever may differ between two processes that have the same data is left out: the order of a dict's
keys, addresses, and the inside of a client or a lock that an object refers to.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from itertools import islice
from math import prod
from numbers import Number
from operator import itemgetter
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID
from zlib import crc32

import msgspec

from datafun.values.chunks import chunks
from datafun.values.hashes import object_parts
from datafun.values.objects import instance_attributes, is_plain_object, package_of
from datafun.values.records import as_record
from datafun.values.snapshots import IMMUTABLE

_CHUNK = 1024
_DEEPEST = 20
#: A table or a column has one of these.
_OF_TABLES = "iloc", "tolist", "to_pylist"
_SHOWN_AS_TEXT = str | bytes | Number | date | time | timedelta | PurePath | range
#: An attribute may lead to what all elements share, so only this much of each is looked at.
_MOST_VALUES = 1000
_MOST_CELLS = 1_000_000


def _stand_in(value: Any) -> Any:
    """Give plain data in the place of a value that msgspec does not know."""
    kind = type(value)
    package = package_of(kind)
    if package == "torch" and hasattr(kind, "detach"):
        with suppress(TypeError, RuntimeError):  # it is on a GPU, or NumPy lacks its type
            return _array_content(value.detach().numpy())
    if package == "numpy" and hasattr(kind, "tobytes"):
        return _array_content(value)
    if isinstance(value, _SHOWN_AS_TEXT):
        return str(value)
    if package in ("pandas", "pyarrow") and any(hasattr(kind, name) for name in _OF_TABLES):
        return object_parts(value)
    if (record := as_record(value)) is not None:
        return record
    if isinstance(value, Sequence):  # such as a database driver's row
        return list(value)
    if _is_xml(value):
        children = [(child, child.tail) for child in value]
        return value.tag, dict(value.attrib), value.text, children
    if isinstance(value, type | ModuleType | FunctionType):
        return kind.__name__
    attributes = _data_attributes(value).items()
    return kind.__name__, {name: _Excerpt(value).of(held) for name, held in attributes}


def _is_xml(value: Any) -> bool:
    return package_of(type(value)) in ("xml", "lxml") and hasattr(value, "attrib")


def _data_attributes(thing: Any) -> dict[str, Any]:
    """Leave out a cached `hash()`, which differs between processes."""
    return {
        name: value
        for name, value in instance_attributes(thing).items()
        if not (name.startswith("_") and name.endswith("hash") and isinstance(value, int | None))
    }


class _Excerpt:
    """Takes a bounded part of the data in one attribute, the same part in every process."""

    def __init__(self, owner: Any) -> None:
        self._package = package_of(type(owner))
        self._seen = {id(owner)}
        self._room = _MOST_VALUES

    def of(self, value: Any, depth: int = _DEEPEST) -> Any:
        kind = type(value)
        if kind in IMMUTABLE or isinstance(value, _SHOWN_AS_TEXT | Enum | UUID | bytearray):
            return value
        if package_of(kind) in ("numpy", "torch", "pandas") and hasattr(kind, "shape"):
            return value if prod(value.shape) <= _MOST_CELLS else list(value.shape)
        if _is_xml(value):
            return value
        if not depth or id(value) in self._seen:
            return kind.__name__
        if isinstance(value, list | tuple | deque):
            items = list(islice(value, self._room))
            self._room -= len(items)
            return len(value), [self.of(item, depth - 1) for item in items]
        if isinstance(value, dict | set | frozenset):
            return self._of_unordered(value, depth)
        fields = self._fields_of(value)
        if fields is None:
            return kind.__name__
        self._seen.add(id(value))
        return self._of_unordered(fields, depth)

    def _fields_of(self, value: Any) -> dict[str, Any] | None:
        """Give `None` for an object of another library, such as a connection."""
        if isinstance(value, type | ModuleType | FunctionType):
            return None
        if not isinstance(value, Mapping) and (record := as_record(value)) is not None:
            return record
        if is_plain_object(value) or package_of(type(value)) == self._package:
            return _data_attributes(value)
        return None

    def _of_unordered(self, value: Any, depth: int) -> Any:
        if len(value) > self._room:
            return len(value)
        self._room -= len(value)
        if not isinstance(value, dict):
            return sorted(map(_key_text, value))
        pairs = sorted(((_key_text(key), item) for key, item in value.items()), key=itemgetter(0))
        return [(key, self.of(item, depth - 1)) for key, item in pairs]


def _key_text(key: Any) -> str:
    """Write a dict's key or a set's item without following it to other objects."""
    if type(key) is str:
        return key
    if isinstance(key, tuple):
        return repr(list(map(_key_text, key)))
    if isinstance(key, _SHOWN_AS_TEXT | Enum | UUID):
        return str(key)
    return type(key).__name__


def _array_content(array: Any) -> Any:
    if array.dtype.kind in "OVT":  # its bytes hold addresses or padding
        return array.tolist()
    return array.shape, crc32(array.tobytes())


_pack = msgspec.msgpack.Encoder(enc_hook=_stand_in, order="deterministic").encode


def packed(value: Any, depth: int = _DEEPEST) -> bytes:
    """Give bytes that stand for any value's content."""
    try:
        return _pack(value)
    except RecursionError:  # it holds itself
        return b""
    except Exception:  # such as for keys that are not text, a huge integer or a lone surrogate
        return _packed_by_parts(value, depth - 1) if depth else b""


def _packed_by_parts(value: Any, depth: int) -> bytes:
    if isinstance(value, list | tuple):
        return _pack([packed(item, depth) for item in value])
    if isinstance(value, Mapping):
        return _pack(sorted(packed(pair, depth) for pair in value.items()))
    if isinstance(value, Set):
        return _pack(sorted(packed(item, depth) for item in value))
    if isinstance(value, int):
        return hex(value).encode()
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    record = as_record(value)
    return b"" if record is None else packed(record, depth)


def checksum_of_all(elements: Any) -> int:
    """Give the checksum of a collection that holds its elements."""
    parts: Iterable[Any]
    if isinstance(elements, range):
        parts = [elements]
    elif isinstance(elements, list | tuple) or hasattr(elements, "dtype"):
        parts = (elements[at : at + _CHUNK] for at in range(0, len(elements), _CHUNK))
    else:
        parts = chunks(elements, _CHUNK)
    checksum = 0
    for part in parts:
        checksum = crc32(packed(part), checksum)
    return checksum
