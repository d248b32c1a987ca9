"""One pass of `parallel`: tasks go out, and their results come back in order."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from shutil import rmtree
from tempfile import gettempdir
from typing import Any

from datafun.concurrency.code_pickler import pickled_for_worker
from datafun.concurrency.executors import is_on_this_machine, width_of
from datafun.concurrency.parallel.feeds import (
    BatchFeed,
    ElementFeed,
    Feed,
    PartitionFeed,
    TaskInput,
    fixed_task_size,
    task_input_of,
)
from datafun.concurrency.parallel.task import (
    ChainWorker,
    TaskResult,
    TaskSource,
    take_segment,
    without_handler,
)
from datafun.concurrency.processes import ProcessPool
from datafun.concurrency.read_ahead import (
    Deferred,
    Failed,
    Finished,
    Inputs,
    Outputs,
    Pending,
    Raised,
    ReadAhead,
    outputs_between,
)
from datafun.concurrency.workers import FutureLike
from datafun.engine.context import StepContext
from datafun.engine.counters import Counts, chain_counts
from datafun.engine.demand import WorkerCut
from datafun.engine.failures import Failure
from datafun.engine.partitions import PartitionedSource
from datafun.engine.steps import Block, Cursor, Step
from datafun.errors import RunError
from datafun.values.chunks import fixed_size
from datafun.values.exceptions import unpack_error
from datafun.values.origins import Origin

_TASKS_PER_WORKER = 3


@dataclass
class _Given:
    """How much of a task's result has been delivered."""

    outputs: int = 0
    failures: int = 0


class _Task(Pending):
    """A task that is with a worker."""

    is_rerun = True

    def __init__(
        self,
        inputs: Inputs,
        future: FutureLike,
        task_input: TaskInput,
        fraction: float | None,
        unpack: Callable[["_Task", TaskResult], list[Finished]],
    ) -> None:
        super().__init__(inputs, future)
        self.task_input = task_input
        self._unpack = unpack
        #: How much of the source had been read when it was sent.
        self.fraction = fraction
        #: What an earlier run had given of it.
        self.skipped = _Given()

    def unpack(self, result: TaskResult) -> list[Finished]:
        return self._unpack(self, result)


