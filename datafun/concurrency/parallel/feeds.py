"""Where the tasks of `parallel` come from. Each feed also knows how to resume at one of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from math import ceil, inf
from time import monotonic
from typing import Any

from datafun.concurrency.parallel.task import WholePartition
from datafun.concurrency.read_ahead import Inputs, ReadAhead, restore_held, save_held, saved_origins
from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import WHOLE_RECORDS
from datafun.engine.partitions import PartitionedSource, PartitionReader
from datafun.engine.passes import Pass
from datafun.engine.raw_batches import NOTHING_YET, OpenBatch, RawBatch
from datafun.engine.roles import OnBatches
from datafun.engine.steps import Node, Plan
from datafun.engine.traits import Urgency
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
    """Give the size of every task, if workers make batches, which must be alike in each run."""
    for at, node in enumerate(in_workers):
        if not isinstance(node, OnBatches):
            continue
        if all(earlier.keeps_count for earlier in in_workers[:at]):
            return node.size * ceil(_LEAST_TASK / node.size)
        return node.size * _BATCHES_AFTER_A_FILTER
    return None


@dataclass
class TaskInput:
    """What one task works on."""

    parts: list[WholePartition | RawBatch] = field(default_factory=list)
    #: How many raw items it holds, if the caller has read them.
    items: int = 0
    #: Where it begins in the source, if the feed resumes by that.
    position: Any = None


def task_input_of(inputs: Inputs) -> TaskInput:
    """Put elements into raw batches, so that a worker can tell where each came from."""
    values = inputs.values
    origins = inputs.origins or [None] * len(values)
    task = TaskInput(items=len(values))
    for begin, end, path, lines, lines_before in Trail(origins).stretches():
        batch = RawBatch(values[begin:end], path=path, lines=lines, lines_before=lines_before)
        task.parts.append(batch)
    return task


def _scope_of_input(context: StepContext) -> Scope:
    if context.demand.reducer:  # it gives nothing before the end, so no result can be held up
        return context.scope
    return context.scope.with_urgency(Urgency.RESULTS, context)


class Feed(ABC):
    """Cuts the input of `parallel` into tasks."""

    #: The source had nothing when it was last asked.
    is_idle = False

    @abstractmethod
    def tasks(self, size: Callable[[], int]) -> Iterator[TaskInput | None]:
        """Give tasks of about `size()` items, or send them to the queue directly.

        A `None` only lets the caller deliver results.
        """

    @abstractmethod
    def position(self, first_undelivered: TaskInput | None) -> Any:
        """Give the state from which a resumed feed goes on with the undelivered tasks."""

    @abstractmethod
    def fraction(self) -> float | None:
        """Say how much of the source has been read."""

    def all_delivered(self) -> None:  # noqa: B027
        """This is called once every task's result has come back."""


class PartitionFeed(Feed):
    """Gives workers whole partitions to read, and reads the others itself, undecoded.

    Args:
        shares_files: the workers can open this machine's files.
    """

    def __init__(
        self, source: PartitionedSource[Any], context: StepContext, saved: Any, shares_files: bool
    ) -> None:
        # What is wanted of the workers' outputs says nothing of what they need.
        demand = replace(context.demand, wanted=WHOLE_RECORDS)
        of_source = replace(context, step=source, demand=demand, scope=_scope_of_input(context))
        self._reader = PartitionReader(source, of_source, saved)
        self._source = source
        self._resources = context.resources
        self._reducer = demand.reducer
        self._shares_files = shares_files
        self._has_fixed_tasks = bool(demand.cut and fixed_task_size(demand.cut.in_workers))
        self._gather_seconds = inf if self._has_fixed_tasks else _GATHER_SECONDS
        #: The task that is being filled, and the time at which it goes even if it is not full.
        self._task = TaskInput()
        self._deadline = 0.0
        self._items_sent = 0

    def tasks(self, size: Callable[[], int]) -> Iterator[TaskInput | None]:
        tasks = self._read_tasks(size)
        self._resources.callback(tasks.close)
        try:
            yield from tasks
        except Exception:
            yield from self._end_task()  # what was read before the error is still delivered
            raise
        yield from self._end_task()

    def _read_tasks(self, size: Callable[[], int]) -> Generator[TaskInput | None, None, None]:
        reader = self._reader
        partitions = reader.partitions_to_read(for_workers=True)
        is_lone = len(partitions) == 1
        for partition in reader.remaining(partitions):
            beginning = reader.index, None, 0
            if reader.save() == beginning and self._is_for_worker(partition, is_lone):
                self.is_idle = False
                yield from self._end_task()
                whole = WholePartition(partition, reader.index, reader.number_in_proof(partition))
                yield TaskInput([whole], position=beginning)
            else:
                yield from self._read_here(partition, size)

    def _is_for_worker(self, partition: Any, is_lone: bool) -> bool:
        if not self._source.traits.portable:
            return False
        if self._reducer and self._reducer.needs_whole_partitions:
            return True
        if is_lone:  # it would keep one worker busy, and the others idle
            return False
        if self._reducer or self._has_fixed_tasks:
            return True
        return self._source.is_bounded(partition)

    def _read_here(self, partition: Any, size: Callable[[], int]) -> Iterator[TaskInput | None]:
        with closing(self._reader.batches(partition)) as batches:
            for opened in batches:
                self.is_idle = opened.batch is NOTHING_YET
                if not self.is_idle:
                    yield from self._gather(opened, size)
                    continue
                if not self._has_fixed_tasks:
                    yield from self._end_task()
                yield None
        if self._has_fixed_tasks:
            self.is_idle = False
            yield from self._end_task()

    def _gather(self, opened: OpenBatch, size: Callable[[], int]) -> Iterator[TaskInput]:
        """Move all of a batch's items into tasks, and give each task that becomes due."""
        while True:
            task = self._task
            if not task.items:
                task.position = self._reader.save()
                self._deadline = monotonic() + self._gather_seconds
            if self._goes_whole(opened, size()):
                self._add_whole(opened)
                if task.items < self._packed_size and len(task.parts) < _MOST_PACKED:
                    return
            elif not self._add_some(opened, most=max(size() - task.items, 1)):
                return
            if task.items >= size() or monotonic() > self._deadline:
                self._items_sent += task.items
                yield from self._end_task()

    def _end_task(self) -> Iterator[TaskInput]:
        """Give the task that is being filled, unless it is empty."""
        task = self._task
        if task.items:
            self._task = TaskInput()
            yield task

    def _goes_whole(self, opened: OpenBatch, size: int) -> bool:
        """A packed batch is sent whole, unless it is so large that other workers would idle."""
        if not opened.batch.is_packed or opened.items.count or self._has_fixed_tasks:
            return False
        return len(opened.batch.sequence) <= 2 * max(size, self._packed_size)

    @property
    def _packed_size(self) -> int:
        """The size of a reducer's packed tasks. Its usual sizes grow too slowly for a big file."""
        return self._items_sent // 16 if self._reducer else 0

    def _add_whole(self, opened: OpenBatch) -> None:
        batch = opened.batch
        length = len(batch.sequence)
        opened.items = Counted((), taken=length)  # they count as taken, and stay packed
        if self._shares_files and batch.stored_items:
            batch = replace(batch, items=batch.stored_items)
        self._add(batch, length)

    def _add_some(self, opened: OpenBatch, most: int) -> bool:
        """Add up to `most` of a batch's items to the task, and say whether it had any left."""
        first = opened.items.count
        must_copy = self._source.traits.may_reuse_elements
        items: list[Any] = []
        try:
            while not items or (len(items) < most and monotonic() < self._deadline):
                before = len(items)
                # The list doubles each time, so that the clock is seldom read for a fast source.
                taken = islice(opened.items.iterator, min(most - before, max(before, 1)))
                items += snapshots(taken) if must_copy else taken
                if len(items) == before:
                    break
        finally:
            if items:
                self._add(_part_of(opened.batch, first, items), len(items))
        return bool(items)

    def _add(self, batch: RawBatch, length: int) -> None:
        """Add a batch to the task, without the attributes that only the caller needs."""
        bare = replace(batch, start=None, after=None, stored_items=None, hash_item=None)
        self._task.parts.append(bare)
        self._task.items += length

    def position(self, first_undelivered: TaskInput | None) -> Any:
        if first_undelivered:
            return first_undelivered.position
        if self._task.items:  # it waits for an idle source to give the rest of its items
            return self._task.position
        return self._reader.save()

    def fraction(self) -> float | None:
        return self._reader.fraction()

    def all_delivered(self) -> None:
        self._reader.note_end()


