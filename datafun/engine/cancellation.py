"""Stopping another thread's passes between two elements, at next to no cost until then."""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import chain, compress
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Not an `Exception`, so that no step takes it for a failed record."""


class Cancellation:
    def __init__(self) -> None:
        self._open = [True] * 1024

    @property
    def is_cancelled(self) -> bool:
        return not self._open

    def cancel(self) -> None:
        self._open.clear()

    def guarding(self, elements: Iterator[T]) -> Iterator[T]:
        """They end early once it is cancelled, so ask `is_cancelled` when they do."""
        return compress(elements, chain.from_iterable(iter(lambda: self._open or None, None)))


#: Set on the thread of a flow's step.
current_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)
