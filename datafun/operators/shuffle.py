"""`shuffle`: through a buffer, or in full."""

from dataclasses import dataclass
from operator import itemgetter
from random import Random
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.loader_processes import LoaderProcess, seed_suffix
from datafun.engine.roles import Arranging
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.operators.spill.external_sort import Sorter
from datafun.operators.spilling import Spilling

_SHUFFLES = Traits(
    passes_records=True,
    holds_records=True,
    buffers=True,
    delays=True,
    shardable=True,
)


def seeded(seed: int, epoch: int, saved: Any = None, purpose: str = "") -> Random:
    """Make a generator. Use only its `random()`, which alone is the same in every Python."""
    chance = Random(f"{seed}:{epoch}{purpose}")
    if saved:
        chance.setstate(saved)
    return chance


@dataclass
class _Buffer:
    held: list[Any]
    chance: Random


@dataclass(frozen=True, eq=False, kw_only=True)
class Shuffle(Arranging):
    kind = "Shuffle"
    traits = _SHUFFLES
    buffer: int
    seed: int
    loader_process: LoaderProcess | None = None

    @property
    def detail(self) -> str:
        return str(self.buffer)

    def settings(self) -> dict[str, Any]:
        return {"buffer": self.buffer, "seed": self.seed}

    def arrange(self, pieces: list[Any], scope: Scope) -> list[Any]:
        purpose = ":partitions" + seed_suffix(self.loader_process, scope)
        draw = seeded(self.seed, scope.epoch, purpose=purpose).random
        return sorted(pieces, key=lambda _: draw())

    def start(self, context: StepContext, saved: Any) -> _Buffer:
        held, chance = saved or ([], None)
        stream = seed_suffix(self.loader_process, context.scope)
        return _Buffer(held, seeded(self.seed, context.scope.epoch, chance, stream))

    def process(self, elements: Block, state: _Buffer, context: StepContext) -> Block:
        held = state.held
        draw = state.chance.random
        size = self.buffer
        for element in elements:
            if len(held) < size:
                held.append(element)
            else:
                at = int(draw() * size)
                chosen, held[at] = held[at], element
                yield chosen

    def finish(self, state: _Buffer, context: StepContext) -> Block:
        held = state.held
        draw = state.chance.random
        while held:
            at = int(draw() * len(held))
            held[at], held[-1] = held[-1], held[at]
            yield held.pop()

    def save(self, state: _Buffer, context: StepContext) -> Any:
        return state.held, state.chance.getstate()

    def length(self, before: int | None) -> int | None:
        return before


@dataclass
class _RandomOrder:
    sorter: Sorter
    chance: Random


@dataclass(frozen=True, eq=False, kw_only=True)
class FullShuffle(Spilling):
    """A sort by random keys, which gives the same order whether it spills or not."""

    kind = "FullShuffle"
    traits = _SHUFFLES
    seed: int
    loader_process: LoaderProcess | None = None

    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def start(self, context: StepContext, saved: Any) -> _RandomOrder:
        chance = seeded(
            self.seed, context.scope.epoch, purpose=seed_suffix(self.loader_process, context.scope)
        )
        return _RandomOrder(self.spill(context).sorter(), chance)

    def process(self, elements: Block, state: _RandomOrder, context: StepContext) -> Block:
        draw = state.chance.random
        state.sorter.extend((draw(), element) for element in elements)
        yield from ()

    def finish(self, state: _RandomOrder, context: StepContext) -> Block:
        yield from map(itemgetter(1), state.sorter.sorted())

    def length(self, before: int | None) -> int | None:
        return before
