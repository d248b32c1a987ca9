"""The node of `group_by`: a result for each key, in order of first appearance."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Needs, union
from datafun.engine.field_use import fields_used
from datafun.engine.roles import Reducing
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.operators.group_by_measures import (
    Folded,
    GroupState,
    GroupTable,
    ManyNumbers,
    Measures,
    Named,
    no_key,
)
from datafun.operators.spill.external_sort import Sorter, Spill, check_survives
from datafun.operators.spill.first_places import FirstPlaces
from datafun.operators.spill.memory import Budget
from datafun.operators.spilling import Spilling
from datafun.operators.stray_field import refusing_stray_field, stray_fields
from datafun.operators.text_order import OrderCheck
from datafun.values.keys import PLAIN_KEYS, key_names, settled, without_tensors
from datafun.values.reprs import function_text, raised_in
from datafun.values.snapshots import snapshot

_NOTHING = object()
#: Distinct values that a group on disk keeps in a plain set.
_FEW = 1000


class _GroupStates:
    """The groups' states: a table while that fits, and then a sort on disk with all later rows."""

    def __init__(self, spill: Spill, order_check: OrderCheck) -> None:
        self.spill = spill
        self.order_check = order_check
        self.budget = Budget(spill.memory)
        self.places = count()
        self.table: GroupTable = {}
        #: Entries are a hash, a place, the settled key, and a state or else a key with values.
        self.by_hash: Sorter | None = None

    def move_to_disk(self) -> None:
        check_survives(self.table)
        self.by_hash = self.spill.sorter(0.5)
        table = self.table
        self.places = count(len(table))
        self.by_hash.extend(
            (hash(key), len(table), key, group)
            for key, group in (table.popitem() for _ in range(len(table)))
        )
        table.clear()


