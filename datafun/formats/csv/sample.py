"""Takes the first lines of a CSV file, among which its header is sought."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile

from datafun.formats.csv.dialect import physical_lines
from datafun.formats.csv.options import CSVOptions
from datafun.formats.lines import Chunk, line_chunks
from datafun.formats.preamble import SAMPLE_LINES, SAMPLE_ROWS

_SAMPLE_BYTES = 1024 * 1024
_BLANK = re.compile(r"[\s,;|]*")


@dataclass
class Sample:
    """The first lines of a file, less those that `skip_rows=` skips and the blank ones after."""

    unread: Iterator[Chunk]
    lines: list[str] = field(default_factory=list)
    first_line: int = 1
    #: The offset that follows the last line.
    end: int = 0
    #: The line that follows the last, if it is too long to read.
    oversize: Chunk | None = None
    reaches_end_of_file: bool = False

    @property
    def next_line(self) -> int:
        return self.first_line + len(self.lines)

    def chunks_from(self, line: int) -> Iterator[Chunk]:
        """The rest of the file, from one of the sampled lines on."""
        rest = "".join(self.lines[line - self.first_line :]).encode(errors="surrogateescape")
        chunks = [Chunk(rest, self.end - len(rest))]
        if self.oversize:
            chunks.append(self.oversize)
        return chain(chunks, self.unread)


def take_sample(pieces: Iterable[bytes], options: CSVOptions) -> Sample:
    sample = Sample(line_chunks(pieces, 0, options.max_record_bytes))
    to_skip = options.skip_rows or 0
    size = rows = 0
    for chunk in sample.unread:
        if not chunk.is_oversize:
            lines = physical_lines(chunk.data.decode(errors="surrogateescape"))
        elif to_skip:
            lines = [""]
        else:
            sample.oversize = chunk
            return sample
        dropped = min(to_skip, len(lines))
        to_skip -= dropped
        if not sample.lines:
            blank = takewhile(lambda line: _is_empty(line, options.clean), lines[dropped:])
            dropped += len(list(blank))
        sample.first_line += dropped
        sample.lines += lines[dropped:]
        sample.end = chunk.offset + len(chunk.data)
        if sample.lines:
            size += len(chunk.data)
        rows += sum(not line.startswith("#") and not line.isspace() for line in lines[dropped:])
        if rows >= SAMPLE_ROWS or size >= _SAMPLE_BYTES or len(sample.lines) >= SAMPLE_LINES:
            return sample
    sample.reaches_end_of_file = True
    return sample


def _is_empty(line: str, clean: bool) -> bool:
    return is_blank(line) if clean else not line.rstrip("\r\n")


def is_blank(line: str) -> bool:
    return bool(_BLANK.fullmatch(line))
