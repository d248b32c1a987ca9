"""`csv`: a dict a row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from datafun.engine.partitions import Decode, RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions, Part, Reader
from datafun.formats.compression import split_compression
from datafun.formats.content import Content, undecodable
from datafun.formats.csv.cell_types import CellError, TypeOptions, converter
from datafun.formats.csv.header import Header, clean_header, is_blank, literal_header
from datafun.formats.csv.preamble import SAMPLE_ROWS, AmbiguousHeaderError
from datafun.formats.csv.splitter import Records, RecordSplitter, csv, physical_lines
from datafun.formats.lines import Chunk, line_chunks, too_long
from datafun.util import arguments
from datafun.util.codegen import define
from datafun.util.reprs import listing, shorten

_SAMPLE_BYTES = 1024 * 1024


@dataclass
class CSVOptions(TypeOptions, DecodingOptions):
    allowed_extensions: Extensions = ("csv",)
    delimiter: str | None = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    header: Sequence[str] | None = None
    skip_rows: int | None = None
    clean: bool = True


def check_delimiter(delimiter: Any) -> None:
    if delimiter is not None and (
        not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'
    ):
        raise ValueError(f"delimiter must be one character such as ';', not {shorten(delimiter)}")


def default_delimiter(path: str) -> str:
    return "\t" if split_compression(path)[0].endswith(".tsv") else ","


class CSVReader(Reader[CSVOptions]):
    options_class = CSVOptions

    def __init__(self, config: object) -> None:
        super().__init__(config)
        options = self.options
        options.check_types()
        check_delimiter(options.delimiter)
        if options.skip_rows is not None:
            arguments.integer("skip_rows", options.skip_rows)
        if options.header is not None:
            options.header = arguments.names("header", options.header)

    def settings(self) -> dict[str, Any]:
        return {
            "encoding": self.options.encoding,
            "include_path": self.options.include_path,
            "types": self.options.types,
            "decimal": self.options.decimal,
            "thousands": self.options.thousands,
            "date_format": self.options.date_format,
            "null_values": self.options.null_values,
            "delimiter": self.options.delimiter,
            "columns": self.options.columns,
            "header": self.options.header,
            "skip_rows": self.options.skip_rows,
            "clean": self.options.clean,
        }

    def read(self, part: Part, start: Any) -> RawBatches:
        options, path = self.options, part.file.path
        content, limit = Content(part, options.encoding), options.max_record_bytes
        with closing(content.pieces(0)) as pieces:
            chunks = line_chunks(pieces, 0, limit)
            header, line, rest = self._find_header(chunks, path)
            if header and not start:
                yield from self._batches(header, chain(rest, chunks), line, content, path)
        if header and start:
            with closing(content.pieces(start[0])) as pieces:
                chunks = line_chunks(pieces, start[0], limit)
                yield from self._batches(header, chunks, start[1], content, path)

    def _batches(
        self, header: Header, chunks: Iterator[Chunk], line: int, content: Content, path: str
    ) -> RawBatches:
        options = self.options
        rows = RowDecoder(header, options, path)
        splitter = RecordSplitter(
            path, header.delimiter, header.padded, options.encoding, options.max_record_bytes
        )
        for found in splitter.split(chunks, line):
            decode, fraction = rows.decoder(found), content.fraction
            yield RawBatch(found.items, found.start, decode, path, found.lines, fraction=fraction)

    def _find_header(
        self, chunks: Iterator[Chunk], path: str
    ) -> tuple[Header | None, int, list[Chunk]]:
        """The header, the number of the line after it, and what was read beyond it."""
        options = self.options
        lines, first, end, oversize = _sample(chunks, options.skip_rows or 0, options.clean)
        default = default_delimiter(path)
        if lines and "\0" in lines[0]:
            raise DataError(f"{path}, line {first}: {undecodable(options.encoding)}")
        try:
            if options.clean:
                at_top = options.skip_rows is not None
                header = clean_header(lines, options.delimiter, default, options.header, at_top)
            else:
                header = literal_header(lines, options.delimiter or default, options.header)
        except AmbiguousHeaderError as error:
            one, other = (first - 1 + row.begin for row in error.args)
            raise DataError(
                f"{path}, line {one + 1}: {shorten(error.args[0].raw)} may be the header or a "
                f"title above it. Give skip_rows={one} if it is the header, or skip_rows={other} "
                f"if line {other + 1} is."
            ) from None
        if header is None and oversize and options.header:
            header = Header(tuple(options.header), options.delimiter or default, len(lines))
        if header is None:
            if oversize:
                problem = too_long(options.max_record_bytes)
                raise DataError(f"{path}, line {first + len(lines)}: {problem}")
            return None, first, []
        begins = first + header.lines - len(physical_lines(header.raw))
        _check_header(header, f"{path}, line {begins}", options.encoding)
        rest = "".join(lines[header.lines :]).encode(errors="surrogateescape")
        return header, first + header.lines, [Chunk(rest, end - len(rest)), *oversize]


def _sample(
    chunks: Iterator[Chunk], skip: int, clean: bool
) -> tuple[list[str], int, int, list[Chunk]]:
    """The first lines, the first's number, where they end, and any oversize line after them."""
    lines: list[str] = []
    first, end, size, rows = 1, 0, 0, 0
    for chunk in chunks:
        if chunk.oversize and first > skip:
            return lines, first, end, [chunk]
        more = (
            [""] if chunk.oversize else physical_lines(chunk.data.decode(errors="surrogateescape"))
        )
        passed = min(max(skip + 1 - first, 0), len(more))
        while clean and not lines and passed < len(more) and is_blank(more[passed]):
            passed += 1
        first, end = first + passed, chunk.offset + len(chunk.data)
        lines += more[passed:]
        size += len(chunk.data) if lines else 0
        rows += sum(not line.startswith("#") and not line.isspace() for line in more[passed:])
        if rows >= SAMPLE_ROWS or (size >= _SAMPLE_BYTES and rows):
            break
    return lines, first, end, []


