"""`pivot`: one step measures each cell, and the next gathers the cells of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import WHOLE_RECORDS, Needs
from datafun.engine.steps import Block, Node
from datafun.errors import DataError
from datafun.operators.group_by import GroupBy
from datafun.operators.group_by_measures import Folded, Measure, Named, checked_measure
from datafun.values.keys import Key, identity, key_function, key_names, settled
from datafun.values.records import Record
from datafun.values.reprs import function_name, shorten

#: Each row has every column, so past this many the field is surely an id.
_MOST_COLUMNS = 16_384


class _Place:
    """A cell's key: its row's and its column's."""

    def __init__(self, row: Callable[[Any], Any], column: Callable[[Any], Any]) -> None:
        self.row = row
        self.column = column
        self.__name__ = f"{function_name(row)}, {function_name(column)}"

    @property
    def _named_after(self) -> list[object]:
        return [self.row, self.column]

    def __call__(self, record: Any) -> tuple[Any, Any]:
        return self.row(record), self.column(record)


class _Cells(Named):
    key: _Place

    @property
    def given_key(self) -> Callable[[Any], Any]:
        return self.key.row

    def settings(self) -> Any:
        return [key_names(self.key.row), key_names(self.key.column), *super().settings()]

    def readers(self) -> list[Callable[..., Any]]:
        return [self.key.row, self.key.column, *super().readers()[1:]]


def _gathered(cell: tuple[Any, str, Any], cells: Record) -> Record:
    cells[cell[1]] = cell[2]
    return cells


class _PivotColumns:
    """The field for each value of the column, in order of first appearance."""

    def __init__(self, key_fields: list[str]) -> None:
        self.fields: dict[Any, str] = {}
        self._taken = set(key_fields)

    def field_of(self, value: Any) -> str:
        if (key := settled(value)) not in self.fields:
            self.fields[key] = self._new_field(value)
        return self.fields[key]

    def _new_field(self, value: Any) -> str:
        name = "_".join(map(str, value)) if isinstance(value, tuple) else str(value)
        if name in self._taken:
            raise DataError(
                f"The column's value {shorten(value)} would make a second field {name!r}. Give "
                "pivot a function that tells them apart."
            )
        if len(self.fields) == _MOST_COLUMNS:
            raise DataError(
                f"The column has over {_MOST_COLUMNS:,} values, which is the limit, as each row "
                "has a field for each. Pivot on another, or group by it."
            )
        self._taken.add(name)
        return name


@dataclass
class _Rows:
    groups: Any
    columns: _PivotColumns


@dataclass(frozen=True, eq=False, kw_only=True)
class Pivot(GroupBy):
    kind = "Pivot"
    key_fields: list[str]

    @property
    def detail(self) -> str:
        return ""

    def needs(self, wanted: Needs) -> Needs:
        return WHOLE_RECORDS.fields

    def start(self, context: StepContext, saved: Any) -> Any:
        return _Rows(super().start(context, saved), _PivotColumns(self.key_fields))

    def process(self, elements: Block, state: Any, context: StepContext) -> Block:
        return super().process(self._named(elements, state, context), state.groups, context)

    def _named(self, cells: Block, state: _Rows, context: StepContext) -> Block:
        for cell in cells:
            key, column = cell["key"]
            try:
                field = state.columns.field_of(column)
            except DataError as error:
                context.annotate(error)
                raise
            yield key, field, cell["value"]

    def finish(self, state: Any, context: StepContext) -> Block:
        absent = dict.fromkeys(state.columns.fields.values())
        names = self.key_fields
        for key, cells in super().finish(state.groups, context):
            key_values = key if len(names) > 1 else [key]
            yield dict(zip(names, key_values, strict=True)) | absent | cells


def pivot_nodes(
    key: Callable[[Any], Any],
    column: Key[Any],
    value: Key[Any],
    measure: Measure,
    memory: int,
    names: tuple[str, str],
    stray_field: str | None,
) -> tuple[Node, Node]:
    results = {"value": (key_function("value", value), checked_measure("measure", measure))}
    cells = _Cells(_Place(key, key_function("column", column)), results)
    rows = Folded(itemgetter(0), dict, _gathered, identity, None)
    key_fields = key_names(key) or ["key"]
    half = max(memory // 2, 1)
    return (
        GroupBy(measures=cells, memory=half, name=names[0], stray_field=stray_field),
        Pivot(measures=rows, key_fields=key_fields, memory=half, name=names[1]),
    )
