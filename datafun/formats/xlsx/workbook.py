"""Has calamine load a sheet of a workbook, once a survey has shown that to be safe."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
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
from datafun.formats.xlsx import ooxml, opendocument
from datafun.formats.xlsx.biff import BIFFSurveyor
from datafun.formats.xlsx.sheet import Sheet
from datafun.formats.xlsx.survey import Surveyor, encrypted
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.reprs import describe_error, listing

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


def read_sheet(file: File, wanted: str | int | None, limit: int, warn: Warn) -> Sheet:
    data = _content(file, limit)
    path = file.path
    with _explaining_damage(path):
        surveyor = _surveyor(data, path, limit)
        keys = surveyor.sheet_keys()
        surveys = {}
        if surveyor.is_read_whole:
            surveys = {key: surveyor.survey(key) for key in keys}
        with CalamineWorkbook.from_filelike(BytesIO(data)) as book:
            key_of = dict(zip(book.sheet_names, keys, strict=True))
            sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            name = _chosen_sheet(sheets, wanted, path)
            if wanted is None:
                others = [each.name for each in sheets if each.name != name]
                filled = [other for other in others if surveyor.has_data(key_of[other])]
                _warn_of_others(path, name, filled, warn)
            key = key_of[name]
            survey = surveys.get(key) or surveyor.survey(key)
            cells = book.get_sheet_by_name(name, load_merged_cells=surveyor.shows_merged)
            merged = cells.merged_cell_ranges if surveyor.shows_merged else []
            sheet = Sheet(cells, survey, merged)
        if survey.has_placeholders:
            warn(
                f"{path}: sheet {name!r} has formulas whose stored value is 0 or empty, and the "
                "program that wrote it may not have calculated them. Open it in Excel, and "
                "save it.",
                "formulas",
            )
        sheet.scan_columns(lambda: surveyor.cells(key))
        return sheet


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


def _warn_of_others(path: str, name: str, others: list[str], warn: Warn) -> None:
    if others:
        warn(
            f"{path}: only sheet {name!r} is read, but there is data in {listing(others)} too. "
            f"Give sheet={name!r} if that is right, or another's name.",
            "sheets",
        )
