"""A sheet's rows made into dicts."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import partial
from typing import Any

from datafun.engine.partitions import Reject
from datafun.engine.steps import Block
from datafun.formats.csv.cell_types import CellError, TypeOptions, converter
from datafun.formats.xlsx.sheet import NumberedRow
from datafun.formats.xlsx.survey import Fault, column_letters

#: Above this a float is whole only for want of digits.
_EXACT_INTEGERS = 2.0**53
_ANY_MOMENT = datetime(2000, 1, 1)


class _FaultError(Exception):
    """Its text follows "cell B2 holds"."""


def _value(cell: Any) -> Any:
    kind = type(cell)
    if kind is str:
        return cell or None
    if kind is float:
        return int(cell) if cell.is_integer() and abs(cell) <= _EXACT_INTEGERS else cell
    if kind is Fault:
        raise _FaultError(cell.problem)
    return cell


def _value_with_time(cell: Any) -> Any:
    return datetime.combine(cell, time()) if type(cell) is date else _value(cell)


def cell_text(cell: Any) -> str:
    """As in a CSV file with ISO dates, whatever the cell's format."""
    if type(cell) is Fault:
        return cell.text
    if type(cell) is bool:
        return "TRUE" if cell else "FALSE"
    return cell if type(cell) is str else str(_value(cell))


def _unless_null(nulls: frozenset[str], read: Callable[[Any], Any], cell: Any) -> Any:
    return None if cell_text(cell).strip() in nulls else read(cell)


def _date_digits(number: str, form: str) -> str:
    """With the zeros that a number loses. `strptime` alone takes 1122024 for 11 February."""
    padded = number.zfill(len(_ANY_MOMENT.strftime(form)))
    with suppress(ValueError):
        if datetime.strptime(padded, form).strftime(form) == padded:
            return padded
    raise _FaultError(
        f"the number {number}, which is no date of the form {form!r}. Check date_format=; if it "
        "means no value, list it in null_values=."
    )


def _typed(name: str, options: TypeOptions) -> Callable[[Any], Any]:
    """The user's marks and date format say how text is written, not what a number or date is."""
    unmarked = replace(options, decimal=".", thousands=None)
    of_text: Any = converter(name, options)
    of_number: Any = converter(name, unmarked)
    of_moment: Any = converter(name, replace(unmarked, date_format=None))
    form = options.date_format_of(name)
    kind: Any = (options.types or {}).get(name)
    is_dated = kind in (date, datetime)

    def convert(cell: Any) -> Any:
        if type(cell) is str:
            return of_text(cell)
        if form and is_dated and type(cell) in (int, float):
            return of_text(_date_digits(cell_text(cell), form))
        return (of_moment if isinstance(cell, date) else of_number)(cell_text(_value(cell)))

    return convert


@dataclass(frozen=True)
class Column:
    name: str
    #: Its place among a row's cells.
    at: int
    #: Its name in `types=`.
    typed_as: str | None
    #: Calamine gives a date for a time at midnight, which would not compare with the others.
    has_times: bool

    def reader(self, options: TypeOptions) -> Callable[[Any], Any]:
        read = _value_with_time if self.has_times else _value
        chosen = read if self.typed_as is None else _typed(self.typed_as, options)
        nulls = frozenset(options.null_values or ())
        return partial(_unless_null, nulls, chosen) if nulls else chosen


@dataclass(frozen=True)
class SheetDecoder:
    sheet: str
    #: The index in the sheet of a row's first cell.
    left: int
    columns: list[Column]
    options: TypeOptions

    def __call__(self, rows: Iterator[NumberedRow], reject: Reject) -> Block:
        readers = [(each.name, each.at, each.reader(self.options)) for each in self.columns]
        for number, cells in rows:
            record = {}
            try:
                for name, at, read in readers:
                    record[name] = read(cells[at])
            except (_FaultError, CellError) as error:
                place = f"cell {column_letters(self.left + at)}{number} of sheet {self.sheet!r}"
                problem = f"{place} holds" if isinstance(error, _FaultError) else f"in {place},"
                reject(f"{problem} {error}", list(map(cell_text, cells)))
                continue
            yield record
