"""What the formats that Arrow writes share: rows are held, and written a table at a time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from io import RawIOBase
from itertools import groupby, pairwise
from os import SEEK_END
from typing import Any, BinaryIO, ClassVar

from datafun.engine.tables import ArrowTable
from datafun.formats.arrow.builder import TableBuilder
from datafun.formats.base import SchemaWriteOptions, Writer
from datafun.storage.base import BLOCK
from datafun.values.shapes import ShapeLimits

#: Rows are held until there are this many, and then written as one table.
_TABLE_BYTES = 32 * 1024**2
_TABLE_ROWS = 128 * 1024
#: Less is held of a source's own batches, as Arrow is reading too; but only once types are known.
_COPIED_BYTES = 12 * 1024**2
#: So many held tables are joined into one, if they average fewer rows than this.
_TABLES_TO_JOIN = 256
_SMALL_TABLE_ROWS = 128
#: Fewer tables are joined if they have this many columns in all.
_COLUMNS_TO_JOIN = 128 * 1024
_STREAM_START = b"\xff\xff\xff\xff"


class _EmittingFile(RawIOBase):
    """The file that pyarrow writes to. It passes the bytes on to `emit`."""

    def __init__(self, emit: Callable[[bytes], None]) -> None:
        self.emit: Callable[[bytes], None] | None = emit
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        # Arrow ends an abandoned file when it is collected, by when the file has been closed.
        if self.emit:
            self.emit(data)
        self.size += len(data)
        return len(data)


class TableWriter(Writer[SchemaWriteOptions]):
    """Where the schema widens, this writer ends the file and emits another after it: a *segment*.

    `changes` are the offsets at which segments begin. `rewrite` makes one file of them.
    """

    #: The format's name in messages.
    title: ClassVar[str]
    options_class = SchemaWriteOptions
    omits_empty_parts = True
    limits = ShapeLimits()

    def __init__(self, options: SchemaWriteOptions, emit: Callable[[bytes], None]) -> None:
        import pyarrow

        super().__init__(options, emit)
        self._arrow = pyarrow
        self.builder = TableBuilder(self, self.title, self.limits)
        self._tables: list[Any] = []
        self._bytes = self._rows = 0
        #: How many of the tables `_join_latest` has dealt with.
        self._joined = 0
        self._output = _EmittingFile(emit)
        self._file: Any = None
        self._file_schema: Any = None

    @abstractmethod
    def open_file(self, sink: RawIOBase, first: Any) -> Any:
        """Opens one of pyarrow's writers, for a file that begins with this table."""

    @abstractmethod
    def read_back(self, opened: BinaryIO) -> Iterator[Any]:
        """Yields the record batches of a file that this writer made, each of bounded size."""

    def write_table(self, file: Any, table: Any) -> None:
        file.write_table(table)

    def write(self, elements: list[Any]) -> None:
        self._hold(self.builder.of_records(elements), _TABLE_BYTES)

    def write_arrow(self, table: ArrowTable) -> bool:
        built = self.builder.of_table(table)
        if built is None:
            return False
        knows_types = table.has_declared_types or self.builder.schema is not None
        self._hold(built, _COPIED_BYTES if knows_types else _TABLE_BYTES)
        return True

    def _hold(self, table: Any, most_bytes: int) -> None:
        self._tables.append(table)
        size = table.nbytes
        self.taken_bytes = size
        self._bytes += size
        self._rows += table.num_rows
        if self._bytes >= most_bytes or self._rows >= _TABLE_ROWS:
            self._flush()
            return
        unjoined = len(self._tables) - self._joined
        if unjoined >= _TABLES_TO_JOIN or unjoined * table.num_columns >= _COLUMNS_TO_JOIN:
            self._join_latest()

    def _join_latest(self) -> None:
        """Tables of a few rows each cost more than their values."""
        latest = self._tables[self._joined :]
        if sum(table.num_rows for table in latest) < _SMALL_TABLE_ROWS * len(latest):
            runs = groupby(latest, key=lambda table: table.schema)
            joined = [self._arrow.concat_tables(run).combine_chunks() for _, run in runs]
            self._tables[self._joined :] = joined
        self._joined = len(self._tables)

    def _flush(self) -> None:
        tables = self._tables
        self._tables = []
        self._bytes = self._rows = self._joined = 0
        try:
            table = self.builder.joined(tables)
            if self._file is None or table.schema != self._file_schema:
                self._begin_segment(table)
            self.write_table(self._file, table)
        except self._arrow.ArrowException as error:
            raise self.builder.no_one_type("a field", error) from None

    def _begin_segment(self, first: Any) -> None:
        if self._file is not None:
            self._file.close()
            last_start = self.changes[-1] if self.changes else 0
            self.changes.append(last_start + self._output.size)
        self._output = _EmittingFile(self.emit)
        self._file_schema = first.schema
        self._file = self.open_file(self._output, first)

    def end_file(self) -> None:
        if self._tables or self._file is None:
            self._flush()
        file = self._file
        self._file = None
        file.close()
        self._output = _EmittingFile(self.emit)

    def abandon(self) -> None:
        self._output.emit = None

    @property
    def fields(self) -> bytes | None:
        schema = self.builder.schema
        return None if schema is None else schema.serialize().to_pybytes()

    def adopt(self, fields_of_files: Sequence[Any]) -> None:
        self.builder.adopt(list(map(schema_of, fields_of_files)))

    def rewrite(self, opened: BinaryIO, fields: Any, changes: Sequence[int]) -> None:
        from tempfile import TemporaryFile

        size = opened.seek(0, SEEK_END)
        for begin, end in pairwise(sorted({0, *changes, size})):
            with TemporaryFile() as segment:
                opened.seek(begin)
                for at in range(begin, end, BLOCK):
                    segment.write(opened.read(min(BLOCK, end - at)))
                for batch in self._batches_of(segment):
                    table = self._arrow.Table.from_batches([batch])
                    self._hold(self.builder.conformed(table), _COPIED_BYTES)

    def _batches_of(self, segment: BinaryIO) -> Iterator[Any]:
        from pyarrow import ipc

        segment.seek(0)
        is_stream = segment.read(len(_STREAM_START)) == _STREAM_START
        segment.seek(0)
        return iter(ipc.open_stream(segment)) if is_stream else self.read_back(segment)

    def save(self) -> Any:
        return self.fields

    def restore(self, saved: Any) -> None:
        if saved:
            self.builder.schema = schema_of(saved)


def schema_of(serialized: bytes) -> Any:
    from pyarrow import ipc, py_buffer

    return ipc.read_schema(py_buffer(serialized))
