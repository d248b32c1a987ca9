"""Where the tasks of `parallel` come from. Each feed also knows how to resume at one of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import ceil, inf
from time import monotonic
from typing import Any

from datafun.concurrency.held_failures import restore_held, save_held, saved_origins
from datafun.concurrency.parallel.task import WholePartition
from datafun.concurrency.read_ahead import Inputs, ReadAhead
from datafun.engine.context import Scope, StepContext
from datafun.engine.partitions import (
    NOTHING_YET,
    OpenBatch,
    PartitionCursor,
    PartitionedSource,
    RawBatch,
)
from datafun.engine.passes import Pass
from datafun.engine.roles import OnBatches
from datafun.engine.steps import Node, Plan
from datafun.engine.traits import Urgency
from datafun.engine.wanted import WHOLE_RECORDS
from datafun.values.chunks import Counted
from datafun.values.origins import Trail
from datafun.values.snapshots import snapshots

#: A slow source's elements are not held back for longer than this to fill a task.
_GATHER_SECONDS = 0.05
#: How many packed batches a task may hold.
_MOST_PACKED = 4

#: The fewest elements in a task whose worker makes batches.
_LEAST_TASK = 64
#: A task ends with a short batch if elements are left out, so it is made to hold many.
_BATCHES_AFTER_A_FILTER = 16


def fixed_task_size(in_workers: tuple[Node, ...]) -> int | None:
    """Where workers make batches, their tasks are cut alike in every run, never by time."""
    for at, node in enumerate(in_workers):
        if not isinstance(node, OnBatches):
            continue
        if all(earlier.keeps_count for earlier in in_workers[:at]):
            return node.size * ceil(_LEAST_TASK / node.size)
        return node.size * _BATCHES_AFTER_A_FILTER
    return None


@dataclass
class Share:
    """What one task works on."""

    parts: list[WholePartition | RawBatch] = field(default_factory=list)
    #: How many raw items it holds, if the caller has read them.
    items: int = 0
    #: Where it begins in the source, if the feed resumes by that.
    position: Any = None


def share_of(inputs: Inputs) -> Share:
    """Elements as batches, so that a worker can tell where each came from."""
    values = inputs.values
    origins = inputs.origins or [None] * len(values)
    share = Share(items=len(values))
    for begin, end, path, lines, lines_before in Trail(origins).stretches():
        batch = RawBatch(values[begin:end], path=path, lines=lines, lines_before=lines_before)
        share.parts.append(batch)
    return share


def _hurried(context: StepContext) -> Scope:
    """A reducer gives nothing before the end, so an idle source holds nothing back."""
    if context.demand.reducer:
        return context.scope
    return context.scope.hurried(Urgency.RESULTS, context)


class Feed(ABC):
    #: The source had nothing when it was last asked.
    is_idle = False

    @abstractmethod
    def shares(self, size: Callable[[], int]) -> Iterator[Share | None]:
        """Each task's share, of about `size()` items. `None` only lets the caller deliver."""

    @abstractmethod
    def position(self, first_undelivered: Share | None) -> Any: ...

    @abstractmethod
    def fraction(self) -> float | None: ...

    def all_delivered(self) -> None:  # noqa: B027
        """Every task's result has come back."""


class PartitionFeed(PartitionCursor, Feed):
    """Gives partitions that workers read, and reads the others itself, leaving them undecoded."""

    _is_for_workers = True

    def __init__(
        self, source: PartitionedSource[Any], context: StepContext, saved: Any, shares_files: bool
    ) -> None:
        # What is wanted of the workers' outputs says nothing of what they need.
        demand = replace(context.demand, wanted=WHOLE_RECORDS)
        of_source = replace(context, step=source, demand=demand, scope=_hurried(context))
        super().__init__(source, of_source, saved)
        self._reducer = context.demand.reducer
        self._shares_files, self._items_sent = shares_files, 0
        cut = context.demand.cut
        self._has_fixed_tasks = bool(cut and fixed_task_size(cut.in_workers))
        #: While the source is idle: a task that is begun, and waits for the rest of its items.
        self._unsent: Share | None = None

    def _list(self) -> Sequence[Any]:
        return self._source.list_pieces(self._context, self._is_resumed)

    def _read(self, partition: Any) -> Generator[Any, None, None]:
        start = self._index, None, 0
        if self.save() == start and self._is_for_worker(partition):
            yield Share([WholePartition(partition, self._index)], position=start)
        else:
            yield from self._batches(partition)
            if self._has_fixed_tasks:
                yield Share()  # which ends the task

    def _exhausted(self) -> None:
        """The workers may still be reading, so this waits for `all_delivered`."""

    def all_delivered(self) -> None:
        super()._exhausted()

    def _is_for_worker(self, partition: Any) -> bool:
        if not self._source.traits.portable:
            return False
        if self._reducer and self._reducer.needs_whole_partitions:
            return True
        if len(self._partitions) == 1:  # it would keep one worker busy, and the others idle
            return False
        return bool(self._reducer or self._has_fixed_tasks) or self._source.is_bounded(partition)

    def shares(self, size: Callable[[], int]) -> Iterator[Share | None]:
        share, deadline = Share(), 0.0
        gather_seconds = inf if self._has_fixed_tasks else _GATHER_SECONDS
        found, copies = self.blocks(), self._source.traits.may_reuse_elements
        self._context.resources.callback(found.close)
        try:
            for each in found:
                self.is_idle = isinstance(each, OpenBatch) and each.batch is NOTHING_YET
                if self.is_idle and self._has_fixed_tasks:
                    self._unsent = share if share.items else None
                    yield None
                    self._unsent = None
                    continue
                if isinstance(each, Share) or self.is_idle:
                    if share.items:
                        yield share
                        share = Share()
                    if self.is_idle:
                        yield None
                    elif each.parts:
                        yield each
                    continue
                while True:
                    if not share.items:
                        share.position, deadline = self.save(), monotonic() + gather_seconds
                    if self._goes_whole(each, size()):
                        _add_whole(each, share, self._shares_files)
                        if self._has_room(share):
                            break
                    elif not _add(each, share, max(size() - share.items, 1), deadline, copies):
                        break
                    if share.items >= size() or monotonic() > deadline:
                        self._items_sent += share.items
                        yield share
                        share = Share()
        except Exception:
            if share.items:  # what was read before the error is still delivered
                yield share
            raise
        if share.items:
            yield share

    def _goes_whole(self, opened: OpenBatch, size: int) -> bool:
        """A packed batch does, unless it is so much of the work that other workers would idle."""
        if not opened.batch.is_packed or opened.items.count or self._has_fixed_tasks:
            return False
        return len(opened.batch.items) <= 2 * max(size, self._packed_size)  # type: ignore[arg-type]

    def _has_room(self, share: Share) -> bool:
        return share.items < self._packed_size and len(share.parts) < _MOST_PACKED

    @property
    def _packed_size(self) -> int:
        """A reducer's own sizes are not timed, and grow too slowly for a large file."""
        return self._items_sent // 16 if self._reducer else 0

    def position(self, first_undelivered: Share | None) -> Any:
        first = first_undelivered or self._unsent
        return first.position if first else self.save()


