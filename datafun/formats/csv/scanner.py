"""Finds where CSV records end by a look at quotes and line ends, for a fraction of a parse."""

import re
from functools import cached_property

from datafun.formats.csv.dialect import Quoting, looks_like_rows
from datafun.formats.csv.header import Header
from datafun.formats.csv.records import RecordBlock

#: A pattern takes memory for each quote. Only a very long record makes a chunk this large.
_MOST_BYTES = 1024**2
_LONE_CR = re.compile(rb"\r(?!\n)")
_BEGINS_WITH_WIDE_SPACE = re.compile(r"\n[^\S\0-\x7f]")


class RecordScanner:
    """Cuts blocks for one file. Wherever it is in doubt, it leaves the data to the parser."""

    def __init__(self, header: Header, quoting: Quoting, limit: int) -> None:
        self._delimiter = header.delimiter
        self._width = len(header.names)
        self._limit = limit
        marks = header.delimiter + (quoting.quotechar or "")
        self._can_scan = not header.is_padded and marks.isascii() and "\0" not in marks
        self._quote = (quoting.quotechar or "").encode()
        self._escape = (quoting.escapechar or "").encode()

    def block(self, data: bytes, line: int) -> RecordBlock | None:
        """All the records, but for a last one whose quote is still open, or `None` if in doubt."""
        if not self._can_scan or not 0 < len(data) <= _MOST_BYTES:
            return None
        if self._escape and self._escape in data:
            return None
        if b"\r" in data and _LONE_CR.search(data):
            return None
        if not data.isascii() and not _is_utf8(data):
            return None
        if self._quote and self._quote in data and not self._is_single_lines(data):
            stop = self._end_of_single_lines(data, 0)
            if stop < len(data):
                return self._with_line_breaks(data, line, stop)
        next_line = line + _count_lines(data)
        return RecordBlock(data, range(line, next_line), next_line)

    def _with_line_breaks(self, data: bytes, line: int, stop: int) -> RecordBlock | None:
        """As `block`, where the quote at `stop` is the first not to close soundly on its line."""
        # Among records of several lines, the splitter checks sizes and drops more kinds of blank.
        if len(data) > self._limit:
            return None
        if not data.isascii() and _BEGINS_WITH_WIDE_SPACE.search("\n" + data.decode()):
            return None
        lines: list[int] = []
        at = 0
        while at < len(data):
            begin = stop
            if stop < len(data):
                begin = data.rfind(b"\n", 0, stop) + 1
            if begin > at:
                count = _count_lines(data[at:begin])
                lines += range(line, line + count)
                at = begin
                line += count
                continue
            record = self._rest_of_record.match(data, stop)
            if record is None:
                return None
            if record["open"]:
                break
            own_lines = data[at : record.end()].decode().removesuffix("\n").split("\n")
            if looks_like_rows(own_lines, self._delimiter, self._width):
                return None
            lines.append(line)
            at = record.end()
            line += len(own_lines)
            stop = self._end_of_single_lines(data, at)
        return RecordBlock(data[:at], lines, line) if lines else None

    def _is_single_lines(self, data: bytes) -> bool:
        """Whether each line is a sound record. This costs half as much as finding where not."""
        quote = self._quote
        quotes_and_line_ends = data.translate(None, self._other_bytes)
        if quote in quotes_and_line_ends.replace(2 * quote, b""):
            return False
        return self._sound_quotes.fullmatch(data) is not None

    @cached_property
    def _other_bytes(self) -> bytes:
        return bytes(range(256)).translate(None, self._quote + b"\n")

    @cached_property
    def _sound_quotes(self) -> re.Pattern[bytes]:
        # It lets line breaks into quotes, since a search for one byte is faster than for two.
        return self._pattern(rb"[^Q]*+(?:(?<!T)Q[^Q]*+Q(?!T)[^Q]*+)*")

    def _end_of_single_lines(self, data: bytes, at: int) -> int:
        found = self._single_lines.match(data, at)
        return found.end() if found else at

    @cached_property
    def _single_lines(self) -> re.Pattern[bytes]:
        return self._pattern(rb"[^Q]*+(?:(?<!T)Q[^Q\n]*+Q(?!T)[^Q]*+)*")

    @cached_property
    def _rest_of_record(self) -> re.Pattern[bytes]:
        return self._pattern(
            rb"(?:(?<!T)Q[^Q]*+Q(?!T)[^Q\n]*+)*(?:\n|\Z|(?P<open>(?<!T)Q[^Q]*+\Z))"
        )

    def _pattern(self, form: bytes) -> re.Pattern[bytes]:
        """Compiles a form in which Q is a quote, and T is text, which must not touch its outside.

        No group is possessive, as Python before 3.11.5 matches such groups wrongly.
        """
        quote = rb"\x%02x" % ord(self._quote)
        text = rb"[^\x%02x\r\nQ]" % ord(self._delimiter)
        return re.compile(form.replace(b"T", text).replace(b"Q", quote))


def _count_lines(data: bytes) -> int:
    line_ends = len(data) - len(data.replace(b"\n", b""))  # twice as fast as `count`
    return line_ends + (not data.endswith(b"\n"))


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
