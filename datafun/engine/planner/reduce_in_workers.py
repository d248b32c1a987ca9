"""Rule: a reducing step or sink straight after the workers does its first part in them."""

from typing import Any

from datafun.engine.planner.cut_for_workers import is_portable
from datafun.engine.roles import InWorkers, Reducing
from datafun.engine.steps import Plan


def reduce_in_workers(plan: Plan, sink: Reducing | None, saved: Any) -> Reducing | None:
    """Find the step or sink straight after the workers, if it can do its first part in them."""
    if not isinstance(plan.source, InWorkers):
        return None
    reducer = plan.nodes[0] if plan.nodes else sink
    if not isinstance(reducer, Reducing) or not reducer.can_combine:
        return None
    if reducer.needs_whole_partitions and not is_portable(plan.source.inputs[0]):
        return None
    return reducer if plan.source.can_reduce(saved) else None
