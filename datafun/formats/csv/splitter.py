"""Regroups chunks of lines into CSV records, which may span lines."""

from collections.abc import Iterable, Iterator
from typing import Any

from datafun.errors import DataError
from datafun.formats.content import raw_text, undecodable
from datafun.formats.csv.dialect import (
    QUOTE_REMEDIES,
    csv,
    looks_like_rows,
    physical_lines,
)
from datafun.formats.csv.header import Header
from datafun.formats.csv.options import CSVOptions, quoting_of
from datafun.formats.csv.records import Records
from datafun.formats.csv.scanner import RecordScanner
from datafun.formats.lines import Chunk, split_text, too_long

_UNCLOSED = (
    "a quote opens in this record and never closes. Close it; write a quote in a value twice. "
    + QUOTE_REMEDIES
)
_TEXT_AFTER_QUOTE = (
    f"text follows a closing quote. Write a quote in a value twice. {QUOTE_REMEDIES}"
)


class RecordSplitter:
    """Splits one file. If it `keeps_bytes`, it gives a `RecordBlock` where it can, unparsed."""

    def __init__(self, path: str, header: Header, options: CSVOptions, keeps_bytes: bool) -> None:
        self._path = path
        self._header = header
        self._encoding = options.encoding
        self._limit = options.max_record_bytes
        self._quoting = quoting_of(options)
        self._scanner = RecordScanner(header, self._quoting, self._limit) if keeps_bytes else None
        #: The line on which the next record begins.
        self._line = 1
        #: A record whose quote is still open, and the chunks after it.
        self._held: list[bytes] = []
        self._held_offset = 0

    def split(self, chunks: Iterable[Chunk], line: int) -> Iterator[Records]:
        self._line = line
        held_bytes = 0
        open_bytes = 0  # what the latest parse left over
        may_have_closed = False
        previous = None
        for chunk in chunks:
            self._check_can_follow(previous)
            previous = chunk
            if chunk.is_oversize:
                yield from self._oversize(chunk)
                continue
            if not self._held:
                self._held_offset = chunk.offset
                held_bytes = open_bytes = 0
            self._held.append(chunk.data)
            held_bytes += len(chunk.data)
            may_have_closed = may_have_closed or self._may_close_a_quote(chunk.data)
            # Parsing again only at twice the size keeps a long record's cost linear.
            is_due = held_bytes >= 2 * open_bytes or held_bytes > self._limit
            if not open_bytes or (may_have_closed and is_due):
                yield from self._parse_held()
                held_bytes = open_bytes = sum(map(len, self._held))
                may_have_closed = False
            if held_bytes > self._limit:
                self._refuse_held(
                    f"a quote never closes, or {too_long(self._limit)} {QUOTE_REMEDIES}"
                )
        self._check_can_follow(previous)
        if may_have_closed:
            yield from self._parse_held()
        self._refuse_held(_UNCLOSED)

    def _oversize(self, chunk: Chunk) -> Iterator[Records]:
        problem = too_long(self._limit)
        yield from self._parse_held()
        self._refuse_held(problem)
        item = problem, raw_text(chunk.data)
        yield Records((chunk.offset, self._line), [item], [self._line], may_be_faulty=True)
        self._line += 1

    def _check_can_follow(self, previous: Chunk | None) -> None:
        """Refuses to go on after an oversize line that may have ended in the middle of a value."""
        if previous is None or not previous.is_oversize:
            return
        marks = self._quoting.quotechar, self._quoting.escapechar
        if marks == (None, None):
            return
        are_quotes_counted = marks == ('"', None)  # a chunk counts only the usual ones
        if not are_quotes_counted or previous.quotes % 2:
            raise self._error(self._line - 1, too_long(self._limit))

    def _may_close_a_quote(self, data: bytes) -> bool:
        if self._quoting.escapechar:
            return True
        quote = self._quoting.quotechar
        return quote is not None and quote.encode() in data

    def _error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self._path}, line {line}: {problem}")

    def _refuse_held(self, problem: str) -> None:
        if self._held:
            raise self._error(self._line, problem)

    def _hold_end(self, data: bytes, still_open: bytes) -> None:
        self._held = [still_open]
        self._held_offset += len(data) - len(still_open)

    def _reader(self, lines: Iterable[str]) -> Any:
        header = self._header
        return self._quoting.reader(
            lines, header.delimiter, skipinitialspace=header.is_padded, strict=True
        )

    def _parse_held(self) -> Iterator[Records]:
        """Gives the whole records among the held chunks, by the fastest way that is sure."""
        data = b"".join(self._held)
        start = self._held_offset, self._line
        self._held = []
        if self._scanner and (block := self._scanner.block(data, self._line)):
            self._line = block.next_line
            if still_open := data[len(block.data) :]:
                self._hold_end(data, still_open)
            yield Records(start, block, block.lines, data=block.data)
            return
        items: list[Any]
        try:
            text = data.decode()
            is_plain = not self._header.is_padded and not self._quoting.occurs_in(text)
            if is_plain:
                items = split_text(text)
            else:
                lines = physical_lines(text)
                items = list(zip(self._reader(lines), lines, strict=True))
        except (ValueError, csv.Error):  # not every line is one sound record
            yield from self._parse_each(data, start)
        else:
            numbers = range(self._line, self._line + len(items))
            self._line = numbers.stop
            yield Records(start, items, numbers, is_plain, data=data)

    def _parse_each(self, data: bytes, start: tuple[int, int]) -> Iterator[Records]:
        """Parses one record at a time, to find those that span lines or are faulty."""
        lines = physical_lines(data.decode(errors="surrogateescape"))
        reader = self._reader(lines)
        first_line = self._line
        items: list[tuple[Any, str]] = []
        numbers: list[int] = []
        spanning = 0
        suspects: list[tuple[int, int]] = []
        never_closes = False
        begin = 0
        while begin < len(lines):
            try:
                cells = next(reader)
            except csv.Error as error:
                raw = "".join(lines[begin : reader.line_num])
                if "end of data" in str(error):
                    self._hold_end(data, raw.encode(errors="surrogateescape"))
                    break
                if reader.line_num > begin + 1 or self._quoting.has_odd_quotes(raw):
                    never_closes = True
                    break
                cells = _TEXT_AFTER_QUOTE
            end = reader.line_num
            if end > begin + 1:
                spanning += 1
                if self._swallows_rows(cells, lines[begin:end]):
                    suspects.append((first_line + begin, first_line + end - 1))
            raw = "".join(lines[begin:end])
            try:
                if len(raw.encode().rstrip(b"\r\n")) > self._limit:
                    cells = too_long(self._limit)
            except UnicodeEncodeError:
                cells = undecodable(self._encoding)
            items.append((cells, raw))
            numbers.append(first_line + begin)
            begin = end
        records = Records(start, items, numbers, may_be_faulty=True)
        # Among many values of several lines, a few look like rows by chance.
        if suspects and len(suspects) >= spanning / 10:
            records.swallowed_lines = suspects[0]
        self._line += begin
        yield records
        if never_closes:
            raise self._error(self._line, _UNCLOSED)

    def _swallows_rows(self, cells: list[str], lines: list[str]) -> bool:
        """Whether a record of several lines is likelier to be rows between two stray quotes."""
        delimiter = self._header.delimiter
        if not looks_like_rows(lines, delimiter, len(self._header.names)):
            return False
        quote = self._quoting.quotechar
        if not quote or quote not in lines[0]:
            return False
        # Stray quotes do not fall around every cell.
        return len(cells) == 1 or not self._quoting.are_all_quoted(cells, "".join(lines), delimiter)
