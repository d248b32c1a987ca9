"""What a worker of `parallel` does with one task."""

from dataclasses import dataclass, field, replace
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.failures import Failure
from datafun.engine.held_failures import pack_failure
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.passes import Pass
from datafun.engine.plan import Plan
from datafun.engine.steps import Node, Reducing, Step
from datafun.errors import collecting_warnings
from datafun.serialize.exceptions import pack_error


@dataclass
class Work:
    """A partition for the worker to read, or else batches that the caller has read."""

    partition: Any = None
    number: int | None = None
    batches: list[RawBatch] = field(default_factory=list)


@dataclass
class Result:
    outputs: list[Any] = field(default_factory=list)
    #: Each packed failure, after the number of outputs that came before it.
    failures: list[tuple[int, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Portion(PartitionedSource[Work]):
    """Stands in for a source, and gives one task's share of it."""

    class_name: str = "Portion"
    whole: PartitionedSource[Any] | None
    work: Work | None = None

    def partitions(self, context: StepContext) -> list[Work]:
        return [self.work] if self.work else []

    def read(self, partition: Work, start: Any, context: StepContext) -> RawBatches:
        if self.whole and partition.number is not None:
            yield from self.whole.read(partition.partition, None, context)
        yield from partition.batches


def without_handler(step: Any) -> Any:
    """Handlers stay in the caller, so they need not pickle."""
    return replace(step, on_error="skip") if callable(step.on_error) else step


@dataclass(frozen=True)
class Assignment:
    source: Portion
    nodes: tuple[Node, ...]
    reducer: Reducing | None
    #: Of the source, each node and any reducer.
    labels: tuple[str, ...]
    epoch: int

    def __call__(self, work: Work) -> Result:
        result, plan = Result(), Plan(replace(self.source, work=work), self.nodes)
        steps: list[Step] = [*plan.steps, *filter(None, [self.reducer])]

        def report(failure: Failure) -> None:
            result.failures.append((len(result.outputs), pack_failure(failure, scope)))

        scope = Scope(dict(zip(steps, self.labels, strict=True)), steps, report, self.epoch)
        try:
            with (
                collecting_warnings(result.warnings),
                scope.resources,
                Pass(plan, scope) as current,
            ):
                elements: Any = current.elements()
                if self.reducer:
                    context = StepContext(self.reducer, scope, locate=current.locate)
                    elements = self.reducer.partials(elements, context, work.number)
                result.outputs.extend(elements)
        except Exception as error:
            result.error = pack_error(error)
        return result
