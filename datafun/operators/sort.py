"""`sort`: stable, and on disk past its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.demand import Needs, union
from datafun.engine.field_use import fields_used
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.errors import DataError
from datafun.operators.spill.external_sort import Sorter
from datafun.operators.spill.top_sorter import TopSorter
from datafun.operators.spilling import Spilling
from datafun.operators.text_order import OrderCheck
from datafun.values import arguments
from datafun.values.keys import PLAIN_KEYS, by_instant, identity, key_names, tuple_hint
from datafun.values.nan import has_nan, is_nan
from datafun.values.reprs import function_text, shorten

PLACE_NULLS = 'Filter out NaN, or place it with nulls="last".'
_NEGATED = frozenset({int, float, bool})
_NEVER_NULL = frozenset({int, str, bool, bytes})


def orderable(key: Any, remedy: str) -> Any:
    if has_nan(key):
        raise DataError(f"The key {shorten(key)} has no order. {remedy}")
    return by_instant(key)


class _Descending:
    """A value that sorts in reverse. It may meet a plain number, which is negated instead."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> Any:
        return self.value == (other.value if type(other) is _Descending else -other)

    def __lt__(self, other: Any) -> Any:
        return (other.value if type(other) is _Descending else -other) < self.value

    def __gt__(self, other: Any) -> Any:
        return self.value < (other.value if type(other) is _Descending else -other)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Descending, (self.value,)


@dataclass(frozen=True)
class Order:
    #: One direction for the whole key, or one for each part.
    reverse: bool | tuple[bool, ...]
    nulls: str | None

    @classmethod
    def checked(cls, key: object, reverse: Any, nulls: str | None) -> Self:
        if nulls is not None:
            arguments.one_of("nulls", nulls, ("first", "last"))
        if not isinstance(reverse, tuple | list):
            return cls(arguments.flag("reverse", reverse, tuple_hint(key, reverse)), nulls)
        flags = tuple(arguments.flag("Each item of reverse", flag) for flag in reverse)
        names = key_names(key)
        if not flags or (names and len(names) != len(flags)):
            raise ValueError(
                f"reverse must be True, False, or one of them for each part of the key, not {flags}"
            )
        return cls(flags if len(set(flags)) > 1 else flags[0], nulls)

    @property
    def is_plain(self) -> bool:
        """Whether keys are compared as they are."""
        return self.nulls is None and isinstance(self.reverse, bool)

    @property
    def is_reversed(self) -> bool:
        """Whether what `arranged` gives is sorted from the greatest."""
        return self.reverse is True

    def settings(self) -> dict[str, Any]:
        reverse = self.reverse if isinstance(self.reverse, bool) else list(self.reverse)
        settings: dict[str, Any] = {"reverse": reverse}
        if self.nulls:
            settings["nulls"] = self.nulls
        return settings

    def arranged(self, key: Any) -> tuple[Any, ...]:
        parts = key if isinstance(key, tuple | list) else (key,)
        flags = self.reverse if isinstance(self.reverse, tuple) else (False,) * len(parts)
        if len(flags) != len(parts):
            raise DataError(
                f"reverse has {len(flags)} directions, but the key is {shorten(key)}. Give it a "
                "part for each."
            )
        arranged: list[Any] = []
        for part, is_descending in zip(parts, flags, strict=False):
            if type(part) not in _NEVER_NULL:
                if self.nulls and (part is None or is_nan(part)):
                    # Each part has a rank before it, which is 0 for all but the nulls.
                    is_greatest = (self.nulls == "last") != self.is_reversed
                    arranged += (1, 0) if is_greatest else (-1, 0)
                    continue
                part = orderable(part, PLACE_NULLS)
            if is_descending:
                part = -part if type(part) in _NEGATED else _Descending(part)
            arranged += (0, part) if self.nulls else (part,)
        return tuple(arranged)


_SECOND = itemgetter(1)
_NO_ORDER = 'give by= keys of one type; for None, nulls="last" or a key like (value is None, value)'


@dataclass
class _Sorting:
    sorter: Sorter
    order_check: OrderCheck
    #: The error on its way out of the user's code or an earlier step.
    passing: BaseException | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Spilling):
    kind = "Sort"
    traits = Traits(passes_records=True, holds_records=True, buffers=True, delays=True)
    by: Callable[[Any], Any]
    order: Order
    checks_text: bool = field(default=True, compare=False)

    @property
    def detail(self) -> str:
        return "" if self.by is identity else function_text(self.by)

    def settings(self) -> dict[str, Any]:
        return {"by": key_names(self.by), **self.order.settings()}

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.by), wanted)

    def start(self, context: StepContext, saved: Any) -> _Sorting:
        spill = self.spill(context)
        most_taken = context.demand.most_taken
        check = OrderCheck([self.by] if self.checks_text else [])
        if most_taken:
            return _Sorting(TopSorter(spill, most_taken, self.order.is_reversed), check)
        return _Sorting(spill.sorter(reverse=self.order.is_reversed), check)

    def process(self, elements: Block, state: _Sorting, context: StepContext) -> Block:
        elements = state.order_check.passing(elements)
        with self._comparing(state, context):
            state.sorter.extend(self._keyed(elements, state, context))
        yield from ()

    def _keyed(self, elements: Block, state: _Sorting, context: StepContext) -> Block:
        by = self.by
        arranged = None if self.order.is_plain else self.order.arranged
        try:
            for element in elements:
                try:
                    key = by(element)
                    if arranged:
                        key = arranged(key)
                    elif type(key) not in PLAIN_KEYS and (type(key) is not float or key != key):
                        key = orderable(key, PLACE_NULLS)
                except Exception as error:
                    context.blame(error, element)
                    raise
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
        state.order_check.finish(context)
        with self._comparing(state, context):
            yield from map(_SECOND, state.sorter.sorted())

    def length(self, before: int | None) -> int | None:
        return before
