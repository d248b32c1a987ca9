"""What a worker of `parallel` does with one task, and the result that it sends back."""

import os
import pickle
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from datafun.concurrency.code_pickler import pickled_result
from datafun.concurrency.workers import Worker
from datafun.engine.context import Scope, StepContext
from datafun.engine.counters import StepCounter
from datafun.engine.demand import Demand
from datafun.engine.failures import Failure, pack_failure
from datafun.engine.partitions import PartitionedSource
from datafun.engine.passes import Pass
from datafun.engine.planner.decoding import wanted_of_reducer
from datafun.engine.proofs import Prover
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.engine.roles import Reducing
from datafun.engine.steps import Block, Node, Plan, Step
from datafun.engine.traits import NO_TRAITS, Traits
from datafun.errors import RunError, collecting_warnings
from datafun.values.chunks import ChunkSize
from datafun.values.exceptions import pack_error
from datafun.values.origins import Locate, Trail
from datafun.values.sizes import live_size

AnyStep = TypeVar("AnyStep", bound=Step)
#: A segment ends once its outputs take this much memory, or it has this many failures.
_SEGMENT_BYTES = 8 * 1024**2
_SEGMENT_FAILURES = 2000
#: Once a result's pickles are this large, its other segments go to files.
_RESULT_BYTES = 12 * 1024**2
#: One output in at most this many is measured.
_MEASURE_EVERY = 128


@dataclass
class Segment:
    """A run of a task's outputs and failures that is pickled as one."""

    outputs: list[Any] = field(default_factory=list)
    #: Empty unless they were asked for.
    origins: Trail = field(default_factory=Trail)
    #: Each packed failure, after the number of outputs that came before it.
    failures: list[tuple[int, Any]] = field(default_factory=list)


@dataclass
class TaskResult:
    """What a task sends back. It is in segments, so that neither side holds all its outputs."""

    #: Each is a pickle, or the path of a file that holds one.
    segments: list[bytes | str] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    fields_found: dict[str, set[str]] = field(default_factory=dict)
    #: How many elements its source and each of its nodes gave, if the run counts.
    given: list[int] = field(default_factory=list)
    #: The proof of the partition that it read, if one was asked for.
    proof: Any = None
    packed_error: Any = None


def take_segment(stored: bytes | str) -> Segment:
    """Load a segment, and remove its file if it has one."""
    if isinstance(stored, str):
        path = Path(stored)
        stored = path.read_bytes()
        path.unlink()
    segment: Segment = pickle.loads(stored)
    return segment


class ResultWriter:
    """Gathers a task's result, and moves segments to files once it is large."""

    def __init__(self, overflow_folder: str | None) -> None:
        self.result = TaskResult()
        self._folder = overflow_folder
        self._segment = Segment()
        self._segment_bytes = 0.0
        self._result_bytes = 0

    def add_outputs(self, outputs: Iterable[Any], locate: Locate | None) -> None:
        stride = ChunkSize(most_items=_MEASURE_EVERY, most_bytes=_SEGMENT_BYTES / 8)
        left = stride.items
        for output in outputs:
            self._segment.outputs.append(output)
            if locate:
                self._segment.origins.append(locate())
            left -= 1
            if left == 0:
                size = live_size(output) * stride.items
                stride.learn(stride.items, size=size)
                left = stride.items
                self._segment_bytes += size
                if self._segment_bytes > _SEGMENT_BYTES:
                    self._end_segment()

    def add_failure(self, packed: dict[str, Any]) -> None:
        self._segment.failures.append((len(self._segment.outputs), packed))
        if len(self._segment.failures) >= _SEGMENT_FAILURES:
            self._end_segment()

    def _end_segment(self) -> None:
        segment = self._segment
        self._segment = Segment()
        self._segment_bytes = 0
        data = pickled_result(segment)
        self._result_bytes += len(data)
        if self._folder and self._result_bytes > _RESULT_BYTES:
            self.result.segments.append(_write_segment(data, self._folder))
        else:
            self.result.segments.append(data)

    def finish(self) -> TaskResult:
        if self._segment.outputs or self._segment.failures:
            self._end_segment()
        return self.result


def _write_segment(data: bytes, folder: str) -> str:
    path = os.path.join(folder, os.urandom(8).hex())
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(path, "xb") as file:
            file.write(data)
    except OSError as error:
        raise RunError(
            f"Cannot write a worker's large results in {folder}: {error.strerror}. Free some "
            "space, or name another folder in the environment variable TMPDIR."
        ) from error
    return path


