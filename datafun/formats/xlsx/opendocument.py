"""Surveys `.ods`: a zip whose `content.xml` holds every sheet (OpenDocument 1.3)."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from datafun.formats.xlsx.survey import UNCALCULATED, Cell, Corner, Survey, Surveyor, error_cell

CONTENT = "content.xml"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_ERROR = re.compile(r"#[A-Z/0]+[!?]?|Err:\d+")
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(\d+)H(\d+)M([\d.]+)S")


class OpenDocumentSurveyor(Surveyor):
    shows_merged = False

    def __init__(self, zipped: ZipFile, path: str, limit: int) -> None:
        super().__init__(path, limit)
        self.check_size("its content", zipped.getinfo(CONTENT).file_size)
        self._surveys: dict[str, Survey] = {}
        self._timed: dict[str, list[Corner]] = {}
        with zipped.open(CONTENT) as opened:
            sheet = ""
            row = 0
            for event, element in iterparse(opened, ("start", "end")):
                if event == "start" and element.tag == _TABLE + "table":
                    sheet = element.get(_TABLE + "name", "")
                    row = 0
                    self._surveys[sheet] = Survey()
                elif event == "end" and element.tag == _TABLE + "table-row":
                    rows = range(row, row + int(element.get(_TABLE + "number-rows-repeated", 1)))
                    self._add_rows(sheet, rows, element)
                    row = rows.stop
                    element.clear()

    def _add_rows(self, sheet: str, rows: range, element: Element) -> None:
        survey = self._surveys[sheet]
        columns = range(0)
        for cell in element:
            count = int(cell.get(_TABLE + "number-columns-repeated", 1))
            columns = range(columns.stop, columns.stop + count)
            if not (cell.get(_OFFICE + "value-type") or cell.get(_TABLE + "formula")):
                continue
            survey.rows = {min([*survey.rows, rows.start]), rows.stop - 1}
            survey.columns |= {columns.start, columns.stop - 1}
            if (height := int(cell.get(_TABLE + "number-rows-spanned", 1))) > 1:
                last = rows.start + height - 1, columns.start
                survey.merged.append(((rows.start, columns.start), last))
            if "T" in cell.get(_OFFICE + "date-value", ""):
                self._timed.setdefault(sheet, []).append((rows.start, columns.start))
            if (correction := _correction(cell)) is not None:
                self.check_range(sheet, survey)  # before a repeated cell is spelled out
                survey.add((row, column, correction) for row in rows for column in columns)

    def sheet_keys(self) -> list[str]:
        return list(self._surveys)

    def survey(self, sheet: str) -> Survey:
        self.check_range(sheet, self._surveys[sheet])
        return self._surveys[sheet]

    def timed_cells(self, sheet: str) -> list[Corner]:
        return self._timed.get(sheet, [])

    def has_data(self, sheet: str) -> bool:
        return bool(self._surveys[sheet].rows)

    def cells(self, sheet: str) -> Iterator[Cell]:
        """A date is no number here, so there is no more to learn than the survey has."""
        return iter(())


def _correction(cell: Element) -> Any:
    """What stands for calamine's value of the cell, or `None` if that is right."""
    kind = cell.get(_OFFICE + "value-type")
    if kind is None:
        return UNCALCULATED
    if kind == "time":
        return _long_duration(cell.get(_OFFICE + "time-value", ""))
    if not cell.get(_TABLE + "formula"):
        return None
    shown = "".join(cell.itertext()).strip()
    is_error = cell.get(_CALC + "value-type") == "error" or _ERROR.fullmatch(shown)
    return error_cell(shown) if is_error else None


def _long_duration(text: str) -> timedelta | None:
    """The duration, if it is no time of day: calamine leaves such a one as text."""
    found = _DURATION.fullmatch(text)
    if not found:
        return None
    minus, *parts = found.groups()
    days, hours, minutes, seconds = (float(part or 0) for part in parts)
    length = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    if minus:
        return -length
    return length if length.days else None