class _ManyValues:
    """The distinct values for `nunique` in a group whose set would be too large."""

    def __init__(self, spill: Spill, values: set[Any]) -> None:
        self._firsts = FirstPlaces(spill, values, 0.125)
        self._held = values

    def add(self, value: Any) -> None:
        self.update((value,))

    def update(self, values: Any) -> None:
        self._held.update(values)
        if len(self._held) >= _FEW:
            self._firsts.extend(self._held)
            self._held.clear()

    def __len__(self) -> int:
        self._firsts.extend(self._held)
        return sum(1 for _ in self._firsts.unordered())


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupBy(Spilling, Reducing):
    kind = "GroupBy"
    measures: Measures
    checks_text: bool = field(default=True, compare=False)
    #: The step's name, if that may have been meant as a part of the key.
    stray_field: str | None = field(default=None, compare=False)

    @property
    def traits(self) -> Traits:
        # Once it has spilled, a fold of the user's gets its records from disk.
        return Traits(buffers=True, holds_records=isinstance(self.measures, Folded))

    @property
    def detail(self) -> str:
        return "" if self.measures.key is no_key else function_text(self.measures.key)

    @property
    def can_combine(self) -> bool:
        return not isinstance(self.measures, Folded) or self.measures.combine is not None

    def settings(self) -> dict[str, Any]:
        return {"key": key_names(self.measures.key), "results": self.measures.settings()}

    def needs(self, wanted: Needs) -> Needs:
        stray = stray_fields(self.stray_field)
        return union(*map(fields_used, self.measures.readers()), stray)

    def start(self, context: StepContext, saved: Any) -> _GroupStates:
        return _GroupStates(self.spill(context), self._order_check())

    def _order_check(self) -> OrderCheck:
        return OrderCheck(self.measures.ordered_by() if self.checks_text else [])

    def _fail(self, context: StepContext, error: Exception, element: Any) -> None:
        culprit = raised_in(error, [self.measures.key, *self.measures.functions()])
        detail = None if culprit is None else function_text(culprit)
        context.blame(error, element, detail=detail)

    def _fits(
        self, elements: Block, table: GroupTable, budget: Budget, context: StepContext
    ) -> bool:
        """Add elements to a table until they end, or return false once it is too large."""
        code = self.measures.code
        fail = partial(self._fail, context)
        fold = code.fold
        groups = len(table)
        while (last := fold(islice(elements, budget.step), table, fail, _NOTHING)) is not _NOTHING:
            if budget.exceeded(table, last):
                return False
            has_new_keys = len(table) > groups
            fold = code.fold if has_new_keys else code.fold_for_known_keys(table)
            groups = len(table)
        return True

    def _checking_name(self, elements: Block) -> Block:
        return refusing_stray_field(elements, self.measures.given_key, self.stray_field)

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        check = self._order_check()
        elements = check.passing(self._checking_name(elements))
        fitted = False
        while not fitted:
            table: GroupTable = {}
            fitted = self._fits(elements, table, Budget(self.memory / 4), context)
            yield from table.items()
        if check:
            check.take_in()
            yield check

    def process(self, elements: Block, state: _GroupStates, context: StepContext) -> Block:
        if not self.takes_partials:
            elements = state.order_check.passing(self._checking_name(elements))
        elif state.order_check:
            elements = _without_checks(elements, state.order_check)
        if not state.by_hash:
            fits = self._combined if self.takes_partials else self._fits
            if not fits(elements, state.table, state.budget, context):
                state.move_to_disk()
        if state.by_hash:
            pairs = elements if self.takes_partials else self._projected(elements, context)
            state.by_hash.extend((hash(key), next(state.places), key, rest) for key, rest in pairs)
        yield from ()

    def _combined(
        self, partials: Block, table: GroupTable, budget: Budget, context: StepContext
    ) -> bool:
        while chunk := list(islice(partials, budget.step)):
            for key, group in chunk:
                if table.setdefault(key, group) is not group:
                    self._guarded(self.measures.code.combine, context, table[key], group)
            if budget.exceeded(table, chunk[-1]):
                return False
        return True

    def _projected(self, elements: Block, context: StepContext) -> Block:
        project = self.measures.code.project
        for element in elements:
            try:
                row = project(element)
                key = row[0]
                if type(key) not in PLAIN_KEYS and (key := settled(key)) is not row[0]:
                    row = snapshot(without_tensors(row[0])), row[1]
            except Exception as error:
                self._fail(context, error, element)
                raise
            yield key, row

    def _guarded(self, f: Callable[..., Any], context: StepContext, *args: Any) -> Any:
        try:
            return f(*args)
        except Exception as error:
            self._fail(context, error, args[-1])
            raise

    def _from_disk(self, state: _GroupStates, by_hash: Sorter, context: StepContext) -> Block:
        """Yield the place where each group first appeared, and its result."""
        code = self.measures.code
        for _, entries in by_hash.groups():
            places: dict[Any, int] = {}
            groups: GroupTable = {}
            for seen, (_, place, key, rest) in enumerate(entries, 1):
                is_state = type(rest) is list
                if key not in groups:
                    places[key] = place
                    groups[key] = rest if is_state else code.new(rest[0])
                group = groups[key]
                if not is_state:
                    self._add(group, rest[1], context)
                elif group is not rest:
                    self._guarded(code.combine, context, group, rest)
                if is_state or seen % _FEW == 0:
                    self._spill_large_slots(group, state.spill)
            for key, group in groups.items():
                yield places[key], self._guarded(code.result, context, group)

    def _add(self, group: GroupState, values: Any, context: StepContext) -> None:
        try:
            self.measures.code.add(group, values)
        except Exception as error:
            if isinstance(self.measures, Folded):
                values = tuple(map(context.whole, values))
            self._fail(context, error, values)
            raise

    def _spill_large_slots(self, group: GroupState, spill: Spill) -> None:
        if not isinstance(self.measures, Named):
            return
        slots = self.measures.growing_slots
        for slot in slots:
            held = group[slot]
            if type(held) is set and len(held) > _FEW:
                group[slot] = _ManyValues(spill, held)
            elif type(held) is list and len(held) > _FEW:
                group[slot] = ManyNumbers(spill, held, 0.25 / len(slots))

    def finish(self, state: _GroupStates, context: StepContext) -> Block:
        state.order_check.finish(context)
        if state.by_hash:
            in_order = state.spill.sorter(0.5)
            in_order.extend(self._from_disk(state, state.by_hash, context))
            yield from (result for _, result in in_order.sorted())
        else:
            yield from self._from_table(state.table, context)

    def _from_table(self, table: GroupTable, context: StepContext) -> Block:
        result = self.measures.code.result
        if not table and self.measures.key is no_key:
            table = {None: self.measures.code.new(None)}
        for group in table.values():
            try:
                made = result(group)
            except Exception as error:
                self._fail(context, error, group)
                raise
            yield made

    def length(self, before: int | None) -> int | None:
        return 1 if self.measures.key is no_key else None


def _without_checks(partials: Block, check: OrderCheck) -> Block:
    """Pass on the workers' groups, and merge the checks that come among them into `check`."""
    for each in partials:
        if type(each) is OrderCheck:
            check.merge(each)
        else:
            yield each
