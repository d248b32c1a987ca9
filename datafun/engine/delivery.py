"""Telling a step's listener what became of its elements, once a run and its output have ended.

The step cannot tell by itself: later steps may read ahead and then stop, and a write may fail after
its input has ended.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Protocol

from datafun.engine.cancellation import Cancelled
from datafun.engine.context import Reading
from datafun.engine.demand import Demand
from datafun.engine.roles import shards_among

if TYPE_CHECKING:
    from datafun.engine.steps import Plan, Step


class DeliveryLevel(IntEnum):
    """How far a run's elements got."""

    FAILED = 0
    PART = 1
    COUNTED = 2
    READ = 3
    WRITTEN = 4


@dataclass(frozen=True)
class Ending:
    """What became of a step's elements in one run."""

    level: DeliveryLevel
    #: The step's entry in `Reading.progress`.
    progress: Any = None
    #: What the run wrote to, if it did. It is equal for a second try.
    output: Hashable = None
    #: The count and index of each later shard.
    shards: tuple[tuple[int, int], ...] = ()


class Listener(Protocol):
    def run_ended(self, ending: Ending) -> None: ...


@dataclass
class Delivery:
    """A write, flow or job that is under way, and whose end decides about the runs inside it."""

    #: The endings of those runs, which wait for its own.
    endings: list[tuple[Listener, Ending]] = field(default_factory=list)
    #: For the runs inside it that read from a branch: whether they read it all.
    branch_ends: set[bool] = field(default_factory=set)
    #: It stopped, with no error, before it had used all that it was given.
    is_stopped: bool = False
    is_open: bool = True


_current: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


def has_listeners(steps: list["Step"]) -> bool:
    return any(step.listener for step in steps)


def _tell(delivery: Delivery | None, listener: Listener, ending: Ending) -> None:
    if delivery and delivery.is_open and ending.level is not DeliveryLevel.FAILED:
        delivery.endings.append((listener, ending))
    else:
        listener.run_ended(ending)


@contextmanager
def delivering(output: Hashable, plan: "Plan | None" = None) -> Iterator[Delivery]:
    """Enclose work that may fail after the runs inside it have ended, or before `plan` runs."""
    outer = _current.get()
    delivery = Delivery()
    token = _current.set(delivery)
    try:
        yield delivery
    except BaseException:
        steps = plan.walk() if plan else []
        listeners = [step.listener for step in steps if step.listener]
        listeners += [listener for listener, _ in delivery.endings]
        for listener in listeners:
            listener.run_ended(Ending(DeliveryLevel.FAILED, output=output))
        raise
    finally:
        delivery.is_open = False
        _current.reset(token)
    if outer:
        outer.branch_ends |= delivery.branch_ends
    is_stopped = delivery.is_stopped or delivery.branch_ends == {False}
    for listener, ending in delivery.endings:
        level = ending.level
        if is_stopped:
            level = DeliveryLevel.PART
        elif level is DeliveryLevel.READ:
            level = DeliveryLevel.WRITTEN
        _tell(outer, listener, replace(ending, level=level, output=output))


@contextmanager
def reporting(plan: "Plan", steps: list["Step"], reading: Reading, asked: Demand) -> Iterator[None]:
    """Enclose the outermost pass of a run, and tell its steps' listeners how that ended."""
    delivery = _current.get()
    if asked.most_taken is not None:  # a look at the first few, even if there are no more
        level = DeliveryLevel.PART
    elif asked.wanted.is_narrow:
        level = DeliveryLevel.COUNTED
    else:
        level = DeliveryLevel.READ
    try:
        yield
    except BaseException as error:
        level = (
            DeliveryLevel.PART
            if isinstance(error, GeneratorExit | Cancelled)
            else DeliveryLevel.FAILED
        )
        raise
    finally:
        if delivery and any(step.traits.stops_itself for step in steps):
            is_cut = bool(reading.stopped or reading.abandoned)
            delivery.branch_ends.add(level > DeliveryLevel.PART and not is_cut)
        for step in steps:
            if step.listener:
                _tell(delivery, step.listener, _ending(step, plan, reading.whole(), level))


def report_earlier_run(plan: "Plan", state: dict[str, Any]) -> None:
    """Tell the listeners of a run whose checkpoint was taken at its end, with nothing left."""
    steps = plan.walk()
    reading = Reading()
    with reporting(plan, steps, reading, Demand()):
        reading.restore(state, steps)


def _ending(step: "Step", plan: "Plan", reading: Reading, level: DeliveryLevel) -> Ending:
    if level <= DeliveryLevel.PART:
        return Ending(level)
    feeders = _feeders(plan)
    later = [each for each in feeders if step in feeders[each]]
    is_stopped = not reading.stopped.isdisjoint([*feeders[step], *later])
    if is_stopped or not reading.abandoned.isdisjoint(later) or step not in reading.progress:
        return Ending(DeliveryLevel.PART)
    return Ending(level, reading.progress[step], shards=shards_among(later))


def _feeders(plan: "Plan") -> dict["Step", set["Step"]]:
    """Map each step to itself and the steps whose elements come to it."""
    found: dict[Step, set[Step]] = {}

    def visit(each: "Plan") -> set["Step"]:
        before: set[Step] = set()
        for step in each.steps:
            if step not in found:
                found[step] = before.union([step], *map(visit, step.inputs))
            before = before | found[step]
        return before

    visit(plan)
    return found
