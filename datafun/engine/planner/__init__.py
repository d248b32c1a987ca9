"""The planner: from a declared plan to the steps that one pass runs. A rule is a file here.

Whatever it does, the elements, their order, the failures and the checkpoints stay the declared
plan's. It knows steps by their traits alone.
"""

from dataclasses import replace
from typing import Any

from datafun.engine.context import Scope
from datafun.engine.demand import Demand
from datafun.engine.planner.check import check_zipped_shards
from datafun.engine.planner.choose_partitions import choose_partitions
from datafun.engine.planner.cut_for_workers import cut_for_workers
from datafun.engine.planner.fuse import fuse
from datafun.engine.planner.hand_on_tables import hand_on_tables, tables_for_first_node
from datafun.engine.planner.keep_first import most_taken
from datafun.engine.planner.narrow_fields import can_narrow, narrow_fields, wanted_by
from datafun.engine.planner.physical import PhysicalStep
from datafun.engine.planner.reduce_in_workers import reduce_in_workers
from datafun.engine.roles import OnBatches, Reducing
from datafun.engine.steps import Node, Plan
from datafun.engine.wanted import NO_FIELDS, WHOLE_RECORDS, Wanted


def plan_run(
    plan: Plan,
    scope: Scope,
    demand: Demand,
    saved: dict[str, Any] | None,
    shows_records: bool = False,
) -> list[PhysicalStep]:
    """The physical steps of one pass. Each inner pass that they start is planned in its turn.

    Args:
        plan: what the user declared.
        scope: the run, with this pass's epoch.
        demand: what the pass's reader asks. A sink that can work in workers is its `reducer`.
        saved: what `Pass.save` gave, or `None`.
        shows_records: the pass is traced, so no steps are fused and no records narrowed.
    """
    states = saved["steps"] if saved else [None] * len(plan.steps)
    ended = saved["ended"] if saved else None
    partitions = demand.partitions
    if partitions is None and ended is None:
        partitions = choose_partitions(plan, scope, is_resumed=saved is not None)
    if partitions:
        check_zipped_shards(scope, {scope.labels[shard] for shard in partitions.done})
    cut = cut_for_workers(plan.source, partitions, scope)
    reducer = reduce_in_workers(plan, demand.reducer, states[0]) if cut else None

    nodes = [
        _implementation(node, state, reducer)
        for node, state in zip(plan.nodes, states[1:], strict=True)
    ]

    wanted, of_inputs = [WHOLE_RECORDS] * len(states), WHOLE_RECORDS
    tables = None
    if scope.optimizes and not shows_records and can_narrow(plan, nodes):
        wanted = narrow_fields(plan, demand.wanted, scope)
        if demand.takes_tables and (offered := hand_on_tables(plan, nodes)):
            for_tables = narrow_fields(plan, Wanted(NO_FIELDS), scope)
            if for_tables[0].is_narrow and not for_tables[0].is_late:
                tables, wanted = offered, for_tables
        if plan.source.traits.passes_records:
            of_inputs = wanted_by(plan.source, wanted[0], scope)

    is_watched = shows_records or scope.meter is not None
    if scope.optimizes and not is_watched:
        tables = tables or tables_for_first_node(plan)
    last_gives_tables = demand.takes_tables and bool(nodes) and isinstance(nodes[-1], OnBatches)

    taken = most_taken(nodes, demand.most_taken) if scope.optimizes else [None] * len(nodes)

    origins = demand.origins or bool(nodes)
    of_source = Demand(origins, partitions, cut, reducer, wanted[0], of_inputs, tables=tables)
    physical = [PhysicalStep(plan.source, (plan.source,), (of_source,), states[0])]
    for at, (declared, node) in enumerate(zip(plan.nodes, nodes, strict=True), 1):
        origins = demand.origins or at < len(nodes)
        of_node = Demand(
            origins,
            partitions,
            wanted=wanted[at],
            of_inputs=wanted[at - 1],
            most_taken=taken[at - 1],
            takes_tables=last_gives_tables and at == len(nodes),
        )
        physical.append(PhysicalStep(node, (declared,), (of_node,), states[at]))
    # Steps before one that has ended take no part in a restored pass.
    return fuse(physical[ended or 0 :], joins=not is_watched)


def _implementation(node: Node, saved: Any, reducer: Reducing | None) -> Node:
    if reducer and node is reducer:
        node = replace(reducer, takes_partials=True)
    return node.implementation(saved)
