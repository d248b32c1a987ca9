"""`sampling`, which keeps each element by chance, and `sample`, which keeps so many."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.operators.spill.external_sort import Spill
from datafun.operators.spill.memory import in_bytes
from datafun.operators.spill.top_sorter import TopSorter
from datafun.operators.spilling import Spilling
from datafun.values import arguments


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampling(Node):
    kind = "Sampling"
    p: float
    seed: int | None

    @classmethod
    def of(cls, p: float, seed: int | None, name: str) -> Self:
        if not 0 <= arguments.number("p", p) <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}")
        Random(seed)  # refuses a seed of the wrong type now
        return cls(p=p, seed=seed, name=name)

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
        draw = state.random
        p = self.p
        return (element for element in elements if draw() < p)

    def save(self, state: Random, context: StepContext) -> Any:
        return state.getstate()


@dataclass
class _Draw:
    #: Its entries are a random lot, a place and an element. The lowest lots are the sample.
    lowest: TopSorter
    spill: Spill
    lots: Iterator[float]
    places: Iterator[int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Spilling):
    kind = "Sample"
    n: int
    seed: int | None

    @classmethod
    def of(cls, n: int, seed: int | None, memory: str | int, name: str) -> Self:
        if isinstance(n, float) and 0 < n < 1:
            raise TypeError(f"n must be a whole number, not {n}. For a share, use sampling({n}).")
        return cls(
            n=arguments.integer("n", n),
            seed=None if seed is None else arguments.seed(seed),
            memory=in_bytes(memory),
            name=name,
        )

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
        return _Draw(TopSorter(spill, self.n, False), spill, iter(chance.random, None), count())

    def process(self, elements: Block, state: _Draw, context: StepContext) -> Block:
        drawn = zip(elements, state.lots, state.places, strict=False)
        state.lowest.extend((lot, place, element) for element, lot, place in drawn)
        yield from ()

    def finish(self, state: _Draw, context: StepContext) -> Block:
        by_place = state.spill.sorter()
        by_place.extend(entry[1:] for entry in islice(state.lowest.sorted(), self.n))
        yield from (element for _, element in by_place.sorted())

    def length(self, before: int | None) -> int | None:
        return None if before is None else min(before, self.n)
