"""Frames: some elements of a cache as bytes, with their origins and the failures among them.

Records that share their fields are kept a column at a time. That is the fastest to read, and a
pass decodes only the columns that it uses.
"""

import pickle
import sys
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import msgspec

from datafun.engine.narrowed import BlockDecoder
from datafun.engine.partitions import RawBatch
from datafun.errors import DataError
from datafun.serialize.pickling import dumps
from datafun.serialize.plain_json import ATOMS, all_plain
from datafun.util.arrow_rows import rows_of
from datafun.util.origins import Place, Trail
from datafun.util.reprs import describe_error, shorten

_PACKED_KINDS = ATOMS | {bytes}
#: A pickle begins with this, and no packed list does.
_PICKLE = 0x80
#: Wider records are data in themselves, such as counts of words.
_MOST_COLUMNS = 512
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_sections = msgspec.msgpack.Decoder(list[memoryview]).decode


def _encoded(values: list[Any]) -> bytes:
    with suppress(OverflowError, ValueError):  # a huge integer, or a lone surrogate
        if all_plain(values, _PACKED_KINDS, depth=8):
            return _pack(values)
    return dumps(values)


def _decoded(data: memoryview) -> list[Any]:
    try:
        values: list[Any] = pickle.loads(data) if data[0] == _PICKLE else _unpack(data)
    except Exception as error:
        raise DataError(
            f"The cache holds elements that no longer load ({describe_error(error)}). If their "
            "class has moved, give the cache another version=."
        ) from error
    return values


def _shared_fields(elements: list[Any]) -> list[str] | None:
    if set(map(type, elements)) != {dict} or len(elements[0]) > _MOST_COLUMNS:
        return None
    names = list(elements[0])
    are_text = all(type(name) is str for name in names)
    return names if are_text and len(set(map(tuple, elements))) == 1 else None


def encode_frame(elements: list[Any], origins: Trail, failures: list[Any]) -> bytes:
    """`failures` are pairs: how many of the elements come before one, and its packed form."""
    names = _shared_fields(elements)
    columns = [elements] if names is None else [[row[name] for row in elements] for name in names]
    try:
        stored = list(map(_encoded, columns))
    except Exception as error:
        raise _unstorable(elements, origins, error) from error
    paths, counts, lines = [], [], array("q")
    for begin, end, path, own_lines, lines_before in origins.stretches():
        paths.append(path)
        counts.append(end - begin)
        if own_lines and lines_before:
            own_lines = list(map(lines_before().__add__, own_lines))
        lines.extend(own_lines or repeat(0, end - begin))
    head = _encoded([len(elements), names, paths, counts])
    return _pack([head, _little_endian(lines).tobytes(), _encoded(failures), *stored])


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def _unstorable(elements: list[Any], origins: Trail, error: Exception) -> DataError:
    index = next((at for at, element in enumerate(elements) if not can_store(element)), 0)
    place = f", from {Place(*origin)}" if (origin := origins[index]) else ""
    return DataError(
        f"The cache cannot keep {shorten(elements[index])}{place} on disk, as it does not pickle "
        f"({describe_error(error)}). Map it to plain values first."
    )


def can_store(value: Any) -> bool:
    try:
        dumps(value)
    except Exception:
        return False
    return True


class Frame:
    def __init__(self, data: bytes) -> None:
        self._data = data
        head, self._lines, self._failures, *self._columns = _sections(data)
        self.length, self._names, self._paths, self._counts = _decoded(head)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self._data,)

    def failures(self) -> list[Any]:
        return _decoded(self._failures)

    def elements(self, span: range, fields: tuple[str, ...] | None = None) -> Iterator[Any]:
        cut = slice(span.start, span.stop)
        if self._names is None:
            return iter(_decoded(self._columns[0])[cut])
        wanted = {
            name: column
            for name, column in zip(self._names, self._columns, strict=True)
            if fields is None or name in fields
        }
        columns = list(map(_decoded, wanted.values()))
        if len(span) < self.length:
            columns = [column[cut] for column in columns]
        return rows_of(tuple(wanted), columns, len(span))

    def batch(self, span: range, first: int) -> RawBatch:
        """`first` is the number of the span's first element in the cache."""
        cut, lines = slice(span.start, span.stop), array("q")
        lines.frombytes(self._lines)
        batch = RawBatch(
            _Stored(self, span),
            first,
            lines=_little_endian(lines)[cut],
            after=first.__add__,
            block_decoder=_Columns() if self._names else None,
        )
        if len(self._paths) == 1:
            [batch.path] = self._paths
        else:
            batch.paths = list(chain.from_iterable(map(repeat, self._paths, self._counts)))[cut]
        if not self._names:
            batch.items = list(self.elements(span))
        return batch


class _Stored(Sequence[Any]):
    """Records that are decoded only if they are asked for whole."""

    def __init__(self, frame: Frame, span: range) -> None:
        self.frame, self.span = frame, span

    def __len__(self) -> int:
        return len(self.span)

    def __iter__(self) -> Iterator[Any]:
        yield from self.frame.elements(self.span)

    @cached_property
    def _records(self) -> list[Any]:
        return list(self)

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]


class _Columns(BlockDecoder):
    def rows(self, items: Sequence[Any], fields: tuple[str, ...] | None) -> Iterator[Any] | None:
        # Those that the caller of `parallel` has read are whole already.
        return items.frame.elements(items.span, fields) if isinstance(items, _Stored) else None

    def whole(self, items: Sequence[Any], index: int) -> Any:
        return items[index]
