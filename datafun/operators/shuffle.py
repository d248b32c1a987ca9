"""`shuffle`: through a buffer, or in full."""

from dataclasses import dataclass
from operator import itemgetter
from random import Random
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Node
from datafun.operators.spilling import Spilling
from datafun.spill import memory as sizes
from datafun.spill.external_sort import Sorter
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


def seeded(seed: int, context: StepContext, saved: Any = None, purpose: str = "") -> Random:
    """Use only its `random()`, the one method that Python keeps the same in every version."""
    chance = Random(f"{seed}:{context.scope.epoch}{purpose}")
    if saved:
        chance.setstate(saved)
    return chance


@dataclass(frozen=True, eq=False, kw_only=True)
class Shuffle(Node):
    kind = "Shuffle"
    buffers = divisible = True
    buffer: int
    seed: int

    @property
    def detail(self) -> str:
        return str(self.buffer)

    def settings(self) -> dict[str, Any]:
        return {"buffer": self.buffer, "seed": self.seed}

    def start(self, context: StepContext, saved: Any) -> tuple[list[Any], Random]:
        if context.layout:
            draw = seeded(self.seed, context, purpose=":partitions").random
            context.layout.arrange(sorted(context.layout.pieces, key=lambda _: draw()))
        held, chance = saved or ([], None)
        return held, seeded(self.seed, context, chance)

    def process(
        self, elements: Block, state: tuple[list[Any], Random], context: StepContext
    ) -> Block:
        held, draw, size = state[0], state[1].random, self.buffer
        for element in elements:
            if len(held) < size:
                held.append(element)
            else:
                at = int(draw() * size)
                chosen, held[at] = held[at], element
                yield chosen

    def finish(self, state: tuple[list[Any], Random], context: StepContext) -> Block:
        held, draw = state[0], state[1].random
        while held:
            at = int(draw() * len(held))
            held[at], held[-1] = held[-1], held[at]
            yield held.pop()

    def save(self, state: tuple[list[Any], Random], context: StepContext) -> Any:
        return state[0], state[1].getstate()

    def length(self, before: int | None) -> int | None:
        return before


@dataclass(frozen=True, eq=False, kw_only=True)
class FullShuffle(Spilling):
    """A sort by random keys, which gives the same order whether it spills or not."""

    kind = "FullShuffle"
    divisible = True
    seed: int

    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def start(self, context: StepContext, saved: Any) -> tuple[Sorter, Random]:
        return self.spill(context).sorter(), seeded(self.seed, context)

    def process(self, elements: Block, state: tuple[Sorter, Random], context: StepContext) -> Block:
        draw = state[1].random
        state[0].extend((draw(), element) for element in elements)
        yield from ()

    def finish(self, state: tuple[Sorter, Random], context: StepContext) -> Block:
        yield from map(itemgetter(1), state[0].sorted())

    def length(self, before: int | None) -> int | None:
        return before


class ShuffleMethods(Fluent[T]):
    def shuffle(
        self,
        buffer: int | None = 10_000,
        seed: int = 0,
        name: str = "shuffle",
        *,
        memory: str | int = sizes.DEFAULT,
    ) -> "Dataset[T]":
        """Shuffle the source's partitions, then the elements through a buffer.

        `buffer=None` is a full, uniform shuffle, on disk past `memory`.

        >>> dfn.load(range(5)).shuffle(seed=1).collect()
        [3, 1, 4, 2, 0]
        """
        seed, limit = arguments.seed(seed), sizes.in_bytes(memory)
        if buffer is None:
            return self._then(FullShuffle(seed=seed, memory=limit, name=name))
        size = arguments.integer("buffer", buffer, 1)
        return self._then(Shuffle(buffer=size, seed=seed, name=name))
