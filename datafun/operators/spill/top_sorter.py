"""A sort of which only the first few entries will be taken."""

from collections.abc import Hashable, Iterable, Iterator
from datetime import date, datetime
from itertools import islice
from typing import Any

from datafun.operators.spill.external_sort import FIRST, Sorter, Spill
from datafun.operators.spill.memory import Budget

_LEAST_BETWEEN_TRIMS = 1000
#: Any two values of one kind can be compared.
_KINDS = {int: "number", float: "number", bool: "number", str: "str", bytes: "bytes", date: "date"}


class TopSorter(Sorter):
    """A sort that drops the entries which cannot be among the first `count`.

    Once the keys are not all of one kind it is a full sort, which fails if they cannot be compared.
    """

    def __init__(self, spill: Spill, count: int, reverse: bool) -> None:
        super().__init__(spill, Budget(spill.memory), reverse)
        self._count = count
        self._is_trimming = True
        #: Whether a later tuple can be compared with all others depends on these too.
        self._dropped_tuples = spill.sorter(1 / 16)

    def extend(self, entries: Iterable[tuple[Any, ...]]) -> None:
        entries = iter(entries)
        held = self._held
        while self._is_trimming:
            before = len(held)
            held += islice(entries, self._budget.step)
            if len(held) == before:
                return
            is_full = self._budget.exceeded(held, held[-1])
            if is_full and len(held) < 2 * self._count:  # even the first `count` are too many
                self._stop_trimming()
            elif is_full or len(held) >= 2 * self._count + _LEAST_BETWEEN_TRIMS:
                self._trim()
        super().extend(entries)

    def _trim(self) -> None:
        held = self._held
        if _kind_of(list(map(FIRST, held))) is None:
            self._stop_trimming()
            return
        held.sort(key=FIRST, reverse=self._reverse)
        if held and type(held[0][0]) is tuple:
            self._dropped_tuples.extend((key, None) for key, _ in held[self._count :])
        del held[self._count :]
        self._budget.reset()

    def _stop_trimming(self) -> None:
        self._is_trimming = False
        super().extend(self._dropped_tuples.sorted())

    def sorted(self) -> Iterator[Any]:
        if self._is_trimming:
            self._trim()
        return super().sorted()


def _kind_of(keys: list[Any]) -> Hashable | None:
    types = set(map(type, keys))
    if types == {tuple} and len(set(map(len, keys))) == 1:
        columns = [_kind_of(list(column)) for column in zip(*keys, strict=True)]
        return None if None in columns else tuple(columns)
    if types == {datetime}:
        kinds: set[Hashable] = {key.utcoffset() is None for key in keys}
    else:
        kinds = set(map(_KINDS.get, types))
    return kinds.pop() if len(kinds) == 1 else None