class ParallelCursor(Cursor):
    """Sends a feed's tasks to processes, and gives their results in order.

    Its position is its feed's at a task, and the counts of outputs and failures given since.
    """

    _pool: ProcessPool

    def __init__(
        self, cut: WorkerCut, workers: int | None, executor: Any, context: StepContext, saved: Any
    ) -> None:
        self._cut = cut
        self._executor = executor
        self._context = context
        self._source = context.step.inputs[0].source
        self._reducer = context.demand.reducer
        self._task_size = fixed_task_size(cut.in_workers)
        self._width = width_of(workers, executor)
        position, outputs, failures = saved or (None, 0, 0)
        # Tasks may be cut otherwise than they were, so these can reach into several.
        self._to_skip = _Given(outputs, failures)
        self._queue = ReadAhead(
            context.scope.report,
            most=self._width * _TASKS_PER_WORKER,
            least=self._width + 1,
            submit=lambda inputs: self._submit(task_input_of(inputs), inputs),
        )
        context.show_outputs(lambda: self._queue.is_ready)
        self._feed = self._open_feed(position)
        self._overflow_folder = self._name_overflow_folder()
        self._tasks_sent = 0
        self._fraction: float | None = None
        #: The counts of the task that is part delivered, which a resumed run does again.
        self._unsettled: Counts = Counter()
        if context.scope.counter:
            context.scope.counter.watch(self._unsettled.copy, context.resources, saved=Counter)
        steps: list[Step] = [self._source, *cut.in_workers]
        self._labels = [context.scope.labels[step] for step in steps]
        if self._reducer:
            self._labels.append(context.scope.labels.get(self._reducer, self._reducer.name))

    def _open_feed(self, position: Any) -> Feed:
        if self._cut.in_caller:
            feed = BatchFeed if self._task_size else ElementFeed
            return feed(self._cut.in_caller, self._queue, self._context, position)
        assert isinstance(self._source, PartitionedSource)
        shares_files = is_on_this_machine(self._executor)
        return PartitionFeed(self._source, self._context, position, shares_files)

    def _pickled_worker(self) -> bytes:
        source = self._source
        context = self._context
        scope = context.scope
        whole = None
        if not self._cut.in_caller and source.traits.portable:
            assert isinstance(source, PartitionedSource)
            whole = without_handler(replace(source, inputs=()))  # a full cache needs none
        of_task = TaskSource(whole=whole, name=source.name, on_error=source.on_error)
        nodes = tuple(map(without_handler, self._cut.in_workers))
        worker = ChainWorker(
            source=without_handler(of_task),
            nodes=nodes,
            reducer=self._reducer,
            labels=tuple(self._labels),
            epoch=scope.epoch,
            locates=context.demand.origins,
            optimizes=scope.optimizes,
            counts=scope.counter is not None,
            needs_whole_batches=scope.takes_checkpoints or not scope.allows_short_batches,
            overflow_folder=self._overflow_folder,
        )
        try:
            return pickled_for_worker(worker, "A step")
        except RunError:  # name the step that is to blame
            for step, label in zip([whole, *nodes, self._reducer], self._labels, strict=False):
                if step:
                    pickled_for_worker(step, f"Step {label!r} ({step.detail})")
            raise

    def _name_overflow_folder(self) -> str | None:
        """Name a folder that a worker may make for large results. It goes after the pool closes."""
        if not is_on_this_machine(self._executor):
            return None
        folder = os.path.join(gettempdir(), f"datafun-{os.urandom(8).hex()}")
        self._context.resources.callback(self._remove, folder)
        return folder

    def _remove(self, folder: str) -> None:
        rmtree(folder, ignore_errors=True)
        for entry in self._queue.undelivered():
            # A task on a user's executor runs on, and may make the folder again.
            if isinstance(entry, _Task):
                entry.future.add_done_callback(lambda _: rmtree(folder, ignore_errors=True))

    def _size(self) -> int:
        if self._task_size:
            return self._task_size
        if self._reducer:
            return fixed_size(self._tasks_sent)
        return self._pool.chunk_size

    def _submit(self, task_input: TaskInput, inputs: Inputs) -> _Task:
        future = self._pool.submit(task_input.parts, task_input.items)
        task_input.parts = []  # the pool has its own copy
        self._tasks_sent += 1
        return _Task(inputs, future, task_input, self._feed.fraction(), self._unpack)

    def blocks(self) -> Iterator[Block]:
        queue = self._queue
        label = self._context.label
        self._pool = ProcessPool(self._pickled_worker(), self._width, self._executor, label)
        with closing(self._pool):
            for _ in self._sending():
                # Unless it is full, each worker has its next task before the caller takes one.
                least = 0 if self._feed.is_idle else self._width + 1
                while queue.is_full or (queue.chunks >= least and queue.is_ready):
                    yield from queue.deliver()
                if (self._cut.in_caller or self._feed.is_idle) and self._context.scope.pauses:
                    yield iter(())
            yield from queue.deliver_all()
        self._feed.all_delivered()

    def _sending(self) -> Iterator[None]:
        """Submit the feed's tasks, and yield after each. An error waits in the queue."""
        try:
            for task_input in self._feed.tasks(self._size):
                if task_input:
                    self._queue.put(self._submit(task_input, Inputs([])))
                yield
        except Exception as error:
            self._queue.send()
            self._queue.put(Raised(error))

    def _unpack(self, task: _Task, result: TaskResult) -> list[Finished]:
        self._fraction = task.fraction
        if result.proof:
            self._context.scope.reading.progress[self._source] = result.proof
        for message, topic in result.warnings:
            self._context.warn_once(message, topic)
        for label, names in result.fields_found.items():
            self._context.scope.sources.fields_found.setdefault(label, set()).update(names)
        parts: list[Finished] = [
            Deferred(partial(self._load, task.skipped, each)) for each in result.segments
        ]
        if result.given:
            self._unsettled.update(self._counts_of(result.given))
            parts.append(Deferred(self._settle_counts))
        if result.packed_error:
            parts.append(Raised(unpack_error(result.packed_error)))
        return parts

    def _counts_of(self, given: list[int]) -> Counts:
        """Turn a task's output counts into those of the steps that the user declared."""
        parallel = self._context.step
        in_caller = self._cut.in_caller
        # The first of these steps is the one whose outputs the task took.
        steps = parallel.inputs[0].steps
        if in_caller:
            steps = steps[len(in_caller.nodes) :]
        of_nodes: dict[Step, int] = dict(zip(self._cut.in_workers, given[1:], strict=True))
        of_steps = given[:1]
        for node in steps[1:]:
            # A shard whose work the planner has done passes on all that it takes.
            of_steps.append(of_nodes.get(node, of_steps[-1]))
        counts = chain_counts(steps, of_steps)
        if in_caller:  # that pass counts its own outputs
            del counts[steps[0], "out"]
        if self._reducer:
            counts.update(chain_counts([parallel, self._reducer], of_steps[-1:]))
        return counts

    def _settle_counts(self) -> list[Finished]:
        assert self._context.scope.counter
        self._context.scope.counter.add(self._unsettled)
        self._unsettled.clear()
        return []

    def _load(self, skipped: _Given, stored: bytes | str) -> list[Finished]:
        """Load a segment of a task's result, without what an earlier run has given of it.

        It is not given the task, as that cycle would keep results until garbage is collected.
        """
        segment = take_segment(stored)
        to_skip = self._to_skip
        at = min(to_skip.outputs, len(segment.outputs))
        failures_skipped = min(to_skip.failures, len(segment.failures))
        to_skip.outputs -= at
        to_skip.failures -= failures_skipped
        skipped.outputs += at
        skipped.failures += failures_skipped

        outputs = Outputs(segment.outputs, segment.origins)
        parts: list[Finished] = []
        for outputs_before, packed in segment.failures[failures_skipped:]:
            if outputs_before > at:
                parts.append(outputs_between(outputs, at, outputs_before))
                at = outputs_before
            parts.append(Failed(self._failure(packed)))
        parts.append(outputs_between(outputs, at) if at else outputs)
        return parts

    def _failure(self, packed: dict[str, Any]) -> Failure:
        error = unpack_error(packed["error"])
        label = self._labels[packed["step"]]
        return Failure(error, packed["element"], label, packed["path"], packed["line"])

    def save(self) -> Any:
        first = next((each for each in self._queue.undelivered() if isinstance(each, _Task)), None)
        outputs, failures = self._queue.given
        outputs += self._to_skip.outputs
        failures += self._to_skip.failures
        if first is None:
            return self._feed.position(None), outputs, failures
        outputs += first.skipped.outputs
        failures += first.skipped.failures
        return self._feed.position(first.task_input), outputs, failures

    def locate(self) -> Origin | None:
        return self._queue.locate()

    def fraction(self) -> float | None:
        return self._fraction
