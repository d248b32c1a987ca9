"""Counting an iterator's items cheaply, and cutting them into chunks of a fitting size."""

import sys
from collections.abc import Iterable, Iterator
from itertools import compress, islice, repeat
from math import inf
from operator import length_hint
from typing import Generic, TypeVar

T = TypeVar("T")


class Counted(Generic[T]):
    """`iterator` gives the items, and `count` says at any moment how many it has given."""

    def __init__(self, items: Iterable[T], taken: int = 0) -> None:
        """Count on from `taken`. No Python code runs for each item."""
        self._gauge: Iterator[object]
        self.iterator: Iterator[T]
        if type(items) is list or (type(items) is range and not items[sys.maxsize :]):
            self._total = taken + len(items)
            self._gauge = self.iterator = iter(items)
        else:
            self._total = sys.maxsize
            self._gauge = repeat(True, self._total - taken)
            self.iterator = compress(items, self._gauge)

    @property
    def count(self) -> int:
        return self._total - length_hint(self._gauge)

    def skip(self, n: int) -> None:
        next(islice(self.iterator, n, n), None)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


_LARGEST_FIXED = 8192


class ChunkSize:
    """A chunk's size, which begins at one item and grows to what fits the limits."""

    def __init__(
        self,
        *,
        most_items: float = inf,
        most_bytes: float = inf,
        most_seconds: float = inf,
        growth: int = 2,
    ) -> None:
        self._most_items = most_items
        self.most_bytes = most_bytes
        self._most_seconds = most_seconds
        self._growth = growth
        self.items = 1
        #: What the last chunk suggests, once the size has had time to grow.
        self.fitting = 1.0

    def learn(self, items: int, *, size: float = 0, seconds: float = 0) -> None:
        """Take in that a chunk of so many items had that size in bytes, and took that long."""
        fitting = self._most_items
        if size:
            fitting = min(fitting, items * self.most_bytes / size)
        if seconds:
            fitting = min(fitting, items * self._most_seconds / seconds)
        self.fitting = max(fitting, 1)
        self.items = int(min(self.fitting, self._growth * self.items))


def fixed_size(chunks_before: int) -> int:
    """Give a chunk's size by a rule that no timing affects, so that floats always sum alike."""
    return min(1 + chunks_before**2 // 64, _LARGEST_FIXED)
