"""Whole, soundly quoted records of a CSV file, not yet parsed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

from datafun.formats.lines import split_text


class RecordBlock(Sequence[str]):
    """Each record's text, without its line end. They stay bytes until one is asked for."""

    def __init__(self, data: bytes, lines: Sequence[int], next_line: int) -> None:
        self.data = data
        #: The line on which each record begins, and the one that follows the last.
        self.lines, self.next_line = lines, next_line

    @classmethod
    def joined(cls, blocks: Sequence["RecordBlock"]) -> "RecordBlock":
        next_line = blocks[-1].next_line
        lines: Sequence[int] = range(blocks[0].lines[0], next_line)
        if any(block.spans_lines for block in blocks):
            lines = list(chain.from_iterable(block.lines for block in blocks))
        return cls(b"".join(block.data for block in blocks), lines, next_line)

    @property
    def spans_lines(self) -> bool:
        """Whether some value has a line break in it."""
        return self.next_line - self.lines[0] > len(self.lines)

    @cached_property
    def _records(self) -> list[str]:
        text = self.data.decode()
        if not self.spans_lines:
            return split_text(text)
        lines, first = text.split("\n"), self.lines[0]
        return [
            "\n".join(lines[begin - first : end - first]).removesuffix("\r")
            for begin, end in pairwise([*self.lines, self.next_line])
        ]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]

    def __iter__(self) -> Iterator[str]:
        """It decodes nothing until the first record is taken."""
        return chain.from_iterable(block._records for block in [self])

    def first(self, count: int) -> "RecordBlock":
        """Fewer than all of its records."""
        next_line = self.lines[count]
        rest = self.data.split(b"\n", next_line - self.lines[0])[-1]
        return RecordBlock(self.data[: -len(rest)], self.lines[:count], next_line)
