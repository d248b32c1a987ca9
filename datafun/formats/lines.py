"""Cuts content into chunks of whole lines, and reads the formats that have a record a line.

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
from datafun.engine.raw_batches import BlockDecoder, Decode, RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.formats.base import DecodingOptions, Part, Reader, byte_ranges
from datafun.formats.content import Content, is_plain, raw_text
from datafun.storage.base import BLOCK, File, Pieces

#: Fixed, so that shards and checkpoints mean the same on every machine.
RANGE_BYTES = 4 * 1024 * 1024
#: How much of a line that is too long is kept, to show.
_SHOWN_BYTES = 1000
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(slots=True)
class Chunk:
    """Whole lines, and the offset in the content at which they begin."""

    data: bytes
    offset: int
    #: It is one line over the limit, of which `data` is the start.
    is_oversize: bool = False
    #: The quotes in an oversize line, known once the next chunk has been asked for.
    quotes: int = 0


def too_long(limit: int) -> str:
    """The message for a record over `max_record_bytes=`."""
    return f"the record is over {limit:,} bytes. If that is right, raise max_record_bytes=."


def split_text(text: str) -> list[str]:
    """The lines, without their ends. `str.splitlines` would also cut at U+2028 and form feeds."""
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
            carried = b"\r" if piece.endswith(b"\r") else b""
            yield piece.removesuffix(carried)
    yield carried


def line_chunks(pieces: Iterable[bytes], offset: int, limit: int) -> Generator[Chunk, None, None]:
    """Regroups pieces that begin at `offset` into chunks. A line over `limit` is not kept whole."""
    # A piece is within the limit, so only the line that is unfinished before it can be over.
    unfinished: list[bytes] = []
    size = 0
    oversize: Chunk | None = None
    for piece in _uncut_line_ends(pieces, min(limit, BLOCK)):
        cut = _end_of_whole_lines(piece)
        if size + len(piece) > limit:
            text_end = line_end = len(piece)
            if cut and (found := _LINE_END.search(piece)):
                text_end, line_end = found.span()
            if not oversize and size + text_end > limit:
                oversize = _oversize_chunk(unfinished, offset)
                unfinished = []
                yield oversize
            if oversize:
                oversize.quotes += piece.count(b'"', 0, line_end)
                size += line_end
                if not cut:
                    continue
                oversize = None
                offset += size
                size = 0
                piece = piece[line_end:]
                cut -= line_end
        if cut:
            yield _chunk(b"".join([*unfinished, piece[:cut]]), offset)
            offset += size + cut
            unfinished = []
            size = 0
        unfinished.append(piece[cut:])
        size += len(piece) - cut
    if size and not oversize:
        yield _chunk(b"".join(unfinished), offset)


def _end_of_whole_lines(piece: bytes) -> int:
    last_lf = piece.rfind(b"\n")
    later_cr = piece.rfind(b"\r", last_lf + 1)
    return max(last_lf, later_cr) + 1


def _oversize_chunk(pieces: list[bytes], offset: int) -> Chunk:
    start = b"".join(pieces[:2])[:_SHOWN_BYTES]
    quotes = sum(piece.count(b'"') for piece in pieces)
    return Chunk(start, offset, is_oversize=True, quotes=quotes)


def _chunk(data: bytes, offset: int) -> Chunk:
    if not offset and data.startswith(BOM_UTF8):
        return Chunk(data[len(BOM_UTF8) :], len(BOM_UTF8))
    return Chunk(data, offset)


def _first_line_start(part: Part) -> int:
    """The offset of the first line that begins in the part, or one past the part if none does."""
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
    """Maps each offset that lines were counted up to, to their number. Callers add to it."""
    return {0: 0}


def _lines_before(file: File, offset: int) -> int:
    """Counts from the nearest offset counted before. It is called only when a record fails."""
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
        """Gives an item for each line, and the function that decodes them, if they need one."""

    def block_decoder(self, data: bytes) -> BlockDecoder | None:
        """Gives what decodes all these lines at once, if the format has such a thing."""
        return None

    def check_opening(self, data: bytes, path: str) -> None:
        """Refuse a file whose first chunk shows it to be of another format."""

    def divide(self, file: File) -> list[Part]:
        if not (file.storage.divisible and file.size and is_plain(file, self.options.encoding)):
            return [Part(file)]
        return byte_ranges(file, RANGE_BYTES)

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        part_start = _first_line_start(part)
        offset, line = start or (part_start, 1)
        if part.end is not None and offset >= part.end:
            return
        lines_before = partial(_lines_before, part.file, part_start) if part_start else None
        content = Content(part, self.options.encoding)
        path = part.file.path
        limit = self.options.max_record_bytes
        with closing(content.pieces(offset)) as pieces:
            for chunk in line_chunks(pieces, offset, limit):
                if part.end is not None and chunk.offset >= part.end:
                    return
                data = _within_part(chunk, part)
                decode: Decode | None
                if chunk.is_oversize:
                    items = [data]
                    decode = partial(refuse, too_long(limit))
                    block_decoder = None
                else:
                    if line == 1 and not part_start:
                        self.check_opening(chunk.data, path)
                    items, decode = self.split(data)
                    block_decoder = self.block_decoder(data)
                yield RawBatch(
                    items,
                    start=(chunk.offset, line),
                    decode=decode,
                    path=path,
                    lines=range(line, line + len(items)),
                    lines_before=lines_before,
                    fraction=content.fraction,
                    block_decoder=block_decoder,
                )
                line += len(items)


def _within_part(chunk: Chunk, part: Part) -> bytes:
    """The chunk's lines that begin before the end of the part."""
    if part.end is None or chunk.offset + len(chunk.data) <= part.end:
        return chunk.data
    last_end = _LINE_END.search(chunk.data, part.end - chunk.offset - 1)
    return chunk.data[: last_end.end()] if last_end else chunk.data
