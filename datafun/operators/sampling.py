"""`sampling`, which keeps each element by chance, and `sample`, which keeps so many."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.operators.spilling import Spilling
from datafun.spill import memory as sizes
from datafun.spill.external_sort import Spill
from datafun.spill.leaders import Leaders
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampling(Node):
    kind = "Sampling"
    p: float
    seed: int | None

    @property
    def traits(self) -> Traits:
        return Traits(passes_records=True, drops_records=True, is_random=self.seed is None)

    @property
    def detail(self) -> str:
        return str(self.p)

    def settings(self) -> dict[str, Any]:
        return {"p": self.p, "seed": self.seed}

    def start(self, context: StepContext, saved: Any) -> Random:
        chance = Random(self.seed)
        if saved:
            chance.setstate(saved)
        return chance

    def process(self, elements: Block, state: Random, context: StepContext) -> Block:
        draw, p = state.random, self.p
        return (element for element in elements if draw() < p)

    def save(self, state: Random, context: StepContext) -> Any:
        return state.getstate()


@dataclass
class _Draw:
    #: Of a random lot, a place and an element. Those with the lowest lots are the sample.
    leaders: Leaders
    spill: Spill
    lots: Iterator[float]
    places: Iterator[int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Spilling):
    kind = "Sample"
    n: int
    seed: int | None

    @property
    def traits(self) -> Traits:
        is_random = self.seed is None
        return Traits(
            passes_records=True,
            holds_records=True,
            buffers=True,
            delays=True,
            is_random=is_random,
            why_not_resumable="it differs on each pass. Give it a seed." if is_random else None,
        )

    @property
    def detail(self) -> str:
        return str(self.n)

    def settings(self) -> dict[str, Any]:
        return {"n": self.n, "seed": self.seed}

    def start(self, context: StepContext, saved: Any) -> _Draw:
        spill = Spill(self.memory / 2, context.resources)
        # Not the draws of `sampling` or `shuffle` with that seed, which may come before it.
        chance = Random(None if self.seed is None else f"sample {self.seed}")
        return _Draw(Leaders(spill, self.n, False), spill, iter(chance.random, None), count())

    def process(self, elements: Block, state: _Draw, context: StepContext) -> Block:
        drawn = zip(elements, state.lots, state.places, strict=False)
        state.leaders.extend((lot, place, element) for element, lot, place in drawn)
        yield from ()

    def finish(self, state: _Draw, context: StepContext) -> Block:
        by_place = state.spill.sorter()
        by_place.extend(entry[1:] for entry in islice(state.leaders.sorted(), self.n))
        yield from (element for _, element in by_place.sorted())

    def length(self, before: int | None) -> int | None:
        return None if before is None else min(before, self.n)


class SamplingMethods(Fluent[T]):
    def sampling(self, p: float, seed: int | None = 42, name: str = "sampling") -> "Dataset[T]":
        """Keep a random share of the elements.

        For an exact number of elements, use `sample`.

        Args:
            p: The probability of keeping each element, from 0 to 1.
            seed: With a seed, each pass keeps the same elements. With `None`, each pass differs.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(10_000)).sampling(0.5, seed=1).count()
            5023
        """
        if not 0 <= arguments.number("p", p) <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}")
        Random(seed)  # refuses a seed of the wrong type now
        return self._then(Sampling(p=p, seed=seed, name=name))

    def sample(
        self,
        n: int,
        seed: int | None = 0,
        name: str = "sample",
        *,
        memory: str | int = sizes.DEFAULT,
    ) -> "Dataset[T]":
        """Pick a number of elements at random, and keep them in their order.

        It reads the whole input once, and every element has the same chance. For a share of the
        elements, use `sampling`.

        Args:
            n: How many to pick. If there are fewer, all are kept.
            seed: With a seed, each pass picks the same elements. With `None`, each pass differs.
            name: The step's name in errors, summaries and diagrams.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Example:
            >>> dfn.load(range(1000)).sample(3).count()
            3
        """
        if isinstance(n, float) and 0 < n < 1:
            raise TypeError(f"n must be a whole number, not {n}. For a share, use sampling({n}).")
        n, seed = arguments.integer("n", n), None if seed is None else arguments.seed(seed)
        return self._then(Sample(n=n, seed=seed, memory=sizes.in_bytes(memory), name=name))
