"""A CSV file's records made into dicts one by one, which defines what they hold."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import tee
from typing import Any, NamedTuple

from datafun.engine.partitions import Decode, Reject
from datafun.engine.steps import Block
from datafun.formats.csv.cell_types import CellError, converter, is_built_in
from datafun.formats.csv.dialect import Quoting
from datafun.formats.csv.header import Header
from datafun.formats.csv.options import CSVOptions, column_index, typed_columns
from datafun.formats.csv.record_block import RecordBlock
from datafun.formats.csv.splitter import Records
from datafun.values.codegen import define


class Field(NamedTuple):
    name: str
    column: int
    convert: Callable[[str], Any] | None

    def values(self, cells: Iterable[str]) -> Iterable[Any]:
        return map(self.convert, cells) if self.convert else cells


class RowDecoder:
    """Makes dicts of one file's records."""

    def __init__(self, header: Header, options: CSVOptions, path: str) -> None:
        self.header, self._clean, self._path = header, options.clean, path
        self._options, self.quoting = options, Quoting(options.quotechar, options.escapechar)
        self._width = len(header.names)
        kept = self._width - header.spare
        self.spare = () if options.columns else range(kept, self._width)
        typed = typed_columns(header.names, options, path)
        if options.columns:
            picked = [
                (name, column_index(header.names, name, "columns", path))
                for name in options.columns
            ]
        else:
            picked = list(zip(header.names, range(kept), strict=False))
        self.fields = [Field(name, i, converter(typed.get(i), options)) for name, i in picked]
        self.typed_fields = [field for field in self.fields if field.column in typed]
        self.calls_users_functions = not all(map(is_built_in, (options.types or {}).values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Generated loops are slow to pickle, and a worker may need none."""
        return RowDecoder, (self.header, self._options, self._path)

    def decoder(self, records: Records) -> Decode:
        if records.faulty:
            return self._decode_each
        if isinstance(records.items, RecordBlock):
            quote = self.quoting.quotechar
            is_quoted = quote and quote.encode() in records.items.data
            return self._decode_quoted if is_quoted else self._decode_plain
        return self._decode_plain if records.plain else self._decode_parsed

    def row_of(self, record: str, reject: Reject) -> Any:
        """For an item of a `RecordBlock` that is not blank."""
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

    def _decode_parsed(self, items: Iterator[Any], reject: Reject) -> Block:
        return self._parsed_loop(items, reject)

    @cached_property
    def _split_loop(self) -> Decode:
        return self._loop("raw", "raw.split(delimiter)")

    @cached_property
    def _parsed_loop(self) -> Decode:
        return self._loop("cells, raw", "cells")

    def _loop(self, item: str, cells: str) -> Callable[..., Block]:
        """A loop for rows of the usual shape, with a dict display: twice `dict(zip())`'s speed."""
        values: dict[str, Any] = {"delimiter": self.header.delimiter, "carefully": self._carefully}
        pairs = []
        for n, (name, i, convert) in enumerate(self.fields):
            values |= {f"k{n}": name} | ({f"t{n}": convert} if convert else {})
            pairs.append(f"k{n}: t{n}(c{i})" if convert else f"k{n}: c{i}")
        maybe_blank = "(c0 < '!' and not raw.replace(delimiter, '').strip())"
        body = [
            f"for {item} in items:",
            "    try:",
            f"        {''.join(f'c{i}, ' for i in range(self._width))}= {cells}",
            "    except ValueError:",
            f"        yield from carefully({cells}, raw, reject)",
            "        continue",
            f"    if {' or '.join([maybe_blank, *(f'c{i}' for i in self.spare)])}:",
            f"        yield from carefully({cells}, raw, reject)",
            "        continue",
            "    try:",
            f"        row = {{{', '.join(pairs)}}}",
            "    except CellError as error:",
            "        reject(str(error), raw.rstrip('\\r\\n'))",
            "        continue",
            "    yield row",
        ]
        return define("items, reject", body, {**values, "CellError": CellError})

    def _decode_each(self, items: Iterator[Any], reject: Reject) -> Block:
        for cells, raw in items:
            if isinstance(cells, str):
                reject(cells, raw.rstrip("\r\n"))
            else:
                yield from self._carefully(cells, raw, reject)

    def _carefully(self, cells: list[str], raw: str, reject: Reject) -> Block:
        raw = raw.rstrip("\r\n")
        if not raw or (self._clean and not raw.replace(self.header.delimiter, "").strip()):
            return
        if any(cell.strip() if self._clean else cell for cell in cells[self._width :]):
            problem = (
                f"{len(cells)} cells, but the header has {self._width}. Quote values that hold "
                f"{self.header.delimiter!r}; if the header is further down, give skip_rows=."
            )
            reject(problem, raw)
            return
        row: dict[str, Any] = {}
        try:
            for name, i, convert in self.fields:
                row[name] = None if i >= len(cells) else convert(cells[i]) if convert else cells[i]
        except CellError as error:
            reject(str(error), raw)
            return
        late = [i for i in self.spare if i < len(cells) and cells[i].strip()]
        yield row | {self.header.names[i]: cells[i] for i in late}
