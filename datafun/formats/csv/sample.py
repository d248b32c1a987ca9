"""The first lines of a CSV file, in which its header is looked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from datafun.formats.csv.dialect import physical_lines
from datafun.formats.csv.header import SAMPLE_LINES, is_blank
from datafun.formats.csv.preamble import SAMPLE_ROWS
from datafun.formats.lines import Chunk

_SAMPLE_BYTES = 1024 * 1024


@dataclass
class Sample:
    unread: Iterator[Chunk]
    lines: list[str] = field(default_factory=list)
    #: The number of the first line, and the offset after the last.
    first: int = 1
    end: int = 0
    #: The line after the last, if it is too long to read.
    oversize: Chunk | None = None
    is_whole: bool = False
    #: The empty line just above the first.
    above: str = ""

    def chunks_after(self, count: int) -> Iterator[Chunk]:
        """The rest of the file, after so many of the lines."""
        rest = "".join(self.lines[count:]).encode(errors="surrogateescape")
        oversize = [self.oversize] if self.oversize else []
        return chain([Chunk(rest, self.end - len(rest))], oversize, self.unread)


def take_sample(chunks: Iterator[Chunk], skip: int, clean: bool) -> Sample:
    sample = Sample(chunks)
    size = rows = 0
    for chunk in chunks:
        if chunk.oversize and sample.first > skip:
            sample.oversize = chunk
            return sample
        more = (
            [""] if chunk.oversize else physical_lines(chunk.data.decode(errors="surrogateescape"))
        )
        passed = min(max(skip + 1 - sample.first, 0), len(more))
        while not sample.lines and passed < len(more) and _is_empty(more[passed], clean):
            sample.above = more[passed].rstrip("\r\n")
            passed += 1
        sample.first += passed
        sample.end = chunk.offset + len(chunk.data)
        sample.lines += more[passed:]
        size += len(chunk.data) if sample.lines else 0
        rows += sum(not line.startswith("#") and not line.isspace() for line in more[passed:])
        if rows >= SAMPLE_ROWS or size >= _SAMPLE_BYTES or len(sample.lines) >= SAMPLE_LINES:
            return sample
    sample.is_whole = True
    return sample


def _is_empty(line: str, clean: bool) -> bool:
    return is_blank(line) if clean else not line.rstrip("\r\n")
