"""Finds where JSON values begin and end, in a document of any size."""

import json
import re
from collections.abc import Iterator

from datafun.errors import DataError
from datafun.formats.content import undecodable
from datafun.formats.json.decoder import MAX_DEPTH, TOO_DEEP
from datafun.formats.lines import too_long
from datafun.storage.base import BLOCK

_SPACE = re.compile(r"[ \t\r\n]*")
# Numbers are only measured here, so that no conversion can refuse one.
_measure = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
#: A fault this near the end of the buffer may be only a cut, as in `-Infinit` or an escape.
_MARGIN = 16


class Scanner:
    """Holds bytes as Latin-1 text, in which an index is a byte offset."""

    def __init__(
        self, pieces: Iterator[bytes], path: str, encoding: str, limit: int, start: tuple[int, int]
    ) -> None:
        self._pieces, self._path, self._encoding, self._limit = pieces, path, encoding, limit
        self._text, self._at, self._ended = "", 0, False
        self._text_offset, self._line = start
        self._line_at = 0
        if not self._text_offset and self._extend() and self._text.startswith("\xef\xbb\xbf"):
            self._at = 3

    @property
    def offset(self) -> int:
        return self._text_offset + self._at

    @property
    def line(self) -> int:
        passed, self._line_at = self._text[self._line_at : self._at], self._at
        self._line += passed.count("\n") + passed.count("\r") - passed.count("\r\n")
        return self._line

    def error(self, problem: str) -> DataError:
        return DataError(f"{self._path}, line {self.line}: {problem}")

    def _extend(self) -> bool:
        """Drop what was passed and double the rest, so that a long value is scanned few times."""
        self._line, self._line_at = self.line, 0
        parts = [self._text[self._at :]]
        self._text_offset, self._at = self.offset, 0
        wanted = max(min(len(parts[0]), self._limit + _MARGIN - len(parts[0])), _MARGIN)
        for piece in self._pieces:
            parts.append(piece.decode("latin-1"))
            if (wanted := wanted - len(piece)) <= 0 and not piece.endswith(b"\r"):
                break
        else:
            self._ended = True
        self._text = "".join(parts)
        return len(parts) > 1

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def take(self, choices: str) -> str:
        found = self.peek()
        if not found or found not in choices:
            raise self._malformed(f"Expecting {' or '.join(map(repr, choices))}")
        self._at += 1
        return found

    def _malformed(self, fault: str) -> DataError:
        if not self.peek():
            return self.error("the file ends inside the JSON, so it is truncated. Get it again.")
        if set(self._text[self._at : self._at + 2]) & {"\0", "\xff"}:
            return self.error(undecodable(self._encoding))
        return self.error(f"not valid JSON: {fault}.")

    def _end_of_value(self) -> int | None:
        """Where the next value ends, or `None` if that may be beyond the buffer."""
        sure_before = len(self._text) + 1 if self._ended else len(self._text) - _MARGIN
        try:
            end = _measure(self._text, self._at)[1]
        except RecursionError:
            raise self.error(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            cut = error.pos >= sure_before or error.msg.startswith("Unterminated")
            if cut and not self._ended:
                return None
            self._at = len(self._text) if cut else error.pos
            raise self._malformed(error.msg.removesuffix(" at")) from None
        return end if end < sure_before else None

    def value(self) -> bytes:
        self.peek()
        while (end := self._end_of_value()) is None:
            if len(self._text) - self._at > self._limit + _MARGIN:
                raise self.error(too_long(self._limit))
            self._extend()
        if end - self._at > self._limit:
            raise self.error(too_long(self._limit))
        text, self._at = self._text[self._at : end], end
        return text.encode("latin-1")

    def key(self) -> str:
        if self.peek() != '"':
            raise self._malformed("Expecting a name in double quotes")
        name: str = json.loads(self.value().decode(errors="surrogateescape"))
        self.take(":")
        return name

    def skip(self, depth: int = 1) -> None:
        """Pass over a value, piece by piece if it is large."""
        closing = {"[": "]", "{": "}"}.get(self.peek())
        if closing and len(self._text) - self._at < BLOCK:
            self._extend()
        if not closing:
            self.value()
        elif (end := self._end_of_value()) is not None:
            self._at = end
        elif depth > MAX_DEPTH:
            raise self.error(TOO_DEEP)
        else:
            self._at += 1
            while self.peek() != closing:
                if closing == "}":
                    self.key()
                self.skip(depth + 1)
                if self.peek() != closing:
                    self.take("," + closing)
            self._at += 1
