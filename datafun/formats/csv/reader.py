"""Reads CSV files, a dict for each row.

The header is found in a sample of the first lines. The rest is cut into chunks of lines, which the
splitter regroups into records; they become dicts only when a step takes them.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.formats.base import Part, Reader, Warn
from datafun.formats.content import Content
from datafun.formats.csv.block_decoder import CSVBlockDecoder
from datafun.formats.csv.dialect import (
    ESCAPED_NULL,
    check_delimiter,
)
from datafun.formats.csv.header import DELIMITERS, Header, HeaderSearch
from datafun.formats.csv.inference import Inference, refuse_pipes, with_inferred
from datafun.formats.csv.options import CSVOptions, quoting_of, without_folder_fields
from datafun.formats.csv.records import (
    RecordBlock,
    Records,
    block_in_file,
    in_large_blocks,
    refusing_lost_rows,
    without_footer,
    without_last_blanks,
)
from datafun.formats.csv.row_decoder import RowDecoder
from datafun.formats.csv.sample import take_sample
from datafun.formats.csv.splitter import RecordSplitter
from datafun.formats.lines import Chunk, line_chunks
from datafun.storage.base import File


class CSVReader(Reader[CSVOptions]):
    """A batch starts at a byte offset and a line number."""

    options_class = CSVOptions
    narrows = True
    header_search = HeaderSearch

    def __init__(self, config: object) -> None:
        super().__init__(config)
        options = self.options
        given_types: object = options.types
        self._infers = isinstance(given_types, str) and given_types == "infer"
        if self._infers:
            options.types = None
        options.check_table()
        check_delimiter(options.delimiter)
        quoting_of(options).check(options.delimiter or DELIMITERS)
        escape = options.escapechar
        nulls = set(options.null_values or ()) - {ESCAPED_NULL}
        if escape and any(escape in null for null in nulls):
            raise ValueError(
                "escapechar is dropped from cells, so null_values that hold it would never match. "
                "Leave out escapechar=."
            )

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
        as_text = type(self)(replace(self.options, date_format=None))
        for file in files:
            # The pass that follows gives the warnings.
            batches = as_text._read(Part(file), None, _ignore, keeps_bytes=False)
            with closing(batches):
                inference.add_file(batches, partial(self._delimiter_of, file))
        columns = inference.columns()
        return [Part(file, inferred=columns) for file in files]

    def header_of(self, file: File) -> Header | None:
        """Reads the file's header alone, and gives no warning. It is `None` if there is no row."""
        with closing(Content(Part(file), self.options.encoding).pieces(0)) as pieces:
            sample = take_sample(pieces, self.options)
        return self.header_search(sample, self.options, file.path, _ignore).run()

    def _delimiter_of(self, file: File) -> str | None:
        header = self.header_of(file)
        return header.delimiter if header else None

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        demand = context.demand
        # Finding the records apart from parsing them pays only if Arrow or a worker parses them.
        keeps_bytes = bool(demand.wanted.is_narrow or demand.cut or self.options.columns)
        return self._read(part, start, context.warn_once, keeps_bytes)

    def _read(self, part: Part, start: Any, warn: Warn, keeps_bytes: bool) -> RawBatches:
        options = self.options
        content = Content(part, options.encoding)
        with ExitStack() as opened:
            pieces = opened.enter_context(closing(content.pieces(0)))
            sample = take_sample(pieces, options)
            header = self.header_search(sample, options, part.file.path, warn).run()
            if header is None:
                return
            if start:
                pieces.close()
                offset, line = start[:2]
                pieces = opened.enter_context(closing(content.pieces(offset)))
                chunks: Iterator[Chunk] = line_chunks(pieces, offset, options.max_record_bytes)
            else:
                line = header.next_line
                chunks = sample.chunks_from(line)
            decoder = RowDecoder(header, self._options_for(part, header), part.file.path)
            splitter = RecordSplitter(part.file.path, header, options, keeps_bytes)
            for records in self._tidied(splitter.split(chunks, line), header, part.file):
                yield self._batch(records, decoder, part.file, content.fraction)

    def _options_for(self, part: Part, header: Header) -> CSVOptions:
        options = without_folder_fields(self.options, header.names, part.file)
        if self._infers:
            return with_inferred(options, part.inferred, header.names)
        return options

    def _tidied(self, split: Iterator[Records], header: Header, file: File) -> Iterator[Records]:
        options = self.options
        if options.skip_footer:
            split = without_footer(split, options.skip_footer, header.delimiter, options.clean)
        elif header.keeps_blank_lines:
            split = without_last_blanks(split, header.delimiter, options.clean)
        if options.clean:
            split = self._checked(split, header, file.path)
        if not file.is_pipe:  # what a pipe has given must not wait for more
            split = in_large_blocks(split)
        return split

    def _checked(self, split: Iterator[Records], header: Header, path: str) -> Iterator[Records]:
        return refusing_lost_rows(split, header, quoting_of(self.options), path)

    def _batch(
        self, records: Records, decoder: RowDecoder, file: File, fraction: float | None
    ) -> RawBatch:
        items = records.items
        is_odd = decoder.has_odd_rows(records)
        decode = decoder.decode_for(records, is_odd)
        batch = RawBatch(items, records.start, decode, file.path, records.lines, fraction=fraction)
        if isinstance(items, RecordBlock):
            offset, _ = records.start
            if not is_odd:
                batch.block_decoder = CSVBlockDecoder(decoder, offset)
            batch.is_packed = not file.is_pipe
            batch.stored_items = block_in_file(items, file, offset, self.options.encoding)
        return batch


def _ignore(message: str, topic: str) -> None:
    pass
