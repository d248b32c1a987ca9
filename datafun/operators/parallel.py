"""`parallel`: a whole chain in workers, partition by partition."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.partitions import PartitionedSource
from datafun.engine.passes import Pass
from datafun.engine.steps import Block, Cursor, Node, Plan, Source, Step
from datafun.engine.traits import Traits
from datafun.errors import warn


@dataclass(frozen=True, eq=False, kw_only=True)
class Parallel(Source):
    kind = "Parallel"
    workers: int | None
    executor: Any
    #: Some steps that were declared before it run after it, in the caller.
    has_tail: bool

    @property
    def traits(self) -> Traits:
        reads_source = isinstance(self.inputs[0].source, PartitionedSource)
        return Traits(
            has_workers=True,
            shardable=True,
            passes_partitions=True,
            hid_partitions=not reads_source,
        )

    @property
    def detail(self) -> str:
        return "earlier steps in workers, later in the caller"

    def open(self, context: StepContext, saved: Any) -> Cursor:
        from datafun.concurrency.parallel.cursor import ParallelCursor

        if context.demand.cut is None:
            return _SerialCursor(context)
        return ParallelCursor(context.demand.cut, self.workers, self.executor, context, saved)

    def length(self) -> int | None:
        return self.inputs[0].length()

    def can_reduce(self, saved: Any) -> bool:
        _, outputs_given, _ = saved or (None, 0, 0)
        # A step of the tail was not asked to work in pieces, which can change a sum of floats.
        return not self.has_tail and not outputs_given


class _SerialCursor(Cursor):
    """For `profile`, which can time steps only in its own process."""

    def __init__(self, context: StepContext) -> None:
        inner = Pass(context.step.inputs[0], context.scope, demand=context.demand.of_input())
        self._pass = context.resources.enter_context(inner)

    def blocks(self) -> Iterator[Block]:
        return self._pass.blocks()

    def save(self) -> None:
        return None


def _warn_of_serial_steps(head: Plan, tail: tuple[Node, ...]) -> None:
    if step := _first_serial(tail):
        blocker = tail[0]
        if blocker.traits.per_element:
            cause = "keeps a rate, or has workers of its own"
        else:
            cause = "depends on order"
        warn(
            f"Step {step.name!r} is left serial: {blocker.name!r} {cause}, so the caller runs "
            f"the chain from there. Move it before {blocker.name!r}, or do its work in a map with "
            'using="processes".'
        )
    elif head.nodes or head.source.traits.has_workers:
        return
    elif step := _first_serial(head.walk()):
        warn(
            f"Step {step.name!r} is left serial, as the caller runs {head.source.name!r} and "
            f"its inputs. Call parallel() before {head.source.name!r}."
        )


def _first_serial(steps: Iterable[Step]) -> Step | None:
    return next((step for step in steps if step.traits.calls_serially), None)
