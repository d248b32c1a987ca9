"""Records to Arrow tables, with no value changed, under one schema that widens as they come."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from itertools import chain
from typing import Any

from datafun.engine.context import KnownFields
from datafun.engine.tables import ArrowTable
from datafun.errors import DataError
from datafun.formats.base import SchemaWriteOptions, Writer
from datafun.values.reprs import shorten


class TableBuilder:
    """A column's type is the one in `schema=`, else the source's, else one that is inferred."""

    def __init__(self, writer: Writer[SchemaWriteOptions], title: str) -> None:
        import pyarrow

        self._arrow = pyarrow
        self._writer = writer
        self._title = title
        #: The types that the user gave in `schema=`.
        self.given = _given_types(writer.options.schema)
        self._columns = writer.options.columns
        self._has_declared_types = False
        #: The schema that holds all the tables that `widen` has seen.
        self.schema: Any = None
        #: The fields that are left out, because folders' names hold them.
        self.omitted: frozenset[str] = frozenset()

    @cached_property
    def _source_types(self) -> KnownFields:
        return self._writer.known_fields() or {}

    def _names(self, found: Iterable[Any]) -> list[Any]:
        names = self._columns or dict.fromkeys(chain(self.given, found))
        return [name for name in names if name not in self.omitted]

    def _type_so_far(self, name: str) -> Any:
        """`None` for a column that is new, or that has held only nulls."""
        if self.schema is None:
            return None
        number = self.schema.get_field_index(name)
        if number < 0:
            return None
        kind = self.schema.field(number).type
        return None if kind == self._arrow.null() else kind

    def of_records(self, records: list[Any]) -> Any:
        self._writer.require_records(records)
        self._writer.notice_series(records[0])
        names = self._names(chain.from_iterable(records))
        if not names or not all(isinstance(name, str) for name in names):
            beside = " besides those in its folders' names" if self.omitted else ""
            problem = f"{self._title} needs fields{beside}, and text for their names."
            raise self._writer.refusal(0, records[0], problem)
        return self._arrow.table({name: self._column(name, records) for name in names})

    def _column(self, name: str, records: list[Any]) -> Any:
        values = [record.get(name) for record in records]
        column = self._fitting_column(name, values)
        if column is not None:
            return column
        index = bisect_left(
            range(len(values)),
            True,
            key=lambda last: self._fitting_column(name, values[: last + 1]) is None,
        )
        kind = self.given.get(name) or self._type_so_far(name)
        named_type = f", {kind}" if kind else ""
        raise self._writer.refusal(
            index,
            records[index],
            f"field {name!r} holds {shorten(values[index])}, which does not fit the column's type"
            f"{named_type}. Convert it, or give the type in schema=.",
        )

    def _fitting_column(self, name: str, values: list[Any]) -> Any:
        """The values in the column's type so far, or in one that it can widen to. Else `None`."""
        from datafun.formats.arrow.columns import can_share_type, exact_column

        if name in self.given:
            return exact_column(values, self.given[name], may_round=True)
        so_far = self._type_so_far(name)
        likely = None
        # With no value, the source's type could be at odds with another of its files.
        if so_far is not None or any(value is not None for value in values):
            likely = so_far or self._source_types.get(name)
        if likely is not None and (column := exact_column(values, likely)) is not None:
            return column
        column = exact_column(values)
        if column is None or so_far is None or can_share_type(so_far, column.type):
            return column
        return None

    def of_table(self, table: ArrowTable) -> Any:
        """What `of_records` would give, or `None` where it would raise."""
        batch = table.batch
        if not self._fits_as_it_is(table):
            names = self._names(batch.schema.names)
            columns = [self._column_of_table(name, table) for name in names]
            if not names or any(column is None for column in columns):
                return None
            batch = self._arrow.RecordBatch.from_arrays(columns, names)
        self._has_declared_types |= table.has_declared_types
        return self._arrow.Table.from_batches([batch])

    def _fits_as_it_is(self, table: ArrowTable) -> bool:
        if self.schema is not None:
            return bool(table.batch.schema == self.schema)
        if self._columns or self.given or self.omitted:
            return False
        rows = len(table)
        return table.has_declared_types or all(
            column.null_count < rows for column in table.batch.columns
        )

    def _column_of_table(self, name: str, table: ArrowTable) -> Any:
        number = table.batch.schema.get_field_index(name)
        if number < 0:
            return self._fitting_column(name, [None] * len(table))
        column = table.batch.column(number)
        kind = self.given.get(name) or self._type_so_far(name)
        if kind is not None:
            if column.type == kind:
                return column
            return self._fitting_column(name, column.to_pylist())
        if column.null_count == len(column) and not table.has_declared_types:
            return self._arrow.nulls(len(column))  # rows that were left out gave it its type
        return column

    def widen(self, schemas: list[Any]) -> None:
        """Widens the schema to hold these. With none at all, the user or the source names it."""
        from datafun.formats.arrow.columns import common_type

        arrow = self._arrow
        if self.schema is not None:
            schemas = [self.schema, *(each for each in schemas if each != self.schema)]
        if not schemas:
            types = self._source_types | self.given
            names = self._names(self._source_types)
            self.schema = arrow.schema({name: types.get(name) or arrow.null() for name in names})
            return
        seen: dict[str, list[Any]] = {}
        for field in chain.from_iterable(schemas):
            seen.setdefault(field.name, []).append(field.type)
        widened = {}
        for name, kinds in seen.items():
            try:
                kind = reduce(common_type, kinds)
            except arrow.ArrowException as error:
                raise self.no_one_type(f"field {name!r}", error) from None
            if kind == arrow.null():
                kind = self._source_types.get(name) or kind
            widened[name] = self._with_more_digits(name, kind)
        self.schema = arrow.schema(widened)

    def _with_more_digits(self, name: str, kind: Any) -> Any:
        """Later decimals may have more whole digits than those that the type is inferred from."""
        if not self._arrow.types.is_decimal128(kind) or kind == self._type_so_far(name):
            return kind
        is_declared = name in self.given or self._has_declared_types
        if is_declared or kind == self._source_types.get(name):
            return kind
        return self._arrow.decimal128(38, kind.scale)

    def adopt(self, schemas: list[Any]) -> None:
        """Widens the schema to hold those of files that are written already."""
        self._has_declared_types = True
        self.widen(schemas)

    def joined(self, tables: list[Any]) -> Any:
        """Widens the schema to hold these tables, and joins them into one that has it."""
        self.widen([table.schema for table in tables])
        # Only if need be, as `empty_table` imports pandas.
        conformed = list(map(self.conformed, tables)) or [self.schema.empty_table()]
        return self._arrow.concat_tables(conformed)

    def conformed(self, table: Any) -> Any:
        """The table with the schema's columns and types."""
        if table.schema == self.schema:
            return table
        columns = [self._conformed_column(table, field) for field in self.schema]
        return self._arrow.table(columns, schema=self.schema)

    def _conformed_column(self, table: Any, field: Any) -> Any:
        from datafun.formats.arrow.columns import converted

        if field.name not in table.schema.names:
            return self._arrow.nulls(table.num_rows, field.type)
        column = converted(table[field.name], field.type)
        if column is None:
            problem = f"some are {table[field.name].type}, and would change as {field.type}"
            raise self.no_one_type(f"field {field.name!r}", problem)
        return column

    def no_one_type(self, what: str, problem: object) -> DataError:
        return DataError(
            f"{self._writer.options.path}: the values of {what} fit no one {self._title} type "
            f"({problem}). Convert them, or give the type in schema=."
        )


def _given_types(schema: Any) -> dict[str, Any]:
    """Takes an Arrow schema, or a mapping from some fields to Arrow or Python types."""
    from datetime import date, datetime

    import pyarrow as arrow

    from datafun.formats.arrow.columns import SIMPLE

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
