"""The one way to hold more than fits in memory: a stable sort on tapes."""

import heapq
import pickle
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

from datafun.errors import DataError
from datafun.operators.spill.memory import Budget, most_unmeasured
from datafun.values.pickling import dumps
from datafun.values.reprs import shorten
from datafun.values.sizes import live_size
from datafun.values.tape import BLOCK_ITEMS, Tape

_MOST_RUNS = 64
FIRST = itemgetter(0)


class Spill:
    """A step's allowance of memory, and the temporary files that it opens past that."""

    def __init__(self, memory: float, resources: ExitStack) -> None:
        self.memory = memory
        self._tapes: set[Tape] = set()
        resources.callback(self.close)

    def tape(self) -> Tape:
        block_items = min(most_unmeasured(self.memory), BLOCK_ITEMS)
        tape = Tape(self.memory / (4 * _MOST_RUNS), block_items)
        self._tapes.add(tape)
        return tape

    def discard(self, tape: Tape) -> None:
        self._tapes.discard(tape)
        tape.close()

    def close(self) -> None:
        for tape in list(self._tapes):
            self.discard(tape)

    def sorter(self, share: float = 1, reverse: bool = False) -> "Sorter":
        return Sorter(self, Budget(self.memory * share), reverse)

    def rereadable(self, items: Iterator[Any]) -> list[Any] | Tape:
        """Keep all the items: in a list while they are few and small, or else on a tape."""
        held = list(islice(items, 2))
        while len(held) > 1 and live_size(held) < self.memory / 16:
            before = len(held)
            held += islice(items, 3 * before)
            if len(held) < 4 * before:
                return held
        if len(held) < 2:
            return held
        tape = self.tape()
        tape.extend(chain(held, items))
        return tape


class Sorter:
    """A stable sort of tuples by their first item, which moves to disk past its budget."""

    def __init__(self, spill: Spill, budget: Budget, reverse: bool) -> None:
        self._spill = spill
        self._budget = budget
        self._reverse = reverse
        self._held: list[Any] = []
        #: For each sorted run: how many merges it is the result of, and its tape.
        self._runs: list[tuple[int, Tape]] = []

    def extend(self, entries: Iterable[tuple[Any, ...]]) -> None:
        entries = iter(entries)
        held = self._held
        while True:
            before = len(held)
            held += islice(entries, self._budget.step)
            if len(held) == before:
                return
            if self._budget.exceeded(held, held[-1]):
                self._write_run()

    def _write_run(self) -> None:
        self._held.sort(key=FIRST, reverse=self._reverse)
        self._add_run(0, self._held)
        self._held.clear()
        self._budget.reset()

    def _add_run(self, level: int, entries: Iterable[Any]) -> None:
        tape = self._spill.tape()
        tape.extend(entries)
        self._runs.append((level, tape))
        if len(self._runs) >= _MOST_RUNS and self._runs[-_MOST_RUNS][0] == level:
            self._add_run(level + 1, self._merge_last(_MOST_RUNS))

    def _merge_last(self, count: int) -> Iterator[Any]:
        tapes = [tape for _, tape in self._runs[-count:]]
        del self._runs[-count:]
        return chain(heapq.merge(*tapes, key=FIRST, reverse=self._reverse), self._freeing(tapes))

    def _freeing(self, tapes: list[Tape]) -> Iterator[Any]:
        for tape in tapes:
            self._spill.discard(tape)
        yield from ()

    def sorted(self) -> Iterator[Any]:
        """Give the entries in order. Call it once, after the last entry is added."""
        if not self._runs:
            held = self._held
            self._held = []
            held.sort(key=FIRST, reverse=self._reverse)
            return iter(held)
        self._write_run()
        while (extra := len(self._runs) - _MOST_RUNS) > 0:
            self._add_run(-1, self._merge_last(min(extra + 1, _MOST_RUNS)))
        return self._merge_last(len(self._runs))

    def groups(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Group the entries by their first item, a key's hash, as keys may have no order."""
        return groupby(self.sorted(), FIRST)


def check_survives(keys: Iterable[Any]) -> None:
    """Refuse keys that are equal only to themselves, which a copy from disk would not be."""
    for key in islice(keys, 10):
        with suppress(TypeError):  # one that does not pickle is reported when it is written
            if pickle.loads(dumps(key)) != key:
                raise DataError(
                    f"The key {shorten(key)} would not equal its copy on disk. Give its class "
                    "__eq__ and __hash__, use a field of it as the key, or raise memory=."
                )
