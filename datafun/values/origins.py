"""Where elements came from."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

LinesBefore: TypeAlias = Callable[[], int] | None
#: The fields of a `Place`. A bare tuple is cheap enough to make for each element.
Origin: TypeAlias = tuple[str, int | None, LinesBefore]
#: Gives the origin of the latest element.
Locate: TypeAlias = Callable[[], Origin | None]


class Place(NamedTuple):
    """An origin for people. A byte range learns its first line's number only when asked."""

    path: str
    line_in_part: int | None = None
    lines_before: LinesBefore = None

    @property
    def line(self) -> int | None:
        if self.line_in_part is None or self.lines_before is None:
            return self.line_in_part
        return self.lines_before() + self.line_in_part

    def __str__(self) -> str:
        return self.path if self.line_in_part is None else f"{self.path}, line {self.line}"


class Stretch(NamedTuple):
    """Neighbouring elements from one part of one file."""

    begin: int
    end: int
    path: str | None
    lines: Sequence[int] | None
    lines_before: LinesBefore


class Trail:
    """The origins of many elements, in eight bytes each."""

    def __init__(self, origins: Iterable[Origin | None] = ()) -> None:
        #: 0 stands for an unknown line.
        self._lines = array("q")
        self._begins: list[int] = []
        self._parts: list[tuple[str | None, LinesBefore]] = []
        for origin in origins:
            self.append(origin)

    def append(self, origin: Origin | None) -> None:
        path, line, lines_before = origin or (None, None, None)
        if not self._parts or self._parts[-1] != (path, lines_before):
            self._begins.append(len(self._lines))
            self._parts.append((path, lines_before))
        self._lines.append(line or 0)

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Origin | None:
        line = self._lines[index]
        path, lines_before = self._parts[bisect_right(self._begins, index) - 1]
        return None if path is None else (path, line or None, lines_before)

    def __iter__(self) -> Iterator[Origin | None]:
        return map(self.__getitem__, range(len(self)))

    def stretches(self) -> Iterator[Stretch]:
        edges = pairwise([*self._begins, len(self)])
        for (begin, end), (path, lines_before) in zip(edges, self._parts, strict=True):
            lines = self._lines[begin:end] if self._lines[begin] else None
            yield Stretch(begin, end, path, lines, lines_before)
