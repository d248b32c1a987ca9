"""`merge(validate=...)`: the keys of a side must not repeat."""

from collections.abc import Iterator
from typing import Any

from datafun.engine.context import StepContext
from datafun.errors import DataError
from datafun.operators.spill.disk_join import usable
from datafun.operators.spill.external_sort import Spill
from datafun.operators.spill.first_places import FirstPlaces
from datafun.operators.spill.memory import Budget
from datafun.values.reprs import shorten

VALIDATIONS = ("1:1", "1:m", "m:1", "m:m")
_SHARE = 0.25


class RepeatCheck:
    """While the keys fit, a repeat raises as it comes. After that, when the side has ended."""

    def __init__(self, side: str, validate: str, spill: Spill) -> None:
        self._side, self._validate, self._spill = side, validate, spill
        self._budget = Budget(spill.memory * _SHARE)
        self._room = self._budget.step
        self._seen: set[Any] = set()
        self._on_disk: FirstPlaces | None = None

    def add(self, given: Any) -> None:
        """A key that can match nothing, such as `None`, may repeat."""
        if (key := usable(given)) is None:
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
            self._on_disk = FirstPlaces(self._spill, self._seen, _SHARE)
        self._room = self._budget.step

    def finish(self, context: StepContext) -> None:
        for key in self._repeated_on_disk():
            context.annotate(error := self._error(key))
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
