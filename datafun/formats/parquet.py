"""`parquet`, a row group at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from io import RawIOBase
from itertools import chain
from typing import Any, BinaryIO

from datafun.engine.partitions import RawBatch, RawBatches
from datafun.errors import DataError
from datafun.formats.base import Extensions, Part, Reader, SchemaWriteOptions, Writer
from datafun.formats.compression import GZIP
from datafun.storage.base import BLOCK, File
from datafun.util.reprs import listing, shorten

_BATCH_BYTES, _ROW_GROUP_BYTES, _ROW_GROUP_ROWS = 1024**2, 32 * 1024**2, 128 * 1024


@dataclass
class ParquetOptions:
    allowed_extensions: Extensions = ("parquet",)
    _: KW_ONLY
    columns: Sequence[str] | None = None
    include_path: bool | str = False


@contextmanager
def _seekable(file: File) -> Iterator[BinaryIO]:
    from tempfile import TemporaryFile

    with TemporaryFile() if file.gzipped else file.storage.open(file) as opened:
        if file.gzipped:
            opened.writelines(GZIP.decompress(file.storage.stream(file, 0), file.path))
        yield opened


@contextmanager
def _opened(file: File, whole: bool = False) -> Iterator[Any]:
    import pyarrow as arrow
    from pyarrow import parquet

    with _seekable(file) as opened:
        try:
            yield parquet.ParquetFile(opened, buffer_size=16 * BLOCK, pre_buffer=False)
        except (arrow.ArrowException, OSError) as error:
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise  # the storage's own; Arrow reports damaged pages as a bare OSError
            raise DataError(
                f"{file.path} cannot be read as Parquet: {error} If it is damaged, get it again."
            ) from None
        if whole:
            file.storage.confirm(opened)


class ParquetReader(Reader[ParquetOptions]):
    options_class = ParquetOptions

    def settings(self) -> dict[str, Any]:
        return {
            "columns": self.options.columns,
            "include_path": self.options.include_path,
        }

    def divide(self, file: File) -> list[Part]:
        with _opened(file) as table:
            return [Part(file, group, group + 1) for group in range(table.num_row_groups)]

    def read(self, part: Part, start: Any) -> RawBatches:
        path, columns = part.file.path, self.options.columns
        with _opened(part.file, whole=not (columns or start or part.end)) as table:
            names = table.schema_arrow.names
            if missing := [name for name in columns or () if name not in names]:
                raise DataError(
                    f"{path}: columns= names {listing(missing)}, which the file lacks. "
                    f"Its columns are: {listing(names)}."
                )
            if twice := {name for name in columns or names if names.count(name) > 1}:
                raise DataError(f"{path} has {listing(twice)} twice. Pick others with columns=.")
            end = table.num_row_groups if part.end is None else part.end
            for group in range(start or part.begin, end):
                stored = table.metadata.row_group(group)
                size = _BATCH_BYTES * stored.num_rows // max(stored.total_byte_size, 1)
                done = 0
                for rows in table.iter_batches(
                    min(max(size, 1), 1024), [group], columns, use_threads=False
                ):
                    done += rows.num_rows
                    fraction = (group - part.begin + done / stored.num_rows) / (end - part.begin)
                    records = (rows.select(columns) if columns else rows).to_pylist()
                    yield RawBatch(records, group, path=path, fraction=fraction)


class _Sink(RawIOBase):
    def __init__(self, emit: Callable[[bytes], None]) -> None:
        self.emit: Callable[[bytes], None] | None = emit

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        # Arrow ends an abandoned file when it is collected, by when the file has been closed.
        if self.emit:
            self.emit(data)
        return len(data)


def _same(written: Any, read: Any) -> bool:
    """Equal, but for what Parquet cannot tell apart: a missing field and `None`, list and tuple."""
    if isinstance(written, dict) and isinstance(read, list):  # a map column
        read = dict(read)
    if isinstance(written, dict) and isinstance(read, dict):
        return all(key in read and _same(value, read[key]) for key, value in written.items())
    if hasattr(written, "tolist"):
        written = written.tolist()
    if isinstance(written, list | tuple) and isinstance(read, list | tuple):
        return len(written) == len(read) and all(map(_same, written, read))
    return bool(written == read or written != written)


class ParquetWriter(Writer[SchemaWriteOptions]):
    """The first row group settles the schema, for every part."""

    options_class = SchemaWriteOptions
    omits_empty_parts = True
    emits_in_bursts = True

    def __init__(self, options: SchemaWriteOptions, emit: Callable[[bytes], None]) -> None:
        import pyarrow

        super().__init__(options, emit)
        self._arrow = pyarrow
        self._given = _given_types(options.schema)
        self._columns = options.columns
        self._schema: Any = None
        self._tables: list[Any] = []
        self._bytes = self._rows = 0
        self._sink = _Sink(emit)
        self._file: Any = None

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        names = self._columns or dict.fromkeys(chain(self._given, chain.from_iterable(elements)))
        if not names or not all(isinstance(name, str) for name in names):
            raise self.refusal(0, elements[0], "Parquet needs fields, and text for their names.")
        table = self._arrow.table({name: self._column(name, elements) for name in names})
        self._tables.append(table)
        self._bytes, self._rows = self._bytes + table.nbytes, self._rows + len(elements)
        if self._bytes >= _ROW_GROUP_BYTES or self._rows >= _ROW_GROUP_ROWS:
            self._flush()

    def _column(self, name: str, records: list[Any]) -> Any:
        kind = self._given.get(name)
        if self._schema is not None:
            if name not in self._schema.names:
                index = next(i for i, record in enumerate(records) if name in record)
                problem = f"the first rows had no field {name!r}. Give its type in schema=."
                raise self.refusal(index, records[index], problem)
            kind = self._schema.field(name).type
        values = [record.get(name) for record in records]
        with suppress(self._arrow.ArrowException, ValueError, TypeError, OverflowError):
            column = self._arrow.array(values, kind)
            # Arrow cuts 1.5 to an integer, and drops a struct's unknown fields, in silence.
            kinds = set(map(type, values)) - {type(None)}
            exact = len(kinds) < 2 and _SIMPLE.get(str(column.type)) in kinds
            if exact or kind == self._arrow.float32() or _same(values, column.to_pylist()):
                return column
        index = self._culprit(values, kind)
        raise self.refusal(
            index,
            records[index],
            f"field {name!r} holds {shorten(values[index])}, which does not fit the column's type"
            f"{f', {kind}' if kind else ''}. Convert it, or give the type in schema=.",
        )

    def _culprit(self, values: list[Any], kind: Any) -> int:
        for end in range(1, len(values)):
            try:
                if not _same(values[:end], self._arrow.array(values[:end], kind).to_pylist()):
                    return end - 1
            except (self._arrow.ArrowException, ValueError, TypeError, OverflowError):
                return end - 1
        return len(values) - 1

    def _flush(self) -> None:
        arrow, tables = self._arrow, self._tables
        self._tables, self._bytes, self._rows = [], 0, 0
        try:
            if self._schema is None:
                self._schema = self._settle([table.schema for table in tables])
            table = arrow.concat_tables(
                [self._schema.empty_table(), *tables], promote_options="permissive"
            )
            if self._file is None:
                from pyarrow import parquet

                self._file = parquet.ParquetWriter(self._sink, self._schema)
            self._file.write_table(table.cast(self._schema))
        except arrow.ArrowException as error:
            raise DataError(
                f"{self.options.path}: the values of a field fit no one Parquet type ({error}). "
                "Convert them, or give the type in schema=."
            ) from None

    def _settle(self, schemas: list[Any]) -> Any:
        arrow = self._arrow
        if not schemas:
            names = self._columns or self._given
            return arrow.schema({name: self._given.get(name, arrow.null()) for name in names})
        unified = arrow.unify_schemas(schemas, promote_options="permissive")
        for schema in schemas:
            for field in schema:
                kinds = {str(field.type), str(unified.field(field.name).type)}
                if kinds == {"string", "binary"}:
                    raise arrow.ArrowInvalid(f"{field.name!r} holds both text and bytes")
        # Later decimals may have more digits before the point.
        return arrow.schema(
            field.with_type(arrow.decimal128(38, field.type.scale))
            if arrow.types.is_decimal128(field.type) and field.name not in self._given
            else field
            for field in unified
        )

    def end_file(self) -> None:
        if self._tables or self._file is None:
            self._flush()
        file, self._file = self._file, None
        file.close()
        self._sink = _Sink(self.emit)

    def abandon(self) -> None:
        self._sink.emit = None

    def save(self) -> Any:
        return None if self._schema is None else self._schema.serialize().to_pybytes()

    def restore(self, saved: Any) -> None:
        if saved:
            self._schema = self._arrow.ipc.read_schema(self._arrow.py_buffer(saved))


_SIMPLE = {"string": str, "int64": int, "double": float, "bool": bool, "binary": bytes}


def _given_types(schema: Any) -> dict[str, Any]:
    """An Arrow schema, or a mapping from some fields to Arrow or Python types."""
    from datetime import date, datetime

    import pyarrow as arrow

    aliases = {kind: name for name, kind in _SIMPLE.items()}
    aliases |= {date: "date32", datetime: "timestamp[us]"}
    if isinstance(schema, Mapping):
        schema = {name: aliases.get(kind, kind) for name, kind in schema.items()}
    try:
        return {field.name: field.type for field in arrow.schema(schema or {})}
    except (TypeError, ValueError):
        raise TypeError(
            f'schema must be a pyarrow schema or like {{"price": float}}, not {shorten(schema)}'
        ) from None
