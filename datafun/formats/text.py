"""Reads and writes text files, a string for each line."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from datafun.engine.raw_batches import Decode, Reject
from datafun.engine.steps import Block
from datafun.formats.base import (
    DecodingOptions,
    WriteOptions,
    Writer,
    WriterOptions,
    check_encoding,
)
from datafun.formats.content import raw_text, undecodable
from datafun.formats.lines import LineReader, split_text


@dataclass(kw_only=True)
class TextOptions(DecodingOptions):
    """The options for reading text.

    Args:
        strip: Whether to remove the white space around each line. By default, only the line
            ending is removed.
    """

    strip: bool = False


class TextReader(LineReader[TextOptions]):
    options_class = TextOptions
    lone_field = "text"

    def settings(self) -> dict[str, Any]:
        return {
            "encoding": self.options.encoding,
            "include_path": self.options.include_path,
            "strip": self.options.strip,
        }

    def split(self, data: bytes) -> tuple[list[Any], Decode | None]:
        try:
            lines = split_text(data.decode())
        except UnicodeDecodeError:
            return data.splitlines(), self._decode_each
        if self.options.strip:
            lines = list(map(str.strip, lines))
        return lines, None

    def _decode_each(self, lines: Iterator[bytes], reject: Reject) -> Block:
        for line in lines:
            try:
                text = line.decode()
            except UnicodeDecodeError:
                reject(undecodable(self.options.encoding), raw_text(line))
            else:
                yield text.strip() if self.options.strip else text


class EncodingWriter(Writer[WriterOptions]):
    """A writer of text in the user's encoding."""

    def __init__(self, options: WriterOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self.encoding = self.choose_encoding()
        self._encoder = codecs.getincrementalencoder(self.encoding)()
        #: Something has been emitted to the current file.
        self.begun = False

    @abstractmethod
    def choose_encoding(self) -> str: ...

    def emit_text(self, text: str, elements: list[Any]) -> None:
        """Encodes and emits the text of `elements`, among which an error looks for its cause."""
        try:
            self.emit(self._encoder.encode(text))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            shown = repr(character)[1:-1]
            index = next((i for i, each in enumerate(elements) if shown in repr(each)), 0)
            problem = f"{self.encoding} has no {character!r}. Replace it, or change encoding=."
            element = elements[index] if elements else text
            raise self.refusal(index, element, problem) from None
        self.begun = True

    def end_file(self) -> None:
        self.emit(self._encoder.encode("", final=True))
        self._encoder.reset()
        self.begun = False

    def save(self) -> Any:
        return {"begun": self.begun, "encoder": self._encoder.getstate()}

    def restore(self, saved: Any) -> None:
        self.begun = saved["begun"]
        self._encoder.setstate(saved["encoder"])


@dataclass(frozen=True, kw_only=True)
class TextWriteOptions(WriteOptions):
    """The options for writing text.

    Args:
        encoding: The encoding of the text, UTF-8 by default.
    """

    encoding: str | None = None

    def __post_init__(self) -> None:
        check_encoding(self.encoding or "utf-8")

    def settings(self) -> dict[str, Any]:
        return {"encoding": self.encoding}


class TextWriter(EncodingWriter[TextWriteOptions]):
    options_class = TextWriteOptions

    def choose_encoding(self) -> str:
        return self.options.encoding or "utf-8"

    def write(self, elements: list[Any]) -> None:
        for index, line in enumerate(elements):
            if not isinstance(line, str):
                raise self.refusal(index, line, "a text file holds strings. Use map(str) first.")
            if "\n" in line or "\r" in line:
                problem = "its line break would make it two. Replace that, or write JSON Lines."
                raise self.refusal(index, line, problem)
        text = "\n".join(elements) + "\n"
        if not self.begun and text.startswith("\ufeff"):
            text = "\ufeff" + text  # the reader takes one for a byte order mark
        self.emit_text(text, elements)
