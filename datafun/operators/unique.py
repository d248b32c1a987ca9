"""`unique`: the first element with each key."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.operators.spilling import Spilling, keyed
from datafun.spill import memory as sizes
from datafun.spill.external_sort import Spill
from datafun.spill.first_places import FirstPlaces
from datafun.spill.memory import Budget
from datafun.util.keys import PLAIN_KEYS, Key, key_function, key_names, settled

if TYPE_CHECKING:
    from datafun.dataset import Dataset


class _Seen:
    def __init__(self, spill: Spill, keys: set[Any]) -> None:
        self.spill, self.keys, self.budget = spill, keys, Budget(spill.memory)
        self.firsts: FirstPlaces | None = None
        self.waiting = spill.tape()


@dataclass(frozen=True, eq=False, kw_only=True)
class Unique(Spilling):
    kind = "Unique"
    traits = Traits()
    by: Callable[[Any], Any]

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by)}

    def start(self, context: StepContext, saved: Any) -> _Seen:
        return _Seen(self.spill(context), saved or set())

    def process(self, elements: Block, state: _Seen, context: StepContext) -> Block:
        seen, by, room = state.keys, self.by, state.budget.step
        for element in () if state.firsts else elements:
            try:
                key = by(element)
                if type(key) not in PLAIN_KEYS:
                    key = settled(key)
            except Exception as error:
                context.blame(error, element)
                raise
            if key not in seen:
                seen.add(key)
                yield element
                if not (room := room - 1):
                    if state.budget.exceeded(seen, key):
                        break
                    room = state.budget.step
        else:
            if not state.firsts:
                if room < state.budget.step and state.budget.exceeded(seen, key):
                    state.firsts = FirstPlaces(state.spill, seen)
                return
        state.firsts = firsts = state.firsts or FirstPlaces(state.spill, seen)
        keys: list[Any] = []

        def noting_keys() -> Block:
            for key, element in keyed(elements, by, context, settle=True):
                keys.append(key)
                yield element
                if len(keys) >= state.budget.step:
                    firsts.extend(keys)
                    keys.clear()

        state.waiting.extend(noting_keys())
        firsts.extend(keys)

    def finish(self, state: _Seen, context: StepContext) -> Block:
        if state.firsts:
            waiting, reached = iter(state.waiting), 0
            for place in state.firsts.in_order():
                yield next(islice(waiting, place - reached, None))
                reached = place + 1

    def must_replay(self, state: _Seen) -> bool:
        return state.firsts is not None

    def save(self, state: _Seen, context: StepContext) -> Any:
        return state.keys


class UniqueMethods(Fluent[T]):
    def unique(
        self, by: Key[T] | None = None, name: str = "unique", *, memory: str | int = sizes.DEFAULT
    ) -> "Dataset[T]":
        """Keep the first element with each key. Dicts and lists are keys too.

        Once the keys outgrow `memory`, the later elements wait on disk for the input's end.

        >>> dfn.load([{"a": 1}, {"a": 1}, {"a": 2}]).unique().collect()
        [{'a': 1}, {'a': 2}]
        """
        node = Unique(by=key_function("by", by), memory=sizes.in_bytes(memory), name=name)
        return self._then(node)
