"""What must be known of a sheet before calamine reads it.

Calamine takes memory for every cell of a sheet's range, and aborts the process if there is not
enough. It gives an error, and a formula that was never calculated, as an empty cell.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

from datafun.errors import DataError

#: What calamine takes for a cell, even an empty one.
_CELL_BYTES = 32


class Fault(NamedTuple):
    """Stands for a cell that has no usable value."""

    text: str
    #: It goes on from "cell B2 holds".
    problem: str


def error_cell(text: str) -> Fault:
    return Fault(text, f"the error {text}. If it means no value, list it in null_values=.")


UNCALCULATED = Fault(
    "=",
    "a formula whose value is not in the file. Open it in a spreadsheet program, have it "
    'calculated, and save it; or give null_values=["="] to read it as None.',
)
NEGATIVE_DATE = Fault("#####", "a date or time below zero. Store it as text or as a number.")
#: The note on a number below zero. If it is formatted as a date, calamine gives a wrong time.
NEGATIVE = object()
#: The note on a formula's value that a program stored without calculating it.
STAND_IN = object()
#: A row and a column, from 0.
Corner: TypeAlias = tuple[int, int]
_LITERALS = re.compile(r'"[^"]*"|\[[^]]*]|\\.')
#: The number of the built-in format that shows a date and a time.
DATE_AND_TIME = 22
#: A row and a column from 0, and `None`, one of those notes, or what stands for calamine's value.
Cell: TypeAlias = tuple[int, int, Any]


def encrypted(path: str) -> DataError:
    return DataError(f"{path} is encrypted. Open it with its password, and save it without one.")


def shows_hours(number_format: str) -> bool:
    return "h" in _LITERALS.sub("", number_format).lower()


def column_letters(column: int) -> str:
    """The name of the column at an index from 0, such as `AB`."""
    more, last = divmod(column, 26)
    letter = chr(ord("A") + last)
    return column_letters(more - 1) + letter if more else letter


@dataclass
class Survey:
    """What is known of the cells of a sheet that hold something."""

    #: The indexes of the outermost rows and columns, and perhaps of some between them.
    rows: set[int] = field(default_factory=set)
    columns: set[int] = field(default_factory=set)
    #: By row and column, what stands for calamine's value.
    corrections: dict[int, dict[int, Any]] = field(default_factory=dict)
    may_have_negatives: bool = False
    #: The first row is frozen, as programs mark a header.
    has_frozen_top: bool = False
    #: The formulas whose values are the stand-ins of a program that calculates none.
    stand_ins: list[Corner] = field(default_factory=list)
    #: The first and last cell of each merged range that calamine does not tell of.
    merged: list[tuple[Corner, Corner]] = field(default_factory=list)

    def add(self, cells: Iterable[Cell]) -> None:
        top = None
        bottom = 0
        for row, column, note in cells:
            if top is None or row < top:
                top = row
            if row > bottom:
                bottom = row
            self.columns.add(column)
            if note is NEGATIVE:
                self.may_have_negatives = True
            elif note is STAND_IN:
                self.stand_ins.append((row, column))
            elif note is not None:
                self.corrections.setdefault(row, {})[column] = note
        if top is not None:
            self.rows |= {top, bottom}


class Surveyor(ABC):
    """Reads the little that a survey needs of one kind of workbook."""

    #: Calamine reads every sheet as it opens the file.
    is_read_whole: ClassVar[bool] = True
    #: Calamine can tell which of its cells are merged.
    shows_merged: ClassVar[bool] = True

    def __init__(self, path: str, limit: int) -> None:
        self.path = path
        self.limit = limit

    @abstractmethod
    def sheet_keys(self) -> list[str]:
        """What the other methods know each sheet by, in order: its name, where that can be read."""

    @abstractmethod
    def cells(self, sheet: str) -> Iterator[Cell]:
        """The sheet's cells that hold something."""

    @abstractmethod
    def timed_cells(self, sheet: str) -> Iterable[Corner]:
        """The cells that would show a time of day, even at midnight."""

    def survey(self, sheet: str) -> Survey:
        survey = Survey()
        survey.add(self.cells(sheet))
        self.check_range(sheet, survey)
        return survey

    def has_data(self, sheet: str) -> bool:
        return next(self.cells(sheet), None) is not None

    def check_size(self, what: str, size: int) -> None:
        if size > self.limit:
            raise DataError(
                f"{self.path}: {what} takes {size:,} bytes unpacked, and the limit is "
                f"{self.limit:,}. A sheet is held in memory whole: save it as CSV, or raise "
                "max_sheet_bytes=."
            )

    def check_range(self, sheet: str, survey: Survey) -> None:
        if not survey.rows:
            return
        bottom = max(survey.rows)
        right = max(survey.columns)
        cells = (bottom - min(survey.rows) + 1) * (right - min(survey.columns) + 1)
        if cells * _CELL_BYTES > self.limit:
            raise DataError(
                f"{self.path}: sheet {sheet!r} reaches to row {bottom + 1:,} and column "
                f"{column_letters(right)}, and those {cells:,} cells would take over "
                f"{self.limit:,} bytes. Delete any stray cell out there, or raise max_sheet_bytes=."
            )
