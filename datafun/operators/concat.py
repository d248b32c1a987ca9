"""Several passes in one stream: `repeat`, `concat` and `interleave`."""

from abc import abstractmethod
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

from datafun.engine.context import Scope, StepContext
from datafun.engine.failures import Place
from datafun.engine.fluent import Fluent, T
from datafun.engine.passes import Pass
from datafun.engine.plan import Block, Cursor, Plan, Source
from datafun.operators.sort import seeded
from datafun.operators.zip import open_inputs
from datafun.util import arguments
from datafun.util.counting import Counted

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")


@dataclass(frozen=True, eq=False, kw_only=True)
class _InSequence(Source):
    """Runs one pass after another."""

    @property
    @abstractmethod
    def rounds(self) -> int | None: ...

    @abstractmethod
    def open_round(self, number: int, scope: Scope, saved: Any) -> Pass: ...

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _SequenceCursor(self, context, saved)


@dataclass(frozen=True, eq=False, kw_only=True)
class RepeatDatasetSource(_InSequence):
    divisible = True
    times: int | None

    @property
    def rounds(self) -> int | None:
        return self.times

    @property
    def detail(self) -> str:
        return "" if self.times is None else str(self.times)

    def settings(self) -> dict[str, Any]:
        return {"times": self.times}

    def open_round(self, number: int, scope: Scope, saved: Any) -> Pass:
        # Rounds count 0, 1, 2..., and no two pairs of outer epoch and round meet.
        epoch = scope.epoch * (self.times or 2**32) + number
        return Pass(self.inputs[0], replace(scope, epoch=epoch), saved)

    def length(self) -> int | None:
        once = self.inputs[0].length()
        return None if once is None or self.times is None else once * self.times


def _total_length(plans: Iterable[Plan]) -> int | None:
    lengths = [plan.length() for plan in plans]
    return None if None in lengths else sum(filter(None, lengths))


class ConcatDatasetSource(_InSequence):
    divisible = True

    @property
    def rounds(self) -> int:
        return len(self.inputs)

    def open_round(self, number: int, scope: Scope, saved: Any) -> Pass:
        return Pass(self.inputs[number], scope, saved)

    def length(self) -> int | None:
        return _total_length(self.inputs)


class _SequenceCursor(Cursor):
    _round: int

    def __init__(self, source: _InSequence, context: StepContext, saved: Any) -> None:
        self._source, self._scope, self._rounds = source, context.scope, source.rounds
        self._round, inner = saved or (0, None)
        self._pass = source.open_round(self._round, self._scope, inner) if inner else None
        context.resources.callback(lambda: self._pass.close() if self._pass else None)

    def blocks(self) -> Iterator[Block]:
        while self._rounds is None or self._round < self._rounds:
            gave_any = self._pass is not None or self._rounds is not None  # a restored round has
            self._pass = self._pass or self._source.open_round(self._round, self._scope, None)
            for block in self._pass.blocks():
                if gave_any:
                    yield block
                else:
                    counted = Counted(block)
                    yield counted.iterator
                    gave_any = counted.count > 0
            self._round, self._pass = self._round + 1, None
            if not gave_any:
                return

    def save(self) -> Any:
        return self._round, self._pass.save() if self._pass else None

    def locate(self) -> Place | None:
        return self._pass.locate() if self._pass else None

    def fraction(self) -> float | None:
        current = self._pass
        within = current.fraction() if current else None
        return (self._round + (within or 0)) / self._rounds if self._rounds else None


@dataclass(frozen=True, eq=False, kw_only=True)
class InterleaveDatasetSource(Source):
    divisible = True
    weights: tuple[float, ...] | None
    seed: int

    def settings(self) -> dict[str, Any]:
        return {"weights": self.weights, "seed": self.seed}

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _InterleaveCursor(self, context, saved)

    def length(self) -> int | None:
        return _total_length(self.inputs)


class _InterleaveCursor(Cursor):
    def __init__(self, source: InterleaveDatasetSource, context: StepContext, saved: Any) -> None:
        inner, turns, chance = saved or (None, range(len(source.inputs)), None)
        self._passes, self._weights = open_inputs(context, inner, context.scope), source.weights
        #: The inputs that have not ended; the next in turn is first.
        self._turns: deque[int] = deque(turns)
        self._chance, self._last = seeded(source.seed, context, chance), 0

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

    def locate(self) -> Place | None:
        return self._passes[self._last].locate()


class Sequencing(Fluent[T]):
    def repeat(self, times: int | None = None, name: str = "repeat") -> "Dataset[T]":
        """Pass over the dataset `times` times, or for ever. An empty dataset stays empty.

        >>> dfn.load([1, 2]).repeat().take(5)
        [1, 2, 1, 2, 1]
        """
        times = None if times is None else arguments.integer("times", times)
        return self._from(RepeatDatasetSource(inputs=(self._plan,), times=times, name=name))

    def concat(self, *others: Iterable[U], name: str = "concat") -> "Dataset[T | U]":
        """This dataset's elements, then each other's.

        >>> dfn.load([1]).concat([2], [3]).collect()
        [1, 2, 3]
        """
        source, first = self._plan.source, (self._plan,)
        # Flat, so that a loop may add thousands.
        flat = (
            isinstance(source, ConcatDatasetSource) and source.name == name and not self._plan.nodes
        )
        plans = (self._plan_of("Each argument of concat", other) for other in others)
        return self._from(
            ConcatDatasetSource(inputs=(*(source.inputs if flat else first), *plans), name=name)
        )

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
        return self._from(
            InterleaveDatasetSource(inputs=plans, weights=shares, seed=seed, name=name)
        )
