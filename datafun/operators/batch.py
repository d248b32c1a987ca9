"""Neighbouring elements, gathered: `batch` and `window`."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Real
from time import monotonic
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits, Urgency
from datafun.values import arguments
from datafun.values.reprs import shorten


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch(Node):
    kind = "Batch"
    traits = Traits(buffers=True, delays=True, ends_short=True, shardable=True)
    size: int
    drop_last: bool

    @property
    def detail(self) -> str:
        return str(self.size)

    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "drop_last": self.drop_last}

    def start(self, context: StepContext, saved: Any) -> list[Any]:
        return saved or []

    def process(self, elements: Block, state: list[Any], context: StepContext) -> Block:
        while True:
            state += islice(elements, self.size - len(state))
            if len(state) < self.size:
                return
            yield self._taken(state)

    def finish(self, state: list[Any], context: StepContext) -> Block:
        if state and not self.drop_last:
            yield self._taken(state)

    @staticmethod
    def _taken(held: list[Any]) -> list[Any]:
        batch = held.copy()
        held.clear()
        return batch

    def length(self, before: int | None) -> int | None:
        if before is None:
            return None
        full, rest = divmod(before, self.size)
        return full + 1 if rest and not self.drop_last else full

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return None if most_taken is None else most_taken * self.size


@dataclass
class _Filling:
    held: list[Any] = field(default_factory=list)
    weight: float = 0
    #: When the first of the held elements came.
    began: float = 0

    def take(self) -> list[Any]:
        batch = self.held
        self.held = []
        self.weight = 0
        return batch


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedBatch(Node):
    """A batch that also ends by its weight, or by time."""

    kind = "Batch"
    size: int
    drop_last: bool
    max_weight: float | None
    weight: Callable[[Any], Any]
    timeout: float | None

    @property
    def traits(self) -> Traits:
        if self.timeout is None:
            return Batch.traits
        return replace(Batch.traits, is_random=True, urgency=Urgency.DEADLINE)

    @property
    def detail(self) -> str:
        return str(self.size)

    def settings(self) -> dict[str, Any]:
        bounds = {"max_weight": self.max_weight, "timeout": self.timeout}
        given = {name: value for name, value in bounds.items() if value is not None}
        return {"size": self.size, "drop_last": self.drop_last, **given}

    def start(self, context: StepContext, saved: Any) -> _Filling:
        held, weight = saved or ([], 0)
        return _Filling(held, weight, monotonic())

    def process(self, elements: Block, state: _Filling, context: StepContext) -> Block:
        for element in elements:
            weight = 0 if self.max_weight is None else self._weigh(element, context)
            is_over = self.max_weight is not None and state.weight + weight > self.max_weight
            ended = None
            if is_over or self._is_due(state):
                ended = state.take()
            if not state.held:
                state.began = monotonic()
            state.held.append(element)
            state.weight += weight
            if ended:
                yield ended
            if len(state.held) == self.size:
                yield state.take()
        if self._is_due(state):
            yield state.take()

    def _is_due(self, state: _Filling) -> bool:
        if self.timeout is None or not state.held:
            return False
        return monotonic() - state.began >= self.timeout

    def _weigh(self, element: Any, context: StepContext) -> float:
        try:
            weight = self.weight(element)
            if type(weight) is not int and not isinstance(weight, Real):
                raise TypeError(f"weight must give a number, not {shorten(weight)}")
            if not float(weight) >= 0:
                raise ValueError(f"weight must give 0 or more, not {weight}")
        except Exception as error:
            context.blame(error, element)
            raise
        return float(weight)

    def finish(self, state: _Filling, context: StepContext) -> Block:
        is_full = self.max_weight is not None and state.weight >= self.max_weight
        if state.held and (is_full or not self.drop_last):
            yield state.take()

    def save(self, state: _Filling, context: StepContext) -> Any:
        return state.held, state.weight


def batch_node(
    size: int,
    drop_last: bool,
    max_weight: float | None,
    weight: Callable[[Any], float],
    timeout: float | None,
    name: str,
) -> Node:
    size = arguments.integer("size", size, 1)
    drop_last = arguments.flag("drop_last", drop_last, "To name the step, give name=.")
    if max_weight is None and weight is not len:
        raise ValueError("weight does nothing without max_weight. Give both.")
    if max_weight is None and timeout is None:
        return Batch(size=size, drop_last=drop_last, name=name)
    return BoundedBatch(
        size=size,
        drop_last=drop_last,
        max_weight=None if max_weight is None else arguments.positive("max_weight", max_weight),
        weight=arguments.plain_function("weight", weight),
        timeout=None if timeout is None else arguments.positive("timeout", timeout),
        name=name,
    )


@dataclass
class _Sliding:
    held: deque[Any]
    #: How many more elements the next window needs.
    lacking: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Node):
    kind = "Window"
    traits = Traits(delays=True)
    size: int
    step: int

    @property
    def detail(self) -> str:
        return str(self.size)

    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "step": self.step}

    def start(self, context: StepContext, saved: Any) -> _Sliding:
        held, lacking = saved or ((), self.size)
        return _Sliding(deque(held, self.size), lacking)

    def process(self, elements: Block, state: _Sliding, context: StepContext) -> Block:
        for element in elements:
            state.held.append(element)
            state.lacking -= 1
            if not state.lacking:
                state.lacking = self.step
                yield tuple(state.held)

    def save(self, state: _Sliding, context: StepContext) -> Any:
        return list(state.held), state.lacking

    def length(self, before: int | None) -> int | None:
        if before is None:
            return None
        return max((before - self.size) // self.step + 1, 0)
