"""`random_map`: a `map` whose function also gets a generator of the element's own.

One step gives each element a key, in order. The other is a `map`, and so can run anywhere.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from datafun.engine.context import StepContext
from datafun.engine.delivery import shards_among
from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Plan
from datafun.engine.seats import Seat, stream_of
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.engine.wanted import Needs
from datafun.operators.map import Map
from datafun.operators.slice import Count, Counting
from datafun.runtime.concurrent.options import CallOptions
from datafun.util import arguments
from datafun.util.cached import PickledUncached
from datafun.util.coroutines import awaited, is_async
from datafun.util.extras import require

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")
#: Marks a tuple `(_KEYED, key, element)`. Checkpoints hold these, so they are plain tuples.
_KEYED = "datafun: keyed"


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomKeys(Counting):
    kind = "RandomKeys"
    # The records pass whole or narrowed as they are, though inside tuples.
    traits = Traits(passes_records=True, shardable=True, numbers_elements=True, is_hidden=True)
    seed: int
    #: Tells it from the chain's other such steps, and from itself in another shard.
    stream: str
    seat: Seat | None = None

    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def seated(self, seat: Seat) -> Self:
        return replace(self, seat=seat)

    def process(self, elements: Block, state: Count, context: StepContext) -> Block:
        scope = context.scope
        prefix = f"{self.seed}:{scope.epoch}:{self.stream}{stream_of(self.seat, scope)}"
        for element in elements:
            state.taken += 1
            yield _KEYED, f"{prefix}:{state.taken}", element

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return most_taken

    def length(self, before: int | None) -> int | None:
        return before


@dataclass(frozen=True)
class _Drawing(PickledUncached):
    """Each try has a new generator, so a retry draws the same numbers."""

    func: Callable[[Any, Any], Any]

    @cached_property
    def _generator_of(self) -> Callable[[str], Any]:
        from datafun.util.generators import generator_of

        return generator_of

    def __call__(self, keyed: tuple[str, str, Any]) -> Any:
        _, key, element = keyed
        return self.func(element, self._generator_of(key))


class _AsyncDrawing(_Drawing):
    async def __call__(self, keyed: tuple[str, str, Any]) -> Any:
        return await awaited(super().__call__(keyed))


class RandomMap(Map):
    kind = "RandomMap"

    def needs(self, wanted: Needs) -> Needs:
        assert isinstance(self.f, _Drawing)
        return fields_used(self.f.func)

    def own_input(self, element: Any) -> Any:
        is_keyed = type(element) is tuple and len(element) == 3 and type(element[0]) is str
        return element[2] if is_keyed and element[0] == _KEYED else element


class RandomMapMethods(Fluent[T]):
    @overload
    def random_map(
        self,
        f: Callable[[T, Any], Coroutine[Any, Any, U]],
        seed: int = ...,
        name: str = ...,
        **options: Unpack[CallOptions],
    ) -> "Dataset[U]": ...
    @overload
    def random_map(
        self,
        f: Callable[[T, Any], U],
        seed: int = ...,
        name: str = ...,
        **options: Unpack[CallOptions],
    ) -> "Dataset[U]": ...
    def random_map(
        self,
        f: Callable[[T, Any], Any],
        seed: int = 0,
        name: str = "random_map",
        **options: Unpack[CallOptions],
    ) -> "Dataset[Any]":
        """Replace each element with the result of a function that uses random numbers.

        Each element gets its own NumPy generator, which depends only on the seed, the epoch or
        round of `repeat`, and the element's place in its shard. So the results are the same with
        any number of workers, in a retry and after a resume. It needs NumPy.

        Args:
            f: A function that takes an element and a `numpy.random.Generator`. It may be an
                `async def`.
            seed: Another seed gives other random numbers.
            name: The step's name in errors, summaries and diagrams.
            on_error: What to do with an element that fails: "raise" (the default), "skip" it and
                warn at the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            retries: How many more times to call `f` after an error, with growing waits. Default 0.
            retry_on: Which errors to retry: an exception class, a tuple of them, or a function that
                takes the error and returns true to retry. By default, all.
            timeout: The seconds that one try may take before it counts as a `TimeoutError`. A call
                on a thread cannot be stopped, and goes on in the background.
            rate: The most calls per second, over all workers and counting retries.
            workers: How many calls to make at once. An `async def` runs on an event loop.
            using: Where the workers run: "threads" (the default), for functions that wait, or
                "processes", for functions that keep the CPU busy.
            executor: A `concurrent.futures.Executor` or Dask `Client` to make the calls on.
            ordered: Whether workers' results keep the input's order (the default). If false, they
                come as they finish, and the run cannot be resumed.

        Example:
            >>> noisy = dfn.load([10, 20]).random_map(lambda n, rng: n + rng.random())
            >>> [int(n) for n in noisy]
            [10, 20]
            >>> noisy.collect() == noisy.collect()
            True
        """
        arguments.function("f", f)
        require("numpy", "pandas")
        drawing = _AsyncDrawing(f) if is_async(f) else _Drawing(f)
        node = RandomMap.checked(drawing, name, options)
        stream = _stream_after(self._plan)
        keys = RandomKeys(seed=arguments.seed(seed), stream=stream, name=f"{name} seeds")
        return self._derive(self._plan.then(keys).then(node))


def _stream_after(plan: Plan) -> str:
    steps = plan.walk()
    earlier = sum(step.traits.numbers_elements for step in steps)
    shards = shards_among(steps)
    return str(earlier) + "".join(f":{index} of {count}" for count, index in shards)
