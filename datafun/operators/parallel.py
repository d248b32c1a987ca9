"""`parallel`: a whole chain in workers, partition by partition."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.passes import Pass
from datafun.engine.planner.dividing import runs_in_workers
from datafun.engine.roles import InWorkers, Sharding
from datafun.engine.steps import Block, Cursor, Node, Plan, Step
from datafun.engine.traits import Traits
from datafun.errors import warn
from datafun.operators.random_map import RandomKeys


@dataclass(frozen=True, eq=False, kw_only=True)
class Parallel(InWorkers):
    kind = "Parallel"
    traits = Traits(shardable=True, passes_partitions=True)
    workers: int | None
    executor: Any
    #: Some steps that were declared before it run after it, in the caller.
    has_tail: bool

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
    """A cursor that uses no workers, for `profile`, which times only its own process."""

    def __init__(self, context: StepContext) -> None:
        inner = Pass(context.step.inputs[0], context.scope, demand=context.demand.of_input())
        self._pass = context.resources.enter_context(inner)

    def blocks(self) -> Iterator[Block]:
        return self._pass.blocks()

    def save(self) -> None:
        return None


def in_parallel(plan: Plan, workers: int | None, executor: Any, name: str) -> Plan:
    """Put the step after the last node that workers can run, with the other nodes behind it."""
    if earlier := _place_earlier_workers(plan):
        first = in_parallel(Plan(plan.source, plan.nodes[:earlier]), workers, executor, name)
        plan = Plan(first.source, plan.nodes[earlier:])
    cut = _place_workers(plan)
    head = Plan(plan.source, plan.nodes[:cut])
    tail = plan.nodes[cut:]
    _warn_of_serial_steps(head, tail)
    source = Parallel(
        inputs=(head,), workers=workers, executor=executor, has_tail=bool(tail), name=name
    )
    return Plan(source, tail)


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
    elif head.nodes or isinstance(head.source, Parallel):
        return
    elif step := _first_serial(head.walk()):
        warn(
            f"Step {step.name!r} is left serial, as the caller runs {head.source.name!r} and "
            f"its inputs. Call parallel() before {head.source.name!r}."
        )


def _first_serial(steps: Iterable[Step]) -> Step | None:
    return next((step for step in steps if step.traits.calls_serially), None)


def _place_workers(plan: Plan) -> int:
    """Count the plan's first nodes that go with the workers. The caller runs the rest."""
    is_numbered = False
    for at, node in enumerate(plan.nodes):
        if isinstance(node, RandomKeys) and runs_in_workers(plan.nodes[at + 1]):
            is_numbered = True
        # After that, a shard goes by element, so it would keep every earlier step in the caller.
        elif not runs_in_workers(node) and (is_numbered or not isinstance(node, Sharding)):
            return at
    return len(plan.nodes)


def _place_earlier_workers(plan: Plan) -> int | None:
    """Count the nodes that need workers of their own, as the caller numbers elements after them."""
    nodes = plan.nodes[: _place_workers(plan)]
    last = max((at for at, node in enumerate(nodes) if isinstance(node, RandomKeys)), default=0)
    return last if any(node.traits.calls_serially for node in nodes[:last]) else None
