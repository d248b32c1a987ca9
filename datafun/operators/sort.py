"""`sort`: stable, and on disk past its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.field_use import fields_used
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.engine.wanted import Needs, union
from datafun.operators.sort_order import PLACE_NULLS, Order, orderable
from datafun.operators.spill.external_sort import Sorter
from datafun.operators.spill.leaders import Leaders
from datafun.operators.spilling import Spilling, warn_of_numerals
from datafun.values.keys import PLAIN_KEYS, identity, key_names
from datafun.values.reprs import function_text

_SECOND = itemgetter(1)
_KEYS_LOOKED_AT = 100
_NO_ORDER = 'give by= keys of one type; for None, nulls="last" or a key like (value is None, value)'


@dataclass
class _Sorting:
    sorter: Sorter
    first_keys: list[Any] = field(default_factory=list)
    #: The error on its way out of the user's code or an earlier step.
    passing: BaseException | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Spilling):
    kind = "Sort"
    traits = Traits(passes_records=True, holds_records=True, buffers=True, delays=True)
    by: Callable[[Any], Any]
    order: Order

    @property
    def detail(self) -> str:
        return "" if self.by is identity else function_text(self.by)

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by), **self.order.settings()}

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.by), wanted)

    def start(self, context: StepContext, saved: Any) -> _Sorting:
        spill, most_taken = self.spill(context), context.demand.most_taken
        if most_taken:
            return _Sorting(Leaders(spill, most_taken, self.order.is_reversed))
        return _Sorting(spill.sorter(reverse=self.order.is_reversed))

    def process(self, elements: Block, state: _Sorting, context: StepContext) -> Block:
        with self._comparing(state, context):
            state.sorter.extend(self._keyed(elements, state, context))
        yield from ()

    def _keyed(self, elements: Block, state: _Sorting, context: StepContext) -> Block:
        by, wanted = self.by, _KEYS_LOOKED_AT - len(state.first_keys)
        arranged = None if self.order.is_plain else self.order.arranged
        try:
            for element in elements:
                try:
                    key = given = by(element)
                    if arranged:
                        key = arranged(key)
                    elif type(key) not in PLAIN_KEYS and (type(key) is not float or key != key):
                        key = orderable(key, PLACE_NULLS)
                except Exception as error:
                    context.blame(error, element)
                    raise
                if wanted:
                    wanted -= 1
                    state.first_keys.append(given)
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
                context.annotate(error, f", the keys cannot be compared: {_NO_ORDER}")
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
