"""Finds where JSON values begin and end, in a document of any size."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from datafun.errors import DataError
from datafun.formats.content import undecodable
from datafun.formats.json.decoder import MAX_DEPTH, TOO_DEEP
from datafun.formats.lines import too_long
from datafun.storage.base import BLOCK

_SPACE = re.compile(r"[ \t\r\n]*")
_BYTE_ORDER_MARK = BOM_UTF8.decode("latin-1")
_CLOSING_BRACKETS = {"[": "]", "{": "}"}
# Numbers are only measured here, so that no conversion can refuse one.
_measure = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
#: A fault this near the end of the buffer may be only a cut, as in `-Infinit` or an escape.
_MARGIN = 16


class JSONScanner:
    """A place in a stream of JSON. The buffer is Latin-1 text, so an index counts bytes."""

    def __init__(
        self, pieces: Iterator[bytes], path: str, encoding: str, limit: int, start: tuple[int, int]
    ) -> None:
        """`start` is the byte offset and the line at which `pieces` begin."""
        self._pieces = pieces
        self._path = path
        self._encoding = encoding
        self._limit = limit
        self._buffer = ""
        self._at = 0
        self._has_ended = False
        self._buffer_offset, self._line = start
        #: The index in the buffer up to which `_line` has counted line ends.
        self._counted_to = 0
        if not self._buffer_offset:
            self._extend()
            if self._buffer.startswith(_BYTE_ORDER_MARK):
                self._at = len(_BYTE_ORDER_MARK)

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._at

    @property
    def line(self) -> int:
        passed = self._buffer[self._counted_to : self._at]
        self._counted_to = self._at
        self._line += passed.count("\n") + passed.count("\r") - passed.count("\r\n")
        return self._line

    def error(self, problem: str) -> DataError:
        return DataError(f"{self._path}, line {self.line}: {problem}")

    def _extend(self) -> bool:
        """Drops what was passed and doubles the rest, so that a long value is scanned few times.

        Returns whether there was more to read.
        """
        rest = self._buffer[self._at :]
        self._line = self.line
        self._buffer_offset = self.offset
        self._at = self._counted_to = 0
        room = self._limit + _MARGIN - len(rest)
        wanted_bytes = max(min(len(rest), room), _MARGIN)
        added = []
        for piece in self._pieces:
            added.append(piece.decode("latin-1"))
            wanted_bytes -= len(piece)
            if wanted_bytes <= 0 and not piece.endswith(b"\r"):  # a cut CRLF would count twice
                break
        else:
            self._has_ended = True
        self._buffer = "".join([rest, *added])
        return bool(added)

    def peek(self) -> str:
        """Moves to the next character that is no space, and returns it; or "" at the end."""
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._extend():
                return self._buffer[self._at : self._at + 1]

    def take(self, choices: str) -> str:
        """Moves past the next character, which must be one of `choices`, and returns it."""
        found = self.peek()
        if not found or found not in choices:
            raise self._malformed(f"Expecting {' or '.join(map(repr, choices))}")
        self._at += 1
        return found

    def _malformed(self, fault: str) -> DataError:
        if not self.peek():
            return self.error("the file ends inside the JSON, so it is truncated. Get it again.")
        if set(self._buffer[self._at : self._at + 2]) & {"\0", "\xff"}:
            return self.error(undecodable(self._encoding))
        return self.error(f"not valid JSON: {fault}.")

    def _end_of_value(self) -> int | None:
        """Where the next value ends, or `None` if that may be beyond the buffer."""
        size = len(self._buffer)
        sure_before = size + 1 if self._has_ended else size - _MARGIN
        try:
            end = _measure(self._buffer, self._at)[1]
        except RecursionError:
            raise self.error(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            is_cut = error.pos >= sure_before or error.msg.startswith("Unterminated")
            if is_cut and not self._has_ended:
                return None
            self._at = size if is_cut else error.pos
            raise self._malformed(error.msg.removesuffix(" at")) from None
        return end if end < sure_before else None

    def value(self) -> bytes:
        """Moves past the next value, and returns its undecoded text."""
        self.peek()
        while (end := self._end_of_value()) is None:
            if len(self._buffer) - self._at > self._limit + _MARGIN:
                raise self.error(too_long(self._limit))
            self._extend()
        if end - self._at > self._limit:
            raise self.error(too_long(self._limit))
        text = self._buffer[self._at : end]
        self._at = end
        return text.encode("latin-1")

    def key(self) -> str:
        """Moves past a field's name and its colon, and returns the name."""
        if self.peek() != '"':
            raise self._malformed("Expecting a name in double quotes")
        name: str = json.loads(self.value().decode(errors="surrogateescape"))
        self.take(":")
        return name

    def skip(self, depth: int = 1) -> None:
        """Moves past the next value, a member at a time if the buffer does not hold it."""
        closing = _CLOSING_BRACKETS.get(self.peek())
        if closing is None:
            self.value()
            return
        if len(self._buffer) - self._at < BLOCK:
            self._extend()
        if (end := self._end_of_value()) is not None:
            self._at = end
            return
        if depth > MAX_DEPTH:
            raise self.error(TOO_DEEP)
        self._at += 1
        while self.peek() != closing:
            if closing == "}":
                self.key()
            self.skip(depth + 1)
            if self.peek() != closing:
                self.take("," + closing)
        self._at += 1
