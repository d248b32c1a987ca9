"""Has calamine load a sheet of a workbook, once a survey has shown that to be safe."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from datafun.errors import DataError, DatafunError
from datafun.formats.base import Warn
from datafun.formats.content import COMPOUND_FILE, ZIP, codecs_of, decompressed, other_format
from datafun.formats.preamble import Row, header_index, heads_numbers
from datafun.formats.xlsx import ooxml, opendocument
from datafun.formats.xlsx.biff import BIFFSurveyor
from datafun.formats.xlsx.sheet import Sheet, sample_of
from datafun.formats.xlsx.survey import Survey, Surveyor, encrypted
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.reprs import describe_error, listing

#: For a workbook that is about to be replaced, whose sheets are not loaded.
_REPLACED_LIMIT = 2**32
#: What calamine and the surveyors raise on a damaged file.
_DAMAGE = (
    CalamineError,
    BadZipFile,
    ParseError,
    struct.error,
    zlib.error,
    LookupError,
    ValueError,
    EOFError,
    NotImplementedError,
    OverflowError,
)


@contextmanager
def _explaining_damage(path: str) -> Iterator[None]:
    try:
        yield
    except DatafunError:
        raise
    except PasswordError:
        raise encrypted(path) from None
    except BaseException as error:
        # A panic in Rust is no `Exception`, and its class cannot be imported.
        if not (isinstance(error, _DAMAGE) or type(error).__name__ == "PanicException"):
            raise
        raise DataError(
            f"{path} cannot be read as a workbook ({describe_error(error)}). If it is damaged or "
            "cut short, get it again; else save it anew from a spreadsheet program."
        ) from None


class Workbook:
    """The sheets of an open file."""

    def __init__(self, book: Any, surveyor: Surveyor, surveys: dict[str, Survey]) -> None:
        self._book = book
        self._surveyor = surveyor
        self._surveys = surveys
        self._keys = dict(zip(book.sheet_names, surveyor.sheet_keys(), strict=True))
        self._sheets = [
            each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet
        ]

    def name_of(self, wanted: str | int | None) -> str:
        return _chosen_sheet(self._sheets, wanted, self._surveyor.path)

    def load(self, name: str) -> Sheet:
        """The sheet as calamine reads it. It must be scanned before its records are read."""
        surveyor = self._surveyor
        key = self._keys[name]
        survey = self._surveys.get(key) or surveyor.survey(key)
        cells = self._book.get_sheet_by_name(name, load_merged_cells=surveyor.shows_merged)
        return Sheet(cells, survey, cells.merged_cell_ranges if surveyor.shows_merged else [])

    def scan(self, sheet: Sheet) -> None:
        sheet.scan_columns(lambda: self._surveyor.cells(self._keys[sheet.name]))

    def read(self, wanted: str | int | None, warn: Warn) -> Sheet:
        name = self.name_of(wanted)
        # Only the first rows of the others are kept, so that one sheet is in memory at a time.
        others = self._first_rows_of_others(name) if wanted is None else {}
        sheet = self.load(name)
        if others:
            _check_choice(self._surveyor.path, name, sample_of(sheet), others, warn)
        sheet.correct()
        self.scan(sheet)
        sheet.note_times(lambda: self._surveyor.timed_cells(self._keys[name]))
        return sheet

    def _first_rows_of_others(self, name: str) -> dict[str, list[Row]]:
        others = {}
        for other in (each.name for each in self._sheets if each.name != name):
            try:
                others[other] = sample_of(self.load(other))
            except DataError:  # it is too large to look into
                raise _several_sheets(self._surveyor.path, name, [other], "data") from None
        return others


@contextmanager
def opened_workbook(file: File, limit: int) -> Iterator[Workbook]:
    data = _content(file, limit)
    path = file.path
    with _explaining_damage(path):
        data = _readable(data, path, limit)
        surveyor = _surveyor(data, path, limit)
        surveys = {}
        if surveyor.is_read_whole:
            surveys = {key: surveyor.survey(key) for key in surveyor.sheet_keys()}
        with CalamineWorkbook.from_filelike(BytesIO(data)) as book:
            yield Workbook(book, surveyor, surveys)


def refuse_to_replace_sheets(data: bytes, path: str) -> None:
    """Raises if the data is a workbook with cells in several sheets, since a write makes one."""
    filled = []
    # What cannot be read has no sheets to lose.
    with suppress(DataError), _explaining_damage(path):
        surveyor = _surveyor(_readable(data, path, _REPLACED_LIMIT), path, _REPLACED_LIMIT)
        filled = list(filter(surveyor.has_data, surveyor.sheet_keys()))
    if len(filled) > 1:
        raise DataError(
            f"{path} has the sheets {listing(filled)}, and a write would replace them all with "
            "one. Write to another path, or delete the file first."
        )


def _readable(data: bytes, path: str, limit: int) -> bytes:
    if not data.startswith(ZIP):
        return data
    return ooxml.in_usual_layout(ZipFile(BytesIO(data)), path, limit) or data


def _content(file: File, limit: int) -> bytes:
    too_large = DataError(
        f"{file.path} is over {limit:,} bytes, and a workbook is held in memory whole. "
        "Save the sheet as CSV, or raise max_sheet_bytes=."
    )
    if (file.size or 0) > limit:
        raise too_large
    content = BytesIO()
    with closing(decompressed(file, codecs_of(file))) as pieces:
        for piece in pieces:
            content.write(piece)
            if content.tell() > limit:
                raise too_large
    return content.getvalue()


def _surveyor(data: bytes, path: str, limit: int) -> Surveyor:
    """Chooses the surveyor by the content, as exports often have the wrong extension."""
    if data.startswith(COMPOUND_FILE):
        return BIFFSurveyor(data, path, limit)
    if not data.startswith(ZIP):
        raise DataError(f"{path} is {other_format(data[:256]) or _what_it_is(data)}")
    zipped = ZipFile(BytesIO(data))
    names = {name.lower().replace("\\", "/") for name in zipped.namelist()}
    if ooxml.WORKBOOK in names:
        return ooxml.OOXMLSurveyor(zipped, path, limit)
    if opendocument.CONTENT in names:
        with zipped.open("META-INF/manifest.xml") as manifest:
            if b"encryption-data" in manifest.read(1024**2):
                raise encrypted(path)
        return opendocument.OpenDocumentSurveyor(zipped, path, limit)
    if "encrypted-package" in names:
        raise encrypted(path)
    if "xl/workbook.bin" in names:
        raise DataError(f"{path} is a binary workbook (.xlsb). Save it as .xlsx.")
    raise DataError(
        f"{path} is a zip archive, but no workbook. To read its members, give a path that ends "
        "with .zip."
    )


def _what_it_is(data: bytes) -> str:
    if not data:
        return "empty, and so no workbook. Get it again."
    if data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return (
            "HTML or XML, and no workbook. Open it in a spreadsheet program, and save it as .xlsx."
        )
    return (
        'no workbook. If it is text, as some exports of this name are, use load("csv", path=...).'
    )


def _chosen_sheet(sheets: list[Any], wanted: str | int | None, path: str) -> str:
    names: list[str] = [sheet.name for sheet in sheets]
    if not names:
        raise DataError(f"{path} has no sheet of cells.")
    if wanted is None:
        visible = (sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible)
        return next(visible, names[0])
    if isinstance(wanted, int):
        if wanted >= len(names):
            raise DataError(
                f"{path} has no sheet number {wanted}. They count from 0, and are: "
                f"{listing(names)}."
            )
        return names[wanted]
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) != 1:
        raise DataError(f"{path} has no sheet {wanted!r}. {arguments.nearest(wanted, names)}")
    return alike[0]


def _table_in(rows: list[Row]) -> list[Row]:
    """The header and the rows below it, or nothing if the rows are only notes."""
    table = rows[header_index(rows) or 0 :] if rows else []
    is_table = len(table) > 1 and table[0].filled > 1 and not table[0].is_labelled
    return table if is_table else []


def _names_in(row: Row) -> frozenset[str]:
    return frozenset(value.casefold() for value in row.values if value)


def _check_choice(
    path: str, name: str, rows: list[Row], others: dict[str, list[Row]], warn: Warn
) -> None:
    """Raises if the first sheet may be only a part of the table, or only its cover."""
    table = _table_in(rows)
    header = (table or rows)[:1]
    alike = []
    for other, its_rows in others.items():
        if header and _names_in(header[0]) in map(_names_in, its_rows[:-1]):
            alike.append(other)
    if alike:
        raise _several_sheets(path, name, alike, "the same header")
    tables = [other for other, its_rows in others.items() if _table_in(its_rows)]
    if tables and not table:
        raise _several_sheets(path, name, tables, "a table")
    if with_numbers := [other for other in tables if heads_numbers(_table_in(others[other]))]:
        warn(
            f"{path}: sheet {name!r} is read, and not the table of other columns in "
            f"{listing(with_numbers)}. Give sheet={name!r} if that is right, or another's name.",
            "sheets",
        )


def _several_sheets(path: str, name: str, others: list[str], what: str) -> DataError:
    return DataError(
        f"{path}: the first sheet is {name!r}, but there is {what} in {listing(others)}. Name one "
        f"with sheet=, as in sheet={others[0]!r}. To read several, load each and concat them."
    )
