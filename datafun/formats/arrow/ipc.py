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
from struct import Struct, unpack_from
from typing import Any, BinaryIO, NamedTuple, cast

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatches
from datafun.errors import DataError
from datafun.formats.arrow.decoder import BatchDecoder, convertible_rows, raw_batch
from datafun.formats.arrow.records import RangeIndex, field_names, slice_rows
from datafun.formats.arrow.table_writer import TableWriter
from datafun.formats.base import (
    Extensions,
    Part,
    Reader,
    SchemaWriteOptions,
    TypedFileOptions,
    check_columns,
    holding_columns,
    is_from_storage,
)
from datafun.formats.content import codecs_of, seekable
from datafun.storage.base import BLOCK, File
from datafun.storage.compression import split_compression
from datafun.storage.local import LocalStorage

#: Fixed, so that shards and checkpoints mean the same on every machine.
_PIECE_BYTES = 4 * 1024**2
_LARGEST_PIECE = 64 * 1024**2
#: A record batch of this size is mapped into memory, which the system can take back, not read.
_MAPPED_BYTES = 32 * 1024**2
_FILE_MAGIC = b"ARROW1"
_FEATHER_1_MAGIC = b"FEA1"
#: One file's last bytes, and the next one's first.
_JOINT = _FILE_MAGIC + _FILE_MAGIC
#: After a footer come its length and the magic.
_TAIL_BYTES = 4 + len(_FILE_MAGIC)
#: More bytes than an end marker and its padding take.
_SLACK = 128
#: In the footer's FlatBuffers vtable, the entries of the dictionaries and the record batches.
_BLOCK_LISTS = 8, 10
#: A footer's entry for a block: an offset, a header's length and a body's.
_BLOCK_ENTRY = Struct("<qi4xq")


@dataclass
class ArrowOptions(TypedFileOptions):
    allowed_extensions: Extensions = ("arrow", "arrows", "feather")


def _unreadable(path: str, problem: object) -> DataError:
    problem = str(problem).rstrip(".")
    return DataError(f"{path} cannot be read as Arrow: {problem}. If it is damaged, get it again.")


class _ArrowInput:
    """A file as pyarrow reads it. Its end is an error, where pyarrow would end a stream quietly."""

    def __init__(self, opened: BinaryIO, path: str) -> None:
        self._opened = opened
        self.path = path
        self.seek = opened.seek
        self.tell = opened.tell
        self.closed = False
        opened.seek(0, os.SEEK_END)
        self.size = opened.tell()
        opened.seek(0)
        self.magic = opened.read(len(_FILE_MAGIC))
        opened.seek(0)
        self.is_file_form = self.magic == _FILE_MAGIC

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
def _open_input(file: File, reads_all: bool = False) -> Iterator[_ArrowInput]:
    """If the caller `reads_all` of the file, its storage then verifies the checksum."""
    import pyarrow

    with ExitStack() as stack:
        opened = buffered = stack.enter_context(seekable(file, codecs_of(file)))
        if isinstance(opened, RawIOBase):  # or each length in a stream would be a request
            buffered = cast(BinaryIO, stack.enter_context(BufferedReader(opened, 4 * BLOCK)))
        source = _ArrowInput(buffered, file.path)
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
        if reads_all:
            file.storage.confirm(opened)


def _open_reader(source: _ArrowInput, columns: Sequence[str] | None = None) -> Any:
    """Opens pyarrow's reader for the file's form. It decodes only these columns."""
    from pyarrow import PythonFile, ipc

    def open_form(fields: list[int]) -> Any:
        source.seek(0)
        options = ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        opener = ipc.open_file if source.is_file_form else ipc.open_stream
        return opener(PythonFile(source, mode="r"), options=options)

    if source.is_file_form:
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


def _can_seek_in_stream(source: _ArrowInput) -> bool:
    """Any message of a stream may change a dictionary, so then none can be jumped over."""
    return not any(map(_has_dictionary, _open_reader(source).schema.types))


class _PlacedBatch(NamedTuple):
    """A record batch, and the places at which it and the next begin."""

    rows: Any
    place: int
    next_place: int
    #: The place at which its part ends.
    end: int


def _is_joined(source: _ArrowInput) -> bool:
    """Whether the last footer, which pyarrow has verified, is of a file that follows another.

    Its offsets count from that file's start, so they fall short by the length of what is before.
    """
    source.seek(source.size - _TAIL_BYTES)
    [footer_bytes] = unpack_from("<i", source.read(4))
    footer_start = source.size - _TAIL_BYTES - footer_bytes
    source.seek(footer_start)
    if ends := _block_ends(source.read(footer_bytes)):
        shortfall = footer_start - max(ends)
        margin = _SLACK
    else:  # before the footer is only the schema, which the footer repeats
        shortfall = footer_start
        margin = 2 * footer_bytes + _SLACK
    if shortfall < _SLACK:
        return False
    begin = max(shortfall - margin, 0)
    source.seek(begin)
    return _JOINT in source.read(shortfall - begin + len(_JOINT))


def _block_ends(footer: bytes) -> list[int]:
    """The offsets at which a footer's blocks end. pyarrow does not show them."""
    [table] = unpack_from("<I", footer)
    vtable = table - unpack_from("<i", footer, table)[0]
    [vtable_bytes] = unpack_from("<H", footer, vtable)
    ends: list[int] = []
    for entry in _BLOCK_LISTS:
        if entry >= vtable_bytes:
            continue
        [field] = unpack_from("<H", footer, vtable + entry)
        if not field:
            continue
        vector = table + field + unpack_from("<I", footer, table + field)[0]
        [count] = unpack_from("<I", footer, vector)
        blocks = footer[vector + 4 :][: _BLOCK_ENTRY.size * count]
        ends += map(sum, _BLOCK_ENTRY.iter_unpack(blocks))
    return ends


