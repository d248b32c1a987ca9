"""`map_groups`: a function of each whole group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, groupby
from operator import itemgetter
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.engine.wanted import Everything, Needs
from datafun.errors import RunError
from datafun.operators.map import outputs_of
from datafun.operators.sort_order import orderable
from datafun.operators.spilling import Spilling, warn_of_numerals
from datafun.operators.stray_field import possible_field, warning_of_field
from datafun.spill.external_sort import Sorter, Spill, check_survives
from datafun.spill.memory import Budget
from datafun.util.codegen import define
from datafun.util.keys import PLAIN_KEYS, key_names, reading, settled
from datafun.util.records import is_record
from datafun.util.reprs import function_name, shorten

_ALL = Everything("hands whole records to its function")
_ORDERS_LOOKED_AT = 100
_NUMBER, _ELEMENT = itemgetter(1), itemgetter(2)
_NO_ORDER = "give order_by= values of one type; for None, as in (value is None, value)"


class _Groups:
    """Each group has a number that goes by its first place, and all is sorted by that."""

    def __init__(self, spill: Spill) -> None:
        self.spill = spill
        #: Entries are what to sort by, a group's number, an element, and a late group's key.
        self.sorter = spill.sorter(0.7)
        #: By its settled key, each group's number; and by that, its key.
        self.numbers: dict[Any, int] = {}
        self.keys: list[Any] = []
        self._budget = Budget(spill.memory * 0.15)
        self._room = self._budget.step
        #: The elements of the groups that came when `numbers` was full, by their keys' hashes.
        self.late: Sorter | None = None
        self._places = count()
        self.first_orders: list[Any] = []
        #: The error on its way out of the user's code or an earlier step.
        self.passing: BaseException | None = None

    def number_of(self, key: Any, order: Any, element: Any) -> int | None:
        """For a key that `numbers` lacks as it stands. `None` if the element has been put by."""
        stand_in = settled(key)
        if stand_in in self.numbers:
            return self.numbers[stand_in]
        if self.late:
            self.late.extend([(hash(stand_in), next(self._places), stand_in, key, order, element)])
            return None
        self.numbers[stand_in] = len(self.keys)
        self.keys.append(key)
        if len(self.first_orders) < _ORDERS_LOOKED_AT:
            self.first_orders.append(order)
        self._room -= 1
        if not self._room:
            if self._budget.exceeded(self.numbers, key):
                check_survives(self.numbers)
                self.late, self._places = self.spill.sorter(0.15), count(len(self.keys))
            self._room = self._budget.step
        return len(self.keys) - 1


class _Turn:
    """One group's elements. After its turn they are gone, and reading on must not seem to end."""

    def __init__(self, key: Any, entries: Iterator[Any]) -> None:
        self._key, self._entries = key, entries
        self._is_taken = self.is_over = False

    def __call__(self) -> Block:
        if self._is_taken:
            raise RunError(
                f"The records of the group {shorten(self._key)} can be read only once. Keep them "
                "with records.collect() or records.cache()."
            )
        self._is_taken = True
        return chain(map(_ELEMENT, self._entries), self._end())

    def _end(self) -> Block:
        if self.is_over:
            raise RunError(
                f"The records of the group {shorten(self._key)} are read after the next group has "
                "begun. Read them in the function, as with records.collect()."
            )
        yield from ()


@dataclass(frozen=True, eq=False, kw_only=True)
class MapGroups(Spilling):
    kind = "MapGroups"
    traits = Traits(buffers=True, delays=True, may_reuse_elements=True)
    key: Callable[[Any], Any]
    f: Callable[[Any, Any], Any]
    order_by: Callable[[Any], Any] | None
    #: Makes a dataset of a function that gives its elements once.
    as_dataset: Callable[[Callable[[], Block]], Any]

    @property
    def detail(self) -> str:
        return f"{function_name(self.key)}, {function_name(self.f)}"

    def settings(self) -> dict[str, Any]:
        order = self.order_by and (key_names(self.order_by) or "a function")
        return {"key": key_names(self.key), "order_by": order}

    def needs(self, wanted: Needs) -> Needs:
        return _ALL

    def start(self, context: StepContext, saved: Any) -> _Groups:
        return _Groups(self.spill(context))

    def process(self, elements: Block, state: _Groups, context: StepContext) -> Block:
        stray = possible_field(self.key, self.name, "group_by")
        elements = warning_of_field(elements, self.key, stray, context)
        try:
            state.sorter.extend(self._entries(state, context)(elements))
        except TypeError as error:
            self._explain(error, state, context)
            raise
        yield from ()

    def _entries(self, state: _Groups, context: StepContext) -> Callable[[Block], Block]:
        """The loop is generated, to keep up with one written by hand."""
        lines, values = reading(self.key, "key", "x", "key_f")
        if self.order_by:
            read_order, named = reading(self.order_by, "order", "x", "order_f")
            values |= named
            lines += read_order
            lines += [
                "if type(order) not in plain and (type(order) is not float or order != order):",
                "    order = orderable(order, 'Filter out NaN.')",
            ]
        body = [
            "order, find = None, state.numbers.get",
            "try:",
            "    for x in elements:",
            "        try:",
            *(f"            {line}" for line in lines),
            "            try: number = find(key)",
            "            except TypeError: number = None",
            "            if number is None and (number := state.number_of(key, order, x)) is None:",
            "                continue",
            "        except Exception as error:",
            "            context.blame(error, x)",
            "            raise",
            f"        yield {'(number, order)' if self.order_by else 'number'}, number, x",
            "except TypeError as error:",
            "    state.passing = error",
            "    raise",
        ]
        values |= {"state": state, "context": context, "plain": PLAIN_KEYS, "orderable": orderable}
        return define("elements", body, values)

    def _late_entries(self, late: Sorter) -> Block:
        for _, entries in late.groups():
            numbers: dict[Any, int] = {}
            for _, place, stand_in, key, order, element in entries:
                number = numbers.setdefault(stand_in, place)
                yield (number, order) if self.order_by else number, number, element, key

    def _explain(self, error: TypeError, state: _Groups, context: StepContext) -> None:
        if error is not state.passing:
            context.annotate(error, f", the records cannot be put in order: {_NO_ORDER}")

    def finish(self, state: _Groups, context: StepContext) -> Block:
        warn_of_numerals(state.first_orders, context)
        try:
            if state.late:
                state.sorter.extend(self._late_entries(state.late))
            entries = state.sorter.sorted()
        except TypeError as error:
            self._explain(error, state, context)
            raise
        for number, group in groupby(entries, _NUMBER):
            first = next(group)
            key = state.keys[number] if number < len(state.keys) else first[3]
            turn = _Turn(key, chain([first], group))  # noqa: B031
            try:
                result = self.f(key, self.as_dataset(turn))
                yield from result if type(result) is list else _outputs(result)
            except Exception as error:
                context.annotate(error, f" ({self.detail}), in the group {shorten(key)}")
                raise
            turn.is_over = True


def _outputs(result: Any) -> Block:
    if result is None or isinstance(result, str | bytes) or is_record(result):
        raise TypeError(
            f"The function of map_groups must give the items to pass on, not {shorten(result)}. "
            "For one, return it in a list, or yield it."
        )
    return outputs_of(result)
