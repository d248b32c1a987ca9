"""Checksums of elements, which are the same in every process.

Whatever may differ between two processes that have the same data is left out: the order of a dict's
keys, and all of an unknown object but its class's name and its public numbers, texts and times.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, time, timedelta
from numbers import Number
from pathlib import PurePath
from typing import Any
from zlib import crc32

import msgspec

from datafun.values.chunks import chunks
from datafun.values.hashes import object_parts
from datafun.values.records import as_record
from datafun.values.snapshots import IMMUTABLE

_CHUNK = 1024
_DEEPEST = 20
#: A table or a column has one of these.
_OF_TABLES = "iloc", "tolist", "to_pylist"
_SHOWN_AS_TEXT = str | bytes | Number | date | time | timedelta | PurePath | range


def _stand_in(value: Any) -> Any:
    """Give plain data in the place of a value that msgspec does not know."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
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
    return kind.__name__, _public_values(value)


def _public_values(thing: Any) -> dict[str, Any]:
    attributes = getattr(thing, "__dict__", {})
    return {
        name: value
        for name, value in attributes.items()
        if type(value) in IMMUTABLE and not name.startswith("_")
    }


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
