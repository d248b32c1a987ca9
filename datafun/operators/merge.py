"""`merge`: joined rows, in the left side's order."""

import gc
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.passes import Pass
from datafun.engine.steps import Block, Plan
from datafun.errors import DataError
from datafun.operators.key_kinds import (
    KeyKind,
    is_text_against_numbers,
    kind_of,
    kind_of_type,
    matchable,
    may_equal,
    named,
)
from datafun.operators.spill.disk_join import DiskMatcher, Row
from datafun.operators.spill.external_sort import Spill
from datafun.operators.spill.first_places import FirstPlaces
from datafun.operators.spill.memory import Budget, in_bytes
from datafun.operators.spilling import USE_TYPES, Streaming, StreamingState, WaitingInput
from datafun.values import arguments
from datafun.values.codegen import define
from datafun.values.field_paths import NOT_THERE, fields_of, is_path
from datafun.values.keys import PLAIN_KEYS, Fields, key_function, key_names, reading, tuple_hint
from datafun.values.records import as_record
from datafun.values.reprs import function_text, shorten
from datafun.values.snapshots import are_flat, snapshot

_VALIDATIONS = ("1:1", "1:m", "m:1", "m:m")
_CHECKS_SHARE = 0.25


class _RepeatCheck:
    """The check of `validate=` that one side's keys do not repeat.

    While the keys fit in memory, a repeat raises as it comes. After that it raises at the side's
    end.
    """

    def __init__(self, side: str, validate: str, spill: Spill, blanks_match: bool) -> None:
        self._blanks_match = blanks_match
        self._side = side
        self._validate = validate
        self._spill = spill
        self._budget = Budget(spill.memory * _CHECKS_SHARE)
        self._room = self._budget.step
        self._seen: set[Any] = set()
        self._on_disk: FirstPlaces | None = None

    def add(self, given: Any) -> None:
        """A key that can match nothing, such as `None`, may repeat."""
        if (key := matchable(given, self._blanks_match)) is None:
            return
        if key in self._seen:
            raise self._error(given)
        self._seen.add(key)
        self._room -= 1
        if self._room:
            return
        if self._on_disk:
            self._on_disk.extend(self._seen)
            self._seen.clear()
        elif self._budget.exceeded(self._seen, key):
            self._on_disk = FirstPlaces(self._spill, self._seen, _CHECKS_SHARE)
        self._room = self._budget.step

    def finish(self, context: StepContext) -> None:
        for key in self._repeated_on_disk():
            error = self._error(key)
            context.annotate(error)
            raise error
        self._seen.clear()

    def _repeated_on_disk(self) -> Iterator[Any]:
        if self._on_disk:
            self._on_disk.extend(self._seen)
            yield from self._on_disk.repeated()

    def _error(self, key: Any) -> DataError:
        return DataError(
            f"The key {shorten(key)} is on the {self._side} side more than once, against "
            f"validate={self._validate!r}. Keep one row with unique, or merge on more fields."
        )


_HOWS = ("inner", "left", "right", "outer", "semi", "anti")
_NO_FIELDS: Row = {}


class _Sides(StreamingState):
    """The right side's rows by key, and what is known of both sides' fields."""

    probe: Callable[[Block], Block]

    def __init__(self, spill: Spill, saved: Any, validate: str, blanks_match: bool) -> None:
        self.spill = spill
        self.is_built = False
        on_left, _, on_right = validate.partition(":")
        check = partial(_RepeatCheck, validate=validate, spill=spill, blanks_match=blanks_match)
        self.left_check = check("left") if on_left == "1" else None
        self.right_check = check("right") if on_right == "1" else None
        saved = saved or {"was_built": False, "left": None, "rest": []}
        #: An earlier run has read the right side, and reported its failures.
        self.was_built: bool = saved["was_built"]
        #: The left row that has several matches, and those of them that are still to come.
        self.left: Any = saved["left"]
        self.rest: Iterator[Row] = iter(saved["rest"])
        #: A key's one row, or a list of several.
        self.table: dict[Any, Any] = {}
        #: Each right row with its key, if the unmatched ones are wanted.
        self.in_order: list[tuple[Any, Row]] = []
        self.matched: set[Any] = set()
        self.disk: DiskMatcher | None = None
        self.left_fields: Row = {}
        self.right_fields: Row = {}
        #: No right row holds a dict or a list, of which each joined row needs its own.
        self.is_right_flat = True
        self.right_kinds: set[KeyKind] = set()
        self.left_kinds: set[KeyKind] = set()
        #: Plain types of left key that need no more checks.
        self.checked_types: set[type] = set()
        #: What to raise at the end, unless a left key turns out to be of a kind that can match.
        self.mismatch: str | None = saved.get("mismatch")
        self.can_match = self.was_built and not self.mismatch


