"""Dicts to a workbook of one sheet."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any, BinaryIO

from datafun.errors import DataError
from datafun.formats.base import RecordWriteOptions, Writer
from datafun.formats.xlsx.storable import Moment, storable
from datafun.storage.base import BLOCK
from datafun.values.tape import Tape

#: A sheet has one row more, for the header.
_MOST_RECORDS, _MOST_COLUMNS = 2**20 - 1, 2**14
_TOO_WIDE = f"a sheet holds {_MOST_COLUMNS:,} columns. Pick fewer with columns=."
#: The columns are as wide as the text in so many rows, up to so many characters.
_MEASURED_ROWS, _MOST_WIDTH = 100, 50
_REWRITTEN_AT_ONCE = 1000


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
        if (room := _MOST_RECORDS - self._rows) < len(elements):
            problem = (
                f"a sheet holds {_MOST_RECORDS:,} records. Give rows_per_file= and {{part}} in "
                "the path, or write CSV."
            )
            raise self.refusal(room, elements[room], problem)
        rows, known = [], set(self._columns)
        for index, record in enumerate(elements):
            try:
                if not (self.options.columns or (known and known.issuperset(record))):
                    known = self._add_columns(record)
                rows.append([storable(record.get(name)) for name in self._columns])
            except RecursionError:
                problem = "a value is nested too deeply, or holds itself. Map it to text."
                raise self.refusal(index, record, problem) from None
            except ValueError as error:
                raise self.refusal(index, record, str(error)) from None
        self._keep(rows)

    def _add_columns(self, record: dict[Any, Any]) -> set[Any]:
        self._columns = list(dict.fromkeys([*self._columns, *record]))
        names = {storable(str(name)) for name in self._columns}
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
            self._keep([[storable(each.get(name)) for name in self._columns] for each in some])

    def save(self) -> Any:
        return {"columns": self._columns}

    def restore(self, saved: Any) -> None:
        self._columns = saved["columns"]


def _write_book(path: str, header: list[str], rows: Iterable[list[Any]]) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "tmpdir": os.path.dirname(path), "use_zip64": True}
    book = Workbook(path, options)
    sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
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
                elif type(cell) is Moment:
                    days = _AllDigits(cell.days)
                    sheet.write_number(row, column, days, style(cell.number_format))
                    # A date that does not fit shows as #####.
                    widths[column] = max(widths[column], len(cell.number_format))
                elif cell:
                    sheet.write_string(row, column, cell)  # never a formula, a link or a number
                    if row <= _MEASURED_ROWS:
                        widths[column] = max(widths[column], len(cell))
        for column, width in enumerate(widths):
            sheet.set_column(column, column, min(max(width, 10), _MOST_WIDTH) + 2)
        book.close()
