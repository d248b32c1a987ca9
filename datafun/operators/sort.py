"""`sort`: stable, and on disk past its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.engine.wanted import Needs, union
from datafun.errors import DataError
from datafun.operators.spilling import Spilling, warn_of_numerals
from datafun.spill import memory as sizes
from datafun.spill.external_sort import Sorter
from datafun.spill.leaders import Leaders
from datafun.util import arguments
from datafun.util.instants import by_instant
from datafun.util.keys import PLAIN_KEYS, Key, identity, key_function, key_names, tuple_hint
from datafun.util.nan import has_nan
from datafun.util.reprs import function_name, shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

_SECOND = itemgetter(1)
_KEYS_LOOKED_AT = 100


def _orderable(key: Any) -> Any:
    if has_nan(key):
        raise DataError(f"The key {shorten(key)} has no order. Filter out NaN.")
    return by_instant(key)


@dataclass
class _Sorting:
    sorter: Sorter
    first_keys: list[Any] = field(default_factory=list)
    #: The error on its way out of the user's code or an earlier step.
    passing: BaseException | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Spilling):
    kind = "Sort"
    traits = Traits(
        passes_records=True, holds_records=True, buffers=True, keeps_first=True, delays=True
    )
    by: Callable[[Any], Any]
    reverse: bool

    @property
    def detail(self) -> str:
        return "" if self.by is identity else function_name(self.by)

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by), "reverse": self.reverse}

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.by), wanted)

    def start(self, context: StepContext, saved: Any) -> _Sorting:
        spill, most_taken = self.spill(context), context.demand.most_taken
        if most_taken:
            return _Sorting(Leaders(spill, most_taken, self.reverse))
        return _Sorting(spill.sorter(reverse=self.reverse))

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
                    if type(key) not in PLAIN_KEYS and (type(key) is not float or key != key):
                        key = _orderable(key)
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


class SortMethods(Fluent[T]):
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
        reverse = arguments.flag("reverse", reverse, tuple_hint(key, reverse))
        return self._then(Sort(by=key, reverse=reverse, memory=limit, name=name))
