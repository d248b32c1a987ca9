"""`join`: two datasets' rows by key, as one element in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product, starmap
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.passes import Pass
from datafun.engine.steps import Block, Cursor, Plan, Source
from datafun.errors import DataError
from datafun.operators.key_kinds import KeyKind, kind_of, matchable, may_equal, named
from datafun.values.keys import (
    PLAIN_KEYS,
    by_instant,
    key_function,
    key_names,
    settled,
    without_tensors,
)
from datafun.values.nan import has_nan


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Source):
    kind = "JoinDatasetSource"
    keys: tuple[Callable[[Any], Any], Callable[[Any], Any]]
    type: str
    checks_kinds: bool = field(default=True, compare=False)

    def settings(self) -> dict[str, Any]:
        return {"type": self.type, "keys": list(map(key_names, self.keys))}

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _JoinCursor(self, context, sent=bool(saved))

    def length(self) -> int:
        return 1


def join_keys(key: Any, key_left: Any, key_right: Any) -> tuple[Any, Any]:
    """Make the key functions of the left side and the right side."""
    if key is not None and key_left is None and key_right is None:
        return key_function("key", key), key_function("key", key)
    if key is None and key_left is not None and key_right is not None:
        return key_function("key_left", key_left), key_function("key_right", key_right)
    error_type = TypeError if key is None else ValueError
    raise error_type("join needs either key, or both key_left and key_right")


class _JoinCursor(Cursor):
    def __init__(self, join: Join, context: StepContext, sent: bool) -> None:
        self._join = join
        self._context = context
        self._sent = sent
        #: The first of each set of keys that differ only in which NaN they hold.
        self._nan_keys: dict[Any, Any] = {}

    def blocks(self) -> Iterator[Block]:
        if self._sent:
            return
        how = self._join.type
        first, second = map(self._grouped, self._join.inputs, self._join.keys)
        if self._join.checks_kinds:
            self._check_kinds(first, second)
        if how == "right":
            first, second = second, first
        joined = {key: rows for key, rows in first.items() if how != "inner" or key in second}
        for key, rows in second.items():
            if key in joined or how in ("outer", "full"):
                joined.setdefault(key, []).extend(rows)
        self._sent = True
        yield iter([joined])

    def _grouped(self, plan: Plan, key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
        groups: dict[Any, list[Any]] = {}
        with Pass(plan, self._context.scope) as side:
            for row in side.held_by(self._context.label).elements():
                try:
                    found = key(row)
                    if type(found) not in PLAIN_KEYS:
                        found = self._distinct(found)
                    groups.setdefault(found, []).append(row)
                except Exception as error:
                    self._context.blame(error, row, side.locate())
                    raise
        return groups

    def _distinct(self, key: Any) -> Any:
        if type(key) is tuple and PLAIN_KEYS.issuperset(map(type, key)):
            return key
        key = without_tensors(key)
        if has_nan(key):
            return self._nan_keys.setdefault(settled(key), key)
        return by_instant(key)

    def _check_kinds(self, left: dict[Any, Any], right: dict[Any, Any]) -> None:
        """Raise if the two sides' keys are of kinds that can never be equal."""
        if any(key in right for key in left if matchable(key) is not None):
            return
        lefts = _kinds(left)
        rights = _kinds(right)
        if lefts and rights and not any(starmap(may_equal, product(lefts, rights))):
            raise DataError(
                f"In step {self._context.label!r}, the keys are {named(lefts)} on the left, but "
                f"{named(rights)} on the right, so none can match. Convert one side with types= "
                "or cast, or give functions as key_left= and key_right=."
            )

    def save(self) -> bool:
        return self._sent


def _kinds(keys: Iterable[Any]) -> set[KeyKind]:
    return {kind_of(key) for key in keys if matchable(key) is not None}
