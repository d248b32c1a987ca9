"""`unique`: the first element with each key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.engine.wanted import Needs, union
from datafun.operators.spilling import Streaming, StreamingState, WaitingInput
from datafun.operators.stray_field import possible_field, stray_fields, warning_of_field
from datafun.spill import memory as sizes
from datafun.spill.external_sort import Spill, Tape
from datafun.spill.first_places import FirstPlaces
from datafun.spill.memory import Budget
from datafun.util.keys import PLAIN_KEYS, Key, key_function, key_names, settled

if TYPE_CHECKING:
    from datafun.dataset import Dataset


class _Seen(StreamingState):
    #: These two are set once it has spilled: the later keys, and their elements.
    firsts: FirstPlaces
    later: Tape

    def __init__(self, spill: Spill, keys: set[Any]) -> None:
        self.spill, self.keys, self.budget = spill, keys, Budget(spill.memory)
        #: How many more keys it takes before it asks the budget.
        self.room = self.budget.step


@dataclass(frozen=True, eq=False, kw_only=True)
class Unique(Streaming):
    kind = "Unique"
    traits = Traits(passes_records=True, holds_records=True, holds_failures=True)
    by: Callable[[Any], Any]

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by)}

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.by), stray_fields(self.by, self.name, "unique"), wanted)

    def start(self, context: StepContext, saved: Any) -> _Seen:
        return _Seen(self.spill(context), saved or set())

    def process(self, elements: Block, state: _Seen, context: StepContext) -> Block:
        stray = possible_field(self.by, self.name, "unique")
        elements = warning_of_field(elements, self.by, stray, context)
        if not state.waiting:
            yield from self._in_memory(elements, state, context)
        if state.waiting:
            self._to_disk(state.waiting.taking(self._keyed(elements, context)), state)

    def _in_memory(self, elements: Block, state: _Seen, context: StepContext) -> Block:
        """Until the elements end, or the keys outgrow their memory."""
        seen, by, room = state.keys, self.by, state.room
        # `_keyed` written out, as this loop is the one that most runs spend their time in.
        for element in elements:
            try:
                key = by(element)
                if type(key) not in PLAIN_KEYS:
                    key = settled(key)
            except Exception as error:
                context.blame(error, element)
                raise
            if key in seen:
                continue
            seen.add(key)
            yield element
            room -= 1
            if room == 0:
                if state.budget.exceeded(seen, key):
                    state.firsts, state.later = FirstPlaces(state.spill, seen), state.spill.tape()
                    state.waiting = WaitingInput(state.spill, context)
                    return
                room = state.budget.step
        state.room = room

    def _keyed(self, elements: Block, context: StepContext) -> Block:
        by = self.by
        for element in elements:
            try:
                key = by(element)
                if type(key) not in PLAIN_KEYS:
                    key = settled(key)
            except Exception as error:
                context.blame(error, element)
                raise
            yield key, element

    def _to_disk(self, keyed: Block, state: _Seen) -> None:
        keys: list[Any] = []
        most_keys = state.budget.step

        def noting_keys() -> Block:
            for key, element in keyed:
                keys.append(key)
                yield element
                if len(keys) >= most_keys:
                    state.firsts.extend(keys)
                    keys.clear()

        state.later.extend(noting_keys())
        state.firsts.extend(keys)

    def finish(self, state: _Seen, context: StepContext) -> Block:
        if not state.waiting:
            return
        firsts = state.firsts.in_order()
        wanted = next(firsts, None)
        for place, element in enumerate(state.waiting.in_turn(state.later)):
            if place == wanted:
                yield element
                wanted = next(firsts, None)

    def must_replay(self, state: _Seen) -> bool:
        return state.waiting is not None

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
