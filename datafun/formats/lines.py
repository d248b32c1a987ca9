"""Content cut into chunks of whole lines, and the formats that have a record a line.

A line ends with LF, CRLF or CR. It belongs to the byte range in which it begins.
"""

import re
from abc import abstractmethod
from codecs import BOM_UTF8
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from datafun.engine.context import StepContext
from datafun.engine.narrowed import BlockDecoder
from datafun.engine.partitions import Decode, RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.formats.base import DecodingOptions, Part, Reader, byte_ranges
from datafun.formats.content import Content, is_plain, raw_text
from datafun.storage.base import BLOCK, File, Pieces

#: Fixed, so that shards and checkpoints mean the same on every machine.
RANGE_BYTES = 4 * 1024 * 1024
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(slots=True)
class Chunk:
    data: bytes
    offset: int
    #: One line over the limit, of which `data` is the start.
    oversize: bool = False
    #: The quotes in an oversize line, known once the next chunk has been asked for.
    quotes: int = 0


def too_long(limit: int) -> str:
    return f"the record is over {limit:,} bytes. If that is right, raise max_record_bytes=."


def split_text(text: str) -> list[str]:
    """Not `str.splitlines`, which also cuts at U+2028 and at form feeds."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _uncut_line_ends(pieces: Iterable[bytes], size: int = BLOCK) -> Pieces:
    """Pieces of about `size` bytes at most, none of which ends inside a CRLF."""
    carried = b""
    for large in pieces:
        for at in range(0, len(large), size):
            piece = carried + large[at : at + size]
            piece, carried = (piece[:-1], b"\r") if piece.endswith(b"\r") else (piece, b"")
            yield piece
    yield carried


def line_chunks(pieces: Iterable[bytes], offset: int, limit: int) -> Generator[Chunk, None, None]:
    held: list[bytes] = []  # an unfinished line: no other can be over the limit
    size = 0
    oversize: Chunk | None = None
    for piece in _uncut_line_ends(pieces, min(limit, BLOCK)):
        cut = piece.rfind(b"\n") + 1
        cut = piece.rfind(b"\r", cut) + 1 or cut
        if size + len(piece) > limit:
            end = _LINE_END.search(piece) if cut else None
            text_end, line_end = end.span() if end else (len(piece), len(piece))
            if not oversize and size + text_end > limit:
                quotes = sum(each.count(b'"') for each in held)
                oversize = Chunk(b"".join(held[:2])[:1000], offset, True, quotes)
                held = []
                yield oversize
            if oversize:
                oversize.quotes += piece.count(b'"', 0, line_end)
                size += line_end
                if not end:
                    continue
                offset, size, oversize = offset + size, 0, None
                piece, cut = piece[line_end:], cut - line_end
        if cut:
            yield _chunk(b"".join([*held, piece[:cut]]), offset)
            offset, held, size = offset + size + cut, [], 0
        held.append(piece[cut:])
        size += len(piece) - cut
    if size and not oversize:
        yield _chunk(b"".join(held), offset)


def _chunk(data: bytes, offset: int) -> Chunk:
    if not offset and data.startswith(BOM_UTF8):
        return Chunk(data[len(BOM_UTF8) :], len(BOM_UTF8))
    return Chunk(data, offset)


def _first_line_start(part: Part) -> int:
    if not part.begin:
        return 0
    offset = part.begin - 1
    with closing(part.file.storage.stream(part.file, offset)) as pieces:
        for piece in _uncut_line_ends(pieces):
            if end := _LINE_END.search(piece):
                return offset + end.end()
            offset += len(piece)
            if part.end is not None and offset >= part.end:
                break
    return offset


@lru_cache(maxsize=16)
def _counted_so_far(file: File) -> dict[int, int]:
    return {0: 0}


def _lines_before(file: File, offset: int) -> int:
    """Counted only when a record fails, and from the nearest place counted before."""
    known = _counted_so_far(file)
    at = max(place for place in list(known) if place <= offset)
    count = known[at]
    with closing(file.storage.stream(file, at)) as pieces:
        for piece in _uncut_line_ends(pieces):
            if at >= offset:
                break
            piece = piece[: offset - at]
            count += piece.count(b"\n") + piece.count(b"\r") - piece.count(b"\r\n")
            at += len(piece)
    known[offset] = count
    return count


def refuse(problem: str, items: Iterator[bytes], reject: Reject) -> Block:
    """Decodes a batch whose items are known to be bad."""
    for item in items:
        reject(problem, raw_text(item))
    yield from ()


Options = TypeVar("Options", bound=DecodingOptions)


class LineReader(Reader[Options]):
    """A batch starts at a byte offset and a line number, counted within its part."""

    @abstractmethod
    def split(self, data: bytes) -> tuple[list[Any], Decode | None]:
        """An item for each line, and how to decode them."""

    def block_decoder(self, data: bytes) -> BlockDecoder | None:
        return None

    def check_opening(self, data: bytes, path: str) -> None:
        """Refuse a file whose first chunk shows it to be of another format."""

    def divide(self, file: File) -> list[Part]:
        if not (file.storage.divisible and file.size and is_plain(file, self.options.encoding)):
            return [Part(file)]
        return byte_ranges(file, RANGE_BYTES)

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        first, limit = _first_line_start(part), self.options.max_record_bytes
        offset, line = start or (first, 1)
        if part.end is not None and offset >= part.end:
            return
        before = partial(_lines_before, part.file, first) if first else None
        content, path = Content(part, self.options.encoding), part.file.path
        with closing(content.pieces(offset)) as pieces:
            for chunk in line_chunks(pieces, offset, limit):
                data = chunk.data
                if part.end is not None and chunk.offset + len(data) > part.end:
                    if chunk.offset >= part.end:
                        return
                    end = _LINE_END.search(data, part.end - chunk.offset - 1)
                    data = data[: end.end()] if end else data
                decode: Decode | None
                at_once = None
                if chunk.oversize:
                    items, decode = [data], partial(refuse, too_long(limit))
                else:
                    if line == 1 and not first:
                        self.check_opening(chunk.data, path)
                    items, decode = self.split(data)
                    at_once = self.block_decoder(data)
                lines = range(line, line + len(items))
                place = chunk.offset, line
                yield RawBatch(
                    items,
                    place,
                    decode,
                    path,
                    lines,
                    before,
                    content.fraction,
                    block_decoder=at_once,
                )
                line += len(items)
