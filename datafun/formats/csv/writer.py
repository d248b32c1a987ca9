"""Dicts to CSV that the reader takes back unchanged."""

import codecs
import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from io import StringIO, TextIOWrapper
from itertools import chain, islice
from numbers import Real
from typing import Any, BinaryIO

from datafun.errors import warn
from datafun.formats.base import RecordWriteOptions, check_encoding
from datafun.formats.csv.cell_text import as_cell, needs_converting
from datafun.formats.csv.dialect import (
    Quoting,
    check_delimiter,
    default_delimiter,
    looks_like_rows,
    physical_lines,
)
from datafun.formats.text import EncodingWriter
from datafun.values.reprs import shorten

#: A field that first comes after this many rows, or this much text, costs a rewrite.
_HEADER_ROWS, _HEADER_TEXT = 1000, 8 * 1024 * 1024
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_NUMBERS = {
    mark: re.compile(rf"[-+]?(\d+[.{mark}]?\d*|[.{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"
}


def _is_formula(decimal: str, cell: Any) -> bool:
    if cell is None or isinstance(cell, int | float):
        return False
    text = str(cell).strip(" ")
    return text.startswith(_FORMULA_START) and not _NUMBERS[decimal].fullmatch(text)


def _use_decimal_comma(rows: list[list[Any]]) -> None:
    present = set(map(type, chain.from_iterable(rows)))
    kinds = {kind for kind in present if issubclass(kind, Real | Decimal)} - {int, bool}
    for row in rows if kinds else ():
        row[:] = [str(cell).replace(".", ",") if type(cell) in kinds else cell for cell in row]


@dataclass(frozen=True, kw_only=True)
class CSVWriteOptions(RecordWriteOptions):
    """The options for writing CSV.

    Args:
        spreadsheet: Whether a spreadsheet will open the file. A cell that it would run as a
            formula then gets a leading `'`, and UTF-8 gets a byte order mark.
        delimiter: The character between cells. By default it is a tab in a `.tsv` file, `;` if
            `decimal` is a comma, and otherwise a comma.
        encoding: The encoding of the text, UTF-8 by default.
        decimal: The decimal mark in numbers, `"."` or `","`.
    """

    spreadsheet: bool = False
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str = "."

    def __post_init__(self) -> None:
        super().__post_init__()
        check_delimiter(self.delimiter)
        check_encoding(self.encoding or "utf-8")
        if self.decimal not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {shorten(self.decimal)}")

    def settings(self) -> dict[str, Any]:
        return {
            **({} if self.decimal == "." else {"decimal": self.decimal}),
            "columns": self.columns,
            "spreadsheet": self.spreadsheet,
            "delimiter": self.delimiter,
            "encoding": self.encoding,
        }


class CSVWriter(EncodingWriter[CSVWriteOptions]):
    options_class = CSVWriteOptions
    omits_empty_parts = True

    def __init__(self, options: CSVWriteOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self._delimiter = options.delimiter or default_delimiter(options.path)
        if options.decimal == self._delimiter == "," and not options.delimiter:
            self._delimiter = ";"  # as spreadsheets expect, where a comma is in numbers
        self._is_formula = partial(_is_formula, options.decimal)
        self._columns: list[Any] | None = list(options.columns) if options.columns else None
        self._held: list[dict[Any, Any]] = []
        self._held_text = 0
        self._warned = False
        between = re.escape(self._delimiter)
        number = rf"[\d.{options.decimal}]+"
        # Both find every true case in the encoded text, so that few rows are looked at by cell.
        self._maybe_formula = re.compile(
            rf'[\n{between}]"? *(?:[=@]|[-+](?!{number}[\r{between}]))|[\n{between}]"? *\t|"\r[^\n]'
        )
        self._maybe_blank = re.compile(rf"\n[\s{between}]*?\r\n")

    def choose_encoding(self) -> str:
        encoding = self.options.encoding or "utf-8"
        if self.options.spreadsheet and codecs.lookup(encoding).name == "utf-8":
            return "utf-8-sig"  # Excel knows UTF-8 only by its byte order mark
        return encoding

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        if self._columns is not None:
            self._emit_rows(elements)
            return
        self._held += elements
        self._held_text += len(str(elements))
        if len(self._held) >= _HEADER_ROWS or self._held_text > _HEADER_TEXT:
            self._release()

    def _release(self) -> None:
        held, self._held = self._held, []
        if self._columns is None:
            self._columns = [] if held else list(self.known_fields() or ()) or None
        if self._columns is not None:
            self._emit_rows(held, first=-self.written)

    def _add_columns(self, records: list[Any], first: int) -> None:
        before = self._columns or []
        self._columns = list(dict.fromkeys(chain(before, chain.from_iterable(records))))
        texts = set(map(str, self._columns))
        if not texts or "" in texts or len(texts) < len(self._columns):
            index = next((i for i, each in enumerate(records) if each.keys() - set(before)), 0)
            problem = "CSV needs at least one field, and a distinct name for each. Rename them."
            raise self.refusal(first + index, records[index], problem)
        if self.begun:
            self.changes.append(self.written)

    def _emit_rows(self, records: list[Any], first: int = 0, guards: bool = True) -> None:
        """`first` is the index of the first record, as `refusal` counts."""
        known = set(self._columns or ())
        if not (self.options.columns or (known and known.issuperset(chain.from_iterable(records)))):
            self._add_columns(records, first)
        columns = self._columns or []
        if not self.begun:
            names = self._guarded([str(name) for name in columns])
            plain = len(names) > 1 and all(name.isidentifier() for name in names)
            self.emit_text(self._encode([names], quote_all=not plain), [names])
        rows = [list(map(record.get, columns)) for record in records]
        self._convert_collections(rows, records, first)
        if self.options.decimal == ",":
            _use_decimal_comma(rows)
        text = "\n" + self._encode(rows, quote_all=len(columns) == 1)
        suspect = self.options.spreadsheet or (
            not self._warned and self._maybe_formula.search(text)
        )
        spans_lines = '"' in text and self._may_look_like_rows(text, len(rows))
        if suspect or spans_lines or self._maybe_blank.search(text):
            cells = map(self._guarded, rows) if guards else rows
            text = "\n" + "".join(map(self._carefully, cells))
        self.emit_text(text[1:], records)

    def _convert_collections(self, rows: list[list[Any]], records: list[Any], first: int) -> None:
        kinds = set(filter(needs_converting, set(map(type, chain.from_iterable(rows)))))
        if not kinds:
            return
        for index, row in enumerate(rows):
            try:
                row[:] = [as_cell(cell) if type(cell) in kinds else cell for cell in row]
            except RecursionError:
                problem = "a value is nested too deeply, or holds itself. Map it to text."
                raise self.refusal(first + index, records[index], problem) from None
            except ValueError as error:
                raise self.refusal(first + index, records[index], str(error)) from None

    def _may_look_like_rows(self, text: str, count: int) -> bool:
        """Whether some value has a line break, and some value the delimiter."""
        if text.count("\n") == count + 1 and text.count("\r") == count:
            return False
        return text.count(self._delimiter) > count * (len(self._columns or ()) - 1)

    def _carefully(self, row: list[Any]) -> str:
        blank = all(cell is None or not str(cell).strip() for cell in row)
        text = self._encode([row], quote_all=blank or len(row) == 1)
        if looks_like_rows(physical_lines(text), self._delimiter, len(row)):
            return self._encode([row], quote_all=True)  # which shows that its quotes are meant
        return text

    def _encode(self, rows: list[list[Any]], quote_all: bool) -> str:
        text = StringIO()
        quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=self._delimiter, quoting=quoting).writerows(rows)  # type: ignore[arg-type]
        return text.getvalue()

    def _guarded(self, row: list[Any]) -> list[Any]:
        if self.options.spreadsheet:
            return [f"'{cell}" if self._is_formula(cell) else cell for cell in row]
        if not self._warned and (cell := next(filter(self._is_formula, row), None)):
            self._warned = True
            warn(
                f"{self.options.path}: a spreadsheet would run {shorten(cell)} as a formula. "
                "If one will open this file, write it with spreadsheet=True."
            )
        return row

    def end_file(self) -> None:
        self._release()
        super().end_file()

    @property
    def fields(self) -> tuple[Any, ...] | None:
        return None if self._columns is None else tuple(self._columns)

    def adopt(self, fields_of_files: Sequence[Any]) -> None:
        self._columns = list(dict.fromkeys(chain.from_iterable(fields_of_files)))
        self._warned = True

    def rewrite(self, opened: BinaryIO, fields: Any, changes: Sequence[int]) -> None:
        """Later fields were added at the end of the rows, but not of the header.

        The cells are not guarded again: as text, a number such as -inf looks like a formula.
        """
        lines = TextIOWrapper(opened, self.encoding, newline="")
        records: list[dict[Any, str]] = []
        size = 0
        for cells in islice(Quoting().reader(lines, self._delimiter), 1, None):
            records.append(dict(zip(fields, cells, strict=False)))
            size += sum(map(len, cells))
            if len(records) >= _HEADER_ROWS or size >= _HEADER_TEXT:
                self._emit_rows(records, guards=False)
                records, size = [], 0
        self._emit_rows(records, guards=False)
        lines.detach()

    def save(self) -> Any:
        return {**super().save(), "columns": self._columns, "held": [self._held, self._held_text]}

    def restore(self, saved: Any) -> None:
        super().restore(saved)
        self._columns, (self._held, self._held_text) = saved["columns"], saved["held"]
