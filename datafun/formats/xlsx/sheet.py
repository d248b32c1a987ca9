"""A sheet's rows as calamine gives them, with the survey's corrections. An empty cell is `""`."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from itertools import chain, islice, repeat
from typing import Any, TypeAlias

from datafun.formats.xlsx.survey import NEGATIVE, NEGATIVE_DATE, Cell, Survey

#: A row's number from 1, and its cells.
NumberedRow: TypeAlias = tuple[int, list[Any]]
#: A row and a column, from 0.
Corner: TypeAlias = tuple[int, int]
_BATCH_CELLS = 16_384


def is_empty(cell: Any) -> bool:
    return type(cell) is str and not cell.strip()


def is_blank(cells: list[Any]) -> bool:
    return all(map(is_empty, cells))


class Sheet:
    def __init__(self, cells: Any, survey: Survey, merged: list[tuple[Corner, Corner]]) -> None:
        self._cells, self._survey, self._merged = cells, survey, merged
        self.name: str = cells.name
        self.has_frozen_top = survey.has_frozen_top
        corrected = {column for row in survey.corrections.values() for column in row}
        edges = [*corrected, *(corner[1] for corner in (cells.start, cells.end) if corner)]
        #: The indexes of the columns that a row's cells are in.
        self.columns = range(min(edges), max(edges) + 1) if edges else range(0)
        self.batch_rows = max(_BATCH_CELLS // max(len(self.columns), 1), 1)
        #: The types that each column's cells have.
        self._kinds: list[set[type]] = [set() for _ in self.columns]
        #: For each column, the number of the last row in which it holds something, or 0.
        self.last_filled = [0 for _ in self.columns]

    def look_over(self, surveyed_cells: Callable[[], Iterator[Cell]]) -> None:
        """A first pass, so that a cell is read the same wherever a run begins."""
        rows = self.rows()
        while batch := list(islice(rows, self.batch_rows)):
            for at, cells in enumerate(zip(*(cells for _, cells in batch), strict=True)):
                self._kinds[at].update(map(type, cells))
                from_end = (n for n, row in reversed(batch) if not is_empty(row[at]))
                if cells.count("") < len(cells):
                    self.last_filled[at] = next(from_end, self.last_filled[at])
        if self._survey.may_have_negatives and any(time in kinds for kinds in self._kinds):
            self._correct_negative_dates(surveyed_cells())

    def _correct_negative_dates(self, surveyed: Iterator[Cell]) -> None:
        timed = {self.columns[at] for at, kinds in enumerate(self._kinds) if time in kinds}
        negative = {(row, at) for row, at, note in surveyed if note is NEGATIVE and at in timed}
        for number, cells in self.rows() if negative else ():
            for column in timed:
                cell = cells[self.columns.index(column)]
                if (number - 1, column) in negative and type(cell) is time:
                    self._survey.corrections.setdefault(number - 1, {})[column] = NEGATIVE_DATE

    def rows(self, skip: int = 0) -> Iterator[NumberedRow]:
        """Those after the first so many, blank ones too."""
        cells, corrections = self._cells, self._survey.corrections
        # Calamine begins at the first row, but at the first column that holds something.
        rows: Iterator[list[Any]] = cells.iter_rows() if cells.start else iter(())
        if not corrections:
            return islice(enumerate(rows, 1), skip, None)
        height = max(max(corrections), cells.end[0] if cells.end else 0) + 1
        padded = islice(enumerate(chain(rows, repeat([])), 1), min(skip, height), height)
        return map(self._corrected, padded)

    def _corrected(self, row: NumberedRow) -> NumberedRow:
        number, given = row
        cells, left = [""] * len(self.columns), self.columns.start
        if given:
            at = self._cells.start[1] - left
            cells[at : at + len(given)] = given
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
        """The columns that, in those rows, have dates with a time among those without."""
        mixed = [at for at, kinds in enumerate(self._kinds) if {date, datetime} <= kinds]
        rows = islice(self.rows(skip), max(end - skip, 0)) if mixed else ()
        return {at for _, cells in rows for at in mixed if type(cells[at]) is datetime}