def _for_worker(batch: RawBatch) -> RawBatch:
    """Without what only the caller needs."""
    return replace(batch, start=None, after=None, stored_items=None, landmark=None)


def _add_whole(opened: OpenBatch, share: Share, shares_files: bool) -> None:
    batch = opened.batch
    length = len(batch.items)  # type: ignore[arg-type]
    opened.items = Counted(range(length))  # they count as taken, and stay packed
    opened.items.skip(length)
    items = batch.stored_items if shares_files and batch.stored_items else batch.items
    share.parts.append(_for_worker(replace(batch, items=items)))
    share.items += length


def _add(opened: OpenBatch, share: Share, most: int, deadline: float, copies: bool) -> bool:
    """Move some of a batch's items into a share, if it has any left."""
    first, batch = opened.items.count, opened.batch
    items: list[Any] = []
    try:
        while not items or (len(items) < most and monotonic() < deadline):
            before = len(items)
            taken = islice(opened.items.iterator, min(most - before, before or 1))
            items += snapshots(taken) if copies else taken
            if len(items) == before:
                break
    finally:
        if items:
            lines = batch.lines and (batch.lines[first:] if first else batch.lines)
            paths = batch.paths and batch.paths[first : first + len(items)]
            share.parts.append(_for_worker(replace(batch, items=items, lines=lines, paths=paths)))
            share.items += len(items)
    return bool(items)


class ElementFeed(Feed):
    """Runs a plan in the caller, and gathers its elements in the queue."""

    def __init__(self, plan: Plan, queue: ReadAhead, context: StepContext, saved: Any) -> None:
        self._queue, self._context = queue, context
        # What a checkpoint held waits here, as the workers start with the first pull.
        inner, held = saved or (None, [])
        self._held: list[Any] = held
        scope = replace(_hurried(context), report=queue.hold)
        # The workers' steps may ask for origins, even where no later step does.
        demand = replace(context.demand.of_input(), origins=True)
        self._pass = context.resources.enter_context(Pass(plan, scope, inner, demand))

    def shares(self, size: Callable[[], int]) -> Iterator[None]:
        queue, locate = self._queue, self._pass.locate
        restore_held(queue, self._held, self._context.scope)
        self._held = []
        yield None
        most, deadline = size(), monotonic() + _GATHER_SECONDS
        for block in self._pass.blocks_to_hold():
            self.is_idle = True
            for element in block:
                self.is_idle = False
                queue.gather(element, locate())
                if len(queue.gathered) >= most or monotonic() > deadline or queue.is_full:
                    queue.send()
                    yield None
                    most, deadline = size(), monotonic() + _GATHER_SECONDS
            if self.is_idle and not self._context.demand.reducer:
                queue.send()
            if self.is_idle or self._context.scope.pauses:
                yield None

    def position(self, first_undelivered: Share | None) -> Any:
        held = self._held or save_held(self._queue, self._context.scope)
        return self._pass.save(), self._context.snapshot(held)

    def fraction(self) -> float | None:
        return self._pass.fraction()


class BatchFeed(ElementFeed):
    """Its tasks are all of one size. Neither time, a failure nor a checkpoint ends one."""

    def __init__(self, plan: Plan, queue: ReadAhead, context: StepContext, saved: Any) -> None:
        position, values, origins = saved or (None, [], [])
        super().__init__(plan, queue, context, position)
        self._values: list[Any] = values
        self._origins: list[Any] = origins

    def shares(self, size: Callable[[], int]) -> Iterator[None]:
        restore_held(self._queue, self._held, self._context.scope)
        self._held = []
        yield None
        for block in self._pass.blocks_to_hold():
            self.is_idle = True
            for element in block:
                self.is_idle = False
                self._values.append(element)
                self._origins.append(self._pass.locate())
                if len(self._values) == size():
                    self._send()
                    yield None
            if self.is_idle or self._context.scope.pauses:
                yield None
        self._send()

    def _send(self) -> None:
        if self._values:
            self._queue.restore([Inputs(self._values, self._origins)])
            self._values, self._origins = [], []

    def position(self, first_undelivered: Share | None) -> Any:
        values = self._context.snapshot(self._values)
        return super().position(first_undelivered), values, saved_origins(self._origins)