def _part_of(batch: RawBatch, first: int, items: list[Any]) -> RawBatch:
    """Make a batch of some items that another has from the index `first` on."""
    part = replace(batch, items=items)
    if batch.lines and first:
        part.lines = batch.lines[first:]
    if batch.paths:
        part.paths = batch.paths[first : first + len(items)]
    return part


class ElementFeed(Feed):
    """Runs a plan in the caller, and gathers its elements in the queue."""

    def __init__(self, plan: Plan, queue: ReadAhead, context: StepContext, saved: Any) -> None:
        self._queue = queue
        self._context = context
        saved_pass, held = saved or (None, [])
        #: What a checkpoint held waits here, as the workers start only with the first pull.
        self._held: list[Any] = held
        scope = replace(_scope_of_input(context), report=queue.hold)
        # The workers' steps may ask for origins, even where no later step does.
        demand = replace(context.demand.of_input(), origins=True)
        self._pass = context.resources.enter_context(Pass(plan, scope, saved_pass, demand))

    def _send_held(self) -> None:
        restore_held(self._queue, self._held, self._context.scope)
        self._held = []

    def tasks(self, size: Callable[[], int]) -> Iterator[None]:
        queue = self._queue
        locate = self._pass.locate
        self._send_held()
        yield None
        most = size()
        deadline = monotonic() + _GATHER_SECONDS
        for block in self._pass.blocks_to_hold():
            self.is_idle = True
            for element in block:
                self.is_idle = False
                queue.gather(element, locate())
                if len(queue.gathered) >= most or monotonic() > deadline or queue.is_full:
                    queue.send()
                    yield None
                    most = size()
                    deadline = monotonic() + _GATHER_SECONDS
            if self.is_idle and not self._context.demand.reducer:
                queue.send()
            if self.is_idle or self._context.scope.pauses:
                yield None

    def position(self, first_undelivered: TaskInput | None) -> Any:
        held = self._held or save_held(self._queue, self._context.scope)
        return self._pass.save(), self._context.snapshot(held)

    def fraction(self) -> float | None:
        return self._pass.fraction()


class BatchFeed(ElementFeed):
    """A feed whose tasks are all of one size. Neither time, a failure nor a checkpoint ends one."""

    def __init__(self, plan: Plan, queue: ReadAhead, context: StepContext, saved: Any) -> None:
        position, values, origins = saved or (None, [], [])
        super().__init__(plan, queue, context, position)
        self._values: list[Any] = values
        self._origins: list[Any] = origins

    def tasks(self, size: Callable[[], int]) -> Iterator[None]:
        self._send_held()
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
            self._values = []
            self._origins = []

    def position(self, first_undelivered: TaskInput | None) -> Any:
        values = self._context.snapshot(self._values)
        return super().position(first_undelivered), values, saved_origins(self._origins)
