"""Surveys `.xlsx` and `.xlsm`: a zip of XML parts (ECMA-376)."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from xml.etree.ElementTree import Element, fromstring, iterparse, tostring
from zipfile import ZipFile, ZipInfo

from datafun.errors import DataError
from datafun.formats.xlsx.survey import (
    DATE_AND_TIME,
    NEGATIVE,
    STAND_IN,
    UNCALCULATED,
    Cell,
    Corner,
    Survey,
    Surveyor,
    error_cell,
    shows_hours,
)

WORKBOOK = "xl/workbook.xml"
_LINKS = "xl/_rels/workbook.xml.rels"
_STYLES = "xl/styles.xml"
#: Where calamine looks for the parts that sheets share, by their kind of link.
_USUAL_PLACES = {"sharedStrings": "xl/sharedStrings.xml", "styles": _STYLES}
_ROOT_LINKS = (
    '<Relationships><Relationship Id="r" Type="http://schemas.openxmlformats.org/officeDocument/'
    f'2006/relationships/officeDocument" Target="{WORKBOOK}"/></Relationships>'
)
_PIECE_BYTES = 1024**2
#: Calamine holds these as well as the sheet.
_SHARED_PARTS = WORKBOOK, _LINKS, "xl/sharedstrings.xml", _STYLES
_FILLED_CELL = re.compile(rb' r="([A-Z]+)\d+"[^>/]*>(?!</)')
_ROW_NUMBER = re.compile(rb'<row r="(\d+)"')
#: Each has a literal start, for speed. They find errors, formulas with no value, and odd XML.
_NEEDS_PARSING = [
    re.compile(rb't="e"'),
    re.compile(rb"</f>(?!<v>[^<])"),
    re.compile(rb"<f(?: [^>]*)?/>(?!<v>[^<])"),
    re.compile(rb'<c(?! r=")[\s>]'),
    re.compile(rb'<row(?! r=")[\s>]'),
]
_FROZEN_TOP = re.compile(rb'<pane [^>]*ySplit="1"[^>]*state="frozen"')


@lru_cache(maxsize=1024)
def _column_index(letters: str) -> int:
    last = ord(letters[-1]) - ord("A")
    if len(letters) == 1:
        return last
    return (_column_index(letters[:-1]) + 1) * 26 + last


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _entries_of(zipped: ZipFile) -> dict[str, ZipInfo]:
    return {each.filename.lower().replace("\\", "/"): each for each in zipped.filelist}


def _linked_part(link: Element, folder: str) -> str:
    return (
        posixpath.normpath(posixpath.join("/", folder, link.get("Target", ""))).lstrip("/").lower()
    )


def _kind_of(link: Element) -> str:
    return link.get("Type", "").rpartition("/")[2]


def in_usual_layout(zipped: ZipFile, path: str, limit: int) -> bytes | None:
    """A copy of a workbook whose parts are not where calamine looks. For any other zip, `None`."""
    entries = _entries_of(zipped)

    def read(part: str) -> bytes:
        nonlocal limit
        limit -= entries[part].file_size
        if limit < 0:
            raise DataError(f"{path} is too large when unpacked. Raise max_sheet_bytes=.")
        return zipped.read(entries[part])

    if "_rels/.rels" not in entries:
        return None
    mains = [link for link in fromstring(read("_rels/.rels")) if _kind_of(link) == "officeDocument"]
    main = _linked_part(mains[0], "") if mains else WORKBOOK
    folder, name = posixpath.split(main)
    links_part = posixpath.join(folder, "_rels", f"{name}.rels")
    if links_part not in entries or not name.endswith(".xml"):
        return None
    links = fromstring(read(links_part))
    places = {WORKBOOK: main}
    is_usual = main == WORKBOOK
    for number, link in enumerate(links):
        kind = _kind_of(link)
        part = _linked_part(link, folder)
        if part not in entries:
            continue
        if kind in _USUAL_PLACES:
            place = _USUAL_PLACES[kind]
            is_usual = is_usual and part == place.lower()
        elif kind.endswith("sheet"):
            place = f"xl/{kind}s/sheet{number}.xml"
            is_usual = is_usual and part.startswith(f"xl/{kind}s/")
        else:
            continue
        places[place] = part
        link.set("Target", place.removeprefix("xl/"))
    if is_usual or not any("/worksheets/" in place for place in places):
        return None
    for element in links.iter():
        element.tag = _local_name(element.tag)
    copy = BytesIO()
    with ZipFile(copy, "w") as moved:
        moved.writestr("_rels/.rels", _ROOT_LINKS)
        moved.writestr(_LINKS, tostring(links))
        for place, part in places.items():
            moved.writestr(place, read(part))
    return copy.getvalue()


class OOXMLSurveyor(Surveyor):
    is_read_whole = False

    def __init__(self, zipped: ZipFile, path: str, limit: int) -> None:
        super().__init__(path, limit)
        self._zipped = zipped
        self._entries = _entries_of(zipped)
        shared = (self._entries[name] for name in _SHARED_PARTS if name in self._entries)
        self._shared_bytes = sum(entry.file_size for entry in shared)
        self.check_size("the text that its sheets share", self._shared_bytes)
        workbook = self._parsed(WORKBOOK)
        calculation = workbook.find("{*}calcPr[@fullCalcOnLoad='1']")
        self._wants_calculating = calculation is not None
        links = self._parsed(_LINKS)
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        self._parts: dict[str, str] = {}
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            link_id = next(
                (value for key, value in sheet.items() if _local_name(key) == "id"), None
            )
            target = targets.get(link_id, "")
            part = target if target.startswith(("/", "xl/")) else f"xl/{target}"
            self._parts[sheet.get("name", "")] = posixpath.normpath(part).lstrip("/").lower()

    def _parsed(self, part: str) -> Element:
        return fromstring(self._zipped.read(self._entries[part]))

    def sheet_keys(self) -> list[str]:
        return list(self._parts)

    def survey(self, sheet: str) -> Survey:
        size = self._entries[self._parts[sheet]].file_size
        self.check_size(f"sheet {sheet!r}", size + self._shared_bytes)
        survey = Survey()
        needs_parsing = False
        for index, text in enumerate(self._runs_of_rows(sheet)):
            if index == 0:
                survey.has_frozen_top = bool(_FROZEN_TOP.search(text))
                needs_parsing = b"<sheetData>" not in text  # its tags may have a prefix
            needs_parsing = needs_parsing or any(each.search(text) for each in _NEEDS_PARSING)
            survey.may_have_negatives |= b"<v>-" in text
            if self._wants_calculating and (b"</f><v>0</v>" in text or b"/><v>0</v>" in text):
                needs_parsing = True
            if not needs_parsing:
                _add_range(text, survey)
        if needs_parsing:
            survey.add(self.cells(sheet))
        self.check_range(sheet, survey)
        return survey

    def timed_cells(self, sheet: str) -> Iterator[Corner]:
        if not (styles := self._timed_styles()):
            return
        timed = re.compile(rb'c r="([A-Z]+)(\d+)"[^>]* s="(?:%b)"[^>/]*>' % b"|".join(styles))
        for text in self._runs_of_rows(sheet):
            for letters, number in timed.findall(text):
                yield int(number) - 1, _column_index(letters.decode())

    def _timed_styles(self) -> list[bytes]:
        if _STYLES not in self._entries:
            return []
        styles = self._parsed(_STYLES)
        formats: set[str | None] = {str(DATE_AND_TIME)}
        for each in styles.iterfind("{*}numFmts/{*}numFmt"):
            if shows_hours(each.get("formatCode", "")):
                formats.add(each.get("numFmtId"))
        in_order = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        return [b"%d" % index for index, style in in_order if style.get("numFmtId") in formats]

    def _runs_of_rows(self, sheet: str) -> Iterator[bytes]:
        """The sheet's XML in whole rows. Searching it costs a fifth of a parse."""
        with self._zipped.open(self._entries[self._parts[sheet]]) as opened:
            held = b""
            while piece := opened.read(_PIECE_BYTES):
                rows, end, held = (held + piece).rpartition(b"row>")
                if end:
                    yield rows + end
            yield held

    def cells(self, sheet: str) -> Iterator[Cell]:
        row = -1
        with self._zipped.open(self._entries[self._parts[sheet]]) as opened:
            for _, element in iterparse(opened):
                if element.tag.endswith("}row"):
                    row = int(element.get("r", row + 2)) - 1
                    yield from _cells_of(element, row, self._wants_calculating)
                    element.clear()


