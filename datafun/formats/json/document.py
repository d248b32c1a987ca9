"""`json`: a file is one element or, with `items=`, the elements of an array in it."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions, Part, Reader
from datafun.formats.content import Content
from datafun.formats.json.decoder import JSONDecoder, fields_among
from datafun.formats.json.encoder import JSONWriter
from datafun.formats.json.scanner import JSONScanner
from datafun.formats.lines import refuse, too_long
from datafun.storage.base import BLOCK
from datafun.values.keys import field_path
from datafun.values.reprs import listing

_IS_JSON_LINES = (
    "more follows the first JSON value, so this looks like JSON Lines. "
    'Read it with dfn.load("jsonl", path=...) or, if the values are not one to a line, '
    'as "json" with multiple=True.'
)


@dataclass
class JSONOptions(DecodingOptions):
    """The options for reading JSON documents.

    Args:
        columns: The fields to keep, in this order. By default, all.
        items: The path to an array whose elements are the records, such as `"data.rows"`, or `"."`
            for the top level. The file is then streamed. With `None`, a file is one element.
            `True` gives the items of a file that is an array, and any other file as one element;
            it is the default where `load` is given a path and no id.
        multiple: Whether a file holds several values, one after another. With `items`, the array
            in each is read.
    """

    allowed_extensions: Extensions = ("json",)
    _: KW_ONLY
    columns: Sequence[str] | None = None
    items: str | Literal[True] | None = None
    multiple: bool = False


class JSONReader(Reader[JSONOptions]):
    """A batch starts at the byte offset and the line of its first value."""

    options_class = JSONOptions
    fills_columns = True

    def __init__(self, config: object) -> None:
        super().__init__(config)
        items = self.options.items
        self._names = field_path("items", items) if items not in (None, True) else ()
        if items is True and self.options.multiple:
            raise ValueError('With multiple=True, items cannot be True. Give "." or None.')
        self._decode = JSONDecoder(self.options.columns, self.options.encoding)

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "encoding": self.options.encoding,
            "include_path": self.options.include_path,
            "columns": self.options.columns,
            "items": self.options.items,
        }
        if self.options.multiple:
            settings["multiple"] = True
        return settings

    def columns_in(self, batch: RawBatch, wanted: set[str]) -> set[str] | None:
        return fields_among(batch.items, wanted)

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        options = self.options
        path = part.file.path
        offset, line = start or (0, 1)
        content = Content(part, options.encoding)
        with closing(content.pieces(offset)) as stored:
            pieces: Iterator[bytes] = stored
            is_whole = options.items is None and not options.multiple
            if options.items is True and not start:
                opening = _opening(stored)
                pieces = chain([opening], stored)
                is_whole = not opening.removeprefix(BOM_UTF8).lstrip().startswith(b"[")
            if is_whole:
                yield self._whole_file(pieces, path)
                return
            limit = options.max_record_bytes
            scanner = JSONScanner(pieces, path, options.encoding, limit, (offset, line))
            if options.items is None:
                yield from self._values(scanner, content, path)
                return
            is_in_array = bool(start)
            while scanner.peek():
                if is_in_array or self._enter_array(scanner):
                    yield from self._values(scanner, content, path)
                self._leave_document(scanner)
                is_in_array = False

    def _values(self, scanner: JSONScanner, content: Content, path: str) -> RawBatches:
        """Yields the rest of an array's elements or, without `items=`, of the file's values."""
        is_in_array = self.options.items is not None
        has_more = is_in_array or bool(scanner.peek())
        while has_more:
            scanner.peek()
            offset = scanner.offset
            start = offset, scanner.line
            texts = []
            lines = []
            fault = None
            try:
                while has_more and scanner.offset - offset < BLOCK:
                    scanner.peek()
                    lines.append(scanner.line)
                    texts.append(scanner.value())
                    has_more = scanner.take(",]") == "," if is_in_array else bool(scanner.peek())
            except DataError as error:  # raised after the elements before it
                fault = error
            yield RawBatch(texts, start, self._decode, path, lines, fraction=content.fraction)
            if fault:
                raise fault

    def _whole_file(self, pieces: Iterator[bytes], path: str) -> RawBatch:
        limit = self.options.max_record_bytes
        held = []
        size = 0
        for piece in pieces:
            held.append(piece)
            size += len(piece)
            if len(held) == 2:
                _locate_fault(b"".join(held), path)  # before a large JSON Lines file is read whole
            if size > limit:
                problem = f"{too_long(limit)} To stream an array's elements, give items=."
                return RawBatch([held[0][:1000]], None, partial(refuse, problem), path, [1])
        lines = [1]
        decode = partial(self._decode_whole_file, path, lines)
        return RawBatch([b"".join(held)], None, decode, path, lines)

    def _decode_whole_file(
        self, path: str, lines: list[int], texts: Iterator[bytes], reject: Reject
    ) -> Block:
        """If the document is bad, the batch's `lines` are set to the line of its fault."""

        def reject_at_fault(problem: str, raw: str) -> None:
            lines[0] = _locate_fault(raw.encode(errors="surrogateescape"), path)
            reject(problem, raw)

        return self._decode(texts, reject_at_fault)

    def _enter_array(self, scanner: JSONScanner) -> bool:
        """Moves into the array that `items=` names, and returns whether it has an element."""
        for name in self._names:
            self._enter_field(scanner, name)
        if scanner.peek() != "[":
            not_an_array = scanner.error(
                f"items={self.options.items!r} is not an array. Name the field that holds one."
            )
            scanner.skip()
            if not self._names and not self.options.multiple and scanner.peek():
                raise scanner.error(_IS_JSON_LINES)
            raise not_an_array
        scanner.take("[")
        if scanner.peek() == "]":
            scanner.take("]")
            return False
        return True

    def _enter_field(self, scanner: JSONScanner, name: str) -> None:
        """Moves from the start of an object to the value of its field of this name."""
        asked = f"items={self.options.items!r}"
        if scanner.peek() != "{":
            scanner.skip()
            raise scanner.error(
                f"{asked} looks for {name!r} in a value that is no object. "
                'For an array at the top level, give items=".".'
            )
        scanner.take("{")
        others = []
        while scanner.peek() != "}":
            key = scanner.key()
            if key == name:
                return
            others.append(key)
            scanner.skip()
            if scanner.take(",}") == "}":
                break
        raise scanner.error(f"{asked} finds no field {name!r}. The fields are: {listing(others)}.")

    def _leave_document(self, scanner: JSONScanner) -> None:
        """Checks what follows the array, so that no truncation or second document is missed."""
        for name in reversed(self._names):
            while scanner.take(",}") == ",":
                if scanner.key() == name:
                    raise scanner.error(
                        f"items={self.options.items!r} finds the field {name!r} twice in one "
                        "object, and has read only the first. Rename one of them in the file."
                    )
                scanner.skip()
        if scanner.peek() and not self.options.multiple:
            raise scanner.error(_IS_JSON_LINES)