@dataclass(frozen=True, eq=False, kw_only=True)
class Merge(Streaming):
    kind = "Merge"
    left_key: Callable[[Any], Any]
    right_key: Callable[[Any], Any]
    how: str
    suffix: str
    validate: str
    blanks_match: bool = False

    @classmethod
    def of(
        cls,
        right: Plan,
        keys: tuple[Any, Any],
        how: str,
        suffix: str,
        validate: str | None,
        memory: str | int,
        name: str,
    ) -> Self:
        left_key, right_key = keys
        if not isinstance(suffix, str) or not suffix:
            raise ValueError(f'suffix must be text such as "_right", not {shorten(suffix)}')
        if how not in _HOWS:
            choices = arguments.nearest(how, _HOWS)
            raise ValueError(f"how cannot be {shorten(how)}. {choices} {tuple_hint(left_key, how)}")
        return cls(
            inputs=(right,),
            left_key=left_key,
            right_key=right_key,
            how=how,
            suffix=suffix,
            validate=arguments.one_of("validate", validate or "m:m", _VALIDATIONS),
            memory=in_bytes(memory),
            name=name,
        )

    @property
    def detail(self) -> str:
        return f"{function_text(self.left_key)}, {self.how}"

    def settings(self) -> dict[str, Any]:
        keys = {"left_on": key_names(self.left_key), "right_on": key_names(self.right_key)}
        checks = {} if self.validate == "m:m" else {"validate": self.validate}
        return {**keys, "how": self.how, "suffix": self.suffix, **checks}

    @property
    def _shared(self) -> list[str]:
        """The key fields that have the same name on both sides, which a joined row has once."""
        pairs = zip(key_names(self.left_key) or (), key_names(self.right_key) or (), strict=False)
        return [left for left, right in pairs if left == right]

    @property
    def _keeps_right(self) -> bool:
        return self.how in ("right", "outer")

    def start(self, context: StepContext, saved: Any) -> _Sides:
        return _Sides(self.spill(context), saved, self.validate, self.blanks_match)

    def must_replay(self, state: _Sides) -> bool:
        """Tell whether a resumed run cannot just read the right side again and seek the left."""
        is_random = any(step.traits.is_random for step in self.inputs[0].walk())
        return bool(self._keeps_right or state.disk or state.left_check or is_random)

    def save(self, state: _Sides, context: StepContext) -> Any:
        rest = list(copy(state.rest))
        was_built = state.was_built or state.is_built
        saved = {"was_built": was_built, "left": state.left if rest else None, "rest": rest}
        if state.mismatch and not state.can_match:
            saved["mismatch"] = state.mismatch
        return saved

    def _right_rows(
        self, side: Pass, keys: list[Any], sides: _Sides, context: StepContext
    ) -> Block:
        """Yield the right rows, and add their keys to `keys`. Pairs would cost more to collect."""
        get = _reader(self.right_key)
        only_keys = self.how in ("semi", "anti")
        check = sides.right_check
        for row in side.held_by(context.label).elements():
            try:
                try:
                    key = get(row)
                except NOT_THERE:
                    key = _read_slowly(self.right_key, row)
                if check:
                    check.add(key)
                if type(key) not in PLAIN_KEYS or not key:
                    given = key
                    key = matchable(key, self.blanks_match)
                    if key is not None:
                        sides.right_kinds.add(kind_of(given))
                if only_keys:
                    row = _NO_FIELDS
                elif type(row) is not dict:
                    row = fields_of(row)
            except Exception as error:
                context.blame(error, row, side.locate())
                raise
            keys.append(key)
            yield row

    def _build(self, sides: _Sides, context: StepContext) -> None:
        sides.is_built = True
        budget = Budget(self.memory)
        table = sides.table
        keys: list[Any] = []
        scope = context.scope
        if sides.was_built:
            scope = replace(scope, report=_ignore, counter=None)
        with Pass(self.inputs[0], scope) as side:
            rows = self._right_rows(side, keys, sides, context)
            while chunk := list(islice(rows, budget.step)):
                sides.right_kinds.update(map(kind_of_type, set(map(type, keys)) & PLAIN_KEYS))
                if (
                    self.how in ("left", "outer")
                    and set().union(*chunk) - sides.right_fields.keys()
                ):
                    sides.right_fields |= dict.fromkeys(chain.from_iterable(chunk))
                sides.is_right_flat = sides.is_right_flat and are_flat(chunk)
                if sides.disk:
                    sides.disk.add_right(zip(keys, chunk, strict=True))
                else:
                    _index(table, keys, chunk)
                    if self._keeps_right:
                        sides.in_order += zip(keys, chunk, strict=True)
                    if budget.exceeded(table, (keys[-1], chunk[-1])):
                        self._move_to_disk(sides)
                keys.clear()
        if sides.right_check:
            sides.right_check.finish(context)
        table.pop(None, None)
        if sides.disk:
            sides.waiting = WaitingInput(sides.spill, context)
        for name in self._shared:
            sides.right_fields.pop(name, None)

    def _move_to_disk(self, sides: _Sides) -> None:
        only_keys = self.how in ("semi", "anti")
        sides.disk = DiskMatcher(sides.spill, sides.table, self._keeps_right, only_keys)
        pairs = sides.in_order or [
            (key, row)
            for key, rows in sides.table.items()
            for row in (rows if type(rows) is list else [rows])
        ]
        sides.table.clear()
        pairs.reverse()
        sides.disk.add_right(pairs.pop() for _ in range(len(pairs)))

    def _checked_left_key(self, key: Any, sides: _Sides) -> Any:
        """Check a left key that no right key equals as it stands, and make it fit for a table."""
        fit = matchable(key, self.blanks_match)
        if fit is not None and (kind := kind_of(key)) not in sides.left_kinds:
            _check_kind(key, kind, sides)
            sides.left_kinds.add(kind)
        if fit is not None and type(key) in PLAIN_KEYS:
            sides.checked_types.add(type(key))
        return fit

    def process(self, elements: Block, state: _Sides, context: StepContext) -> Block:
        if self._keeps_right:
            elements = self._noting_fields(elements, state.left_fields)
        return chain.from_iterable(self._blocks(elements, state, context))

    def _blocks(self, elements: Block, sides: _Sides, context: StepContext) -> Iterator[Block]:
        if not sides.is_built:
            yield self._rest_of_left_row(sides, context)
            self._build(sides, context)
            sides.probe = self._probe(sides, context)
        if sides.disk and sides.waiting:
            sides.disk.add_left(sides.waiting.taking(self._left_keys(elements, sides, context)))
        else:
            yield sides.probe(elements)

    def _rest_of_left_row(self, sides: _Sides, context: StepContext) -> Block:
        """Yield the matches of the row that a checkpoint was taken in the middle of."""
        try:
            for right in sides.rest:
                yield snapshot(self._joined(sides.left, right, self._shared))
        except Exception as error:
            context.blame(error, sides.left)
            raise

    @staticmethod
    def _noting_fields(rows: Block, fields: Row) -> Block:
        for row in rows:
            record = row if isinstance(row, dict) else as_record(row)
            if record and not record.keys() <= fields.keys():
                fields |= dict.fromkeys(record)
            yield row

    def _left_keys(self, rows: Block, sides: _Sides, context: StepContext) -> Block:
        get = self.left_key
        checked = sides.checked_types
        for row in rows:
            try:
                key = get(row)
                if sides.left_check:
                    sides.left_check.add(key)
                if type(key) not in checked:
                    key = self._checked_left_key(key, sides)
            except Exception as error:
                context.blame(error, row)
                raise
            yield key, row

    def _probe(self, sides: _Sides, context: StepContext) -> Callable[[Block], Block]:
        """Generate the loop over left rows, so that it keeps up with one written by hand."""
        shared = self._shared
        read_key, of_key = reading(self.left_key, "key", "left", "get")
        join = [
            "try: row = {**left, **right}",
            "except TypeError: row = joined(left, right, shared)",
            "else:",
            f"    if len(row) + {len(shared)} != len(left) + len(right):",
            "        row = joined(left, right, shared)",
            *(f"    row[k{at}] = left[k{at}]" for at in range(len(shared))),
        ]
        if any(map(is_path, shared)):  # the rows may have no such field of their own
            join = ["row = joined(left, right, shared)"]
        unmatched = "yield joined(left, absent, ())"
        on_miss = {"left": unmatched, "outer": unmatched, "anti": "yield left"}
        give = [*([] if sides.is_right_flat else ["right = snapshot(right)"]), *join, "yield row"]
        on_match = [
            *(["matched(key)"] if self._keeps_right else []),
            "if type(matches) is list:",
            "    sides.left = left",
            "    sides.rest = matches = iter(matches)",
            # The collector tracks any dict that holds a dict or a list, and asking it is quick.
            "    if type(left) is not dict or (is_tracked(left) and not are_flat([left])):",
            "        for right in matches: yield snapshot(joined(left, right, shared))",
            "        continue",
            "    for right in matches:",
            *(f"        {line}" for line in give),
            "else:",
            "    right = matches",
            *(f"    {line}" for line in give),
        ]
        if self.how == "semi":
            on_match = ["yield left"]
        elif self.how == "anti":
            on_match = ["pass"]
        body = [
            "for left in rows:",
            "    try:",
            *(f"        {line}" for line in read_key),
            *(["        sides.left_check.add(key)"] if sides.left_check else []),
            "        try: matches = find(key)",
            "        except TypeError: matches = None",
            "        if matches is None and (",
            "            type(key) in checked or (matches := find(key := unfound(key))) is None",
            "        ):",
            f"            {on_miss.get(self.how, 'pass')}",
            "            continue",
            "        sides.can_match = True",
            *(f"        {line}" for line in on_match),
            "    except Exception as error:",
            "        context.blame(error, left)",
            "        raise",
        ]
        values = {
            **{f"k{at}": name for at, name in enumerate(shared)},
            **of_key,
            "sides": sides,
            "find": sides.table.get,
            "checked": sides.checked_types,
            "unfound": partial(self._checked_left_key, sides=sides),
            "matched": sides.matched.add,
            "joined": self._joined,
            "snapshot": snapshot,
            "is_tracked": gc.is_tracked,
            "are_flat": are_flat,
            "absent": sides.right_fields,
            "shared": shared,
            "context": context,
        }
        return define("rows", body, values)

    def _joined(self, left: Any, right: Row, shared: list[str]) -> Row:
        row = fields_of(left)
        keys = {name: row[name] for name in shared if name in row}
        names = _names_beside(tuple(row), tuple(right), tuple(shared), self.suffix)
        row.update(zip(names, right.values(), strict=True))
        row.update(keys)
        return row

    def _outputs(self, left: Any, matches: Iterable[Row], shared: list[str], absent: Row) -> Block:
        if self.how in ("semi", "anti"):
            has_match = any(True for _ in matches)
            if has_match == (self.how == "semi"):
                yield left
            return
        right = None
        for right in matches:
            row = self._joined(left, right, shared)
            yield row if are_flat([row]) else snapshot(row)
        if right is None and self.how in ("left", "outer"):
            yield self._joined(left, absent, [])

    def finish(self, state: _Sides, context: StepContext) -> Block:
        if not state.is_built and not state.was_built:
            self._build(state, context)
        if state.left_check:
            state.left_check.finish(context)
        unmatched: Iterable[Row] = (row for key, row in state.in_order if key not in state.matched)
        shared = self._shared
        if state.disk and state.waiting:
            for left, matches in state.waiting.in_turn(state.disk.matches()):
                try:
                    yield from self._outputs(left, matches, shared, state.right_fields)
                except Exception as error:
                    context.blame(error, left)
                    raise
            unmatched = state.disk.unmatched()
        if state.mismatch and not state.can_match:
            mismatch = DataError(state.mismatch)
            context.annotate(mismatch)
            raise mismatch
        for right in unmatched:
            keys = {name: right[name] for name in shared if name in right}
            yield self._joined(state.left_fields | keys, right, shared)


