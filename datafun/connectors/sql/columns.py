"""A table's columns: which field goes to which, and how those that we make follow the values."""

from dataclasses import replace
from typing import Any

from datafun.connectors.sql.column_types import UNKNOWN, ColumnType, type_of, widened
from datafun.connectors.sql.dialect import Column, Dialect
from datafun.connectors.sql.json_cells import EncodedJSON, JSONCells
from datafun.connectors.sql.values import MisfitError, all_fit, coerced, fitted, plain
from datafun.errors import DataError
from datafun.formats.base import RecordWriteOptions
from datafun.values.reprs import shorten

#: Stands for a field that a record lacks, where that is not the same as `None`.
ABSENT: Any = object()


class Columns:
    def __init__(
        self,
        dialect: Dialect,
        table: str,
        columns: list[Column],
        schema: dict[str, ColumnType],
        encoded_json: EncodedJSON,
    ) -> None:
        self._encoded_json = encoded_json
        self._dialect, self._table, self._schema = dialect, table, schema
        self._columns = {dialect.folded(column.name): column for column in columns}
        #: The one field that goes to each column, by the column's name.
        self._fields: dict[str, str] = {}
        self._json = JSONCells(RecordWriteOptions(path=table), lambda data: None)
        #: No column is added or changed while this is set.
        self.is_frozen = False

    def all(self) -> list[Column]:
        return list(self._columns.values())

    def get(self, name: str) -> Column | None:
        return self._columns.get(self._dialect.folded(name))

    def add(self, name: Any) -> Column:
        given = self._schema.get(name, UNKNOWN)
        if problem := self._dialect.why_not_a_name(name):
            raise DataError(f"The field {shorten(name)} cannot be a column: {problem}. Rename it.")
        if self.is_frozen or not self._dialect.sql_type(Column(name, given)):
            raise DataError(f"{self._table} cannot have the field {name!r} as {given.kind}.")
        column = Column(name, given, is_ours=True, is_inferred=given == UNKNOWN, is_empty=True)
        self._columns[self._dialect.folded(name)] = column
        return column

    def of_field(self, name: Any) -> Column:
        column = (self.get(name) if isinstance(name, str) else None) or self.add(name)
        other = self._fields.setdefault(column.name, name)
        if other != name:
            raise DataError(
                f"The fields {other!r} and {name!r} would share a column of {self._table}, as "
                "its database ignores case. Rename one."
            )
        return column

    def fit(self, column: Column, values: list[Any]) -> tuple[list[Any], dict[int, DataError]]:
        """The values as the driver takes them, and by their places, those that are refused."""
        if all_fit(values, UNKNOWN if column.is_empty else column.type):
            return values, {}
        cells: list[Any] = []
        refused: dict[int, DataError] = {}
        while len(cells) < len(values):
            value, before = values[len(cells)], column.type
            try:
                cells.append(self._cell(column, value))
            except MisfitError as misfit:
                refused[len(cells)] = self._error(column, value, misfit)
                cells.append(None)
            if column.type is not before:  # the earlier cells were made for another type
                if all_fit(values, column.type):
                    return values, {}
                cells, refused = [], {}
        return cells, refused

    def _cell(self, column: Column, value: Any) -> Any:
        if value is ABSENT or (value := plain(value)) is None:
            return value
        kind = self._first_type(column, value) if column.is_empty else column.type
        try:
            cell = self._cell_of_type(column, kind, value)
        except MisfitError:
            wider = widened(kind, value) if column.is_inferred and not self.is_frozen else None
            if wider is None:
                raise
            kind = self._supported(column, wider)
            cell = self._cell_of_type(column, kind, value)
        column.type, column.is_empty = kind, False
        if type(cell) is str and type(value) is not str:
            column.spelled_type = type(value)
        return cell

    def _first_type(self, column: Column, value: Any) -> ColumnType:
        if self.is_frozen:
            return column.type
        if column.is_inferred:
            return self._supported(column, type_of(value))
        if column.type.is_aware is None:
            found = type_of(coerced(value, column.type))
            return replace(column.type, is_aware=bool(found and found.is_aware))
        return column.type

    def _supported(self, column: Column, kind: ColumnType | None) -> ColumnType:
        if kind is None or not self._dialect.sql_type(replace(column, type=kind)):
            raise MisfitError("the database has no type for it")
        return kind

    def _cell_of_type(self, column: Column, kind: ColumnType, value: Any) -> Any:
        if kind.kind == "json":
            is_encoded = self._is_encoded(column, value)
            return self._dialect.bound(value if is_encoded else self._json.text(value), kind)
        if not column.is_inferred:
            if type(value) in (dict, list) and (kind.affinity or kind.kind == "text"):
                value = self._json.text(value)
            elif not kind.affinity:
                value = coerced(value, kind)
        return self._dialect.bound(value if kind.affinity else fitted(value, kind), kind)

    def _is_encoded(self, column: Column, value: Any) -> bool:
        if type(value) is not str or column.is_inferred:
            return False
        may_be_read_back = self._dialect.gives_json_as_text and not column.is_ours
        return self._encoded_json.is_encoded(self._fields[column.name], value, may_be_read_back)

    def _error(self, column: Column, value: Any, misfit: MisfitError) -> DataError:
        declared = column.declared or self._dialect.sql_type(column)
        held = "" if column.type == UNKNOWN or not declared else f" ({declared})"
        remedy = "give the type in schema=" if column.is_inferred else "change the column's type"
        is_blank = type(value) is str and not value
        hint = " To read a CSV file's empty cells as None, give it types=." if is_blank else ""
        return DataError(
            f"The column {column.name!r}{held} of {self._table} cannot hold {shorten(value)}: "
            f"{str(misfit) or f'it is of type {type(value).__name__}'}. Convert it, or {remedy}."
            + hint
        )