def _add_range(text: bytes, survey: Survey) -> None:
    """Adds the columns that are filled in this XML, and its first and last row that are."""
    columns = set(_FILLED_CELL.findall(text))
    if not columns:
        return
    survey.columns |= {_column_index(letters.decode()) for letters in columns}
    rows = text.split(b"</row>")
    for in_order in rows, rows[::-1]:
        # Empty rows, which close themselves, may come before the one with the cell.
        filled = next(filter(_FILLED_CELL.search, in_order))
        survey.rows |= {int(number) - 1 for number in _ROW_NUMBER.findall(filled)[-1:]}


def _cells_of(element: Element, row: int, has_stand_ins: bool) -> Iterator[Cell]:
    namespace = element.tag.removesuffix("row")
    value_tag = namespace + "v"
    formula_tag = namespace + "f"
    column = -1
    for cell in element:
        address = cell.get("r")
        column = _column_index(address.rstrip("0123456789")) if address else column + 1
        if not len(cell):
            continue
        kind = cell.get("t")
        value = cell.findtext(value_tag)
        if kind == "e":
            yield row, column, error_cell(value or "#N/A")
        elif has_stand_ins and value == "0" and cell.find(formula_tag) is not None:
            yield row, column, STAND_IN
        elif value:
            yield row, column, NEGATIVE if value[0] == "-" else None
        elif kind == "inlineStr":
            yield row, column, None
        elif cell.find(formula_tag) is not None:
            is_empty_text = kind == "str" and value is not None
            yield row, column, None if is_empty_text else UNCALCULATED
