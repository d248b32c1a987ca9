"""`csv`: a dict a row."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatch, RawBatches
from datafun.errors import DataError
from datafun.formats.base import Part, Reader, Warn
from datafun.formats.content import Content, undecodable
from datafun.formats.csv.block_decoder import CSVBlockDecoder
from datafun.formats.csv.dialect import (
    QUOTE_REMEDIES,
    Quoting,
    check_delimiter,
    csv,
    default_delimiter,
    looks_like_rows,
    physical_lines,
)
from datafun.formats.csv.empty_rows import noticing_empty_rows
from datafun.formats.csv.footer import without_footer
from datafun.formats.csv.header import DELIMITERS, Header, clean_header, literal_header
from datafun.formats.csv.inference import Inference, refuse_pipes, with_inferred
from datafun.formats.csv.large_blocks import in_large_blocks
from datafun.formats.csv.options import CSVOptions, without_folder_fields
from datafun.formats.csv.preamble import Row, title_warning
from datafun.formats.csv.record_block import RecordBlock
from datafun.formats.csv.row_decoder import RowDecoder
from datafun.formats.csv.sample import Sample, take_sample
from datafun.formats.csv.splitter import RecordSplitter
from datafun.formats.csv.stored_block import stored
from datafun.formats.lines import Chunk, line_chunks, too_long
from datafun.storage.base import File
from datafun.values.reprs import shorten


class CSVReader(Reader[CSVOptions]):
    options_class = CSVOptions
    narrows = True

    def __init__(self, config: object) -> None:
        super().__init__(config)
        options = self.options
        given_types: object = options.types
        self._infers = isinstance(given_types, str) and given_types == "infer"
        if self._infers:
            options.types = None
        options.check_table()
        check_delimiter(options.delimiter)
        self._quoting.check(options.delimiter or DELIMITERS)
        if options.escapechar and any(
            options.escapechar in null for null in options.null_values or ()
        ):
            raise ValueError(
                "escapechar is dropped from cells, so null_values that hold it would never match. "
                "Leave out escapechar=."
            )

    @property
    def _quoting(self) -> Quoting:
        return Quoting(self.options.quotechar, self.options.escapechar)

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "encoding": self.options.encoding,
            "include_path": self.options.include_path,
            "types": "infer" if self._infers else self.options.types,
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
        if self.options.quotechar != '"':
            settings["quotechar"] = self.options.quotechar
        if self.options.escapechar:
            settings["escapechar"] = self.options.escapechar
        if self.options.skip_footer:
            settings["skip_footer"] = self.options.skip_footer
        return settings

    def parts(self, files: Sequence[File]) -> list[Part]:
        if not self._infers:
            return super().parts(files)
        refuse_pipes(files)
        inference = Inference(self.options)
        as_text = CSVReader(replace(self.options, date_format=None))
        for file in files:
            # The pass that follows gives the warnings.
            batches = as_text._read(Part(file), None, _ignore, packs=False)
            with closing(batches):
                inference.add_file(batches, partial(self._delimiter_of, file))
        columns = inference.columns()
        return [Part(file, inferred=columns) for file in files]

    def _delimiter_of(self, file: File) -> str | None:
        with closing(Content(Part(file), self.options.encoding).pieces(0)) as pieces:
            header = self._find_header(self._sample(pieces), file.path, _ignore)
        return header.delimiter if header else None

    def _sample(self, pieces: Iterator[bytes]) -> Sample:
        options = self.options
        chunks = line_chunks(pieces, 0, options.max_record_bytes)
        return take_sample(chunks, options.skip_rows or 0, options.clean)

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        demand = context.demand
        # Finding the records apart from parsing them pays only if Arrow or a worker parses them.
        packs = bool(demand.wanted.is_narrow or demand.cut or self.options.columns)
        return self._read(part, start, context.warn_once, packs)

    def _read(self, part: Part, start: Any, warn: Warn, packs: bool) -> RawBatches:
        options, path = self.options, part.file.path
        content, limit = Content(part, options.encoding), options.max_record_bytes
        with closing(content.pieces(0)) as pieces:
            sample = self._sample(pieces)
            header = self._find_header(sample, path, warn)
            if header is None:
                return
            line = sample.first + header.lines
            if not start:
                rest = sample.chunks_after(header.lines)
                yield from self._batches(header, rest, line, content, part, warn, packs)
                return
        with closing(content.pieces(start[0])) as pieces:
            chunks = line_chunks(pieces, start[0], limit)
            yield from self._batches(header, chunks, start[1], content, part, warn, packs)

    def _batches(
        self,
        header: Header,
        chunks: Iterator[Chunk],
        line: int,
        content: Content,
        part: Part,
        warn: Warn,
        packs: bool,
    ) -> RawBatches:
        file, path = part.file, part.file.path
        options = without_folder_fields(self.options, header.names, file)
        if self._infers:
            options = with_inferred(options, part.inferred, header.names)
        rows = RowDecoder(header, options, path)
        splitter = RecordSplitter(
            path, header, self._quoting, options.encoding, options.max_record_bytes, packs
        )
        split = splitter.split(chunks, line)
        if options.skip_footer:
            split = without_footer(split, options.skip_footer, header.delimiter, options.clean)
        if options.clean or len(header.names) == 1:
            split = noticing_empty_rows(split, header, path, warn)
        # What a pipe has given must not wait for more.
        for found in split if file.is_pipe else in_large_blocks(split):
            if found.swallowed:
                _warn_of_swallowed(path, *found.swallowed, warn)
            decode, fraction = rows.decoder(found), content.fraction
            batch = RawBatch(found.items, found.start, decode, path, found.lines, fraction=fraction)
            if isinstance(found.items, RecordBlock):
                batch.block_decoder = CSVBlockDecoder(rows, found.start[0])
                batch.is_packed = not file.is_pipe
                batch.stored_items = stored(found.items, file, found.start[0], options.encoding)
            yield batch

    def _find_header(self, sample: Sample, path: str, warn: Warn) -> Header | None:
        options, lines, first = self.options, sample.lines, sample.first
        default = default_delimiter(path)
        if lines and "\0" in lines[0]:
            raise DataError(f"{path}, line {first}: {undecodable(options.encoding)}")
        if options.clean:
            header = self._search(sample, path, warn)
        else:
            delimiter = options.delimiter or default
            header = literal_header(lines, delimiter, options.header, self._quoting)
        if header is None and sample.oversize and options.header:
            header = Header(tuple(options.header), options.delimiter or default, len(lines))
        if header is None:
            if sample.oversize:
                problem = too_long(options.max_record_bytes)
                raise DataError(f"{path}, line {first + len(lines)}: {problem}")
            return None
        own_lines = physical_lines(header.raw)
        begins = first + header.lines - len(own_lines)
        _check_header(header, f"{path}, line {begins}", options.encoding, self._quoting)
        quoted = self._quoting.are_all_quoted(header.names, header.raw, header.delimiter)
        if not quoted and looks_like_rows(own_lines, header.delimiter, len(header.names)):
            _warn_of_swallowed(path, begins, begins + len(own_lines) - 1, warn)
        return header

    def _search(self, sample: Sample, path: str, warn: Warn) -> Header | None:
        """The header among the titles and comments, with a warning where that is a guess."""
        options = self.options
        given = options.delimiter, default_delimiter(path), options.header, self._quoting
        header = clean_header(sample.lines, *given, at_top=options.skip_rows is not None)
        if header and options.skip_rows is None and _is_under_empty_names(header, sample):
            warn(
                f"{path}, line {sample.first - 1}: {sample.above!r} is dropped as empty, and the "
                f"next is taken as the header. Give skip_rows={sample.first - 1} if that is right, "
                "or clean=False if it is a record.",
                "header",
            )
        if header is None or header.dropped is None:
            return header
        line = sample.first + header.dropped.begin
        place = f"{path}, line {line}: {shorten(header.dropped.raw)}"
        if header.names:
            begins = sample.first + header.lines - len(physical_lines(header.raw))
            warn(title_warning(path, line, shorten(header.dropped.raw), begins), "header")
            return header
        if sample.is_whole or sample.oversize:
            warn(
                f"{place} and all that follows are dropped as comments. "
                f"Give skip_rows={line - 1} if it is the header.",
                "header",
            )
            return None
        warn(
            f"{place} is taken as the header, as the first {len(sample.lines):,} lines all look "
            f"like comments. Give skip_rows={line - 1} if that is right, or else their number.",
            "header",
        )
        header = clean_header(sample.lines, *given, at_top=True)
        return header and replace(header, may_differ_from_1_0=True)


def _ignore(message: str, topic: str) -> None:
    pass


def _is_under_empty_names(header: Header, sample: Sample) -> bool:
    """Whether it looks like a record, under a line of as many empty cells."""
    if not header.raw or header.lines != 1 or not Row(list(header.names)).has_numbers:
        return False
    return bool(sample.above) and sample.above == header.delimiter * (len(header.names) - 1)


def _warn_of_swallowed(path: str, first: int, last: int, warn: Warn) -> None:
    warn(
        f"{path}, line {first}: a quote opens here and closes on line {last}, so lines that look "
        "like rows are read as one value. If quotes are plain text in this file, give "
        "quotechar=None.",
        "quotes",
    )


def _check_header(header: Header, place: str, encoding: str, quoting: Quoting) -> None:
    try:
        header.raw.encode()
    except UnicodeEncodeError:
        raise DataError(f"{place}: {undecodable(encoding)}") from None
    lines = physical_lines(header.raw)
    try:
        list(quoting.reader(lines, header.delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if len(lines) > 1 or "end of data" in str(error):
            raise DataError(
                f"{place}: a quote opens in the header and never closes. Close it. {QUOTE_REMEDIES}"
            ) from None
