"""A sheet's cells, and where among them its table is: the header, and the last record."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from itertools import chain, islice, repeat
from typing import Any, TypeAlias

from datafun.formats.csv.options import TableOptions
from datafun.formats.header_checks import sure_header_index, two_rows_error
from datafun.formats.preamble import (
    SAMPLE_LINES,
    SAMPLE_ROWS,
    Row,
    distinct_names,
    header_index,
)
from datafun.formats.xlsx.survey import (
    NEGATIVE,
    NEGATIVE_DATE,
    UNCALCULATED,
    Cell,
    Corner,
    Fault,
    Survey,
)

#: A row's number from 1, and its cells.
NumberedRow: TypeAlias = tuple[int, list[Any]]
_BATCH_CELLS = 16_384
#: Above this a float is whole only for want of digits.
_EXACT_INTEGERS = 2.0**53


class FaultError(Exception):
    """A cell has no usable value. The message goes on from "cell B2 holds"."""


def cell_value(cell: Any) -> Any:
    """The cell as a record holds it. Calamine gives `""` for no value, and floats for integers."""
    kind = type(cell)
    if kind is str:
        return cell or None
    if kind is float:
        return int(cell) if cell.is_integer() and abs(cell) <= _EXACT_INTEGERS else cell
    if kind is Fault:
        raise FaultError(cell.problem)
    return cell


def cell_text(cell: Any) -> str:
    """The cell as a CSV file with ISO dates would have it, whatever its display format."""
    if type(cell) is Fault:
        return cell.text
    if type(cell) is bool:
        return "TRUE" if cell else "FALSE"
    return cell if type(cell) is str else str(cell_value(cell))


def _is_empty(cell: Any) -> bool:
    return type(cell) is str and not cell.strip()


def is_blank(cells: list[Any]) -> bool:
    return all(map(_is_empty, cells))


class Sheet:
    """The rows that calamine gives, with the survey's corrections.

    A column is an index in the sheet. A place is an index among a row's cells, which begin at the
    first column that holds something.
    """

    def __init__(self, cells: Any, survey: Survey, merged: list[tuple[Corner, Corner]]) -> None:
        self._cells = cells
        self._survey = survey
        self._merged = [*merged, *survey.merged]
        self.name: str = cells.name
        self.has_frozen_top = survey.has_frozen_top
        edges = {column for row in survey.corrections.values() for column in row}
        edges |= {corner[1] for corner in (cells.start, cells.end) if corner}
        #: The indexes of the columns that a row's cells are in.
        self.columns = range(min(edges), max(edges) + 1) if edges else range(0)
        self.batch_rows = max(_BATCH_CELLS // max(len(self.columns), 1), 1)
        #: The types that each column's cells have.
        self._kinds: list[set[type]] = []
        #: For each column, the number of the last row in which it holds something, or 0.
        self.last_filled: list[int] = []
        #: By place, the indexes of the rows whose cell would show a time of day.
        self._timed_rows: dict[int, list[int]] = {}

    def correct(self) -> None:
        """Marks the formulas that were not calculated, and fills the cells that are merged down."""
        corrections = self._survey.corrections
        for row, column in self._survey.stand_ins:
            corrections.setdefault(row, {})[column] = UNCALCULATED
            self._widen(column)
        #: By its first row, the column and the last row of each range.
        ranges: dict[int, list[tuple[int, int]]] = {}
        for (top, column), (bottom, _) in self._merged:
            if bottom > top and column in self.columns:
                ranges.setdefault(top, []).append((column, bottom))
        if not ranges:
            return
        above: dict[int, tuple[int, Any]] = {}
        for number, cells in self.rows():
            row = number - 1
            if is_blank(cells):  # then the merging only makes the row above taller
                continue
            for column, (bottom, value) in above.items():
                if row <= bottom:
                    corrections.setdefault(row, {})[column] = value
            for column, bottom in ranges.get(row, ()):
                above[column] = bottom, cells[column - self.columns.start]

    def _widen(self, column: int) -> None:
        if column not in self.columns:
            edges = [column, *self.columns[:1], *self.columns[-1:]]
            self.columns = range(min(edges), max(edges) + 1)

    def note_times(self, timed_cells: Callable[[], Iterable[Corner]]) -> None:
        """Learns which dates are times at midnight. Calamine gives them as it gives any date."""
        dated = {self.columns[place] for place, kinds in enumerate(self._kinds) if date in kinds}
        for row, column in timed_cells() if dated else ():
            if column in dated:
                self._timed_rows.setdefault(column - self.columns.start, []).append(row)

    def scan_columns(self, surveyed_cells: Callable[[], Iterator[Cell]]) -> None:
        """Learns about each column first, so that a cell is read the same wherever a run begins."""
        self._kinds = [set() for _ in self.columns]
        self.last_filled = [0 for _ in self.columns]
        rows = self.rows()
        while batch := list(islice(rows, self.batch_rows)):
            by_column = zip(*(cells for _, cells in batch), strict=True)
            for place, cells in enumerate(by_column):
                self._kinds[place].update(map(type, cells))
                if cells.count("") < len(cells):
                    filled = (n for n, row in reversed(batch) if not _is_empty(row[place]))
                    self.last_filled[place] = next(filled, self.last_filled[place])
        if self._survey.may_have_negatives and any(time in kinds for kinds in self._kinds):
            self._correct_negative_dates(surveyed_cells())

    def _correct_negative_dates(self, surveyed: Iterator[Cell]) -> None:
        """Calamine gives a time of day for a number below zero that is formatted as a date."""
        timed = {self.columns[place] for place, kinds in enumerate(self._kinds) if time in kinds}
        negative = {
            (row, column) for row, column, note in surveyed if note is NEGATIVE and column in timed
        }
        if not negative:
            return
        for number, cells in self.rows():
            for column in timed:
                cell = cells[self.columns.index(column)]
                if (number - 1, column) in negative and type(cell) is time:
                    self._survey.corrections.setdefault(number - 1, {})[column] = NEGATIVE_DATE

    def rows(self, skip: int = 0) -> Iterator[NumberedRow]:
        """The rows after the first so many, blank ones too."""
        cells = self._cells
        corrections = self._survey.corrections
        # Calamine begins at the first row, but at the first column that holds something.
        rows: Iterator[list[Any]] = cells.iter_rows() if cells.start else iter(())
        if not corrections:
            return islice(enumerate(rows, 1), skip, None)
        # A row that holds only errors may lie below calamine's last.
        last_given = cells.end[0] if cells.end else 0
        height = max(last_given, *corrections) + 1
        padded = islice(enumerate(chain(rows, repeat([])), 1), min(skip, height), height)
        return map(self._corrected, padded)

    def _corrected(self, row: NumberedRow) -> NumberedRow:
        number, given = row
        cells = [""] * len(self.columns)
        left = self.columns.start
        if given:
            place = self._cells.start[1] - left
            cells[place : place + len(given)] = given
        for column, value in self._survey.corrections.get(number - 1, {}).items():
            cells[column - left] = value
        return number, cells

    def merged_across(self, number: int) -> list[range]:
        """The places in that row of each run of cells that are merged."""
        left = self.columns.start
        return [
            range(first - left, min(last + 1, self.columns.stop) - left)
            for (row, first), (_, last) in self._merged
            if row == number - 1 and first in self.columns
        ]

    def places_with_times(self, skip: int, end: int) -> set[int]:
        """The places that, in those rows, have dates that hold or show a time."""
        timed = {
            place
            for place, indexes in self._timed_rows.items()
            if any(skip <= index < end for index in indexes)
        }
        mixed = [place for place, kinds in enumerate(self._kinds) if {date, datetime} <= kinds]
        if timed.issuperset(mixed):
            return timed
        rows = islice(self.rows(skip), max(end - skip, 0))
        return timed | {
            place for _, cells in rows for place in mixed if type(cells[place]) is datetime
        }


@dataclass(frozen=True)
class SheetHeader:
    #: By name, the place of each column among a row's cells.
    places: dict[str, int]
    #: How many of the sheet's rows come before the first record.
    rows: int
    #: The text of its cells, if a later row with the same is no record.
    cells: Sequence[str] = ()


def sheet_header(
    sheet: Sheet, options: TableOptions, path: str, is_checked: bool = True
) -> SheetHeader | None:
    """Finds the header by the same rules as in CSV. It is `None` if the sheet has no rows."""
    rows = sample_of(sheet, options.skip_rows or 0)
    if not rows:
        return None
    first = rows[0]
    if options.header:
        return _named(sheet, list(options.header), first.line - 1)
    if not options.clean:
        return _named(sheet, first.cells, first.line)
    must_search = options.skip_rows is None
    must_check = must_search and is_checked
    if sheet.has_frozen_top and first.line == 1 and all(first.cells):
        return _named(sheet, first.cells, first.line)
    index = 0
    if must_search:
        index = header_index(rows) or 0
    if must_check:
        index = sure_header_index(rows, index, path, may_be_one_column=False)
    header, *below = rows[index:]
    cells = [cell.strip() for cell in header.cells]
    names = cells if all(cells) else _spread_over_merged(sheet, cells, header.line)
    if must_check and names != cells and below and not below[0].has_numbers:
        raise two_rows_error(path, header, below[0])
    named = _named(sheet, names, header.line)
    return replace(named, cells=header.cells) if is_checked and header.filled > 1 else named


def _spread_over_merged(sheet: Sheet, names: list[str], number: int) -> list[str]:
    """A merged cell names each column below it that has values."""
    spread = list(names)
    for merged in sheet.merged_across(number):
        for place in merged:
            if sheet.last_filled[place] > number:
                spread[place] = names[merged.start]
    return spread


def sample_of(sheet: Sheet, skip: int = 0) -> list[Row]:
    """The first rows that are not blank, as text."""
    rows: list[Row] = []
    non_comments = 0
    for number, cells in sheet.rows(skip):
        if is_blank(cells):
            continue
        after_gap = bool(rows) and number > rows[-1].line + 1
        rows.append(Row(list(map(cell_text, cells)), after_gap, line=number))
        non_comments += not rows[-1].is_comment
        if non_comments == SAMPLE_ROWS or len(rows) == SAMPLE_LINES:
            break
    return rows


def _named(sheet: Sheet, names: list[str], rows: int) -> SheetHeader:
    """The header with these names, less the margins: columns with neither a name nor a value."""
    left = sheet.columns.start
    names = names + [""] * (len(sheet.columns) - len(names))
    # An unnamed column is numbered from the sheet's edge.
    distinct = distinct_names([""] * left + names)[left:]
    places = {
        distinct[place]: place
        for place, name in enumerate(names)
        if name or sheet.last_filled[place] > rows
    }
    return SheetHeader(places, rows)


def last_record(sheet: Sheet, header: SheetHeader, footer: int) -> int:
    """The number of the last record's row, or 0. Blank rows do not count towards the footer."""
    if not footer:
        return max(sheet.last_filled)
    filled = (number for number, cells in sheet.rows(header.rows) if not is_blank(cells))
    last = deque(filled, maxlen=footer + 1)
    return last[0] if len(last) > footer else 0
