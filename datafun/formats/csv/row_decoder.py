"""Makes a dict of each CSV record in turn. Any faster way must give the same results."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import tee
from typing import Any, NamedTuple

from datafun.engine.raw_batches import Decode, Reject
from datafun.engine.steps import Block
from datafun.formats.cell_types import CellError, converter, is_built_in
from datafun.formats.csv.formulas import may_have_escapes, unescaped
from datafun.formats.csv.header import Header
from datafun.formats.csv.options import CSVOptions, column_index, quoting_of, typed_columns
from datafun.formats.csv.records import RecordBlock, Records
from datafun.formats.header_checks import HEADER_AGAIN
from datafun.values.codegen import define


class Field(NamedTuple):
    """A field of the dicts, and the index of the column that it is read from."""

    name: str
    column: int
    convert: Callable[[str], Any] | None

    def values(self, cells: Iterable[str]) -> Iterable[Any]:
        return map(self.convert, cells) if self.convert else cells


class RowDecoder:
    """Makes dicts of one file's records."""

    def __init__(self, header: Header, options: CSVOptions, path: str) -> None:
        self.header = header
        self.quoting = quoting_of(options)
        self._options = options
        self._path = path
        self._width = len(header.names)
        typed = typed_columns(header.names, options, path)
        #: The columns that have no name, and give a field only in a row that fills them.
        self.spare_columns = range(0)
        if options.columns:
            names = options.columns
            columns = [column_index(header.names, name, "columns", path) for name in names]
        else:
            names = header.names[: self._width - header.spare_columns]
            columns = list(range(len(names)))
            self.spare_columns = range(len(names), self._width)
        self.fields = []
        for name, column in zip(names, columns, strict=True):
            doubts_points = column in header.doubtful_points
            convert = converter(typed.get(column), options, doubts_points=doubts_points)
            self.fields.append(Field(name, column, convert))
        self.typed_fields = [field for field in self.fields if field.column in typed]
        self.calls_users_functions = not all(map(is_built_in, (options.types or {}).values()))

    def __reduce__(self) -> tuple[Any, ...]:
        # Generated loops are slow to pickle, and a worker may need none.
        return RowDecoder, (self.header, self._options, self._path)

    def has_odd_rows(self, records: Records) -> bool:
        """Whether there may be an escaped cell or the header again, which no fast way looks for."""
        items = records.items
        data = items.data if isinstance(items, RecordBlock) else records.data
        if self.header.has_escapes and may_have_escapes(data):
            return True
        return self.header.may_come_again and self.header.raw.encode() in data

    def decode_for(self, records: Records, has_odd_rows: bool) -> Decode:
        """The function that decodes the items of these records. It is a method, so it pickles."""
        if records.may_be_faulty:
            return self._decode_faulty
        if has_odd_rows:
            are_lines = records.is_plain or isinstance(records.items, RecordBlock)
            return self._decode_odd_lines if are_lines else self._decode_faulty
        if isinstance(records.items, RecordBlock):
            quote = self.quoting.quotechar
            is_quoted = quote and quote.encode() in records.items.data
            return self._decode_quoted if is_quoted else self._decode_plain
        return self._decode_plain if records.is_plain else self._decode_parsed

    def row_of(self, record: str, reject: Reject) -> Any:
        """Decodes one item of a `RecordBlock`, which must not be blank."""
        quote = self.quoting.quotechar
        decode = self._decode_quoted if quote and quote in record else self._split_loop
        [row] = decode(iter((record,)), reject)
        return row

    def _decode_plain(self, lines: Iterator[str], reject: Reject) -> Block:
        return self._split_loop(lines, reject)

    def _decode_quoted(self, lines: Iterator[str], reject: Reject) -> Block:
        to_parse, raw = tee(lines)
        cells = self.quoting.reader(to_parse, self.header.delimiter)
        return self._parsed_loop(zip(cells, raw, strict=True), reject)

    def _decode_odd_lines(self, lines: Iterator[str], reject: Reject) -> Block:
        to_parse, raw = tee(lines)
        cells = self.quoting.reader(to_parse, self.header.delimiter)
        return self._decode_faulty(zip(cells, raw, strict=True), reject)

    def _decode_parsed(self, items: Iterator[Any], reject: Reject) -> Block:
        return self._parsed_loop(items, reject)

    @cached_property
    def _split_loop(self) -> Decode:
        return self._loop("raw", "raw.split(delimiter)")

    @cached_property
    def _parsed_loop(self) -> Decode:
        return self._loop("cells, raw", "cells")

    def _loop(self, item: str, cells: str) -> Callable[..., Block]:
        """Generates a loop whose dict display is twice as fast as `dict(zip())`.

        `item` is the loop's target and `cells` an expression for the row's cells. A row that may be
        blank, has another width or fills a spare column goes to `_decode_any`.
        """
        values: dict[str, Any] = {
            "delimiter": self.header.delimiter,
            "decode_any": self._decode_any,
            "CellError": CellError,
        }
        entries = []
        for n, field in enumerate(self.fields):
            values[f"name{n}"] = field.name
            value = f"c{field.column}"
            if field.convert:
                values[f"convert{n}"] = field.convert
                value = f"convert{n}({value})"
            entries.append(f"name{n}: {value}")
        targets = "".join(f"c{column}, " for column in range(self._width))
        oddities = ["(c0 < '!' and not raw.replace(delimiter, '').strip())"]
        oddities += [f"c{column}" for column in self.spare_columns]
        body = [
            f"for {item} in items:",
            "    try:",
            f"        {targets}= {cells}",
            "    except ValueError:",
            f"        yield from decode_any({cells}, raw, reject)",
            "        continue",
            f"    if {' or '.join(oddities)}:",
            f"        yield from decode_any({cells}, raw, reject)",
            "        continue",
            "    try:",
            f"        row = {{{', '.join(entries)}}}",
            "    except CellError as error:",
            "        reject(str(error), raw.rstrip('\\r\\n'))",
            "        continue",
            "    yield row",
        ]
        return define("items, reject", body, values)

    def _decode_faulty(self, items: Iterator[Any], reject: Reject) -> Block:
        for cells, raw in items:
            if isinstance(cells, str):  # the problem that the splitter found
                reject(cells, raw.rstrip("\r\n"))
            else:
                yield from self._decode_any(cells, raw, reject)

    def _decode_any(self, cells: list[str], raw: str, reject: Reject) -> Block:
        """Yields the dict of a row of any shape, unless it is blank or bad."""
        raw = raw.rstrip("\r\n")
        header = self.header
        clean = self._options.clean
        if not raw or (clean and not raw.replace(self.header.delimiter, "").strip()):
            if header.keeps_blank_lines:
                yield {field.name: None for field in self.fields}
            return
        if header.may_come_again and raw.removeprefix("\ufeff") == header.raw:
            if header.line > 1:
                reject(HEADER_AGAIN, raw)
            return
        if header.has_escapes and "'" in raw:
            cells = list(map(unescaped, cells))
        surplus = "".join(cells[self._width :])
        if clean:
            surplus = surplus.strip()
        if surplus:
            problem = (
                f"{len(cells)} cells, but the header has {self._width}. Quote values that hold "
                f"{self.header.delimiter!r}; if the header is further down, give skip_rows=."
            )
            reject(problem, raw)
            return
        row: dict[str, Any] = {}
        try:
            for name, column, convert in self.fields:
                if column >= len(cells):
                    row[name] = None
                elif convert:
                    row[name] = convert(cells[column])
                else:
                    row[name] = cells[column]
        except CellError as error:
            reject(str(error), raw)
            return
        for column in self.spare_columns:
            if column < len(cells) and cells[column].strip():
                row[self.header.names[column]] = cells[column]
        yield row
