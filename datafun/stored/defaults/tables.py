"""How text, CSV files and workbooks were read.

Lines were stripped. The likeliest header was taken, blank lines were dropped, and a cell was
given as it stood: escaped, rounded or not calculated.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from datafun.connectors.files.source import FileSource
from datafun.engine.steps import Step
from datafun.formats.base import Reader, Warn
from datafun.formats.cell_types import finite_float
from datafun.formats.csv.dialect import Quoting
from datafun.formats.csv.header import Header, HeaderSearch
from datafun.formats.csv.options import CSVOptions
from datafun.formats.csv.reader import CSVReader
from datafun.formats.csv.records import Records
from datafun.formats.preamble import Row
from datafun.formats.text import TextReader
from datafun.formats.xlsx.reader import XlsxOptions, XlsxReader
from datafun.formats.xlsx.sheet import Sheet, SheetHeader, sheet_header
from datafun.storage.base import File


def as_in_1_1(step: Step, settings: dict[str, Any]) -> Step:
    if not isinstance(step, FileSource):
        return step
    reader = step.reader
    if isinstance(reader, TextReader) and settings.get("strip"):
        return replace(step, reader=TextReader(replace(reader.options, strip=True)))
    if isinstance(reader, CSVReader):
        return replace(step, reader=_recast(reader, _CSVReaderOf11))
    if isinstance(reader, XlsxReader):
        return replace(step, reader=_recast(reader, _XlsxReaderOf11))
    return step


def _recast(reader: Reader[Any], kind: type[Reader[Any]]) -> Reader[Any]:
    former = copy(reader)
    former.__class__ = kind
    former.options = copy(reader.options)
    former.options.__class__ = kind.options_class
    return former


class _QuotingOf11(Quoting):
    def _spelled_out(self, lines: Iterable[str]) -> Iterable[str]:
        return lines


class _CSVOptionsOf11(CSVOptions):
    _quoting_class = _QuotingOf11
    _read_float = staticmethod(finite_float)


class _HeaderSearchOf11(HeaderSearch):
    def _is_surely_tabbed(self) -> bool:
        return False

    def _sure_index(self, rows: Sequence[Row], index: int, delimiter: str) -> int:
        return index

    def _refuse(self, line: int, problem: str) -> None:
        pass

    def _settled(self, header: Header) -> Header:
        return header


class _CSVReaderOf11(CSVReader):
    options_class = _CSVOptionsOf11
    header_search = _HeaderSearchOf11

    def _checked(self, split: Iterator[Records], header: Header, path: str) -> Iterator[Records]:
        return split


class _XlsxOptionsOf11(XlsxOptions):
    _read_float = staticmethod(finite_float)


class _XlsxReaderOf11(XlsxReader):
    options_class = _XlsxOptionsOf11

    def _table(self, file: File, warn: Warn) -> tuple[Sheet, SheetHeader | None]:
        from datafun.formats.xlsx.workbook import opened_workbook  # which needs the extra

        with opened_workbook(file, self.options.max_sheet_bytes) as book:
            sheet = book.load(book.name_of(self.options.sheet))
            book.scan(sheet)
        return sheet, sheet_header(sheet, self.options, file.path, is_checked=False)

    def _drops_blank_rows(self, header: SheetHeader) -> bool:
        return self.options.clean
