"""`sampling`: each element kept by chance."""

from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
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


class SamplingMethods(Fluent[T]):
    def sampling(self, p: float, seed: int | None = 42, name: str = "sampling") -> "Dataset[T]":
        """Keep each element with probability `p`; the same ones on each pass, unless `seed=None`.

        >>> dfn.load(range(10_000)).sampling(0.5, seed=1).count()
        5023
        """
        if not 0 <= arguments.number("p", p) <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}")
        Random(seed)  # refuses a seed of the wrong type now
        return self._then(Sampling(p=p, seed=seed, name=name))
