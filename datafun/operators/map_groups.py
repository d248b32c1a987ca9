"""`map_groups`: a function of each whole group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count, groupby, islice
from operator import itemgetter
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Everything, Needs
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.errors import RunError
from datafun.operators.map import outputs_of
from datafun.operators.sort import orderable
from datafun.operators.spill.external_sort import Sorter, Spill, check_survives
from datafun.operators.spill.memory import Budget
from datafun.operators.spilling import Spilling
from datafun.operators.stray_field import refusing_stray_field
from datafun.operators.text_order import OrderCheck
from datafun.values.codegen import define
from datafun.values.keys import PLAIN_KEYS, key_names, reading, settled, without_tensors
from datafun.values.records import is_record
from datafun.values.reprs import function_text, shorten

_ALL = Everything("hands whole records to its function")
_NOTHING = object()
_NUMBER = itemgetter(1)
_ELEMENT = itemgetter(2)
_NO_ORDER = "give order_by= values of one type; for None, as in (value is None, value)"


class _GroupedElements:
    """The groups' elements. Groups are numbered as they first appear, and sorted so on disk."""

    def __init__(self, spill: Spill, order_check: OrderCheck) -> None:
        self.spill = spill
        self.order_check = order_check
        #: While they fit, each group's list: a value to order by, its element, and so on.
        self.held: list[list[Any]] = []
        self.held_budget = Budget(spill.memory * 0.7)
        self.is_on_disk = False
        #: Entries are what to sort by, a group's number, an element, and a late group's key.
        self.sorter = spill.sorter(0.7)
        #: Each group's number, by its settled key.
        self.numbers: dict[Any, int] = {}
        #: Each group's key, by its number.
        self.keys: list[Any] = []
        self._budget = Budget(spill.memory * 0.15)
        self._room = self._budget.step
        #: The elements of the groups that came when `numbers` was full, by their keys' hashes.
        self.late: Sorter | None = None
        self._places = count()
        #: Entries for `late`. They are added many at a time, as it measures each addition.
        self._late_buffer: list[Any] = []
        #: The error on its way out of the user's code or an earlier step.
        self.passing: BaseException | None = None

    def flush_late(self) -> None:
        assert self.late
        self.late.extend(self._late_buffer)
        self._late_buffer.clear()

    def number_of(self, key: Any, order: Any, element: Any) -> int | None:
        """Number a key that `numbers` lacks as it is, or give `None` and keep it in `late`."""
        stand_in = settled(key)
        if stand_in in self.numbers:
            return self.numbers[stand_in]
        if stand_in is not key:
            key = without_tensors(key)
        if self.late:
            self._late_buffer.append(
                (hash(stand_in), next(self._places), stand_in, key, order, element)
            )
            if len(self._late_buffer) >= self.held_budget.step:
                self.flush_late()
            return None
        self.numbers[stand_in] = len(self.keys)
        self.keys.append(key)
        if not self.is_on_disk:
            self.held.append([])
        self._room -= 1
        if not self._room:
            if self._budget.exceeded(self.numbers, key):
                check_survives(self.numbers)
                self.late = self.spill.sorter(0.15)
                self._places = count(len(self.keys))
            self._room = self._budget.step
        return len(self.keys) - 1


