"""Steps that change the order: `sort` and `shuffle`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from random import Random
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Block, Node
from datafun.errors import DataError
from datafun.operators.spilling import Spilling, warn_of_numerals
from datafun.spill import memory as sizes
from datafun.spill.external_sort import Sorter
from datafun.util import arguments
from datafun.util.keys import PLAIN_KEYS, Key, identity, key_function, key_names
from datafun.util.reprs import function_name, shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

_SECOND = itemgetter(1)
_KEYS_LOOKED_AT = 100


def _has_nan(key: Any) -> bool:
    return any(map(_has_nan, key)) if isinstance(key, tuple | list) else bool(key != key)


@dataclass
class _Sorting:
    sorter: Sorter
    first_keys: list[Any] = field(default_factory=list)
    #: The error on its way out of the user's code or an earlier step.
    passing: BaseException | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Spilling):
    by: Callable[[Any], Any]
    reverse: bool

    @property
    def detail(self) -> str:
        return "" if self.by is identity else function_name(self.by)

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by), "reverse": self.reverse}

    def start(self, context: StepContext, saved: Any) -> _Sorting:
        return _Sorting(self.spill(context).sorter(reverse=self.reverse))

    def process(self, elements: Block, state: _Sorting, context: StepContext) -> Block:
        with self._comparing(state, context):
            state.sorter.extend(self._keyed(elements, state, context))
        yield from ()

    def _keyed(self, elements: Block, state: _Sorting, context: StepContext) -> Block:
        by, wanted = self.by, _KEYS_LOOKED_AT - len(state.first_keys)
        try:
            for element in elements:
                try:
                    key = by(element)
                    if type(key) not in PLAIN_KEYS and _has_nan(key):
                        raise DataError(f"The key {shorten(key)} has no order. Filter out NaN.")
                except Exception as error:
                    context.blame(error, element)
                    raise
                if wanted:
                    wanted -= 1
                    state.first_keys.append(key)
                yield key, element
        except TypeError as error:
            state.passing = error
            raise

    @contextmanager
    def _comparing(self, state: _Sorting, context: StepContext) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            if error is not state.passing:
                remedy = "give by= keys of one type; for None, as in (value is None, value)"
                context.annotate(error, f", the keys cannot be compared: {remedy}")
            raise

    def finish(self, state: _Sorting, context: StepContext) -> Block:
        keys = state.first_keys
        if self.by is not str:
            several = all(type(key) is tuple for key in keys)
            for column in zip(*keys, strict=False) if several else [keys]:
                warn_of_numerals(column, context)
        with self._comparing(state, context):
            yield from map(_SECOND, state.sorter.sorted())

    def length(self, before: int | None) -> int | None:
        return before


def seeded(seed: int, context: StepContext, saved: Any = None, purpose: str = "") -> Random:
    """Use only its `random()`, the one method that Python keeps the same in every version."""
    chance = Random(f"{seed}:{context.scope.epoch}{purpose}")
    if saved:
        chance.setstate(saved)
    return chance


@dataclass(frozen=True, eq=False, kw_only=True)
class Shuffle(Node):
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
        yield from map(_SECOND, state[0].sorted())

    def length(self, before: int | None) -> int | None:
        return before


class Ordering(Fluent[T]):
    def sort(
        self,
        by: Key[T] | None = None,
        reverse: bool = False,
        name: str = "sort",
        *,
        memory: str | int = sizes.DEFAULT,
    ) -> "Dataset[T]":
        """A stable sort, on disk past `memory`.

        >>> dfn.load([{"n": 2}, {"n": 1}]).sort("n").collect()
        [{'n': 1}, {'n': 2}]
        """
        key, limit = key_function("by", by), sizes.in_bytes(memory)
        return self._then(Sort(by=key, reverse=bool(reverse), memory=limit, name=name))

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
