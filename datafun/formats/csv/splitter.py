"""Chunks of lines regrouped into CSV records, which may span lines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from datafun.errors import DataError
from datafun.formats.content import raw_text, undecodable
from datafun.formats.csv.dialect import (
    QUOTE_REMEDIES,
    Quoting,
    csv,
    looks_like_rows,
    physical_lines,
)
from datafun.formats.csv.header import Header
from datafun.formats.csv.scanner import RecordScanner
from datafun.formats.lines import Chunk, split_text, too_long

_UNCLOSED = (
    "a quote opens in this record and never closes. Close it; write a quote in a value twice. "
    + QUOTE_REMEDIES
)
_TEXT_AFTER_QUOTE = (
    f"text follows a closing quote. Write a quote in a value twice. {QUOTE_REMEDIES}"
)


@dataclass(slots=True)
class Records:
    """A `RecordBlock`, lines if `plain`, or else pairs of cells (or a problem) and raw text."""

    start: tuple[int, int]
    items: Sequence[Any]
    lines: Sequence[int]
    plain: bool = False
    #: Some item may hold a problem in place of cells.
    faulty: bool = False
    #: The first and last line of a record that seems to have swallowed rows.
    swallowed: tuple[int, int] | None = None
    #: Their text, unless they are `faulty`.
    data: bytes = b""


class RecordSplitter:
    def __init__(
        self, path: str, header: Header, quoting: Quoting, encoding: str, limit: int, packs: bool
    ) -> None:
        """If it `packs`, it gives a `RecordBlock` where it can."""
        self._path, self._encoding, self._limit = path, encoding, limit
        self._delimiter, self._padded = header.delimiter, header.padded
        self._quoting, self._width = quoting, len(header.names)
        self._scanner = RecordScanner(header, quoting, limit) if packs else None
        self._line = 1
        #: A record whose quote is still open, and the chunks after it.
        self._held: list[bytes] = []
        self._held_offset = 0

    def split(self, chunks: Iterable[Chunk], line: int) -> Iterator[Records]:
        self._line = line
        size = parsed = 0
        may_close, oversize = False, None
        for chunk in chunks:
            self._check_passed(oversize)
            oversize = chunk if chunk.oversize else None
            if oversize:
                yield from self._parse_held()
                self._refuse_held(too_long(self._limit))
                item = too_long(self._limit), raw_text(chunk.data)
                yield Records((chunk.offset, self._line), [item], [self._line], faulty=True)
                self._line += 1
                continue
            if not self._held:
                self._held_offset, size, parsed = chunk.offset, 0, 0
            self._held.append(chunk.data)
            size += len(chunk.data)
            may_close = may_close or self._may_close(chunk.data)
            # Parsing again only at twice the size keeps a long record's cost linear.
            if not parsed or (may_close and (size >= 2 * parsed or size > self._limit)):
                yield from self._parse_held()
                size = parsed = sum(map(len, self._held))
                may_close = False
            if size > self._limit:
                self._refuse_held(
                    f"a quote never closes, or {too_long(self._limit)} {QUOTE_REMEDIES}"
                )
        self._check_passed(oversize)
        if may_close:
            yield from self._parse_held()
        self._refuse_held(_UNCLOSED)

    def _may_close(self, data: bytes) -> bool:
        quote, escape = self._quoting.quotechar, self._quoting.escapechar
        return bool(escape or (quote and quote.encode() in data))

    def _error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self._path}, line {line}: {problem}")

    def _refuse_held(self, problem: str) -> None:
        if self._held:
            raise self._error(self._line, problem)

    def _check_passed(self, oversize: Chunk | None) -> None:
        if not oversize or self._quoting == Quoting(None):
            return
        # The next line may be the middle of a value. Only the usual quotes were counted.
        if oversize.quotes % 2 or self._quoting != Quoting():
            raise self._error(self._line - 1, too_long(self._limit))

    def _reader(self, lines: Iterable[str]) -> Any:
        padded = self._padded
        return self._quoting.reader(lines, self._delimiter, skipinitialspace=padded, strict=True)

    def _swallows_rows(self, cells: list[str], lines: list[str]) -> bool:
        if not looks_like_rows(lines, self._delimiter, self._width):
            return False
        # Stray quotes do not fall around every cell.
        raw = "".join(lines)
        quote = self._quoting.quotechar
        if not quote or quote not in lines[0]:
            return False
        return len(cells) == 1 or not self._quoting.are_all_quoted(cells, raw, self._delimiter)

    def _parse_held(self) -> Iterator[Records]:
        data, start = b"".join(self._held), (self._held_offset, self._line)
        self._held = []
        if self._scanner and (block := self._scanner.block(data, self._line)):
            self._line = block.next_line
            if still_open := data[len(block.data) :]:
                self._held = [still_open]
                self._held_offset += len(block.data)
            yield Records(start, block, block.lines, data=block.data)
            return
        items: list[Any]
        try:
            text = data.decode()
            plain = not self._padded and not self._quoting.occurs_in(text)
            lines = split_text(text) if plain else physical_lines(text)
            items = lines if plain else list(zip(self._reader(lines), lines, strict=True))
        except (ValueError, csv.Error):  # not every line is one sound record
            yield from self._parse_each(data, start)
        else:
            self._line += len(items)
            yield Records(start, items, range(start[1], self._line), plain, data=data)

    def _parse_each(self, data: bytes, start: tuple[int, int]) -> Iterator[Records]:
        lines = physical_lines(data.decode(errors="surrogateescape"))
        items: list[Any] = []
        found = Records(start, items, numbers := [], faulty=True)
        reader, at, fault = self._reader(lines), 0, None
        quote = self._quoting.quotechar
        spanning = 0
        suspects: list[tuple[int, int]] = []
        while at < len(lines):
            try:
                cells = next(reader)
            except csv.Error as error:
                raw = "".join(lines[at : reader.line_num])
                if "end of data" in str(error):
                    self._held = [raw.encode(errors="surrogateescape")]
                    self._held_offset += len(data) - len(self._held[0])
                    break
                if reader.line_num > at + 1 or (quote and raw.count(quote) % 2):
                    fault = _UNCLOSED
                    break
                cells = _TEXT_AFTER_QUOTE
            if reader.line_num > at + 1:
                spanning += 1
                if self._swallows_rows(cells, lines[at : reader.line_num]):
                    suspects.append((start[1] + at, start[1] + reader.line_num - 1))
            raw = "".join(lines[at : reader.line_num])
            try:
                if len(raw.encode().rstrip(b"\r\n")) > self._limit:
                    cells = too_long(self._limit)
            except UnicodeEncodeError:
                cells = undecodable(self._encoding)
            items.append((cells, raw))
            numbers.append(start[1] + at)
            at = reader.line_num
        # Among many values of several lines, a few look like rows by chance.
        if suspects and len(suspects) >= spanning / 10:
            found.swallowed = suspects[0]
        self._line += at
        yield found
        if fault:
            raise self._error(self._line, fault)
