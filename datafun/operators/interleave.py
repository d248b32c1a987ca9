"""`interleave`: several datasets, an element at a time."""

from bisect import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.loader_processes import LoaderProcess, seed_suffix
from datafun.engine.stages import PAUSE
from datafun.engine.steps import Block, Cursor, Plan, Source
from datafun.engine.traits import Traits
from datafun.operators.concat import total_length
from datafun.operators.shuffle import seeded
from datafun.operators.zip import open_inputs
from datafun.values import arguments
from datafun.values.origins import Origin


@dataclass(frozen=True, eq=False, kw_only=True)
class Interleave(Source):
    kind = "InterleaveDatasetSource"
    weights: tuple[float, ...] | None
    seed: int
    stop: str = "all"
    loader_process: LoaderProcess | None = None

    @classmethod
    def of(
        cls,
        inputs: tuple[Plan, ...],
        weights: Sequence[float] | None,
        seed: int,
        stop: str,
        name: str,
    ) -> Self:
        if weights is not None:
            weights = tuple(arguments.positive("Each weight", weight) for weight in weights)
            if len(weights) != len(inputs):
                raise ValueError(f"weights needs {len(inputs)} numbers, this dataset's first")
        return cls(
            inputs=inputs,
            weights=weights,
            seed=arguments.seed(seed),
            stop=arguments.one_of("stop", stop, ("all", "first")),
            name=name,
        )

    @property
    def traits(self) -> Traits:
        return Traits(passes_records=True, shardable=True)

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"weights": self.weights, "seed": self.seed}
        if self.stop != "all":
            settings["stop"] = self.stop
        return settings

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _InterleaveCursor(self, context, saved)

    def length(self) -> int | None:
        return total_length(self.inputs) if self.stop == "all" else None


class _InterleaveCursor(Cursor):
    def __init__(self, source: Interleave, context: StepContext, saved: Any) -> None:
        if not saved:
            saved = None, range(len(source.inputs)), None
        # A fourth item is the input whose turn a pause has interrupted.
        inner, turns, chance, *paused_in = saved
        self._passes = open_inputs(context, inner, context.scope)
        self._weights = source.weights
        #: The inputs that have not ended; the next in turn is first.
        self._turns: deque[int] = deque(turns)
        self._ends_with_first = source.stop == "first"
        stream = seed_suffix(source.loader_process, context.scope)
        self._chance = seeded(source.seed, context.scope.epoch, chance, stream)
        #: The input whose turn it is.
        self._current: int = paused_in[0] if paused_in else 0
        #: Whether a pause came before that input gave its element.
        self._is_paused = bool(paused_in)

    def blocks(self) -> Iterator[Block]:
        sides = [side.elements_and_pauses() for side in self._passes]
        while self._turns:
            yield self._until_pause_or_an_end(sides)

    def _until_pause_or_an_end(self, sides: list[Block]) -> Block:
        turns = self._turns
        end = object()
        edges = list(accumulate(self._weights[i] for i in turns)) if self._weights else None
        while True:
            if self._is_paused:
                self._is_paused = False
            elif edges:
                drawn = bisect(edges, self._chance.random() * edges[-1], hi=len(edges) - 1)
                self._current = turns[drawn]
            else:
                self._current = turns[0]
                turns.rotate(-1)
            element = next(sides[self._current], end)
            if element is end:
                turns.remove(self._current)
                if self._ends_with_first:
                    turns.clear()
                return
            if element is PAUSE:
                self._is_paused = True
                return
            yield element

    def save(self) -> Any:
        state = [side.save() for side in self._passes], list(self._turns), self._chance.getstate()
        return (*state, self._current) if self._is_paused else state

    def recall(self) -> dict[str, Any] | None:
        return self._passes[self._current].recall()

    def locate(self) -> Origin | None:
        return self._passes[self._current].locate()