def _check_header(header: Header, place: str, encoding: str) -> None:
    try:
        header.raw.encode()
    except UnicodeEncodeError:
        raise DataError(f"{place}: {undecodable(encoding)}") from None
    lines = physical_lines(header.raw)
    try:
        list(csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if len(lines) > 1 or "end of data" in str(error):
            raise DataError(
                f"{place}: a quote opens in the header and never closes. Close it."
            ) from None


class RowDecoder:
    """Makes dicts of one file's records."""

    def __init__(self, header: Header, options: CSVOptions, path: str) -> None:
        self._header, self._clean, self._path = header, options.clean, path
        self._width = len(header.names)
        kept = self._width - header.spare
        self._spare = () if options.columns else range(kept, self._width)
        typed = {self._index(name, "types"): name for name in options.types or ()}
        if isinstance(options.date_format, Mapping):
            for name in options.date_format:
                arguments.one_of("A column of date_format", name, options.types or ())
        if options.columns:
            picked = [(name, self._index(name, "columns")) for name in options.columns]
        else:
            picked = list(zip(header.names, range(kept), strict=False))
        self._fields = [(name, i, converter(typed.get(i), options)) for name, i in picked]

    def _index(self, wanted: str, option: str) -> int:
        names = self._header.names
        if wanted in names:
            return names.index(wanted)
        folded = str(wanted).strip().casefold()
        found = [i for i, name in enumerate(names) if name.strip().casefold() == folded]
        if len(found) != 1:
            raise DataError(
                f"{self._path}: {option}= names {wanted!r}, which matches "
                f"{'several columns' if found else 'no column'}. The header is: {listing(names)}."
            )
        return found[0]

    def decoder(self, records: Records) -> Decode:
        if records.faulty:
            return self._decode_each
        return self._split_loop if records.plain else self._parsed_loop

    @cached_property
    def _split_loop(self) -> Decode:
        return self._loop("raw", "raw.split(delimiter)")

    @cached_property
    def _parsed_loop(self) -> Decode:
        return self._loop("cells, raw", "cells")

    def _loop(self, item: str, cells: str) -> Callable[..., Block]:
        """A loop for rows of the usual shape, with a dict display: twice `dict(zip())`'s speed."""
        values: dict[str, Any] = {"delimiter": self._header.delimiter, "carefully": self._carefully}
        pairs = []
        for n, (name, i, convert) in enumerate(self._fields):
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
            f"    if {' or '.join([maybe_blank, *(f'c{i}' for i in self._spare)])}:",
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
        if not raw or (self._clean and not raw.replace(self._header.delimiter, "").strip()):
            return
        if len(cells) > self._width:
            problem = (
                f"{len(cells)} cells, but the header has {self._width}. Quote values that hold "
                f"{self._header.delimiter!r}; if the header is further down, give skip_rows=."
            )
            reject(problem, raw)
            return
        row: dict[str, Any] = {}
        try:
            for name, i, convert in self._fields:
                row[name] = None if i >= len(cells) else convert(cells[i]) if convert else cells[i]
        except CellError as error:
            reject(str(error), raw)
            return
        late = [i for i in self._spare if i < len(cells) and cells[i].strip()]
        yield row | {self._header.names[i]: cells[i] for i in late}
