"""`arrow`: Arrow's IPC format, in its file form (which is Feather 2) and its stream form.

A place is a record batch's number in the file form, and its byte offset in the stream form.
"""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import BufferedReader, FileIO, RawIOBase
from struct import iter_unpack, unpack_from
from typing import Any, BinaryIO, NamedTuple, cast

from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatches
from datafun.errors import DataError
from datafun.formats.arrow_batches import RangeIndex, field_names, slice_rows
from datafun.formats.arrow_decoder import BatchDecoder, checked, raw_batch
from datafun.formats.arrow_tables import TableWriter
from datafun.formats.base import (
    Extensions,
    Part,
    Reader,
    SchemaWriteOptions,
    TypedFileOptions,
    check_columns,
    holding_columns,
)
from datafun.formats.compression import split_compression
from datafun.formats.content import codecs_of, seekable
from datafun.formats.faults import is_from_storage
from datafun.storage.base import BLOCK, File
from datafun.storage.local import LocalStorage

#: Fixed, so that shards and checkpoints mean the same on every machine.
_PIECE_BYTES, _LARGEST_PIECE = 4 * 1024**2, 64 * 1024**2
#: A record batch of this size is mapped into memory, which the system can take back, not read.
_MAPPED_BYTES = 32 * 1024**2
_FILE_MAGIC, _FEATHER_1_MAGIC = b"ARROW1", b"FEA1"


@dataclass
class ArrowOptions(TypedFileOptions):
    allowed_extensions: Extensions = ("arrow", "arrows", "feather")


def _unreadable(path: str, problem: object) -> DataError:
    problem = str(problem).rstrip(".")
    return DataError(f"{path} cannot be read as Arrow: {problem}. If it is damaged, get it again.")


class _Input:
    """A file as pyarrow reads it. Its end is an error, where pyarrow would end a stream quietly."""

    def __init__(self, opened: BinaryIO, path: str) -> None:
        self._opened, self.path = opened, path
        self.seek, self.tell = opened.seek, opened.tell
        self.closed = False
        opened.seek(0, os.SEEK_END)
        self.size = opened.tell()
        opened.seek(0)
        self.magic = opened.read(len(_FILE_MAGIC))
        opened.seek(0)

    def close(self) -> None:
        """The file is its opener's to close."""

    def read(self, size: int) -> bytes:
        self._expect(size)
        return self._opened.read(size)

    def read_buffer(self, size: int) -> bytes | memoryview:
        """pyarrow prefers this to `read`, and does not copy what it gives."""
        from tempfile import TemporaryFile

        if size < _MAPPED_BYTES:
            return self.read(size)
        self._expect(size)
        if isinstance(getattr(self._opened, "raw", None), FileIO):
            begin = self.tell()
            self.seek(begin + size)
            return _mapped(self._opened)[begin : begin + size]
        with TemporaryFile() as copy:
            for done in range(0, size, _PIECE_BYTES):
                copy.write(self.read(min(_PIECE_BYTES, size - done)))
            copy.flush()
            return _mapped(copy)

    def _expect(self, size: int) -> None:
        if not 0 <= size <= self.size - self.tell():
            problem = "it ends early, so it is truncated, unfinished or of another format"
            raise _unreadable(self.path, problem)


def _mapped(opened: BinaryIO) -> memoryview:
    return memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))


@contextmanager
def _opened(file: File, whole: bool = False) -> Iterator[_Input]:
    import pyarrow

    with ExitStack() as stack:
        opened = buffered = stack.enter_context(seekable(file, codecs_of(file)))
        if isinstance(opened, RawIOBase):  # or each length in a stream would be a request
            buffered = cast(BinaryIO, stack.enter_context(BufferedReader(opened, 4 * BLOCK)))
        source = _Input(buffered, file.path)
        if source.magic.startswith(_FEATHER_1_MAGIC):
            raise DataError(
                f"{file.path} is a Feather 1 file, which is not Arrow's format. Convert it, "
                "as with pandas.read_feather(path).to_feather(new_path)."
            )
        try:
            yield source
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            if is_from_storage(error):
                raise
            raise _unreadable(file.path, error) from None
        if whole:
            file.storage.confirm(opened)


def _open_reader(source: _Input, columns: Sequence[str] | None = None) -> Any:
    """pyarrow's reader for the form that the content has, which decodes only these columns."""
    from pyarrow import PythonFile, ipc

    def open_form(fields: list[int]) -> Any:
        source.seek(0)
        options = ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        open_it = ipc.open_file if source.magic == _FILE_MAGIC else ipc.open_stream
        return open_it(PythonFile(source, mode="r"), options=options)

    if source.magic == _FILE_MAGIC:
        source.seek(source.size - len(_FILE_MAGIC))
        if source.read(len(_FILE_MAGIC)) != _FILE_MAGIC:
            raise _unreadable(source.path, "it has no footer, so it is truncated or unfinished")
    reader = open_form([])
    if not columns:
        return reader
    names = reader.schema.names
    return open_form(sorted(map(names.index, columns)))