@dataclass(frozen=True)
class WholePartition:
    """A partition that the worker reads itself. A task's other inputs are raw batches."""

    partition: Any
    number: int
    #: The index by which a proof knows it, if the worker is to make one.
    number_in_proof: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class TaskSource(PartitionedSource[None]):
    """Stands in for a source in a worker, and gives only one task's share of it."""

    class_name: str = "TaskSource"
    #: The real source, if the worker reads any partition itself.
    whole: PartitionedSource[Any] | None
    share: Sequence[WholePartition | RawBatch] = ()

    @property
    def traits(self) -> Traits:
        return self.whole.traits if self.whole else NO_TRAITS

    def partitions(self, context: StepContext) -> list[None]:
        return [None]

    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        for each in self.share:
            if isinstance(each, RawBatch):
                yield each
            else:
                yield from self._read_whole(each, context)

    def _read_whole(self, whole: WholePartition, context: StepContext) -> RawBatches:
        assert self.whole
        batches = self.whole.read(whole.partition, None, context)
        if whole.number_in_proof is None or not self.whole.needs_proof:
            yield from batches
            return
        prover = Prover(context.scope.reading.progress, self, whole.number_in_proof, None)
        with closing(batches):
            for batch in batches:
                yield replace(batch, items=prover.watching(batch.items)) if batch.items else batch
        prover.note_end()


def without_handler(step: AnyStep) -> AnyStep:
    """Leave a step's `on_error` function in the caller, so that it need not pickle."""
    return replace(step, on_error=_handled_by_caller) if callable(step.on_error) else step


def _handled_by_caller(failure: Failure) -> None:
    """Stands for the user's function, so that a step still keeps a failed element as it came."""


@dataclass(frozen=True)
class ChainWorker(Worker):
    """Takes a task's inputs through the steps that run in workers."""

    source: TaskSource
    nodes: tuple[Node, ...]
    reducer: Reducing | None
    #: The labels of the source, each node and any reducer.
    labels: tuple[str, ...]
    epoch: int
    #: The caller wants to know where each output came from.
    locates: bool
    optimizes: bool
    counts: bool
    needs_whole_batches: bool
    #: Where large results go, if the caller can read this machine's files.
    overflow_folder: str | None

    def __call__(self, inputs: list[WholePartition | RawBatch]) -> TaskResult:
        plan = Plan(replace(self.source, share=inputs), self.nodes)
        steps = list(plan.steps)
        if self.reducer:
            steps.append(self.reducer)
        results = ResultWriter(self.overflow_folder)

        def report(failure: Failure) -> None:
            results.add_failure(pack_failure(failure, scope, is_stored=False))

        labels = dict(zip(steps, self.labels, strict=True))
        counter = StepCounter() if self.counts else None
        scope = Scope(labels, report, self.epoch, optimizes=self.optimizes, counter=counter)
        scope.needs_whole_batches = self.needs_whole_batches
        results.result.fields_found = scope.sources.fields_found
        demand = Demand(
            origins=self.locates,
            wanted=wanted_of_reducer(self.reducer),
            takes_tables=bool(self.reducer and self.reducer.takes_tables),
        )
        try:
            with (
                collecting_warnings(results.result.warnings),
                scope.resources,
                Pass(plan, scope, demand=demand) as current,
            ):
                locate = current.locate if self.locates and not self.reducer else None
                results.add_outputs(self._outputs(current, _partition_number(inputs)), locate)
        except Exception as error:
            results.result.packed_error = pack_error(error)
        if scope.counter:
            counts = scope.counter.counts()
            results.result.given = [counts[step, "out"] for step in plan.steps]
        results.result.proof = scope.reading.progress.get(plan.source)
        return results.finish()

    def _outputs(self, current: Pass, partition: int | None) -> Block:
        if self.reducer and not self.reducer.holds_elements:
            elements = current.elements()
        else:
            elements = chain.from_iterable(current.blocks_to_hold())
        if self.reducer is None:
            return elements
        context = StepContext(
            self.reducer, current.scope, locate=current.locate, recall=current.recall
        )
        if self.reducer.takes_tables:
            return self.reducer.partials_of_blocks(current.blocks_or_tables(), context, partition)
        return self.reducer.partials(elements, context, partition)


def _partition_number(inputs: list[WholePartition | RawBatch]) -> int | None:
    return next((each.number for each in inputs if isinstance(each, WholePartition)), None)