def _opening(pieces: Iterator[bytes]) -> bytes:
    """Takes pieces until they show how the document begins."""
    opening = b""
    for piece in pieces:
        opening += piece
        if opening.strip(BOM_UTF8 + b" \t\r\n") or len(opening) > 16 * BLOCK:
            break
    return opening


def _locate_fault(data: bytes, path: str) -> int:
    """Returns the line at which a document goes wrong, but raises if it is JSON Lines."""
    try:
        with suppress(RecursionError):
            json.loads(data.decode("utf-8-sig"), parse_int=len)
    except UnicodeDecodeError as error:
        return _line_after(data[: error.start])
    except json.JSONDecodeError as error:
        line = _line_after(error.doc[: error.pos].encode())
        if error.msg == "Extra data" and error.doc[error.pos] not in ",]}":
            raise DataError(f"{path}, line {line}: {_IS_JSON_LINES}") from None
        return line
    return 1


def _line_after(data: bytes) -> int:
    """The number of the line on which the byte after `data` stands."""
    return len((data + b".").splitlines())


class JSONArrayWriter(JSONWriter):
    """Writes an array with an element on each line."""

    _begun = False

    def write(self, elements: list[Any]) -> None:
        lines = self.encode_lines(elements)[:-1].replace(b"\n", b",\n")
        self.emit((b",\n" if self._begun else b"[\n") + lines)
        self._begun = True

    def end_file(self) -> None:
        self.emit(b"\n]\n" if self._begun else b"[]\n")
        self._begun = False

    def save(self) -> Any:
        return self._begun

    def restore(self, saved: Any) -> None:
        self._begun = saved
