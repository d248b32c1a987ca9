"""Records to Arrow tables, with no value changed: what the formats that Arrow writes share."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import reduce
from io import RawIOBase
from itertools import chain, groupby
from typing import Any, ClassVar

from datafun.engine.tables import Table
from datafun.errors import DataError
from datafun.formats.base import SchemaWriteOptions, Writer
from datafun.util.reprs import shorten

#: Rows are held until there are this many, and then written as one table.
_TABLE_BYTES, _TABLE_ROWS = 32 * 1024**2, 128 * 1024
#: Less for a source's own batches, as Arrow is reading too. Types are still settled on the most.
_COPIED_BYTES = 12 * 1024**2
_FEW_ROWS, _FEW_TABLES = 128, 256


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


class TableWriter(Writer[SchemaWriteOptions]):
    """The first table settles the schema, for every part."""

    #: The format's name in messages.
    title: ClassVar[str]
    options_class = SchemaWriteOptions
    omits_empty_parts = True

    def __init__(self, options: SchemaWriteOptions, emit: Callable[[bytes], None]) -> None:
        import pyarrow

        super().__init__(options, emit)
        self._arrow = pyarrow
        self._given = _given_types(options.schema)
        self._columns = options.columns
        self._schema: Any = None
        self._tables: list[Any] = []
        self._bytes = self._rows = 0
        #: How many of the tables `_join_latest` has dealt with.
        self._joined = 0
        self._has_declared_types = False
        self._sink = _Sink(emit)
        self._file: Any = None

    @abstractmethod
    def open_file(self, sink: RawIOBase, first: Any) -> Any:
        """One of pyarrow's writers, for a file that begins with this table."""

    def write_table(self, file: Any, table: Any) -> None:
        file.write_table(table)

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        self.notice_series(elements[0])
        names = self._columns or dict.fromkeys(chain(self._given, chain.from_iterable(elements)))
        if not names or not all(isinstance(name, str) for name in names):
            problem = f"{self.title} needs fields, and text for their names."
            raise self.refusal(0, elements[0], problem)
        columns = {name: self._column(name, elements) for name in names}
        self._hold(self._arrow.table(columns), _TABLE_BYTES)

    def write_arrow(self, table: Table) -> bool:
        batch = table.batch
        if not self._fits_as_it_is(table):
            names = self._columns or list(dict.fromkeys(chain(self._given, batch.schema.names)))
            columns = [self._column_of_table(name, table) for name in names]
            if any(column is None for column in columns):
                return False
            batch = self._arrow.RecordBatch.from_arrays(columns, list(names))
        self._has_declared_types |= table.has_declared_types
        is_settled = table.has_declared_types or self._schema is not None
        most_bytes = _COPIED_BYTES if is_settled else _TABLE_BYTES
        self._hold(self._arrow.Table.from_batches([batch]), most_bytes)
        return True

    def _fits_as_it_is(self, table: Table) -> bool:
        if self._columns or self._given:
            return False
        if self._schema is not None:
            return bool(table.batch.schema == self._schema)
        rows = len(table)
        return table.has_declared_types or all(
            column.null_count < rows for column in table.batch.columns
        )

    def _column_of_table(self, name: str, table: Table) -> Any:
        """What `_column` would give, or `None` where it would raise."""
        from datafun.formats.arrow_columns import exact_column

        kind = self._given.get(name)
        if self._schema is not None:
            if (number := self._schema.get_field_index(name)) < 0:
                return None
            kind = self._schema.field(number).type
        if (number := table.batch.schema.get_field_index(name)) < 0:
            return exact_column([None] * len(table), kind)
        column = table.batch.column(number)
        if kind is not None:
            return column if column.type == kind else exact_column(column.to_pylist(), kind)
        if column.null_count == len(column) and not table.has_declared_types:
            return self._arrow.nulls(len(column))  # rows that were left out gave it its type
        return column

    def _hold(self, table: Any, most_bytes: int) -> None:
        self._tables.append(table)
        self.taken_bytes = size = table.nbytes
        self._bytes, self._rows = self._bytes + size, self._rows + table.num_rows
        if self._bytes >= most_bytes or self._rows >= _TABLE_ROWS:
            self._flush()
        elif len(self._tables) - self._joined >= _FEW_TABLES:
            self._join_latest()

    def _join_latest(self) -> None:
        """Tables of a few rows each cost more than their values."""
        latest = self._tables[self._joined :]
        if sum(table.num_rows for table in latest) < _FEW_ROWS * len(latest):
            runs = groupby(latest, key=lambda table: table.schema)
            joined = [self._arrow.concat_tables(run).combine_chunks() for _, run in runs]
            self._tables[self._joined :] = joined
        self._joined = len(self._tables)

    def _column(self, name: str, records: list[Any]) -> Any:
        from datafun.formats.arrow_columns import exact_column

        kind = self._given.get(name)
        if self._schema is not None:
            if name not in self._schema.names:
                index = next(i for i, record in enumerate(records) if name in record)
                problem = f"the first rows had no field {name!r}. Give its type in schema=."
                raise self.refusal(index, records[index], problem)
            kind = self._schema.field(name).type
        values = [record.get(name) for record in records]
        column = exact_column(values, kind)
        if column is not None:
            return column
        index = bisect_left(
            range(len(values)),
            True,
            key=lambda last: exact_column(values[: last + 1], kind) is None,
        )
        raise self.refusal(
            index,
            records[index],
            f"field {name!r} holds {shorten(values[index])}, which does not fit the column's type"
            f"{f', {kind}' if kind else ''}. Convert it, or give the type in schema=.",
        )

    def _flush(self) -> None:
        arrow, tables = self._arrow, self._tables
        self._tables, self._bytes, self._rows, self._joined = [], 0, 0, 0
        if self._schema is None:
            self._schema = self._settle(tables)
        try:
            # Only if need be, as `empty_table` imports pandas.
            conformed = list(map(self._conformed, tables)) or [self._schema.empty_table()]
            table = arrow.concat_tables(conformed)
            if self._file is None:
                self._file = self.open_file(self._sink, table)
            self.write_table(self._file, table)
        except arrow.ArrowException as error:
            raise self._no_one_type("a field", error) from None

    def _no_one_type(self, what: str, problem: object) -> DataError:
        return DataError(
            f"{self.options.path}: the values of {what} fit no one {self.title} type "
            f"({problem}). Convert them, or give the type in schema=."
        )

    def _settle(self, tables: list[Any]) -> Any:
        from datafun.formats.arrow_columns import common_type

        arrow = self._arrow
        if not tables:
            names = self._columns or self._given
            return arrow.schema({name: self._given.get(name, arrow.null()) for name in names})
        seen: dict[str, list[Any]] = {}
        for table in tables:
            for field in table.schema:
                seen.setdefault(field.name, []).append(field.type)
        settled = {}
        for name, kinds in seen.items():
            try:
                kind = reduce(common_type, kinds)
            except arrow.ArrowException as error:
                raise self._no_one_type(f"field {name!r}", error) from None
            is_inferred = name not in self._given and not self._has_declared_types
            if arrow.types.is_decimal128(kind) and is_inferred:
                kind = arrow.decimal128(38, kind.scale)  # later ones may have more whole digits
            settled[name] = kind
        return arrow.schema(settled)

    def _conformed(self, table: Any) -> Any:
        """The table in the settled schema, which may be wider than its own."""
        if table.schema == self._schema:
            return table
        columns = [self._conformed_column(table, field) for field in self._schema]
        return self._arrow.table(columns, schema=self._schema)

    def _conformed_column(self, table: Any, field: Any) -> Any:
        from datafun.formats.arrow_columns import exact_column

        if field.name not in table.schema.names:
            return self._arrow.nulls(table.num_rows, field.type)
        column = table[field.name]
        if column.type == field.type:
            return column
        # Not `cast`, which rounds a decimal to a float without a word.
        converted = exact_column(column.to_pylist(), field.type)
        if converted is None:
            problem = f"some are {column.type}, and would change as {field.type}"
            raise self._no_one_type(f"field {field.name!r}", problem)
        return converted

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


def _given_types(schema: Any) -> dict[str, Any]:
    """An Arrow schema, or a mapping from some fields to Arrow or Python types."""
    from datetime import date, datetime

    import pyarrow as arrow

    from datafun.formats.arrow_columns import SIMPLE

    aliases = {kind: name for name, kind in SIMPLE.items()}
    aliases |= {date: "date32", datetime: "timestamp[us]"}
    if isinstance(schema, Mapping):
        schema = {name: aliases.get(kind, kind) for name, kind in schema.items()}
    try:
        return {field.name: field.type for field in arrow.schema(schema or {})}
    except (TypeError, ValueError):
        raise TypeError(
            f'schema must be a pyarrow schema or like {{"price": float}}, not {shorten(schema)}'
        ) from None
