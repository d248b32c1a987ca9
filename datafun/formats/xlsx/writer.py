"""Writes dicts as a workbook of one sheet, and refuses any value that Excel would change."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from itertools import chain, islice
from math import isfinite
from numbers import Integral, Real
from typing import Any, BinaryIO, NamedTuple

from datafun.errors import DataError
from datafun.formats.base import RecordWriteOptions, Writer
from datafun.formats.cell_text import as_cell
from datafun.storage.base import BLOCK
from datafun.values.arrays import is_numpy_time
from datafun.values.nan import is_missing
from datafun.values.reprs import shorten
from datafun.values.tape import Tape

#: A sheet has one row more, for the header.
_MOST_RECORDS = 2**20 - 1
_MOST_COLUMNS = 2**14
_TOO_WIDE = f"a sheet holds {_MOST_COLUMNS:,} columns. Pick fewer with columns=."
#: A column is as wide as its text in so many rows, within these bounds, in characters.
_MEASURED_ROWS = 100
_LEAST_WIDTH = 10
_MOST_WIDTH = 50
_REWRITTEN_AT_ONCE = 1000
_MOST_DIGITS = 15
_MOST_CHARACTERS = 32_767
_LEAST_NUMBER = 2.2250738585072014e-308
_DAY = timedelta(days=1)
#: Excel counts a 29 February 1900, so the days before it count from a day later.
_EPOCH = datetime(1899, 12, 30)
_AFTER_LEAP_DAY = datetime(1900, 3, 1)
#: XlsxWriter escapes only the first of two that overlap, so the second would become a character.
_OVERLAPPING_ESCAPES = re.compile("_x[0-9a-fA-F]{4}_x[0-9a-fA-F]{4}_")


@dataclass(frozen=True, kw_only=True)
class XlsxWriteOptions(RecordWriteOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.path.lower().endswith((".xls", ".xlsm", ".ods")):
            raise ValueError(f"{self.path}: such workbooks are only read. Name it .xlsx.")


class _AllDigits(float):
    """XlsxWriter formats a number with 16 digits, and some floats need 17."""

    def __format__(self, specification: str) -> str:
        return float.__repr__(self).removesuffix(".0").upper()


class XlsxWriter(Writer[XlsxWriteOptions]):
    """The rows wait in a temporary file, as the header comes first and needs all their fields."""

    options_class = XlsxWriteOptions
    omits_empty_parts = True

    def __init__(self, options: XlsxWriteOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self._columns: list[Any] = list(options.columns or ())
        self._waiting = Tape()
        self._rows = 0

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        room = _MOST_RECORDS - self._rows
        if room < len(elements):
            problem = (
                f"a sheet holds {_MOST_RECORDS:,} records. Give rows_per_file= and {{part}} in "
                "the path, or write CSV."
            )
            raise self.refusal(room, elements[room], problem)
        rows = []
        known = set(self._columns)
        for index, record in enumerate(elements):
            try:
                if not self.options.columns and (not known or not known.issuperset(record)):
                    known = self._add_columns(record)
                rows.append([_storable(record.get(name)) for name in self._columns])
            except RecursionError:
                problem = "a value is nested too deeply, or holds itself. Map it to text."
                raise self.refusal(index, record, problem) from None
            except ValueError as error:
                raise self.refusal(index, record, str(error)) from None
        self._keep(rows)

    def _add_columns(self, record: dict[Any, Any]) -> set[Any]:
        self._columns = list(dict.fromkeys([*self._columns, *record]))
        names = {_storable(str(name)) for name in self._columns}
        if not names or "" in names or len(names) < len(self._columns):
            raise ValueError("a sheet needs at least one field, and a distinct name for each.")
        if len(names) > _MOST_COLUMNS:
            raise ValueError(_TOO_WIDE)
        return set(self._columns)

    def _keep(self, rows: list[list[Any]]) -> None:
        before = self._waiting.end
        self._waiting.write(rows)
        self.taken_bytes = self._waiting.end - before
        self._rows += len(rows)

    def end_file(self) -> None:
        from tempfile import TemporaryDirectory

        self._columns = self._columns or list(self.known_fields() or ())
        if len(self._columns) > _MOST_COLUMNS:
            raise DataError(f"{self.options.path}: {_TOO_WIDE}")
        with TemporaryDirectory(prefix="datafun-") as folder:
            path = os.path.join(folder, "book.xlsx")
            _write_book(path, list(map(str, self._columns)), self._waiting)
            with open(path, "rb") as book:
                while piece := book.read(BLOCK):
                    self.emit(piece)
        self.abandon()

    def abandon(self) -> None:
        self._waiting.close()
        self._rows = 0

    @property
    def fields(self) -> tuple[Any, ...] | None:
        return tuple(self._columns) or None

    def adopt(self, fields_of_files: Sequence[Any]) -> None:
        self._columns = list(dict.fromkeys(chain.from_iterable(fields_of_files)))

    def rewrite(self, opened: BinaryIO, fields: Any, changes: Sequence[int]) -> None:
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_filelike(opened) as book:
            rows = islice(book.get_sheet_by_index(0, load_merged_cells=False).iter_rows(), 1, None)
        records = (dict(zip(fields, row, strict=True)) for row in rows)
        while some := list(islice(records, _REWRITTEN_AT_ONCE)):
            self._keep([[_storable(each.get(name)) for name in self._columns] for each in some])

    def save(self) -> Any:
        return {"columns": self._columns}

    def restore(self, saved: Any) -> None:
        self._columns = saved["columns"]


def _write_book(path: str, header: list[str], rows: Iterable[list[Any]]) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "tmpdir": os.path.dirname(path), "use_zip64": True}
    book = Workbook(path, options)
    sheet = book.add_worksheet()
    bold = book.add_format({"bold": True})
    style = cache(lambda number_format: book.add_format({"num_format": number_format}))
    widths = list(map(len, header))
    with sheet.row_data_fh:  # which XlsxWriter closes only if all goes well
        sheet.freeze_panes(1, 0)
        for column, text in enumerate(header):
            sheet.write_string(0, column, text, bold)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells):
                if type(cell) is float:
                    sheet.write_number(row, column, _AllDigits(cell))
                elif type(cell) is bool:
                    sheet.write_boolean(row, column, cell)
                elif type(cell) is _DateCell:
                    days = _AllDigits(cell.days)
                    sheet.write_number(row, column, days, style(cell.number_format))
                    # A date that does not fit shows as #####.
                    widths[column] = max(widths[column], len(cell.number_format))
                elif cell:
                    sheet.write_string(row, column, cell)  # never a formula, a link or a number
                    if row <= _MEASURED_ROWS:
                        widths[column] = max(widths[column], len(cell))
        for column, width in enumerate(widths):
            sheet.set_column(column, column, min(max(width, _LEAST_WIDTH), _MOST_WIDTH) + 2)
        book.close()


class _DateCell(NamedTuple):
    """A date, time or duration as Excel holds it: a number of days, and a format that shows it."""

    days: float
    number_format: str


def _storable(value: Any) -> str | bool | float | _DateCell | None:
    """The value as a cell holds it. It raises `ValueError` if Excel would change it."""
    if value is None or type(value) is bool:
        return value
    if isinstance(value, Enum):
        return _storable(value.value)
    if isinstance(value, str):
        return _text(str(value))
    if isinstance(value, float):
        return _float(float(value))
    if is_missing(value):
        return None
    if is_numpy_time(value) and not value.ndim:
        return _storable(_from_numpy(value))
    if isinstance(value, Decimal):
        return _exact(value)
    if isinstance(value, int | Integral):
        return _exact(int(value))
    if isinstance(value, date | time | timedelta):
        return _date_cell(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise ValueError("Excel cannot hold bytes. Decode them, or use their hex().")
    if isinstance(value, Real) and float(value) == value:
        return _float(float(value))
    return _storable(as_cell(value))  # JSON text for several values, and else the value's `str`


def _text(text: str) -> str:
    try:
        length = len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2
    except UnicodeEncodeError:
        raise ValueError("its text is not valid Unicode. Decode it by its own encoding.") from None
    if length > _MOST_CHARACTERS:
        raise ValueError(
            f"a text has {length:,} characters, and a cell holds {_MOST_CHARACTERS:,}. "
            "Cut it, or write CSV."
        )
    if "_x" in text and (found := _OVERLAPPING_ESCAPES.search(text)):
        raise ValueError(f"Excel would take {found[0]!r} for escapes. Change it, or write CSV.")
    return text


def _float(number: float) -> float:
    if not isfinite(number) or 0 < abs(number) < _LEAST_NUMBER:
        raise ValueError(f"Excel has no number {number}. Map it to None, or to text.")
    return number


def _exact(number: int | Decimal) -> float:
    if isinstance(number, int) and abs(number) < 10**_MOST_DIGITS:
        return float(number)
    exact = Decimal(number)
    nearest = _float(float(exact))
    if Decimal(f"{nearest:.{_MOST_DIGITS}g}") != exact:
        raise ValueError(
            f"Excel keeps {_MOST_DIGITS} digits of a number, and {shorten(number)} has more. "
            "Map it to text, or round it."
        )
    return nearest


def _from_numpy(value: Any) -> Any:
    if isinstance(plain := value.item(), date | timedelta):
        return plain
    coarser = value.astype(f"{value.dtype.kind}8[us]")
    if coarser != value:
        raise _too_fine(value)
    return coarser.item()


def _too_fine(value: Any) -> ValueError:
    return ValueError(
        f"Excel keeps times to the millisecond, and {value} is finer. Round it, as with "
        "replace(microsecond=0), or map it to text."
    )


def _date_cell(value: date | time | timedelta) -> _DateCell:
    if getattr(value, "tzinfo", None) is not None:
        raise ValueError(
            f"Excel has no time zones, and {value} has one. Drop it with replace(tzinfo=None), "
            "or map it to text."
        )
    microseconds = getattr(value, "microsecond", 0) or getattr(value, "microseconds", 0)
    nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)  # pandas'
    if microseconds % 1000 or nanoseconds:
        raise _too_fine(value)
    seconds = "ss.000" if microseconds else "ss"
    if isinstance(value, timedelta):
        return _DateCell(value / _DAY, f"[h]:mm:{seconds}")
    if isinstance(value, time):
        return _DateCell((datetime.combine(_EPOCH, value) - _EPOCH) / _DAY, f"hh:mm:{seconds}")
    if value.year < 1900:
        raise ValueError(f"Excel's dates begin in 1900, and {value} is earlier. Map it to text.")
    if isinstance(value, datetime):
        moment = datetime.combine(value, value.time())
        number_format = f"yyyy-mm-dd hh:mm:{seconds}"
    else:
        moment = datetime.combine(value, time())
        number_format = "yyyy-mm-dd"
    days = (moment - _EPOCH) / _DAY
    if moment < _AFTER_LEAP_DAY:
        days -= 1
    return _DateCell(days, number_format)
