"""Writes dicts as CSV that the reader takes back unchanged."""

import codecs
import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from io import StringIO, TextIOWrapper
from itertools import chain, islice
from numbers import Real
from typing import Any, BinaryIO

from datafun.formats.base import RecordWriteOptions, check_encoding
from datafun.formats.cell_text import as_cell, needs_converting
from datafun.formats.csv.dialect import (
    Quoting,
    check_delimiter,
    default_delimiter,
    looks_like_rows,
    physical_lines,
)
from datafun.formats.csv.formulas import could_run
from datafun.formats.header_checks import has_units
from datafun.formats.text import EncodingWriter
from datafun.values.reprs import shorten

#: A field that first comes after this many rows, or this much text, costs a rewrite.
_HELD_ROWS = 1000
_HELD_TEXT = 8 * 1024 * 1024
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_ADDRESS = re.compile(r"[-+][$A-Z]")
#: The form of a number, by its decimal mark.
_NUMBERS = {
    mark: re.compile(rf"[-+]?(\d+[.{mark}]?\d*|[.{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"
}


def _are_plain(names: list[str]) -> bool:
    return len(names) > 1 and all(name.isidentifier() for name in names)


def _text_of(cell: Any) -> str:
    """The cell as the csv module writes it, which ignores the `__str__` of a string."""
    return str.__str__(cell) if isinstance(cell, str) else str(cell)


def _begins_like_a_formula(cell: str, decimal: str) -> bool:
    text = cell.strip(" ")
    return text.startswith(_FORMULA_START) and not _NUMBERS[decimal].fullmatch(text)


def _use_decimal_comma(rows: list[list[Any]]) -> None:
    present = set(map(type, chain.from_iterable(rows)))
    kinds = {kind for kind in present if issubclass(kind, Real | Decimal)} - {int, bool}
    if not kinds:
        return
    for row in rows:
        row[:] = [str(cell).replace(".", ",") if type(cell) in kinds else cell for cell in row]


@dataclass(frozen=True, kw_only=True)
class CSVWriteOptions(RecordWriteOptions):
    """The options for writing CSV.

    Args:
        spreadsheet: By default, a cell that a spreadsheet could run gets a leading `'`, which
            the reader removes. `False` writes it raw. `True` also escapes text such as `+44 20`,
            and gives UTF-8 a byte order mark.
        delimiter: The character between cells. By default it is a tab in a `.tsv` file, `;` if
            `decimal` is a comma, and otherwise a comma.
        encoding: The encoding of the text, UTF-8 by default.
        decimal: The decimal mark in numbers, `"."` or `","`.
    """

    spreadsheet: bool | None = None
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
        settings: dict[str, Any] = {}
        if self.decimal != ".":
            settings["decimal"] = self.decimal
        return settings | {
            "columns": self.columns,
            "spreadsheet": bool(self.spreadsheet),
            "delimiter": self.delimiter,
            "encoding": self.encoding,
        }


class CSVWriter(EncodingWriter[CSVWriteOptions]):
    """Without `columns=`, it holds the first rows back, so that the header has all their fields."""

    options_class = CSVWriteOptions
    omits_empty_parts = True

    def __init__(self, options: CSVWriteOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self._delimiter = options.delimiter or default_delimiter(options.path)
        if options.decimal == self._delimiter == "," and not options.delimiter:
            self._delimiter = ";"  # as spreadsheets expect, where a comma is in numbers
        self._columns: list[Any] | None = list(options.columns) if options.columns else None
        self._held: list[dict[Any, Any]] = []
        self._held_text = 0
        delimiter = re.escape(self._delimiter)
        number = rf"[\d.{options.decimal}]+"
        # Both find every true case in the encoded text, so that few rows are looked at by cell.
        self._maybe_formula = re.compile(
            rf"""[\n{delimiter}]"?'*+[^\S\n{delimiter}]*+(?:[=@]|[-+](?!{number}[\r{delimiter}]))"""
        )
        self._maybe_blank = re.compile(rf"\n[\s{delimiter}]*?\r\n")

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
        try:
            self._held_text += len(str(elements))
        except RecursionError:
            self._held_text = _HELD_TEXT + 1  # so that it is refused now
        if len(self._held) >= _HELD_ROWS or self._held_text > _HELD_TEXT:
            self._emit_held()

    def _emit_held(self) -> None:
        held = self._held
        self._held = []
        if self._columns is None:
            if held:
                self._columns = []
            elif known := self.known_fields():  # a header alone
                self._columns = list(known)
            else:
                return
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

    def _emit_rows(self, records: list[Any], first: int = 0, checks_formulas: bool = True) -> None:
        """Emits the header too, if it is due. `first` is the first record's index for `refusal`."""
        if not self.options.columns:
            known = set(self._columns or ())
            if not known or not known.issuperset(chain.from_iterable(records)):
                self._add_columns(records, first)
        columns = self._columns or []
        if not self.begun:
            self._emit_header(columns, records[0] if records else {})
        rows = [list(map(record.get, columns)) for record in records]
        self._convert_collections(rows, records, first)
        if self.options.decimal == ",":
            _use_decimal_comma(rows)
        # With a line end before it, the first row looks like any other to the patterns.
        text = "\n" + self._encode(rows, quote_all=len(columns) == 1)
        if checks_formulas and self._may_have_formulas(text):
            rows = list(map(self._escaped, rows))
            text = "\n" + self._encode(rows, quote_all=len(columns) == 1)
        names = self._escaped(list(map(str, columns)))
        if self._needs_row_by_row(text, len(rows), names):
            text = "\n" + "".join(self._encode_row(row, names) for row in rows)
        self.emit_text(text[1:], records)

    def _emit_header(self, columns: list[Any], first: dict[Any, Any]) -> None:
        names = self._escaped(list(map(str, columns)))
        # Quotes keep the reader from taking the header for a title, or for the first of two rows.
        is_plain = _are_plain(names) and not has_units(map(str, map(first.get, columns)))
        self.emit_text(self._encode([names], quote_all=not is_plain), [names])

    def _may_have_formulas(self, text: str) -> bool:
        if self.options.spreadsheet is not None:
            return self.options.spreadsheet
        has_marks = any(mark in text for mark in "=(|!") or _SIGNED_ADDRESS.search(text)
        return bool(has_marks and self._maybe_formula.search(text))

    def _needs_row_by_row(self, text: str, count: int, names: list[str]) -> bool:
        """Whether the text of so many rows may hold a row that needs more quotes."""
        if _are_plain(names) and "\n" + self._encode([names], quote_all=False) in text:
            return True
        if '"' in text and self._may_look_like_rows(text, count):
            return True
        return bool(self._maybe_blank.search(text))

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

    def _encode_row(self, row: list[Any], names: list[str]) -> str:
        """Quotes every cell of a row that the reader would else drop as blank, or doubt."""
        if _are_plain(names) and [str(cell) for cell in row if cell is not None] == names:
            # No header is quoted so, and the reader would drop one that came again.
            return self._delimiter.join([f'"{names[0]}"', *names[1:]]) + "\r\n"
        is_blank = all(cell is None or not str(cell).strip() for cell in row)
        text = self._encode([row], quote_all=is_blank or len(row) == 1)
        if looks_like_rows(physical_lines(text), self._delimiter, len(row)):
            return self._encode([row], quote_all=True)  # which shows that its quotes are meant
        return text

    def _encode(self, rows: list[list[Any]], quote_all: bool) -> str:
        text = StringIO()
        quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=self._delimiter, quoting=quoting).writerows(rows)  # type: ignore[arg-type]
        return text.getvalue()

    def _escaped(self, row: list[Any]) -> list[Any]:
        if self.options.spreadsheet is False:
            return row
        return ["'" + _text_of(cell) if self._is_formula(cell) else cell for cell in row]

    def _is_formula(self, cell: Any) -> bool:
        if cell is None or isinstance(cell, int | float):
            return False
        text = _text_of(cell)
        if self.options.spreadsheet and _begins_like_a_formula(text, self.options.decimal):
            return True
        return bool(could_run(text))

    def end_file(self) -> None:
        self._emit_held()
        super().end_file()

    @property
    def fields(self) -> tuple[Any, ...] | None:
        return None if self._columns is None else tuple(self._columns)

    def adopt(self, fields_of_files: Sequence[Any]) -> None:
        self._columns = list(dict.fromkeys(chain.from_iterable(fields_of_files)))

    def rewrite(self, opened: BinaryIO, fields: Any, changes: Sequence[int]) -> None:
        """Rewrites a file in which later fields were added to the rows, but not to the header.

        The cells are escaped already.
        """
        lines = TextIOWrapper(opened, self.encoding, newline="")
        records: list[dict[Any, str]] = []
        size = 0
        for cells in islice(Quoting().reader(lines, self._delimiter), 1, None):
            records.append(dict(zip(fields, cells, strict=False)))
            size += sum(map(len, cells))
            if len(records) >= _HELD_ROWS or size >= _HELD_TEXT:
                self._emit_rows(records, checks_formulas=False)
                records = []
                size = 0
        self._emit_rows(records, checks_formulas=False)
        lines.detach()

    def save(self) -> Any:
        return {**super().save(), "columns": self._columns, "held": [self._held, self._held_text]}

    def restore(self, saved: Any) -> None:
        super().restore(saved)
        self._columns = saved["columns"]
        self._held, self._held_text = saved["held"]