def merge_keys(on: Any, left_on: Any, right_on: Any) -> tuple[Any, Any]:
    """Make the key functions of the left side and the right side."""
    if on is not None and left_on is None and right_on is None:
        key = key_function("on", on)
        return key, key
    if on is not None or left_on is None or right_on is None:
        error_type = TypeError if on is None else ValueError
        raise error_type("merge needs either on, or both left_on and right_on")
    left = key_function("left_on", left_on)
    right = key_function("right_on", right_on)
    are_fields = isinstance(left, Fields) and isinstance(right, Fields)
    if are_fields and len(key_names(left) or ()) != len(key_names(right) or ()):
        raise ValueError("left_on and right_on must name the same number of fields")
    return left, right


@lru_cache(maxsize=64)
def _names_beside(
    left: tuple[str, ...], right: tuple[str, ...], shared: tuple[str, ...], suffix: str
) -> list[str]:
    """Give the names that a right row's fields have in the result."""
    clashing = set(left).intersection(right).difference(shared)
    taken = {*left, *right}
    for name in right:
        if name in clashing and f"{name}{suffix}" in taken:
            raise DataError(
                f"Both {name!r} and {f'{name}{suffix}'!r} are taken. Give another suffix=."
            )
    return [f"{name}{suffix}" if name in clashing else name for name in right]