class _GroupReader:
    """One group's elements, which can be read once, and only until the next group begins."""

    def __init__(self, key: Any, elements: Block) -> None:
        self._key = key
        self._elements = elements
        self._is_taken = self.is_over = False

    def __call__(self) -> Block:
        if self._is_taken:
            raise RunError(
                f"The records of the group {shorten(self._key)} can be read only once. Keep them "
                "with records.collect() or records.cache()."
            )
        self._is_taken = True
        return chain(self._elements, self._end())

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
    checks_text: bool = field(default=True, compare=False)
    #: The step's name, if that may have been meant as a part of the key.
    stray_field: str | None = field(default=None, compare=False)

    @property
    def detail(self) -> str:
        return f"{function_text(self.key)}, {function_text(self.f)}"

    def settings(self) -> dict[str, Any]:
        order = None
        if self.order_by is not None:
            order = key_names(self.order_by) or "a function"
        return {"key": key_names(self.key), "order_by": order}

    def needs(self, wanted: Needs) -> Needs:
        return _ALL

    def start(self, context: StepContext, saved: Any) -> _GroupedElements:
        check = OrderCheck([self.order_by] if self.checks_text else [])
        return _GroupedElements(self.spill(context), check)

    def process(self, elements: Block, state: _GroupedElements, context: StepContext) -> Block:
        elements = refusing_stray_field(elements, self.key, self.stray_field)
        elements = state.order_check.passing(elements)
        try:
            if not state.is_on_disk and not self._fits(elements, state, context):
                self._move_to_disk(state)
            if state.is_on_disk:
                sort_key = "(number, order)" if self.order_by else "number"
                entry = f"yield {sort_key}, number, x"
                state.sorter.extend(self._loop(entry, state, context)(elements))
        except TypeError as error:
            self._explain(error, state, context)
            raise
        yield from ()

    def _fits(self, elements: Block, state: _GroupedElements, context: StepContext) -> bool:
        """Add elements to the groups until they end, or return false once those are too large."""
        add = self._loop("held[number] += order, x", state, context)
        budget = state.held_budget
        while (last := add(islice(elements, budget.step))) is not _NOTHING:
            if budget.exceeded(state.held, last):
                return False
        return True

    def _move_to_disk(self, state: _GroupedElements) -> None:
        state.is_on_disk = True
        while state.held:
            own = state.held.pop()
            number = len(state.held)
            state.sorter.extend(
                ((number, order) if self.order_by else number, number, element)
                for order, element in zip(own[::2], own[1::2], strict=True)
            )

    def _loop(
        self, statement: str, state: _GroupedElements, context: StepContext
    ) -> Callable[[Block], Any]:
        """Generate a loop that runs `statement` for each element, and returns the last one."""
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
            "x, order, find, held = nothing, None, state.numbers.get, state.held",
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
            f"        {statement}",
            "except TypeError as error:",
            "    state.passing = error",
            "    raise",
            "return x",
        ]
        values["nothing"] = _NOTHING
        values |= {"state": state, "context": context, "plain": PLAIN_KEYS, "orderable": orderable}
        return define("elements", body, values)

    def _late_entries(self, late: Sorter) -> Block:
        for _, entries in late.groups():
            numbers: dict[Any, int] = {}
            for _, place, stand_in, key, order, element in entries:
                number = numbers.setdefault(stand_in, place)
                yield (number, order) if self.order_by else number, number, element, key

    def _explain(self, error: TypeError, state: _GroupedElements, context: StepContext) -> None:
        if error is not state.passing:
            context.annotate(error, f", the records cannot be put in order: {_NO_ORDER}")

    def _from_memory(self, state: _GroupedElements) -> Iterator[tuple[Any, Block]]:
        for key, own in zip(state.keys, state.held, strict=True):
            orders = own[::2]
            elements = own[1::2]
            own.clear()
            places = range(len(elements))
            in_order = sorted(places, key=orders.__getitem__) if self.order_by else places
            yield key, map(elements.__getitem__, in_order)

    def _from_disk(self, state: _GroupedElements) -> Iterator[tuple[Any, Block]]:
        if state.late:
            self._move_to_disk(state)
            state.flush_late()
            state.sorter.extend(self._late_entries(state.late))
        for number, group in groupby(state.sorter.sorted(), _NUMBER):
            first = next(group)
            key = state.keys[number] if number < len(state.keys) else first[3]
            yield key, map(_ELEMENT, chain([first], group))  # noqa: B031

    def _in_order(
        self, state: _GroupedElements, context: StepContext
    ) -> Iterator[tuple[Any, Block]]:
        try:
            if state.is_on_disk or state.late:
                yield from self._from_disk(state)
            else:
                yield from self._from_memory(state)
        except TypeError as error:
            self._explain(error, state, context)
            raise

    def finish(self, state: _GroupedElements, context: StepContext) -> Block:
        state.order_check.finish(context)
        for key, elements in self._in_order(state, context):
            reader = _GroupReader(key, elements)
            try:
                result = self.f(key, self.as_dataset(reader))
                yield from result if type(result) is list else _outputs(result)
            except Exception as error:
                context.annotate(error, f" ({self.detail}), in the group {shorten(key)}")
                raise
            reader.is_over = True


def _outputs(result: Any) -> Block:
    if result is None or isinstance(result, str | bytes) or is_record(result):
        raise TypeError(
            f"The function of map_groups must give the items to pass on, not {shorten(result)}. "
            "For one, return it in a list, or yield it."
        )
    return outputs_of(result)
