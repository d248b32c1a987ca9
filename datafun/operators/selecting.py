"""Steps that choose elements by their position or by chance."""

from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any

from datafun.engine.context import Context
from datafun.engine.plan import Block, Node
from datafun.operators.base import Base, T
from datafun.support import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Counting(Node):
    """A node whose whole state is how many elements it has taken."""

    def start(self, context: Context, saved: Any) -> list[int]:
        return [saved or 0]

    def save(self, state: list[int], context: Context) -> int:
        return state[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit(Counting):
    n: int

    @property
    def detail(self) -> str:
        return str(self.n)

    def process(self, elements: Block, state: list[int], context: Context) -> Block:
        # The range comes first, so that no element is pulled past the limit.
        for taken, element in zip(range(state[0] + 1, self.n + 1), elements, strict=False):
            state[0] = taken
            yield element

    def done(self, state: list[int]) -> bool:
        return state[0] >= self.n

    def length(self, before: int | None) -> int | None:
        return None if before is None else min(before, self.n)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampling(Node):
    p: float
    seed: int | None

    @property
    def detail(self) -> str:
        return str(self.p)

    def start(self, context: Context, saved: Any) -> Random:
        chance = Random(self.seed)
        if saved:
            chance.setstate(saved)
        return chance

    def process(self, elements: Block, state: Random, context: Context) -> Block:
        draw, p = state.random, self.p
        return (element for element in elements if draw() < p)

    def save(self, state: Random, context: Context) -> Any:
        return state.getstate()


class Selecting(Base[T]):
    def limit(self, n: int, name: str = "limit") -> "Dataset[T]":
        """Keep the first `n` elements, and read no further.

        >>> dfn.load(range(100)).limit(2).collect()
        [0, 1]
        """
        return self._then(Limit(n=arguments.integer("n", n), name=name))

    def sampling(self, p: float, seed: int | None = 42, name: str = "sampling") -> "Dataset[T]":
        """Keep each element with probability `p`; the same ones on each pass, unless `seed=None`.

        >>> dfn.load(range(10_000)).sampling(0.5, seed=1).count()
        5023
        """
        if not 0 <= arguments.number("p", p) <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}")
        Random(seed)  # refuses a seed of the wrong type now
        return self._then(Sampling(p=p, seed=seed, name=name))
