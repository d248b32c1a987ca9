"""What a worker of `parallel` does with one task."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import Demand
from datafun.engine.failures import Failure
from datafun.engine.held_failures import pack_failure
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.passes import Pass
from datafun.engine.plan import Plan
from datafun.engine.steps import Node, Reducing, Step
from datafun.errors import collecting_warnings
from datafun.serialize.exceptions import pack_error
from datafun.util.origins import Trail
from datafun.workers.worker import Worker

AnyStep = TypeVar("AnyStep", bound=Step)


@dataclass(frozen=True)
class WholePartition:
    """One for the worker to read. Other inputs are batches that the caller has read."""

    partition: Any
    number: int


@dataclass
class TaskResult:
    outputs: list[Any] = field(default_factory=list)
    #: Empty unless they were asked for.
    origins: Trail = field(default_factory=Trail)
    #: Each packed failure, after the number of outputs that came before it.
    failures: list[tuple[int, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    packed_error: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Portion(PartitionedSource[None]):
    """Stands in for a source, and gives one task's share of it."""

    class_name: str = "Portion"
    whole: PartitionedSource[Any] | None
    share: Sequence[WholePartition | RawBatch] = ()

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
    """Handlers stay in the caller, so they need not pickle."""
    return replace(step, on_error="skip") if callable(step.on_error) else step


@dataclass(frozen=True)
class ChainWorker(Worker):
    """Takes a task's inputs through the steps that run in workers."""

    source: Portion
    nodes: tuple[Node, ...]
    reducer: Reducing | None
    #: Of the source, each node and any reducer.
    labels: tuple[str, ...]
    epoch: int
    #: The caller wants to know where each output came from.
    locates: bool

    def __call__(self, inputs: list[WholePartition | RawBatch]) -> TaskResult:
        result, plan = TaskResult(), Plan(replace(self.source, share=inputs), self.nodes)
        steps = [*plan.steps, self.reducer] if self.reducer else list(plan.steps)

        def report(failure: Failure) -> None:
            result.failures.append((len(result.outputs), pack_failure(failure, scope)))

        scope = Scope(dict(zip(steps, self.labels, strict=True)), steps, report, self.epoch)
        try:
            with (
                collecting_warnings(result.warnings),
                scope.resources,
                Pass(plan, scope, demand=Demand(origins=self.locates)) as current,
            ):
                if self.reducer:
                    context = StepContext(self.reducer, scope, locate=current.locate)
                    partials = self.reducer.partials(current.elements(), context, _number(inputs))
                    result.outputs.extend(partials)
                else:
                    self._collect(current, result)
        except Exception as error:
            result.packed_error = pack_error(error)
        return result

    def _collect(self, current: Pass, result: TaskResult) -> None:
        if not self.locates:
            result.outputs.extend(current.elements())
            return
        for element in current.elements():
            result.outputs.append(element)
            result.origins.append(current.locate())


def _number(inputs: list[WholePartition | RawBatch]) -> int | None:
    return next((each.number for each in inputs if isinstance(each, WholePartition)), None)
