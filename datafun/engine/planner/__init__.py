"""The planner: from a declared plan to the steps that one pass runs. A rule is a file here.

Whatever it does, the elements, their order, the failures and the checkpoints stay the declared
plan's. It knows steps by their traits alone.
"""

from dataclasses import replace
from typing import Any

from datafun.engine.context import Scope
from datafun.engine.demand import Demand
from datafun.engine.plan import Plan
from datafun.engine.planner.check import check_zipped_shards
from datafun.engine.planner.choose_partitions import choose_partitions
from datafun.engine.planner.cut_for_workers import cut_for_workers
from datafun.engine.planner.fuse import fuse
from datafun.engine.planner.physical import PhysicalStep
from datafun.engine.planner.reduce_in_workers import reduce_in_workers
from datafun.engine.steps import Reducing


def plan_run(
    plan: Plan, scope: Scope, demand: Demand, saved: dict[str, Any] | None, fuses: bool = True
) -> list[PhysicalStep]:
    """The physical steps of one pass. Each inner pass that they start is planned in its turn.

    Args:
        plan: what the user declared.
        scope: the run, with this pass's epoch.
        demand: what the pass's reader asks. A sink that can work in workers is its `reducer`.
        saved: what `Pass.save` gave, or `None`.
        fuses: `False` keeps each step apart, so that it can be watched.
    """
    states = saved["steps"] if saved else [None] * len(plan.steps)
    ended = saved["ended"] if saved else None
    partitions = demand.partitions
    if partitions is None and ended is None:
        partitions = choose_partitions(plan, scope)
    if partitions:
        check_zipped_shards(scope, {scope.labels[shard] for shard in partitions.done})
    cut = cut_for_workers(plan.source, partitions, scope)
    reducer = reduce_in_workers(plan, demand.reducer, states[0]) if cut else None

    of_last = Demand(origins=demand.origins, partitions=partitions)
    of_others = replace(of_last, origins=True)
    of_source = replace(of_others if plan.nodes else of_last, cut=cut, reducer=reducer)
    physical = [PhysicalStep(plan.source, (plan.source,), of_source, states[0])]
    for node, state in zip(plan.nodes, states[1:], strict=True):
        if isinstance(node, Reducing) and node is reducer:
            implementation = replace(node, takes_partials=True).implementation(state)
        else:
            implementation = node.implementation(state)
        of_node = of_last if node is plan.nodes[-1] else of_others
        physical.append(PhysicalStep(implementation, (node,), of_node, state))
    # Steps before one that has ended take no part in a restored pass.
    return fuse(physical[ended or 0 :], fuses)
