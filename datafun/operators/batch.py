"""Neighbouring elements, gathered: `batch` and `window`."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch(Node):
    kind = "Batch"
    traits = Traits(buffers=True, delays=True, shardable=True)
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
        return (
            None
            if before is None
            else (before + (0 if self.drop_last else self.size - 1)) // self.size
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
        return None if before is None else max((before - self.size) // self.step + 1, 0)


class BatchMethods(Fluent[T]):
    def batch(self, size: int, drop_last: bool = False, name: str = "batch") -> "Dataset[list[T]]":
        """Lists of `size` elements. The last may be shorter.

        >>> dfn.load(range(5)).batch(2).collect()
        [[0, 1], [2, 3], [4]]
        """
        size = arguments.integer("size", size, 1)
        drop_last = arguments.flag("drop_last", drop_last, "To name the step, give name=.")
        return self._then(Batch(size=size, drop_last=drop_last, name=name))

    def window(self, size: int, step: int = 1, name: str = "window") -> "Dataset[tuple[T, ...]]":
        """Sliding tuples of `size` elements, `step` apart. Only full ones are given.

        >>> dfn.load(range(4)).window(3).collect()
        [(0, 1, 2), (1, 2, 3)]
        """
        size, step = arguments.integer("size", size, 1), arguments.integer("step", step, 1)
        return self._then(Window(size=size, step=step, name=name))
