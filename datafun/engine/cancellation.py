"""Stopping another thread's passes between two elements, at next to no cost until then."""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import chain, compress
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Not an `Exception`, so that no step takes it for a failed record."""


class Gate:
    def __init__(self) -> None:
        self._open = [True] * 1024

    @property
    def is_shut(self) -> bool:
        return not self._open

    def shut(self) -> None:
        self._open.clear()

    def guarding(self, elements: Iterator[T]) -> Iterator[T]:
        """They end early once the gate is shut, so ask `is_shut` when they do."""
        return compress(elements, chain.from_iterable(iter(lambda: self._open or None, None)))


#: Set on the thread of a flow's step.
current_gate: ContextVar[Gate | None] = ContextVar("gate", default=None)
