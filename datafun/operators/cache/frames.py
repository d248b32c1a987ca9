"""Frames: some elements of a cache as bytes, with their origins and the failures among them.

Records that share their fields are kept a column at a time. That is the fastest to read, and a
pass decodes only the columns that it uses.
"""

import pickle
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, chain, repeat
from typing import Any

import msgspec

from datafun.engine.raw_batches import BlockDecoder, RawBatch
from datafun.errors import DataError
from datafun.values.arrow_rows import rows_of
from datafun.values.origins import Place, Trail
from datafun.values.pickling import dumps
from datafun.values.plain_json import ATOMS, all_plain
from datafun.values.reprs import describe_error, shorten

_PICKLED = b"p"
_PACKED = b"m"
_EACH_PACKED = b"e"
_NUMBER_LISTS = b"n"
_PACKED_KINDS = ATOMS | {bytes}
#: Shorter lists of numbers are made faster from their packed form.
_LONG_LIST = 16
#: By the types of the numbers: the kinds of array that may hold them, the smallest first.
_TYPECODES = {frozenset({float}): ("d",), frozenset({int}): ("H", "i", "q")}
_EVERY = slice(None)
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode
_unpack_list = msgspec.msgpack.Decoder(list[Any]).decode


def array_bytes(numbers: "array[Any]") -> bytes:
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers.tobytes()


def array_of(typecode: str, data: bytes | memoryview) -> "array[Any]":
    numbers = array(typecode)
    numbers.frombytes(data)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def encode_column(values: list[Any]) -> bytes:
    """Encode values exactly, in the form that reads fastest. The last byte says which that is."""
    kinds = set(map(type, values))
    with suppress(OverflowError, ValueError):  # a huge integer, or a lone surrogate
        if kinds <= _PACKED_KINDS:
            return _pack(values) + _PACKED
        if kinds == {list} and (data := _number_lists(values)):
            return data + _NUMBER_LISTS
        if all_plain(values, _PACKED_KINDS, depth=8):
            return _pack(list(map(_pack, values))) + _EACH_PACKED
    return dumps(values) + _PICKLED


def _number_lists(lists: list[list[Any]]) -> bytes | None:
    edges = [0, *accumulate(map(len, lists))]
    if edges[-1] < _LONG_LIST * len(lists):
        return None
    numbers = list(chain.from_iterable(lists))
    kinds = set(map(type, numbers))
    for typecode in _TYPECODES.get(frozenset(kinds), ()):
        with suppress(OverflowError):
            return _pack([typecode, edges, array_bytes(array(typecode, numbers))])
    return None


def decode_column(stored: memoryview, cut: slice = _EVERY) -> Iterable[Any]:
    """Decode values, making lists and dicts only as they are taken.

    Each then gets the memory of the one before, and no collection of garbage is set off.
    """
    data = stored[:-1]
    form = stored[-1:]
    if form == _PACKED:
        return _unpack_list(data)[cut]
    if form == _EACH_PACKED:
        return map(_unpack, _unpack_list(data)[cut])
    if form == _NUMBER_LISTS:
        typecode, edges, numbers = _unpack(data)
        spans = map(slice, edges[:-1][cut], edges[1:][cut])
        return map(array.tolist, map(array_of(typecode, numbers).__getitem__, spans))
    try:
        values: list[Any] = pickle.loads(data)
    except Exception as error:
        raise DataError(
            f"The cache holds elements that no longer load ({describe_error(error)}). If their "
            "class has moved, give the cache another version=."
        ) from error
    return values[cut]


#: Wider records are data in themselves, such as counts of words.
_MOST_COLUMNS = 512
_sections = msgspec.msgpack.Decoder(list[memoryview]).decode


def _shared_fields(elements: list[Any]) -> list[str] | None:
    if set(map(type, elements)) != {dict} or len(elements[0]) > _MOST_COLUMNS:
        return None
    names = list(elements[0])
    are_text = all(type(name) is str for name in names)
    return names if are_text and len(set(map(tuple, elements))) == 1 else None


def encode_frame(elements: list[Any], origins: Trail, failures: list[Any]) -> bytes:
    """Encode a frame. Each failure is the number of elements before it, and its packed form."""
    names = _shared_fields(elements)
    columns = [elements]
    if names is not None:
        columns = [[row[name] for row in elements] for name in names]
    try:
        stored = list(map(encode_column, columns))
    except Exception as error:
        raise _unstorable(elements, origins, error) from error
    paths = []
    counts = []
    lines = array("q")
    for begin, end, path, own_lines, lines_before in origins.stretches():
        paths.append(path)
        counts.append(end - begin)
        if own_lines and lines_before:
            own_lines = list(map(lines_before().__add__, own_lines))
        lines.extend(own_lines or repeat(0, end - begin))
    head = encode_column([len(elements), names, paths, counts])
    return _pack([head, array_bytes(lines), encode_column(failures), *stored])


def _unstorable(elements: list[Any], origins: Trail, error: Exception) -> DataError:
    index = next((at for at, element in enumerate(elements) if not can_store(element)), 0)
    origin = origins[index]
    place = f", from {Place(*origin)}" if origin else ""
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
        head, self._lines, self._failures, *self._columns = _sections(data)
        self.length, self._names, self._paths, self._counts = decode_column(head)

    def failures(self) -> list[Any]:
        return list(decode_column(self._failures))

    def elements(self, span: range, fields: tuple[str, ...] | None = None) -> Iterable[Any]:
        cut = slice(span.start, span.stop)
        if self._names is None:
            return decode_column(self._columns[0], cut)
        wanted: dict[str, Any] = {
            name: decode_column(column, cut)
            for name, column in zip(self._names, self._columns, strict=True)
            if fields is None or name in fields
        }
        return rows_of(tuple(wanted), list(wanted.values()), len(span))

    def batch(self, span: range, first: int) -> RawBatch:
        """Give a span of the frame's elements, whose first has the number `first` in the cache."""
        cut = slice(span.start, span.stop)
        batch = RawBatch(
            _EncodedRecords(self, span) if self._names else self.elements(span),
            first,
            lines=array_of("q", self._lines)[cut],
            after=first.__add__,
            block_decoder=_ColumnDecoder() if self._names else None,
        )
        if len(self._paths) == 1:
            [batch.path] = self._paths
        else:
            batch.paths = list(chain.from_iterable(map(repeat, self._paths, self._counts)))[cut]
        return batch


class _EncodedRecords(Sequence[Any]):
    """Records that are decoded only if they are asked for whole."""

    def __init__(self, frame: Frame, span: range) -> None:
        self.frame = frame
        self.span = span

    def __len__(self) -> int:
        return len(self.span)

    def __iter__(self) -> Iterator[Any]:
        yield from self.frame.elements(self.span)

    @cached_property
    def _records(self) -> list[Any]:
        return list(self)

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]


class _ColumnDecoder(BlockDecoder):
    def rows(self, items: Sequence[Any], fields: tuple[str, ...] | None) -> Iterable[Any] | None:
        # Those that the caller of `parallel` has read are whole already.
        return (
            items.frame.elements(items.span, fields) if isinstance(items, _EncodedRecords) else None
        )

    def whole(self, items: Sequence[Any], index: int) -> Any:
        return items[index]
