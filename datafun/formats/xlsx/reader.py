"""Reads a sheet of a workbook, a dict for each row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.formats.base import Extensions, Part, Reader, Warn
from datafun.formats.cell_types import CellError, TypeOptions, converter
from datafun.formats.csv.options import (
    TableOptions,
    column_index,
    typed_columns,
    without_folder_fields,
)
from datafun.formats.header_checks import HEADER_AGAIN
from datafun.formats.xlsx.sheet import (
    FaultError,
    NumberedRow,
    Sheet,
    SheetHeader,
    cell_text,
    cell_value,
    is_blank,
    last_record,
    sheet_header,
)
from datafun.formats.xlsx.survey import column_letters
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.reprs import shorten

_ANY_MOMENT = datetime(2000, 1, 1)


@dataclass
class XlsxOptions(TableOptions):
    """The options for reading a workbook.

    Args:
        sheet: The sheet's name, or its number from 0. By default, the first visible one.
        allowed_extensions: Of the files that a folder or glob finds, read only those with one of
            these extensions. Case and a compression suffix are ignored. `None` allows all.
        include_path: `True` adds the file's path to each record as the field `"path"`, and text
            names another field.
        max_sheet_bytes: The size of the largest file or unpacked sheet that is loaded into memory,
            512 MiB by default.
    """

    _: KW_ONLY
    sheet: str | int | None = None
    columns: Sequence[str] | None = None
    header: Sequence[str] | None = None
    skip_rows: int | None = None
    clean: bool = True
    skip_footer: int = 0
    allowed_extensions: Extensions = ("xlsx", "xlsm", "xls", "ods")
    include_path: bool | str = False
    max_sheet_bytes: int = 512 * 1024**2


class XlsxReader(Reader[XlsxOptions]):
    """A batch starts after so many of the sheet's rows."""

    options_class = XlsxOptions

    def __init__(self, config: object) -> None:
        super().__init__(config)
        options = self.options
        given_types: object = options.types
        if isinstance(given_types, str) and given_types == "infer":
            raise ValueError('types="infer" is for CSV: the cells of a workbook have their types')
        options.check_table()
        arguments.integer("max_sheet_bytes", options.max_sheet_bytes, 1)
        if hasattr(options.sheet, "__index__"):
            options.sheet = arguments.integer("sheet", options.sheet)
        elif not isinstance(options.sheet, str | None):
            raise TypeError(f"sheet must be one name or number, not {shorten(options.sheet)}")

    def settings(self) -> dict[str, Any]:
        return {
            "sheet": self.options.sheet,
            "include_path": self.options.include_path,
            "types": self.options.types,
            "decimal": self.options.decimal,
            "thousands": self.options.thousands,
            "date_format": self.options.date_format,
            "null_values": self.options.null_values,
            "columns": self.options.columns,
            "header": self.options.header,
            "skip_rows": self.options.skip_rows,
            "skip_footer": self.options.skip_footer,
            "clean": self.options.clean,
        }

    def _table(self, file: File, warn: Warn) -> tuple[Sheet, SheetHeader | None]:
        from datafun.formats.xlsx.workbook import opened_workbook  # which needs the extra

        with opened_workbook(file, self.options.max_sheet_bytes) as book:
            sheet = book.read(self.options.sheet, warn)
        return sheet, sheet_header(sheet, self.options, file.path)

    def _drops_blank_rows(self, header: SheetHeader) -> bool:
        """With one column, a blank row is a record that has no value."""
        return self.options.clean and len(header.places) > 1

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        options = self.options
        path = part.file.path
        sheet, header = self._table(part.file, context.warn_once)
        if header is None:
            return
        start = start or header.rows
        end = last_record(sheet, header, options.skip_footer)
        decode = self._decoder(sheet, header, end, part.file)
        rows = islice(sheet.rows(start), max(end - start, 0))
        while batch := list(islice(rows, sheet.batch_rows)):
            if self._drops_blank_rows(header):
                batch = [row for row in batch if not is_blank(row[1])]
            if not batch:
                continue
            numbers = [number for number, _ in batch]
            yield RawBatch(batch, start, decode, path, numbers, fraction=numbers[-1] / end)
            start = numbers[-1]

    def _decoder(self, sheet: Sheet, header: SheetHeader, end: int, file: File) -> "_SheetDecoder":
        names = list(header.places)
        places = list(header.places.values())
        if places[-1] >= len(sheet.columns):
            raise DataError(
                f"{file.path}: header= has {len(names)} names, but sheet {sheet.name!r} has only "
                f"{len(sheet.columns)} column(s)."
            )
        options = without_folder_fields(self.options, names, file)
        typed = typed_columns(names, options, file.path)
        with_times = sheet.places_with_times(header.rows, end)
        fields = []
        for name in options.columns or names:
            index = column_index(names, name, "columns", file.path)
            place = places[index]
            fields.append(_SheetField(name, place, typed.get(index), place in with_times))
        return _SheetDecoder(sheet.name, sheet.columns.start, fields, options, header)


