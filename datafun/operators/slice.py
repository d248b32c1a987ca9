"""Steps that go by an element's position: `limit`, `skip` and `enumerate`."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits


@dataclass
class Position:
    taken: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Counting(Node):
    """A node whose whole state is how many elements it has taken."""

    def start(self, context: StepContext, saved: Any) -> Position:
        return Position(saved or 0)

    def save(self, state: Position, context: StepContext) -> int:
        return state.taken


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit(Counting):
    kind = "Limit"
    traits = Traits(passes_records=True, keeps_values=True)
    n: int

    @property
    def detail(self) -> str:
        return str(self.n)

    def settings(self) -> dict[str, Any]:
        return {"n": self.n}

    def process(self, elements: Block, state: Position, context: StepContext) -> Block:
        # The range comes first, so that no element is pulled past the limit.
        for taken, element in zip(range(state.taken + 1, self.n + 1), elements, strict=False):
            state.taken = taken
            yield element

    def takes_at_most(self, most_taken: int | None) -> int:
        return self.n if most_taken is None else min(self.n, most_taken)

    def done(self, state: Position) -> bool:
        return state.taken >= self.n

    def length(self, before: int | None) -> int | None:
        return None if before is None else min(before, self.n)


@dataclass(frozen=True, eq=False, kw_only=True)
class SkipFirst(Counting):
    kind = "Skip"
    traits = Traits(passes_records=True, keeps_values=True)
    n: int

    @property
    def detail(self) -> str:
        return str(self.n)

    def settings(self) -> dict[str, Any]:
        return {"n": self.n}

    def process(self, elements: Block, state: Position, context: StepContext) -> Block:
        state.taken += sum(1 for _ in islice(elements, self.n - state.taken))
        yield from elements

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return None if most_taken is None else self.n + most_taken

    def length(self, before: int | None) -> int | None:
        return None if before is None else max(before - self.n, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Enumerate(Counting):
    kind = "Enumerate"
    first: int

    def settings(self) -> dict[str, Any]:
        return {"start": self.first}

    def process(self, elements: Block, state: Position, context: StepContext) -> Block:
        for pair in enumerate(elements, self.first + state.taken):
            state.taken += 1
            yield pair

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return most_taken

    def length(self, before: int | None) -> int | None:
        return before