def _has_dictionary(kind: Any) -> bool:
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return types.is_dictionary(kind) or any(map(_has_dictionary, children))


def _can_seek_in_stream(source: _Input) -> bool:
    """Any message of a stream may change a dictionary, so then none can be jumped over."""
    return not any(map(_has_dictionary, _open_reader(source).schema.types))


class _Batch(NamedTuple):
    """A record batch, and the places at which it and the next begin."""

    rows: Any
    place: int
    next_place: int
    #: The place at which its part ends.
    end: int


def _file_batches(
    source: _Input, columns: Sequence[str] | None, begin: int, end: int | None
) -> Iterator[_Batch]:
    reader = _open_reader(source, columns)
    if is_joined(cast(BinaryIO, source), source.size):
        raise DataError(
            f"{source.path} is several Arrow files joined end to end. "
            "Keep each in a file of its own."
        )
    end = reader.num_record_batches if end is None else end
    for number in range(begin, end):
        yield _Batch(reader.get_batch(number), number, number + 1, end)


def _stream_batches(
    source: _Input, columns: Sequence[str] | None, begin: int, end: int | None
) -> Iterator[_Batch]:
    seeks = begin > 0 and _can_seek_in_stream(source)
    reader = _open_reader(source, columns)
    if seeks:
        source.seek(begin)
    end = source.size if end is None else end
    place = source.tell()
    for rows in reader:
        next_place = source.tell()
        if place >= begin:
            yield _Batch(rows, place, next_place, end)
        place = next_place
        if end <= place < source.size:  # the last part goes on, to see the end marker
            return
    if source.tell() < source.size:
        raise DataError(
            f"{source.path}: more follows the end of its Arrow stream, at byte {source.tell():,}. "
            "If several streams were joined, keep each in a file of its own."
        )


def _batches(
    source: _Input, columns: Sequence[str] | None, begin: int, end: int | None
) -> Iterator[_Batch]:
    read = _file_batches if source.magic == _FILE_MAGIC else _stream_batches
    return read(source, columns, begin, end)


@lru_cache(maxsize=4)  # or each piece of a file would count all of its rows
def _rows_before(file: File) -> tuple[dict[int, int], int]:
    """The number of rows before each place, and in all. No footer has them."""
    before, total = {}, 0
    with _opened(file) as source:
        for batch in _batches(source, _open_reader(source).schema.names[:1], 0, None):
            before[batch.place] = total
            total += batch.rows.num_rows
    return before, total


def _range_index(file: File, schema: Any, columns: Sequence[str] | None) -> RangeIndex | None:
    index = RangeIndex.of(schema)
    if index is None or (columns and index.name not in columns):
        return None
    return index if len(index.values) == _rows_before(file)[1] else None


