"""The step that drops the records that earlier runs delivered."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Everything, Needs, union
from datafun.engine.field_use import fields_used
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.errors import DataError
from datafun.incremental.lag import Lag
from datafun.incremental.positions import Kind, Position, is_in_future, plain, position_of
from datafun.incremental.tracker import Tracker
from datafun.incremental.window import Identity, Window, check_comparable
from datafun.values.field_paths import find, replaced
from datafun.values.hashes import canonical, content_hash, digest
from datafun.values.keys import Fields, key_names
from datafun.values.reprs import shorten

#: How many more records are remembered before those that `lag` has left behind are forgotten.
_LEAST_ROOM = 1024


def stored_key(key: Callable[[Any], Any] | None) -> list[str] | str | None:
    """Describe a key function as the state file and checkpoints store it."""
    if key is None:
        return None
    return key_names(key) or "a function"


@dataclass
class _Progress:
    passed: Window = field(default_factory=Window)
    #: How many copies of each record that was delivered have come again.
    repeats: Counter[Identity] = field(default_factory=Counter)
    #: These three follow from `passed.highest`.
    kind: Kind | None = None
    top: Position = None
    lagged: Position = None
    most_seen: int = _LEAST_ROOM


@dataclass(frozen=True, eq=False, kw_only=True)
class NewRecords(Node):
    kind = "Incremental"
    traits = Traits(passes_records=True, drops_records=True)
    by: Callable[[Any], Any]
    key: Callable[[Any], Any] | None
    lag: Lag
    first: Any
    delivered: Window
    #: Of `delivered`: a checkpoint fits only the state that it began from.
    state_hash: str
    tracker: Tracker

    @property
    def listener(self) -> Tracker:
        return self.tracker

    def settings(self) -> dict[str, Any]:
        return {
            "by": key_names(self.by),
            "key": stored_key(self.key),
            "lag": float(self.lag.amount),
            "state and start": digest([self.state_hash, self.first]),
        }

    def needs(self, wanted: Needs) -> Needs:
        if self.key is None:
            return Everything("tells records apart by their content")
        return union(fields_used(self.by), fields_used(self.key), wanted)

    def start(self, context: StepContext, saved: Any) -> _Progress:
        self.tracker.check_open()
        if saved is None:
            self.tracker.check_state()
            if is_in_future(highest := self.delivered.highest):
                raise DataError(
                    f"Incremental's state has a by of {shorten(highest)}, which lies in the "
                    "future, so new records would be dropped as old. Filter such records out "
                    "before the pipe, delete the state file, and give a start= from before that "
                    "record came."
                )
            return _Progress()
        state = _Progress(Window.of(saved["passed"]), Counter(saved["repeats"]))
        if state.passed.highest is not None:
            kind, _ = position_of(state.passed.highest)
            self._rise(state, state.passed.highest, kind, saved["top"])
        return state

    def process(self, elements: Block, state: _Progress, context: StepContext) -> Block:
        for record in elements:
            try:
                is_new = self._admit(record, state)
            except Exception as error:
                context.blame(error, record)
                raise
            if is_new:
                yield record

    def _admit(self, record: Any, state: _Progress) -> bool:
        delivered = self.delivered
        value = self.by(record)
        kind, position = position_of(value)
        if kind != state.kind or kind == "text":
            self._check(value, kind, state)
        if delivered.floor is not None and position < delivered.floor:
            return False
        key = self._key_of(record)
        is_highest = state.top is None or position > state.top
        is_remembered = is_highest or position >= state.lagged
        if not is_remembered and not delivered.seen:
            return True
        identity = position, self.hash_of(record, key)
        if identity in delivered.seen:
            state.repeats[identity] += 1
            if self.key or state.repeats[identity] <= delivered.seen[identity]:
                return False
        if is_highest:
            self._rise(state, value, kind, position)
        if is_remembered:
            self._remember(identity, state)
        return True

    def _check(self, value: Any, kind: Kind, state: _Progress) -> None:
        self.lag.check(kind, value)
        for other in state.passed.highest, self.delivered.highest, self.first:
            if other is not None:
                check_comparable(value, other)
                break
        state.kind = kind

    def _key_of(self, record: Any) -> Any:
        if self.key is None:
            return None
        if (key := self.key(record)) is None:
            raise DataError(
                "key is None, so the record cannot be told from others. Give a key that every "
                "record has, or none, to tell records apart by their content."
            )
        return key

    def hash_of(self, record: Any, key: Any) -> str:
        if self.key:
            return blake2b(canonical(key).encode(), digest_size=12).hexdigest()
        if isinstance(self.by, Fields):  # the position stands for it, in whatever form it comes
            found = find(record, self.by.names[0])
            record = replaced(record, found.steps, None) if found else record
        try:
            text = canonical(_without_nulls(record))
        except TypeError:  # it holds an object of the user's
            return content_hash(record)
        return blake2b(text.encode(), digest_size=12).hexdigest()

    def _rise(self, state: _Progress, value: Any, kind: Kind, position: Position) -> None:
        state.passed.highest = value if type(value) in (str, int) else plain(value)
        state.top = position
        state.lagged = self.lag.before(kind, position)

    def _remember(self, identity: Identity, state: _Progress) -> None:
        passed = state.passed
        passed.seen[identity] = 1 if self.key else passed.seen.get(identity, 0) + 1
        if len(passed.seen) > state.most_seen:
            passed.raise_floor(state.lagged)
            state.most_seen = 2 * len(passed.seen) + _LEAST_ROOM

    def finish(self, state: _Progress, context: StepContext) -> None:
        if state.top is not None:
            state.passed.raise_floor(state.lagged)
        if is_in_future(highest := state.passed.highest):  # as a mistyped year would be
            raise DataError(
                f"Incremental has met a by of {shorten(highest)}, which lies in the future, so "
                "later runs would drop all records before it as old. Filter such records out "
                "before the pipe. If they are real, give by= a function that returns a number."
            )
        context.scope.reading.progress[self] = state.passed.stored()

    def save(self, state: _Progress, context: StepContext) -> Any:
        return {"passed": state.passed.stored(), "top": state.top, "repeats": dict(state.repeats)}


def _without_nulls(value: Any) -> Any:
    """Drop the fields that are `None`, which an old record gains when its source's schema grows."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
