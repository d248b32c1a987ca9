"""How many elements each step of a run has taken and given.

No Python code runs for an element that passes: blocks are counted by C iterators, and a fused
loop counts only what it leaves out.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import compress, repeat
from operator import length_hint
from threading import RLock
from typing import Any, TypeAlias
from weakref import WeakSet

from datafun.engine.steps import Source, Step
from datafun.values.tabular import Table, Tabular

#: By a step, and "in" or "out".
Counts: TypeAlias = Counter[tuple[Step, str]]
Read: TypeAlias = Callable[[], Counts]
_TELL_THEIR_LENGTH: tuple[type, ...] = type(iter([])), type(iter(range(0)))


class Tally:
    """What is counted here is counted in `parent` too."""

    def __init__(self, parent: "Tally | None" = None) -> None:
        self._ancestors: list[Tally] = [parent, *parent._ancestors] if parent else []
        self._lock: Any = parent._lock if parent else RLock()
        self._totals: Counts = Counter()
        #: What is still counting, and what gives the counts that a checkpoint keeps of it.
        self._live: dict[Read, Read] = {}

    def add(self, counts: Counts) -> None:
        with self._lock:
            for tally in self, *self._ancestors:
                tally._totals.update(counts)

    def watch(self, read: Read, until: ExitStack, saved: Read | None = None) -> None:
        with self._lock:
            for tally in self, *self._ancestors:
                tally._live[read] = saved or read
        until.callback(self._settle, read)

    def _settle(self, read: Read) -> None:
        with self._lock:
            self.add(read())
            for tally in self, *self._ancestors:
                del tally._live[read]

    def counts(self, to_save: bool = False) -> Counts:
        with self._lock:
            counts = self._totals.copy()
            for read in list(self._live.values() if to_save else self._live):
                counts.update(read())
        return counts

    def save(self, steps: Sequence[Step]) -> list[tuple[int, int]]:
        counts = self.counts(to_save=True)
        return [(counts[step, "in"], counts[step, "out"]) for step in steps]

    def restore(self, saved: Sequence[Any], steps: Sequence[Step]) -> None:
        """Its ancestors have restored their own."""
        self._totals.update(_counts_of(saved, steps, 1))

    def take_back(self, saved: Sequence[Any], steps: Sequence[Step]) -> None:
        """For counts whose work will be done again."""
        self.add(_counts_of(saved, steps, -1))


class TallyAhead(Tally):
    """For a pass on another thread, which runs on once its state has been saved."""

    def __init__(self, owner: Tally, until: ExitStack) -> None:
        super().__init__()
        self._pinned: Counts = Counter()
        owner.watch(self.counts, until, saved=lambda: self._pinned)

    def pin(self) -> None:
        """While that thread stands still."""
        self._pinned = self.counts(to_save=True)


class SharedTally(Tally):
    """For the pass that fills a cache, which several runs may read, and which may outlive them."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self._steps = steps
        self._runs: WeakSet[ExitStack] = WeakSet()

    def lend(self, owner: Tally | None, run: ExitStack, steps: Sequence[Step]) -> None:
        """What it counts from now on counts once in that run, for its steps of the same places."""
        with self._lock:
            if owner is None or run in self._runs:
                return
            self._runs.add(run)
        before, own = self.counts(), dict(zip(self._steps, steps, strict=False))

        def since() -> Counts:
            counts = (self.counts() - before).items()
            return Counter({(own[step], way): n for (step, way), n in counts if step in own})

        # A resumed run fills it from the start, or not at all.
        owner.watch(since, run, saved=Counter)


def _counts_of(saved: Sequence[Any], steps: Sequence[Step], sign: int) -> Counts:
    counts: Counts = Counter()
    for step, (taken, given) in zip(steps, saved, strict=False):
        counts[step, "in"], counts[step, "out"] = sign * taken, sign * given
    return counts


def along(steps: Sequence[Step], given: Sequence[int]) -> Counts:
    """For neighbouring steps, of which the first have given so many."""
    counts: Counts = Counter()
    for step, count in zip(steps, given, strict=False):
        counts[step, "out"] += count
    for step, count in zip(steps[1:], given, strict=False):
        counts[step, "in"] += count
    return counts


class Gauge:
    """Counts what is taken from one stage's blocks. Each is used up before the next."""

    def __init__(self) -> None:
        #: Each `next` of it counts one.
        self.ticks = repeat(True, sys.maxsize)
        self._listed = 0
        self._rest: Iterator[Any] = iter(())

    def counting(self, block: Iterator[Any]) -> Iterator[Any]:
        if type(block) not in _TELL_THEIR_LENGTH:
            return compress(block, self.ticks)
        self._listed += length_hint(block) - length_hint(self._rest)
        self._rest = block
        return block

    def add(self, count: int) -> None:
        self._listed += count

    def __call__(self) -> int:
        return sys.maxsize - length_hint(self.ticks) + self._listed - length_hint(self._rest)


class Stats(Tabular, list[dict[str, Any]]):
    def _table(self) -> Table:
        counts = "in", "out", "failures"
        rows = [(row["step"], *(f"{row[name]:,}" for name in counts)) for row in self]
        return Table(["step", *counts], rows)


def stats_of(counts: Counts, labels: Mapping[Step, str], failures: Mapping[str, int]) -> Stats:
    """A source takes what it gives, and what fails there."""
    stats = Stats()
    for step, label in labels.items():
        if step.traits.is_hidden:
            continue
        given, failed = counts[step, "out"], failures.get(label, 0)
        taken = given + failed if isinstance(step, Source) else counts[step, "in"]
        stats.append({"step": label, "in": taken, "out": given, "failures": failed})
    return stats
