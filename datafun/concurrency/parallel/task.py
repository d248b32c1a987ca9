"""What a worker of `parallel` does with one task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

from datafun.concurrency.held_failures import pack_failure
from datafun.concurrency.parallel.results import ResultWriter, TaskResult
from datafun.concurrency.worker import Worker
from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import Demand
from datafun.engine.failures import Failure
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.passes import Pass
from datafun.engine.planner.narrow_fields import wanted_of_reducer
from datafun.engine.roles import Reducing
from datafun.engine.steps import Block, Node, Plan, Step
from datafun.engine.tally import StepCounter
from datafun.engine.traits import NO_TRAITS, Traits
from datafun.errors import collecting_warnings
from datafun.values.exceptions import pack_error

AnyStep = TypeVar("AnyStep", bound=Step)


@dataclass(frozen=True)
class WholePartition:
    """A partition that the worker reads itself. A task's other inputs are raw batches."""

    partition: Any
    number: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Portion(PartitionedSource[None]):
    """Stands in for a source in a worker, and gives only one task's share of it."""

    class_name: str = "Portion"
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
                assert self.whole
                yield from self.whole.read(each.partition, None, context)


def without_handler(step: AnyStep) -> AnyStep:
    """Leave a step's `on_error` function in the caller, so that it need not pickle."""
    return replace(step, on_error="skip") if callable(step.on_error) else step


@dataclass(frozen=True)
class ChainWorker(Worker):
    """Takes a task's inputs through the steps that run in workers."""

    source: Portion
    nodes: tuple[Node, ...]
    reducer: Reducing | None
    #: The labels of the source, each node and any reducer.
    labels: tuple[str, ...]
    epoch: int
    #: The caller wants to know where each output came from.
    locates: bool
    optimizes: bool
    counts: bool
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
        tally = StepCounter() if self.counts else None
        scope = Scope(labels, report, self.epoch, optimizes=self.optimizes, tally=tally)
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
        if scope.tally:
            counts = scope.tally.counts()
            results.result.given = [counts[step, "out"] for step in plan.steps]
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
