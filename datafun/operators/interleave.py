"""`interleave`: several datasets, an element at a time."""

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.operators.concat import total_length
from datafun.operators.shuffle import seeded
from datafun.operators.zip import open_inputs
from datafun.util import arguments
from datafun.util.origins import Origin

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")


@dataclass(frozen=True, eq=False, kw_only=True)
class Interleave(Source):
    kind = "InterleaveDatasetSource"
    traits = Traits(shardable=True)
    weights: tuple[float, ...] | None
    seed: int

    def settings(self) -> dict[str, Any]:
        return {"weights": self.weights, "seed": self.seed}

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _InterleaveCursor(self, context, saved)

    def length(self) -> int | None:
        return total_length(self.inputs)


class _InterleaveCursor(Cursor):
    def __init__(self, source: Interleave, context: StepContext, saved: Any) -> None:
        inner, turns, chance = saved or (None, range(len(source.inputs)), None)
        self._passes, self._weights = open_inputs(context, inner, context.scope), source.weights
        #: The inputs that have not ended; the next in turn is first.
        self._turns: deque[int] = deque(turns)
        self._chance, self._last = seeded(source.seed, context.scope.epoch, chance), 0

    def blocks(self) -> Iterator[Block]:
        yield self._elements()

    def _elements(self) -> Block:
        sides, turns, end = [side.elements() for side in self._passes], self._turns, object()
        while turns:
            edges = list(accumulate(self._weights[i] for i in turns)) if self._weights else None
            while True:
                if edges:
                    drawn = bisect(edges, self._chance.random() * edges[-1], hi=len(edges) - 1)
                    self._last = turns[drawn]
                else:
                    self._last = turns[0]
                    turns.rotate(-1)
                if (element := next(sides[self._last], end)) is end:
                    break
                yield element
            turns.remove(self._last)

    def save(self) -> Any:
        return [side.save() for side in self._passes], list(self._turns), self._chance.getstate()

    def locate(self) -> Origin | None:
        return self._passes[self._last].locate()


class InterleaveMethods(Fluent[T]):
    def interleave(
        self,
        *others: Iterable[U],
        weights: Sequence[float] | None = None,
        seed: int = 0,
        name: str = "interleave",
    ) -> "Dataset[T | U]":
        """An element of each in turn, or at random by weight, until all are used up.

        >>> dfn.load([1, 2, 3]).interleave("a").collect()
        [1, 'a', 2, 3]
        """
        plans = self._plan, *(self._plan_of("Each argument of interleave", o) for o in others)
        shares = (
            None
            if weights is None
            else tuple(arguments.positive("Each weight", w) for w in weights)
        )
        if shares is not None and len(shares) != len(plans):
            raise ValueError(f"weights needs {len(plans)} numbers, this dataset's first")
        seed = arguments.seed(seed)
        return self._from(Interleave(inputs=plans, weights=shares, seed=seed, name=name))
