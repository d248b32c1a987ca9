"""Stopping another thread's passes between two elements, at next to no cost until then."""

from collections.abc import Iterator
from contextvars import Context, ContextVar, copy_context
from itertools import chain, compress
from threading import RLock
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")
_children_lock = RLock()


class Cancelled(BaseException):
    """Ends a cancelled pass. It is no `Exception`, or a step would take it for a failed record."""


class Cancellation:
    """A switch that stops the passes of another thread. Cancelling its `parent` cancels it too."""

    def __init__(self, parent: "Cancellation | None" = None) -> None:
        # `guarding` takes a flag from this list for each element, so emptying it stops them all.
        self._flags = [True] * 1024
        self._children: WeakSet[Cancellation] = WeakSet()
        if parent:
            with _children_lock:
                parent._children.add(self)
            if parent.is_cancelled:
                self.cancel()

    @property
    def is_cancelled(self) -> bool:
        return not self._flags

    def cancel(self) -> None:
        self._flags.clear()
        with _children_lock:
            children = list(self._children)
        for child in children:
            child.cancel()

    def guarding(self, elements: Iterator[T]) -> Iterator[T]:
        """Give the elements until this is cancelled. At their end, ask `is_cancelled` why."""
        flags_again_and_again = iter(lambda: self._flags or None, None)
        return compress(elements, chain.from_iterable(flags_again_and_again))


#: Set on the thread of a flow's step, or of `prefetch`.
current_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def context_with(cancellation: Cancellation | None) -> Context:
    """Copy the current context, so that the passes made in the copy obey `cancellation`."""
    context = copy_context()
    context.run(current_cancellation.set, cancellation)
    return context
