"""Stopping another thread's passes between two elements, at next to no cost until then."""

from collections.abc import Iterator
from contextvars import Context, ContextVar, copy_context
from itertools import chain, compress
from threading import RLock
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")
_adopting = RLock()


class Cancelled(BaseException):
    """Not an `Exception`, so that no step takes it for a failed record."""


class Cancellation:
    """Cancelling its `parent` cancels it too."""

    def __init__(self, parent: "Cancellation | None" = None) -> None:
        # `guarding` takes a flag from this list for each element, so emptying it stops them all.
        self._open = [True] * 1024
        self._children: WeakSet[Cancellation] = WeakSet()
        if parent:
            with _adopting:
                parent._children.add(self)
            if parent.is_cancelled:
                self.cancel()

    @property
    def is_cancelled(self) -> bool:
        return not self._open

    def cancel(self) -> None:
        self._open.clear()
        with _adopting:
            children = list(self._children)
        for child in children:
            child.cancel()

    def guarding(self, elements: Iterator[T]) -> Iterator[T]:
        """They end early once it is cancelled, so ask `is_cancelled` when they do."""
        return compress(elements, chain.from_iterable(iter(lambda: self._open or None, None)))


#: Set on the thread of a flow's step, or of `prefetch`.
current_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def context_with(cancellation: Cancellation | None) -> Context:
    """The passes that are made or pulled in it answer to that."""
    context = copy_context()
    context.run(current_cancellation.set, cancellation)
    return context
