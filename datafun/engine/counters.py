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

#: A count for each pair of a step and "in" or "out".
Counts: TypeAlias = Counter[tuple[Step, str]]
#: Gives the counts so far of some work that is under way.
ReadCounts: TypeAlias = Callable[[], Counts]
#: These iterators can say how many items they have left.
_SIZED_ITERATORS: tuple[type, ...] = type(iter([])), type(iter(range(0)))


class StepCounter:
    """Adds up the counts of a run's steps. What it counts, its `parent` counts too."""

    def __init__(self, parent: "StepCounter | None" = None) -> None:
        self._ancestors: list[StepCounter] = [parent, *parent._ancestors] if parent else []
        self._lock: Any = parent._lock if parent else RLock()
        self._totals: Counts = Counter()
        #: For each work under way: how to read its counts, and those that a checkpoint keeps.
        self._live: dict[ReadCounts, ReadCounts] = {}

    def add(self, counts: Counts) -> None:
        with self._lock:
            for each in self, *self._ancestors:
                each._totals.update(counts)

    def watch(self, read: ReadCounts, until: ExitStack, saved: ReadCounts | None = None) -> None:
        """Include counts that still grow. They join the totals when `until` closes.

        A checkpoint keeps those of `saved` instead, if that is given.
        """
        with self._lock:
            for each in self, *self._ancestors:
                each._live[read] = saved or read
        until.callback(self._settle, read)

    def _settle(self, read: ReadCounts) -> None:
        with self._lock:
            self.add(read())
            for each in self, *self._ancestors:
                del each._live[read]

    def counts(self, to_save: bool = False) -> Counts:
        with self._lock:
            counts = self._totals.copy()
            readers = self._live.values() if to_save else self._live.keys()
            for read in list(readers):
                counts.update(read())
        return counts

    def save(self, steps: Sequence[Step]) -> list[tuple[int, int]]:
        counts = self.counts(to_save=True)
        return [(counts[step, "in"], counts[step, "out"]) for step in steps]

    def restore(self, saved: Sequence[Any], steps: Sequence[Step]) -> None:
        """Take up a checkpoint's counts, here only, as the ancestors restore their own."""
        self._totals.update(_counts_of(saved, steps, sign=1))

    def take_back(self, saved: Sequence[Any], steps: Sequence[Step]) -> None:
        """Subtract a checkpoint's counts of work that will be done again."""
        self.add(_counts_of(saved, steps, sign=-1))


class ReadAheadCounter(StepCounter):
    """Counts for a pass on another thread, which runs on once its state has been saved."""

    def __init__(self, owner: StepCounter, until: ExitStack) -> None:
        super().__init__()
        self._pinned: Counts = Counter()
        owner.watch(self.counts, until, saved=lambda: self._pinned)

    def pin(self) -> None:
        """Fix the counts that the next checkpoint keeps. Call it while the thread stands still."""
        self._pinned = self.counts(to_save=True)


class SharedCounter(StepCounter):
    """Counts for the pass that fills a cache, which several runs may read, and may outlive."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self._steps = steps
        self._runs: WeakSet[ExitStack] = WeakSet()

    def lend(self, owner: StepCounter | None, run: ExitStack, steps: Sequence[Step]) -> None:
        """Add all later counts to a run's, once. Its `steps` match this pass's by position."""
        with self._lock:
            if owner is None or run in self._runs:
                return
            self._runs.add(run)
        before = self.counts()
        in_run = dict(zip(self._steps, steps, strict=False))

        def since() -> Counts:
            counts = (self.counts() - before).items()
            return Counter({(in_run[step], way): n for (step, way), n in counts if step in in_run})

        # A checkpoint keeps none, as a resumed run fills the cache from the start, or not at all.
        owner.watch(since, run, saved=Counter)


def _counts_of(saved: Sequence[Any], steps: Sequence[Step], sign: int) -> Counts:
    counts: Counts = Counter()
    for step, (taken, given) in zip(steps, saved, strict=False):
        counts[step, "in"] = sign * taken
        counts[step, "out"] = sign * given
    return counts


def chain_counts(steps: Sequence[Step], given: Sequence[int]) -> Counts:
    """Count each of `given` as the outputs of one step, and as the inputs of the next."""
    counts: Counts = Counter()
    for step, count in zip(steps, given, strict=False):
        counts[step, "out"] += count
    for step, count in zip(steps[1:], given, strict=False):
        counts[step, "in"] += count
    return counts


class ElementCounter:
    """Counts the elements that are taken from a series of blocks, each used up before the next."""

    def __init__(self) -> None:
        #: Each `next` of this counts one element.
        self.ticks = repeat(True, sys.maxsize)
        #: The elements counted ahead, of which those still in `_sized_block` are not taken yet.
        self._added = 0
        self._sized_block: Iterator[Any] = iter(())

    def counting(self, block: Iterator[Any]) -> Iterator[Any]:
        """Give an iterator over the block whose elements count as they are taken."""
        if type(block) not in _SIZED_ITERATORS:
            return compress(block, self.ticks)
        self._added += length_hint(block) - length_hint(self._sized_block)
        self._sized_block = block
        return block

    def add(self, count: int) -> None:
        self._added += count

    @property
    def count(self) -> int:
        ticked = sys.maxsize - length_hint(self.ticks)
        return ticked + self._added - length_hint(self._sized_block)


class Stats(Tabular, list[dict[str, Any]]):
    def _table(self) -> Table:
        counts = "in", "out", "failures"
        rows = [(row["step"], *(f"{row[name]:,}" for name in counts)) for row in self]
        return Table(["step", *counts], rows)


def stats_of(counts: Counts, labels: Mapping[Step, str], failures: Mapping[str, int]) -> Stats:
    """Make the rows of `stats`. A source's input counts as its outputs and its failures."""
    stats = Stats()
    for step, label in labels.items():
        if step.traits.is_hidden:
            continue
        given = counts[step, "out"]
        failed = failures.get(label, 0)
        taken = given + failed if isinstance(step, Source) else counts[step, "in"]
        stats.append({"step": label, "in": taken, "out": given, "failures": failed})
    return stats
