"""`json`: a file is one element or, with `items=`, the elements of an array in it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions, Part, Reader
from datafun.formats.content import Content
from datafun.formats.json.decoder import JSONDecoder, fields_among
from datafun.formats.json.encoder import JSONWriter
from datafun.formats.json.scanner import Scanner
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
            for the top level. The file is then streamed. Without it, a file is one element.
        multiple: Whether a file holds several values, one after another. With `items`, the array
            in each is read.
    """

    allowed_extensions: Extensions = ("json",)
    _: KW_ONLY
    columns: Sequence[str] | None = None
    items: str | None = None
    multiple: bool = False


class JSONReader(Reader[JSONOptions]):
    options_class = JSONOptions
    fills_columns = True

    def __init__(self, config: object) -> None:
        super().__init__(config)
        items = self.options.items
        self._names = () if items is None else field_path("items", items)
        self._decode = JSONDecoder(self.options.columns, self.options.encoding)

    def settings(self) -> dict[str, Any]:
        return {
            "encoding": self.options.encoding,
            "include_path": self.options.include_path,
            "columns": self.options.columns,
            "items": self.options.items,
            **({"multiple": True} if self.options.multiple else {}),
        }

    def columns_in(self, batch: RawBatch, wanted: set[str]) -> set[str] | None:
        return fields_among(batch.items, wanted)

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        options, path = self.options, part.file.path
        content = Content(part, options.encoding)
        with closing(content.pieces(start[0] if start else 0)) as pieces:
            if options.items is None and not options.multiple:
                yield self._whole(pieces, path)
                return
            scanner = Scanner(
                pieces, path, options.encoding, options.max_record_bytes, start or (0, 1)
            )
            if options.items is None:
                yield from self._values(scanner, content, path)
                return
            is_inside = bool(start)
            while scanner.peek():
                if is_inside or self._enter_array(scanner):
                    yield from self._values(scanner, content, path)
                self._leave(scanner)
                is_inside = False

    def _values(self, scanner: Scanner, content: Content, path: str) -> RawBatches:
        """The rest of an array's elements or, without `items=`, of the file's values."""
        in_array = self.options.items is not None
        more = in_array or bool(scanner.peek())
        while more:
            scanner.peek()
            place, texts, lines = (scanner.offset, scanner.line), [], []
            fault = None
            try:
                while more and scanner.offset - place[0] < BLOCK:
                    scanner.peek()
                    lines.append(scanner.line)
                    texts.append(scanner.value())
                    more = scanner.take(",]") == "," if in_array else bool(scanner.peek())
            except DataError as error:  # raised after the elements before it
                fault = error
            yield RawBatch(texts, place, self._decode, path, lines, fraction=content.fraction)
            if fault:
                raise fault

    def _whole(self, pieces: Iterator[bytes], path: str) -> RawBatch:
        held, size, limit = [], 0, self.options.max_record_bytes
        for piece in pieces:
            held.append(piece)
            if len(held) == 2:
                _locate_fault(b"".join(held), path)  # before a large JSON Lines file is read whole
            if (size := size + len(piece)) > limit:
                problem = f"{too_long(limit)} To stream an array's elements, give items=."
                return RawBatch([held[0][:1000]], None, partial(refuse, problem), path, [1])
        lines = [1]
        return RawBatch(
            [b"".join(held)], None, partial(self._decode_whole, path, lines), path, lines
        )

    def _decode_whole(
        self, path: str, lines: list[int], texts: Iterator[bytes], reject: Reject
    ) -> Block:
        def reject_at_fault(problem: str, raw: str) -> None:
            lines[0] = _locate_fault(raw.encode(errors="surrogateescape"), path)
            reject(problem, raw)

        return self._decode(texts, reject_at_fault)

    def _enter_array(self, scanner: Scanner) -> bool:
        """Move to the array's first element, if it has one."""
        asked = f"items={self.options.items!r}"
        for name in self._names:
            if scanner.peek() != "{":
                scanner.skip()
                raise scanner.error(
                    f"{asked} looks for {name!r} in a value that is no object. "
                    'For an array at the top level, give items=".".'
                )
            scanner.take("{")
            passed = []
            while scanner.peek() == "}" or (key := scanner.key()) != name:
                if scanner.peek() != "}":
                    passed.append(key)
                    scanner.skip()
                if scanner.take(",}") == "}":
                    raise scanner.error(
                        f"{asked} finds no field {name!r}. The fields are: {listing(passed)}."
                    )
        if scanner.peek() != "[":
            line = scanner.error(f"{asked} is not an array. Name the field that holds one.")
            scanner.skip()
            if not self._names and not self.options.multiple and scanner.peek():
                raise scanner.error(_IS_JSON_LINES)
            raise line
        scanner.take("[")
        return scanner.peek() != "]" or not scanner.take("]")

    def _leave(self, scanner: Scanner) -> None:
        """Check the rest, so that a truncated file or a second document is not missed."""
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


def _locate_fault(data: bytes, path: str) -> int:
    """The line at which a document goes wrong. If it is JSON Lines, that is raised."""
    try:
        with suppress(RecursionError):
            json.loads(data.decode("utf-8-sig"), parse_int=len)
    except UnicodeDecodeError as error:
        return len((data[: error.start] + b".").splitlines())
    except json.JSONDecodeError as error:
        line = len((error.doc[: error.pos].encode() + b".").splitlines())
        if error.msg == "Extra data" and error.doc[error.pos] not in ",]}":
            raise DataError(f"{path}, line {line}: {_IS_JSON_LINES}") from None
        return line
    return 1


class JSONArrayWriter(JSONWriter):
    """An array with an element on each line, which `items="."` reads back."""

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
