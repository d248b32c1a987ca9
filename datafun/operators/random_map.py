"""`random_map`: a `map` whose function also gets a generator of the element's own.

One step gives each element a key, in order. The other is a `map`, and so can run anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from datafun.concurrency.call_options import CallOptions
from datafun.engine.context import StepContext
from datafun.engine.demand import Needs
from datafun.engine.field_use import fields_used
from datafun.engine.loader_processes import LoaderProcess, seed_suffix
from datafun.engine.roles import shards_among
from datafun.engine.steps import Block, Plan
from datafun.engine.traits import Traits
from datafun.errors import require
from datafun.operators.map import Map
from datafun.operators.slice import Counting, Position
from datafun.values import arguments
from datafun.values.coroutines import awaited, is_async
from datafun.values.pickling import PickledUncached

#: Marks a tuple `(_KEYED, key, element)`. Checkpoints hold these, so they are plain tuples.
_KEYED = "datafun: keyed"


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomKeys(Counting):
    kind = "RandomKeys"
    # The records pass whole or narrowed as they are, though inside tuples.
    traits = Traits(passes_records=True, shardable=True, is_hidden=True)
    seed: int
    #: Tells this step from the chain's other such steps, and from itself in another shard.
    stream: str
    loader_process: LoaderProcess | None = None

    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def process(self, elements: Block, state: Position, context: StepContext) -> Block:
        scope = context.scope
        prefix = f"{self.seed}:{scope.epoch}:{self.stream}{seed_suffix(self.loader_process, scope)}"
        for element in elements:
            state.taken += 1
            yield _KEYED, f"{prefix}:{state.taken}", element

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return most_taken

    def length(self, before: int | None) -> int | None:
        return before


@dataclass(frozen=True)
class _Drawing(PickledUncached):
    """The user's function with a new generator for each try, so a retry draws the same numbers."""

    func: Callable[[Any, Any], Any]

    @cached_property
    def _generator_of(self) -> Callable[[str], Any]:
        from datafun.operators.numpy_generators import generator_of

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


def with_random_map(
    plan: Plan, f: Callable[[Any, Any], Any], seed: int, name: str, options: CallOptions
) -> Plan:
    arguments.function("f", f)
    require("numpy", "pandas")
    drawing = _AsyncDrawing(f) if is_async(f) else _Drawing(f)
    node = RandomMap.checked(drawing, name, options)
    keys = RandomKeys(seed=arguments.seed(seed), stream=_stream_after(plan), name=f"{name} seeds")
    return plan.then(keys).then(node)


def _stream_after(plan: Plan) -> str:
    steps = plan.walk()
    earlier = sum(isinstance(step, RandomKeys) for step in steps)
    shards = shards_among(steps)
    return str(earlier) + "".join(f":{index} of {count}" for count, index in shards)