@dataclass(frozen=True)
class _SheetField:
    name: str
    #: Its place among a row's cells.
    place: int
    #: Its name in `types=`.
    typed_as: str | None
    #: Calamine gives a date for a time at midnight, which would not compare with the others.
    has_times: bool

    def cell_reader(self, options: TypeOptions) -> Callable[[Any], Any]:
        read: Callable[[Any], Any] = cell_value
        if self.typed_as is not None:
            read = _typed_reader(self.typed_as, options)
        elif self.has_times:
            read = _value_with_time
        nulls = frozenset(options.null_values or ())
        return partial(_unless_null, nulls, read) if nulls else read


@dataclass(frozen=True)
class _SheetDecoder:
    """Makes dicts of a sheet's rows. It holds no functions, so that it can go to a worker."""

    sheet: str
    #: The column of a row's first cell.
    left: int
    fields: list[_SheetField]
    options: TypeOptions
    header: SheetHeader

    def __call__(self, rows: Iterator[NumberedRow], reject: Reject) -> Block:
        readers = [(each.name, each.place, each.cell_reader(self.options)) for each in self.fields]
        names = self.header.cells
        for number, cells in rows:
            if names and cells[0] == names[0] and list(map(cell_text, cells)) == names:
                if self.header.rows > 1:
                    reject(HEADER_AGAIN, names)
                continue
            record = {}
            try:
                for name, place, read in readers:
                    record[name] = read(cells[place])
            except (FaultError, CellError) as error:
                reject(self._problem(error, number, place), list(map(cell_text, cells)))
                continue
            yield record

    def _problem(self, error: Exception, number: int, place: int) -> str:
        cell = f"cell {column_letters(self.left + place)}{number} of sheet {self.sheet!r}"
        if isinstance(error, FaultError):
            return f"{cell} holds {error}"
        return f"in {cell}, {error}"


def _value_with_time(cell: Any) -> Any:
    return datetime.combine(cell, time()) if type(cell) is date else cell_value(cell)


def _unless_null(nulls: frozenset[str], read: Callable[[Any], Any], cell: Any) -> Any:
    return None if cell_text(cell).strip() in nulls else read(cell)


def _typed_reader(name: str, options: TypeOptions) -> Callable[[Any], Any]:
    """Converts a cell by way of its text. The user's marks and format apply only to text cells."""
    without_marks = replace(options, decimal=".", thousands=None)
    from_text: Any = converter(name, options)
    from_number: Any = converter(name, without_marks)
    from_date: Any = converter(name, replace(without_marks, date_format=None))
    form = options.date_format_of(name)
    kind: Any = (options.types or {}).get(name)
    wants_date = kind in (date, datetime)

    def convert(cell: Any) -> Any:
        if type(cell) is str:
            return from_text(cell)
        if form and wants_date and type(cell) in (int, float):
            return from_text(_date_digits(cell_text(cell), form))
        text = cell_text(cell_value(cell))
        return from_date(text) if isinstance(cell, date) else from_number(text)

    return convert


def _date_digits(number: str, form: str) -> str:
    """Gives a number its leading zeros back. `strptime` alone takes 1122024 for 11 February."""
    padded = number.zfill(len(_ANY_MOMENT.strftime(form)))
    with suppress(ValueError):
        if datetime.strptime(padded, form).strftime(form) == padded:
            return padded
    raise FaultError(
        f"the number {number}, which is no date of the form {form!r}. Check date_format=; if it "
        "means no value, list it in null_values=."
    )