def _check_kind(key: Any, kind: KeyKind, sides: _Sides) -> None:
    rights = sides.right_kinds
    if not rights or any(may_equal(kind, right) for right in rights):
        sides.can_match = True
        return
    problem = (
        f"The keys are {named([kind])} on the left, such as {shorten(key)}, but "
        f"{named(rights)} on the right, so none can match."
    )
    if any(is_text_against_numbers(kind, right) for right in rights):
        raise DataError(f"{problem} {USE_TYPES}")
    # It may be an odd key in a mixed column, such as "n/a" among dates. Only the end will tell.
    remedy = "Convert one side with types= or map, or give functions as left_on= and right_on=."
    sides.mismatch = sides.mismatch or f"{problem} {remedy}"


def _ignore(failure: Failure) -> None:
    pass


def _index(table: dict[Any, Any], keys: list[Any], rows: list[Row]) -> None:
    for key, row in zip(keys, rows, strict=True):
        if key not in table:
            table[key] = row
        elif type(table[key]) is list:
            table[key].append(row)
        else:
            table[key] = [table[key], row]


def _reader(key: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return key.get if isinstance(key, Fields) and not key.has_paths else key


def _read_slowly(key: Callable[[Any], Any], row: Any) -> Any:
    """Read a key that `_reader` failed on, or raise that error if a user's function failed."""
    if not isinstance(key, Fields):
        raise
    return key(row)
