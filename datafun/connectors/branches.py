"""What a write knows of the other writes in its process, and of the `fork` or flow around it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Thread, current_thread
from typing import Any, NamedTuple

from datafun.concurrency.branches.channels import InboxSource
from datafun.engine.steps import Plan
from datafun.errors import RunError


class _Branching(NamedTuple):
    #: The datasets whose elements come to this branch.
    feeders: tuple[Plan, ...]
    #: The thread of the branch that writes each output. All the branches share it.
    writers: dict[Hashable, Thread]


_current: ContextVar[_Branching | None] = ContextVar("branching", default=None)
#: The outputs that this process is writing.
_under_way: dict[Hashable, object] = {}


def feeders_of(plan: Plan) -> tuple[Plan, ...]:
    """The known datasets that feed a plan, if it reads the input of a branch."""
    current = _current.get()
    if current and any(isinstance(step, InboxSource) for step in plan.walk()):
        return current.feeders
    return ()


@contextmanager
def branching(feeders: Iterable[Plan]) -> Iterator[None]:
    """Enclose a `fork`, a flow or one of its steps, whose input comes from `feeders`."""
    outer = _current.get()
    plans = tuple(each for plan in feeders for each in (*feeders_of(plan), plan))
    token = _current.set(_Branching(plans, outer.writers if outer else {}))
    try:
        yield
    finally:
        _current.reset(token)


def call_fed_by(feeders: Iterable[Plan], call: Callable[[], Any]) -> Any:
    with branching(feeders):
        return call()


def claim_for_branch(output: Hashable, shown: str) -> None:
    """Raise if another branch replaces this output too, even if that one has already ended."""
    current = _current.get()
    if current and current.writers.setdefault(output, current_thread()) is not current_thread():
        raise _written_twice(shown)


@contextmanager
def sole_writer(output: Hashable, shown: str) -> Iterator[None]:
    """Enclose a write that replaces its output, and so would lose that of another."""
    claim_for_branch(output, shown)
    claim = object()
    if _under_way.setdefault(output, claim) is not claim:
        raise _written_twice(shown)
    try:
        yield
    finally:
        del _under_way[output]


def _written_twice(shown: str) -> RunError:
    return RunError(
        f"{shown} is written twice at once, and one write would replace the other. Give each an "
        "output of its own, or bring their records together and write them once."
    )
