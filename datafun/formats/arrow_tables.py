"""Records to Arrow tables, with no value changed: what the formats that Arrow writes share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import RawIOBase
from itertools import chain
from typing import Any, ClassVar

from datafun.errors import DataError
from datafun.formats.base import SchemaWriteOptions, Writer
from datafun.util.reprs import shorten

#: Rows are held until there are this many, and then written as one table.
_TABLE_BYTES, _TABLE_ROWS = 32 * 1024**2, 128 * 1024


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
    """Equal, but for what Arrow cannot tell apart: a missing field and `None`, list and tuple."""
    if isinstance(written, dict) and isinstance(read, list):  # a map column
        read = dict(read)
    if isinstance(written, dict) and isinstance(read, dict):
        return all(key in read and _same(value, read[key]) for key, value in written.items())
    if hasattr(written, "tolist"):
        written = written.tolist()
    if isinstance(written, list | tuple) and isinstance(read, list | tuple):
        return len(written) == len(read) and all(map(_same, written, read))
    return bool(written == read or written != written)


class TableWriter(Writer[SchemaWriteOptions]):
    """The first table settles the schema, for every part."""

    #: The format's name in messages.
    title: ClassVar[str]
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

    @abstractmethod
    def open_file(self, sink: RawIOBase, schema: Any) -> Any:
        """One of pyarrow's writers."""

    def write_table(self, file: Any, table: Any) -> None:
        file.write_table(table)

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        names = self._columns or dict.fromkeys(chain(self._given, chain.from_iterable(elements)))
        if not names or not all(isinstance(name, str) for name in names):
            problem = f"{self.title} needs fields, and text for their names."
            raise self.refusal(0, elements[0], problem)
        table = self._arrow.table({name: self._column(name, elements) for name in names})
        self._tables.append(table)
        self._bytes, self._rows = self._bytes + table.nbytes, self._rows + len(elements)
        if self._bytes >= _TABLE_BYTES or self._rows >= _TABLE_ROWS:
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
                self._file = self.open_file(self._sink, self._schema)
            self.write_table(self._file, table.cast(self._schema))
        except arrow.ArrowException as error:
            raise DataError(
                f"{self.options.path}: the values of a field fit no one {self.title} type "
                f"({error}). Convert them, or give the type in schema=."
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
