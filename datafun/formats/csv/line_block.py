"""Stretches of a CSV file in which each line is one sound record, so that parsing can wait."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from datafun.formats.csv.header import Header
from datafun.formats.csv.quoting import Quoting
from datafun.formats.lines import split_text

_LONE_CR = re.compile(rb"\r(?!\n)")


class LineBlock(Sequence[str]):
    """Lines without their ends. They stay one piece of UTF-8 until one of them is asked for."""

    def __init__(self, data: bytes, length: int) -> None:
        self.data, self._length = data, length

    @classmethod
    def joined(cls, blocks: Sequence["LineBlock"]) -> "LineBlock":
        return cls(b"".join(block.data for block in blocks), sum(map(len, blocks)))

    @cached_property
    def _lines(self) -> list[str]:
        return split_text(self.data.decode())

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._lines[index]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block._lines for block in [self])


class LineScanner:
    """Tells such a stretch by a look at its quotes and line ends, at a fraction of a parse."""

    def __init__(self, header: Header, quoting: Quoting) -> None:
        marks = header.delimiter + (quoting.quotechar or "")
        self._can_tell = not header.padded and marks.isascii() and "\0" not in marks
        self._quote = (quoting.quotechar or "").encode()
        self._escape = (quoting.escapechar or "").encode()
        self._delimiter = header.delimiter.encode()

    def block(self, data: bytes) -> LineBlock | None:
        if not data or not self._can_tell or (self._escape and self._escape in data):
            return None
        if self._quote and self._quote in data and not self._sound_quotes.fullmatch(data):
            return None
        if b"\r" in data and _LONE_CR.search(data):
            return None
        if not data.isascii() and not _is_utf8(data):
            return None
        line_ends = len(data) - len(data.replace(b"\n", b""))  # twice as fast as `count`
        return LineBlock(data, line_ends + (not data.endswith(b"\n")))

    @cached_property
    def _sound_quotes(self) -> re.Pattern[bytes]:
        """Each quote opens or closes a cell, or is doubled in one, and none spans a line end."""
        quote = re.escape(self._quote)
        text = b"[^%b\r\n%b]" % (re.escape(self._delimiter), quote)
        unquoted = b"[^%b]*+" % quote
        quoted = b"(?<!%b)%b[^%b\n]*+%b(?!%b)" % (text, quote, quote, quote, text)
        return re.compile(b"%b(?:%b%b)*+" % (unquoted, quoted, unquoted))


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
