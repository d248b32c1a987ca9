"""Counting an iterator's elements without running Python code for each."""

import sys
from collections.abc import Iterable, Iterator
from itertools import compress, islice, repeat
from operator import length_hint
from typing import Generic, TypeVar

T = TypeVar("T")


class Counted(Generic[T]):
    """`iterator` gives the items, and `count` says at any moment how many it has given."""

    def __init__(self, items: Iterable[T], taken: int = 0) -> None:
        """It counts on from `taken`."""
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
