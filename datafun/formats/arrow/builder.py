"""Records to Arrow tables, with no value changed, under one schema that widens as they come."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial, reduce
from itertools import chain, groupby
from typing import Any

from datafun.engine.context import KnownFields
from datafun.engine.tables import ArrowTable
from datafun.errors import DataError
from datafun.formats.arrow.types import nesting
from datafun.formats.base import SchemaWriteOptions, Writer
from datafun.values.reprs import shorten
from datafun.values.shapes import TOO_NESTED, Keys, ShapeLimits, is_too_nested


class TableBuilder:
    """A column's type is the one in `schema=`, else the source's, else one that is inferred."""

    def __init__(self, writer: Writer[SchemaWriteOptions], title: str, limits: ShapeLimits) -> None:
        import pyarrow

        self._arrow = pyarrow
        self._writer = writer
        self._title = title
        self._limits = limits
        #: The types that the user gave in `schema=`.
        self.given = _given_types(writer.options.schema)
        self._columns = writer.options.columns
        self._has_declared_types = False
        self._keys = Keys()
        self._counted_types: dict[str, Any] = {}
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
        self._count_fields(records, names)
        if not names or not all(isinstance(name, str) for name in names):
            beside = " besides those in its folders' names" if self.omitted else ""
            problem = f"{self._title} needs fields{beside}, and text for their names."
            raise self._writer.refusal(0, records[0], problem)
        return self._arrow.Table.from_arrays(list(self._columns_of(records, names)), names)

    def _count_fields(self, records: list[Any], names: list[Any]) -> None:
        if self._columns or not self._limits.counts_keys:
            return
        inferred = [name for name in names if name not in self.given]
        self._keys.add(inferred, fullest=max(map(len, records)))
        if self._keys.are_ever_new:
            raise self._ever_new_fields(self._keys)

    def _ever_new_fields(self, keys: Keys) -> DataError:
        return DataError(
            f"{self._writer.options.path}: the records have {keys.problem()}. Make a record of "
            "each key and value with flat_map, or name all the fields in schema=."
        )

    def _ever_new_keys(self, name: str, keys: Keys) -> DataError:
        return DataError(
            f"{self._writer.options.path}: the dicts in field {name!r} have {keys.problem()}. "
            f"Give them a map type, as in schema={{{name!r}: pyarrow.map_(pyarrow.string(), "
            "pyarrow.int64())}, or map them to text with json.dumps."
        )

    def _columns_of(self, records: list[Any], names: list[str]) -> Iterator[Any]:
        from datafun.formats.arrow.columns import simple_column

        for name in names:
            values = [record.get(name) for record in records]
            wanted = self.given.get(name) or self._type_so_far(name)
            column = simple_column(values)
            if column is not None:
                wanted = wanted or self._source_types.get(name)
            if column is None or (wanted is not None and column.type != wanted):
                column = self._column(name, values, records)
            yield column

    def _count_keys(self, name: str, values: list[Any], kind: Any) -> None:
        """Values of the same type as the last have no new keys."""
        if name in self.given or not kind.num_fields or kind == self._counted_types.get(name):
            return
        self._counted_types[name] = kind
        if keys := self._keys[name].ever_new_in(values):
            raise self._ever_new_keys(name, keys)

    def _column(self, name: str, values: list[Any], records: list[Any]) -> Any:
        column = self._fitting_column(name, values)
        if column is not None:
            if self._limits.counts_keys:
                self._count_keys(name, values, column.type)
            return column
        index = bisect_left(
            range(len(values)),
            True,
            key=lambda last: self._fitting_column(name, values[: last + 1]) is None,
        )
        if is_too_nested([values[index]], self._limits.nesting):
            raise self._writer.refusal(index, records[index], f"field {name!r} {TOO_NESTED}")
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

        column_of = partial(exact_column, values, nesting=self._limits.nesting)
        if name in self.given:
            return column_of(self.given[name], may_round=True)
        so_far = self._type_so_far(name)
        likely = None
        # With no value, the source's type could be at odds with another of its files.
        if so_far is not None or any(value is not None for value in values):
            likely = so_far or self._source_types.get(name)
        if likely is not None and (column := column_of(likely)) is not None:
            return column
        column = column_of()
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
            schemas = [self.schema, *schemas]
        schemas = [schema for schema, _ in groupby(schemas)]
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
            if kind.num_fields and nesting(kind) > self._limits.nesting:
                raise DataError(f"{self._writer.options.path}: field {name!r} {TOO_NESTED}")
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
        if self._limits.counts_keys:
            self._count_keys_of_files(schemas)
        self.widen(schemas)

    def _count_keys_of_files(self, schemas: list[Any]) -> None:
        """Each file may be within the limit, though the schema that they must share is not."""
        keys = Keys()
        for schema in schemas:
            inferred = [field for field in schema if field.name not in self.given]
            keys.add([field.name for field in inferred], fullest=len(schema))
            if keys.are_ever_new:
                raise self._ever_new_fields(keys)
            for field in inferred:
                if found := keys[field.name].ever_new_in([_example_of(field.type)]):
                    raise self._ever_new_keys(field.name, found)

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

        if table.schema.get_field_index(field.name) < 0:
            return self._arrow.nulls(table.num_rows, field.type)
        column = converted(table[field.name], field.type, self._limits.nesting)
        if column is None:
            problem = f"some are {table[field.name].type}, and would change as {field.type}"
            raise self.no_one_type(f"field {field.name!r}", problem)
        return column

    def no_one_type(self, what: str, problem: object) -> DataError:
        return DataError(
            f"{self._writer.options.path}: the values of {what} fit no one {self._title} type "
            f"({problem}). Convert them, or give the type in schema=."
        )


def _example_of(kind: Any) -> Any:
    """A value with all the keys that the type has, at every depth."""
    from pyarrow import types

    fields = [kind.field(number) for number in range(kind.num_fields)]
    if types.is_struct(kind):
        return {field.name: _example_of(field.type) for field in fields}
    return [_example_of(field.type) for field in fields] or None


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