def _file_batches(
    source: _ArrowInput, columns: Sequence[str] | None, begin: int, end: int | None
) -> Iterator[_PlacedBatch]:
    reader = _open_reader(source, columns)
    if _is_joined(source):
        raise DataError(
            f"{source.path} is several Arrow files joined end to end. "
            "Keep each in a file of its own."
        )
    if end is None:
        end = reader.num_record_batches
    for number in range(begin, end):
        yield _PlacedBatch(reader.get_batch(number), number, number + 1, end)


def _stream_batches(
    source: _ArrowInput, columns: Sequence[str] | None, begin: int, end: int | None
) -> Iterator[_PlacedBatch]:
    seeks = begin > 0 and _can_seek_in_stream(source)
    reader = _open_reader(source, columns)
    if seeks:
        source.seek(begin)
    if end is None:
        end = source.size
    place = source.tell()
    for rows in reader:
        next_place = source.tell()
        if place >= begin:
            yield _PlacedBatch(rows, place, next_place, end)
        place = next_place
        if end <= place < source.size:  # the last part goes on, to see the end marker
            return
    if source.tell() < source.size:
        raise DataError(
            f"{source.path}: more follows the end of its Arrow stream, at byte {source.tell():,}. "
            "If several streams were joined, keep each in a file of its own."
        )


def _batches(
    source: _ArrowInput, columns: Sequence[str] | None, begin: int, end: int | None
) -> Iterator[_PlacedBatch]:
    read = _file_batches if source.is_file_form else _stream_batches
    return read(source, columns, begin, end)


@lru_cache(maxsize=4)  # or each piece of a file would count all of its rows
def _rows_before(file: File) -> tuple[dict[int, int], int]:
    """The number of rows before each place, and in all. No footer has them."""
    before = {}
    total = 0
    with _open_input(file) as source:
        first_column = _open_reader(source).schema.names[:1]
        for batch in _batches(source, first_column, 0, None):
            before[batch.place] = total
            total += batch.rows.num_rows
    return before, total


def _range_index(file: File, schema: Any, columns: Sequence[str] | None) -> RangeIndex | None:
    index = RangeIndex.of(schema)
    if index is None or (columns and index.name not in columns):
        return None
    _, total_rows = _rows_before(file)
    return index if len(index.values) == total_rows else None


def _file_pieces(source: _ArrowInput) -> list[tuple[int, int]]:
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
    if any(end - begin > _LARGEST_PIECE for begin, end in pieces):
        return []
    return pieces


class ArrowReader(Reader[ArrowOptions]):
    """A batch starts at a record batch's place, and a row of it."""

    options_class = ArrowOptions
    narrows = declares_nested = True

    def settings(self) -> dict[str, Any]:
        return {"columns": self.options.columns, "include_path": self.options.include_path}

    def declared_types(self, file: File) -> list[tuple[str, Any]]:
        columns = self.options.columns
        with _open_input(file) as source:
            schema = _open_reader(source).schema
        return [
            (field.name, field.type) for field in schema if not columns or field.name in columns
        ]

    def divide(self, file: File) -> list[Part]:
        """A file of huge record batches stays whole, as a piece's rows travel in one lot."""
        if codecs_of(file) or not file.storage.seeks_cheaply:
            return [Part(file)]
        with _open_input(file) as source:
            if source.is_file_form:
                pieces = _file_pieces(source)
            elif isinstance(file.storage, LocalStorage) and _can_seek_in_stream(source):
                pieces = _stream_pieces(file.location)
            else:
                pieces = []
        return [Part(file, begin, end) for begin, end in pieces] or [Part(file)]

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        columns = self.options.columns
        place, row = start or (part.begin, 0)
        reads_all = not (columns or start or part.end)
        with _open_input(part.file, reads_all) as source:
            schema = _open_reader(source).schema
            index = _range_index(part.file, schema, columns)
            names = field_names(schema, index)
            columns = holding_columns(part.file, names, columns)
            check_columns(source.path, names, columns)
            stored = [name for name in columns or () if name in schema.names]
            for batch in _batches(source, stored, place, part.end):
                rows = batch.rows
                rows.validate(full=True)  # Arrow trusts offsets: a damaged one would crash it
                if index:
                    rows_before, _ = _rows_before(part.file)
                    rows = index.add_to(rows, rows_before[batch.place])
                if columns:
                    rows = rows.select(columns)
                yield from _slices(batch._replace(rows=rows), row, part)
                row = 0


def _slices(batch: _PlacedBatch, first_row: int, part: Part) -> RawBatches:
    path = part.file.path
    rows = batch.rows
    step = slice_rows(rows)
    for row in range(first_row, rows.num_rows, step):
        for some in convertible_rows(rows.slice(row, step), path):
            share = (row + some.num_rows) / rows.num_rows
            reached = batch.place + share * (batch.next_place - batch.place)
            fraction = (reached - part.begin) / (batch.end - part.begin)
            yield raw_batch(BatchDecoder(some), (batch.place, row), path, fraction)


class ArrowWriter(TableWriter):
    """It does not compress, so every program can map the file. `.arrows` names the stream form."""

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
        new_writer = ipc.new_stream if is_stream else ipc.new_file
        return new_writer(sink, first.schema)

    def read_back(self, opened: BinaryIO) -> Iterator[Any]:
        from pyarrow import ipc

        reader = ipc.open_file(opened)
        return map(reader.get_batch, range(reader.num_record_batches))

    def write_table(self, file: Any, table: Any) -> None:
        step = max(_PIECE_BYTES * table.num_rows // max(table.nbytes, 1), 1)
        for row in range(0, table.num_rows, step):
            file.write_table(table.slice(row, step).combine_chunks())
