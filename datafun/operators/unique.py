"""`unique`: the first or the last element with each key."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Needs, union
from datafun.engine.field_use import fields_used
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.operators.spill.external_sort import Spill, check_survives
from datafun.operators.spill.first_places import FirstPlaces, LastPlaces
from datafun.operators.spill.memory import Budget
from datafun.operators.spilling import Spilling, Streaming, StreamingState, WaitingInput
from datafun.operators.stray_field import refusing_stray_field, stray_fields
from datafun.values.keys import PLAIN_KEYS, identity, key_names, settled
from datafun.values.reprs import function_text
from datafun.values.tape import Tape


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByKey(Spilling):
    by: Callable[[Any], Any]
    #: The step's name, if that may have been meant as a part of the key.
    stray_field: str | None = field(default=None, compare=False)

    @property
    def detail(self) -> str:
        return "" if self.by is identity else function_text(self.by)

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by)}

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.by), stray_fields(self.stray_field), wanted)


class _Seen(StreamingState):
    #: These two are set once it has spilled: the later keys, and their elements.
    firsts: FirstPlaces
    later: Tape

    def __init__(self, spill: Spill, keys: set[Any]) -> None:
        self.spill = spill
        self.keys = keys
        self.budget = Budget(spill.memory)
        #: How many more keys are added before the budget is asked.
        self.room = self.budget.step


@dataclass(frozen=True, eq=False, kw_only=True)
class Unique(_ByKey, Streaming):
    kind = "Unique"
    traits = Traits(passes_records=True, holds_records=True)

    def start(self, context: StepContext, saved: Any) -> _Seen:
        return _Seen(self.spill(context), saved or set())

    def process(self, elements: Block, state: _Seen, context: StepContext) -> Block:
        elements = refusing_stray_field(elements, self.by, self.stray_field)
        if not state.waiting:
            yield from self._in_memory(elements, state, context)
        if state.waiting:
            keyed = state.waiting.taking(_keyed(self.by, elements, context))
            _to_disk(keyed, state.later, state.firsts.extend, state.budget.step)

    def _in_memory(self, elements: Block, state: _Seen, context: StepContext) -> Block:
        """Yield each new key's element, until the elements end or the keys outgrow memory."""
        seen = state.keys
        by = self.by
        room = state.room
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
                    state.firsts = FirstPlaces(state.spill, seen)
                    state.later = state.spill.tape()
                    state.waiting = WaitingInput(state.spill, context)
                    return
                room = state.budget.step
        state.room = room

    def finish(self, state: _Seen, context: StepContext) -> Block:
        if state.waiting:
            yield from _at_places(state.waiting.in_turn(state.later), state.firsts.in_order)

    def must_replay(self, state: _Seen) -> bool:
        return state.waiting is not None

    def save(self, state: _Seen, context: StepContext) -> Any:
        return state.keys


class _Latest:
    """Each key's last element: in a table while that fits, and then with all others on disk."""

    def __init__(self, spill: Spill) -> None:
        self.spill = spill
        self.budget = Budget(spill.memory)
        self.table: dict[Any, Any] = {}
        self.elements: Tape | None = None
        self.places = LastPlaces(spill)


@dataclass(frozen=True, eq=False, kw_only=True)
class UniqueLast(_ByKey):
    kind = "UniqueLast"
    traits = Traits(passes_records=True, holds_records=True, buffers=True, delays=True)

    def start(self, context: StepContext, saved: Any) -> _Latest:
        return _Latest(self.spill(context))

    def process(self, elements: Block, state: _Latest, context: StepContext) -> Block:
        elements = refusing_stray_field(elements, self.by, self.stray_field)
        pairs = _keyed(self.by, elements, context)
        table = state.table
        while state.elements is None and (chunk := list(islice(pairs, state.budget.step))):
            for key, element in chunk:
                table.pop(key, None)
                table[key] = element
            if state.budget.exceeded(table, chunk[-1]):
                check_survives(table)
                state.elements = state.spill.tape()
                state.elements.extend(table.values())
                state.places.extend(table)
                table.clear()
        if state.elements is not None:
            _to_disk(pairs, state.elements, state.places.extend, state.budget.step)
        yield from ()

    def finish(self, state: _Latest, context: StepContext) -> Block:
        if state.elements is None:
            return iter(state.table.values())
        return _at_places(state.elements, state.places.in_order)


def _keyed(by: Callable[[Any], Any], elements: Block, context: StepContext) -> Block:
    for element in elements:
        try:
            key = by(element)
            if type(key) not in PLAIN_KEYS:
                key = settled(key)
        except Exception as error:
            context.blame(error, element)
            raise
        yield key, element


def _to_disk(keyed: Block, tape: Tape, add_keys: Callable[[list[Any]], None], step: int) -> None:
    keys: list[Any] = []

    def noting_keys() -> Block:
        for key, element in keyed:
            keys.append(key)
            yield element
            if len(keys) >= step:
                add_keys(keys)
                keys.clear()

    tape.extend(noting_keys())
    add_keys(keys)


def _at_places(elements: Iterable[Any], find_places: Callable[[], Iterator[int]]) -> Block:
    places = find_places()
    wanted = next(places, None)
    for place, element in enumerate(elements):
        if place == wanted:
            yield element
            wanted = next(places, None)
