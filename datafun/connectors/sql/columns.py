"""A table's columns: which field goes to which, and how those that we make follow the values."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from datafun.connectors.sql.column_types import UNKNOWN, ColumnType, type_of, widened
from datafun.connectors.sql.database import Database
from datafun.connectors.sql.dialect import Column, Dialect
from datafun.connectors.sql.values import MisfitError, all_fit, coerced, fitted, plain
from datafun.engine.context import KnownFields
from datafun.errors import DataError
from datafun.formats.base import RecordWriteOptions
from datafun.formats.json.encoder import JSONWriter
from datafun.values.reprs import shorten

#: Stands for a field that a record lacks, where that is not the same as `None`.
GAP: Any = object()
#: How the text of a JSON object, array or string begins.
_OPENINGS = ("{", "[", '"')


def _refuse_constant(name: str) -> NoReturn:
    raise MisfitError(f"JSON has no {name}")


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_refuse_constant, parse_int=str)
    except (ValueError, RecursionError, MisfitError):
        return False
    return True


class EncodedJSON:
    """Tells a document's text from a string that a document is to hold."""

    def __init__(
        self, sources: list[Database], known_fields: Callable[[], KnownFields | None]
    ) -> None:
        self._sources = sources
        self._known_fields = cache(known_fields)
        self._has_text_source = any(source.gives_json_as_text for source in sources)

    def is_encoded(self, field: str, text: str, may_be_read_back: bool) -> bool:
        fields = self._known_fields() if len(self._sources) == 1 else None
        if fields and field in fields:  # it is just as the query gave it
            is_likely = self._has_text_source or str(fields[field]) == "string"
        else:
            is_likely = (self._has_text_source or may_be_read_back) and text.startswith(_OPENINGS)
        return is_likely and _is_json(text)


class _JSONCells(JSONWriter):
    def text(self, value: Any) -> str:
        text = self.encode_lines([value])[:-1].decode()
        if "NaN" in text or "Infinity" in text:
            json.loads(text, parse_constant=_refuse_constant)
        return text

    def write(self, elements: list[Any]) -> None:
        """Nothing is written, as only `text` is used."""

    def refusal(self, index: int, element: Any, problem: str) -> Any:
        return MisfitError(problem.partition(". ")[0])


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
        self._dialect = dialect
        self._table = table
        self._schema = schema
        self._columns = {dialect.folded(column.name): column for column in columns}
        #: The one field that goes to each column, by the column's name.
        self._fields: dict[str, str] = {}
        self._json = _JSONCells(RecordWriteOptions(path=table), lambda data: None)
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
        column = self.get(name) if isinstance(name, str) else None
        if column is None:
            column = self.add(name)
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
            value = values[len(cells)]
            before = column.type
            try:
                cells.append(self._cell(column, value))
            except MisfitError as misfit:
                refused[len(cells)] = self._error(column, value, misfit)
                cells.append(None)
            if column.type is not before:  # the earlier cells were made for another type
                if all_fit(values, column.type):
                    return values, {}
                cells = []
                refused = {}
        return cells, refused

    def _cell(self, column: Column, value: Any) -> Any:
        if value is GAP:
            return GAP
        value = plain(value)
        if value is None:
            return None
        kind = self._first_type(column, value) if column.is_empty else column.type
        try:
            cell = self._cell_of_type(column, kind, value)
        except MisfitError:
            if not column.is_inferred or self.is_frozen:
                raise
            wider = widened(kind, value)
            if wider is None:
                raise
            kind = self._supported(column, wider)
            cell = self._cell_of_type(column, kind, value)
        column.type = kind
        column.is_empty = False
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
            if not self._is_encoded(column, value):
                value = self._json.text(value)
            return self._dialect.bound(value, kind)
        if not column.is_inferred:
            if type(value) in (dict, list) and (kind.affinity or kind.kind == "text"):
                value = self._json.text(value)
            elif not kind.affinity:
                value = coerced(value, kind)
        if not kind.affinity:
            value = fitted(value, kind)
        return self._dialect.bound(value, kind)

    def _is_encoded(self, column: Column, value: Any) -> bool:
        if type(value) is not str or column.is_inferred:
            return False
        may_be_read_back = self._dialect.gives_json_as_text and not column.is_ours
        return self._encoded_json.is_encoded(self._fields[column.name], value, may_be_read_back)

    def _error(self, column: Column, value: Any, misfit: MisfitError) -> DataError:
        declared = column.declared or self._dialect.sql_type(column)
        subject = f"The column {column.name!r}"
        if declared and column.type != UNKNOWN:
            subject += f" ({declared})"
        reason = str(misfit) or f"it is of type {type(value).__name__}"
        remedy = "give the type in schema=" if column.is_inferred else "change the column's type"
        message = (
            f"{subject} of {self._table} cannot hold {shorten(value)}: {reason}. Convert it, or "
            f"{remedy}."
        )
        if type(value) is str and not value:
            message += " To read a CSV file's empty cells as None, give it types=."
        return DataError(message)