def _file_pieces(source: _Input) -> list[tuple[int, int]]:
    count = _open_reader(source).num_record_batches
    if source.size > count * _LARGEST_PIECE:
        return []
    step = max(count * _PIECE_BYTES // source.size, 1)
    return [(begin, min(begin + step, count)) for begin in range(0, count, step)]


def _stream_pieces(location: str) -> list[tuple[int, int]]:
    import pyarrow

    begins = [0]
    with pyarrow.memory_map(location) as mapped:  # so that only the messages' headers are read
        place = 0
        for _ in pyarrow.ipc.MessageReader.open_stream(mapped):
            if place - begins[-1] >= _PIECE_BYTES:
                begins.append(place)
            place = mapped.tell()
        pieces = list(zip(begins, [*begins[1:], mapped.size()], strict=True))
    return [] if any(end - begin > _LARGEST_PIECE for begin, end in pieces) else pieces


class ArrowReader(Reader[ArrowOptions]):
    """A batch starts at a record batch's place, and a row of it."""

    options_class = ArrowOptions
    narrows = declares_nested = True

    def settings(self) -> dict[str, Any]:
        return {"columns": self.options.columns, "include_path": self.options.include_path}

    def declared_types(self, file: File) -> list[tuple[str, Any]]:
        columns = self.options.columns
        with _opened(file) as source:
            schema = _open_reader(source).schema
        return [
            (field.name, field.type) for field in schema if not columns or field.name in columns
        ]

    def divide(self, file: File) -> list[Part]:
        """A file of huge record batches stays whole, as a piece's rows travel in one lot."""
        if codecs_of(file) or not file.storage.seeks_cheaply:
            return [Part(file)]
        with _opened(file) as source:
            if source.magic == _FILE_MAGIC:
                pieces = _file_pieces(source)
            elif isinstance(file.storage, LocalStorage) and _can_seek_in_stream(source):
                pieces = _stream_pieces(file.location)
            else:
                pieces = []
        return [Part(file, begin, end) for begin, end in pieces] or [Part(file)]

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        columns = self.options.columns
        place, row = start or (part.begin, 0)
        with _opened(part.file, whole=not (columns or start or part.end)) as source:
            schema = _open_reader(source).schema
            index = _range_index(part.file, schema, columns)
            columns = holding_columns(part.file, field_names(schema, index), columns)
            check_columns(source.path, field_names(schema, index), columns)
            stored = [name for name in columns or () if name in schema.names]
            for batch in _batches(source, stored, place, part.end):
                rows = batch.rows
                rows.validate(full=True)  # Arrow trusts offsets: a damaged one would crash it
                if index:
                    rows = index.add_to(rows, _rows_before(part.file)[0][batch.place])
                rows = rows.select(columns) if columns else rows
                yield from _slices(batch._replace(rows=rows), row, part)
                row = 0


def _slices(batch: _Batch, first_row: int, part: Part) -> RawBatches:
    path, rows = part.file.path, batch.rows
    step = slice_rows(rows)
    for row in range(first_row, rows.num_rows, step):
        for some in checked(rows.slice(row, step), path):
            share = (row + some.num_rows) / rows.num_rows
            reached = batch.place + share * (batch.next_place - batch.place)
            fraction = (reached - part.begin) / (batch.end - part.begin)
            yield raw_batch(BatchDecoder(some), (batch.place, row), path, fraction)


class ArrowWriter(TableWriter):
    """Uncompressed, which every program can map into memory. `.arrows` names the stream form."""

    title = "Arrow"

    def __init__(self, options: SchemaWriteOptions, emit: Callable[[bytes], None]) -> None:
        from pyarrow import types

        super().__init__(options, emit)
        # The file form allows a column one dictionary, which only the last row would complete.
        for name, kind in self.builder.given.items():
            if types.is_dictionary(kind):
                self.builder.given[name] = kind.value_type

    def open_file(self, sink: RawIOBase, first: Any) -> Any:
        from pyarrow import ipc

        is_stream = split_compression(self.options.path)[0].endswith(".arrows")
        return (ipc.new_stream if is_stream else ipc.new_file)(sink, first.schema)

    def read_back(self, opened: BinaryIO) -> Iterator[Any]:
        from pyarrow import ipc

        reader = ipc.open_file(opened)
        return map(reader.get_batch, range(reader.num_record_batches))

    def write_table(self, file: Any, table: Any) -> None:
        step = max(_PIECE_BYTES * table.num_rows // max(table.nbytes, 1), 1)
        for row in range(0, table.num_rows, step):
            file.write_table(table.slice(row, step).combine_chunks())


#: One file's last bytes, and the next one's first.
_JOINT = b"ARROW1ARROW1"
#: The footer's length, and the magic.
_TAIL_BYTES = 10
#: More than an end marker and its padding.
_SLACK = 128
#: In the footer's FlatBuffers vtable, the entries of the dictionaries and the record batches.
_BLOCK_LISTS = 8, 10


def is_joined(opened: BinaryIO, size: int) -> bool:
    """Whether the last footer, which pyarrow has verified, is of a file that follows another.

    Its offsets count from that file's start, so they fall short by the length of what is before.
    """
    opened.seek(size - _TAIL_BYTES)
    [length] = unpack_from("<i", opened.read(4))
    footer_start = size - _TAIL_BYTES - length
    opened.seek(footer_start)
    if ends := _block_ends(opened.read(length)):
        latest, reach = footer_start - max(ends), _SLACK
    else:  # before the footer is only the schema, which the footer repeats
        latest, reach = footer_start, 2 * length + _SLACK
    if latest < _SLACK:
        return False
    opened.seek(begin := max(latest - reach, 0))
    return _JOINT in opened.read(latest - begin + len(_JOINT))


def _block_ends(footer: bytes) -> list[int]:
    [table] = unpack_from("<I", footer)
    vtable = table - unpack_from("<i", footer, table)[0]
    [vtable_bytes] = unpack_from("<H", footer, vtable)
    ends: list[int] = []
    for entry in _BLOCK_LISTS:
        if entry < vtable_bytes and (field := unpack_from("<H", footer, vtable + entry)[0]):
            vector = table + field + unpack_from("<I", footer, table + field)[0]
            [count] = unpack_from("<I", footer, vector)
            # A block is an offset, a header's length and a body's.
            ends += map(sum, iter_unpack("<qi4xq", footer[vector + 4 :][: 24 * count]))
    return ends
