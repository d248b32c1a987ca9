"""The one way to hold more than fits in memory: tapes, and a stable sort built on them.

A tape's file has no name, so it goes however the process ends.
"""

import heapq
import pickle
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, BinaryIO

from datafun.errors import DataError, RunError
from datafun.serialize.pickling import dumps
from datafun.spill.memory import Budget, most_unmeasured
from datafun.util.chunk_size import ChunkSize
from datafun.util.reprs import describe_error, shorten
from datafun.util.sizes import live_size

_MOST_RUNS, _BLOCK_ITEMS = 64, 200
FIRST = itemgetter(0)


class Tape:
    """Blocks of items in a temporary file, read back in order, any number of times."""

    def __init__(self, block_bytes: float = 2**18, block_items: int = _BLOCK_ITEMS) -> None:
        self._file: BinaryIO | None = None
        self._block_size = ChunkSize(most_items=block_items, most_bytes=block_bytes)
        self.end = 0

    def write(self, block: list[Any]) -> None:
        from tempfile import TemporaryFile, gettempdir

        try:
            data = dumps(block)
        except Exception as error:
            raise DataError(
                f"Elements such as {shorten(block[0])} cannot be moved to disk, as they do not "
                f"pickle ({describe_error(error)}). Map them to plain values, or raise memory=."
            ) from error
        try:
            self._file = self._file or TemporaryFile(prefix="datafun-")  # noqa: SIM115
            self._file.seek(self.end)
            self._file.write(len(data).to_bytes(8) + data)
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Cannot write a temporary file in {gettempdir()}: {error.strerror}. Free some "
                "space, or name another folder in the environment variable TMPDIR."
            ) from error
        self.end += 8 + len(data)

    def extend(self, items: Iterable[Any]) -> None:
        items = iter(items)
        while block := list(islice(items, self._block_size.items)):
            before = self.end
            self.write(block)
            # Live values take several times the room of their pickle.
            self._block_size.learn(len(block), size=4 * (self.end - before))

    def read(self, at: int) -> tuple[list[Any], int]:
        """The block at an offset, and the next one's offset."""
        assert self._file
        self._file.seek(at)
        size = int.from_bytes(self._file.read(8))
        return pickle.loads(self._file.read(size)), at + 8 + size

    def _all_blocks(self) -> Iterator[list[Any]]:
        at = 0
        while at < self.end:
            block, at = self.read(at)
            yield block

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._all_blocks())

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a full disk has been reported already
                self._file.close()
        self._file, self.end = None, 0


class Spill:
    """A step's allowance of memory, and the temporary files that it opens past that."""

    def __init__(self, memory: float, resources: ExitStack) -> None:
        self.memory = memory
        self._tapes: set[Tape] = set()
        resources.callback(self.close)

    def tape(self) -> Tape:
        block_items = min(most_unmeasured(self.memory), _BLOCK_ITEMS)
        self._tapes.add(tape := Tape(self.memory / (4 * _MOST_RUNS), block_items))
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
        """All the items: in a list while they are few and small, else on a tape."""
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
    """Sorts tuples by their first item, stably."""

    def __init__(self, spill: Spill, budget: Budget, reverse: bool) -> None:
        self._spill, self._budget, self._reverse = spill, budget, reverse
        self._held: list[Any] = []
        #: Each sorted run, after how many merges it is the result of.
        self._runs: list[tuple[int, Tape]] = []

    def extend(self, entries: Iterable[tuple[Any, ...]]) -> None:
        entries, held = iter(entries), self._held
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
        """Call it once, after the last entry."""
        if not self._runs:
            held, self._held = self._held, []
            held.sort(key=FIRST, reverse=self._reverse)
            return iter(held)
        self._write_run()
        while (extra := len(self._runs) - _MOST_RUNS) > 0:
            self._add_run(-1, self._merge_last(min(extra + 1, _MOST_RUNS)))
        return self._merge_last(len(self._runs))

    def groups(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Entries that begin with a key's hash, together: keys themselves may have no order."""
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
