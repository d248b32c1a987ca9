"""Rule: workers run the steps that are per element, and the caller runs the others."""

from collections.abc import Collection

from datafun.engine.context import Scope
from datafun.engine.demand import PartitionChoice, WorkerCut
from datafun.engine.partitions import PartitionedSource
from datafun.engine.roles import InWorkers, Sharding
from datafun.engine.steps import Node, Plan, Source, Step


def runs_in_workers(node: Node) -> bool:
    return node.traits.per_element and not node.traits.stays_in_caller


def is_portable(plan: Plan) -> bool:
    """Whether each partition can be read, and taken through all the steps, anywhere."""
    return plan.source.traits.portable and all(map(runs_in_workers, plan.nodes))


def cut_for_workers(
    step: Source, partitions: PartitionChoice | None, scope: Scope
) -> WorkerCut | None:
    """`None` if no workers are to run: a meter can time steps only in its own process."""
    if not isinstance(step, InWorkers) or scope.meter:
        return None
    [plan] = step.inputs
    done = partitions.done if partitions else frozenset()
    if isinstance(plan.source, PartitionedSource):
        nodes = tuple(node for node in plan.nodes if _has_work(node, done))
        if all(node.traits.per_element for node in nodes):
            return WorkerCut(None, nodes)
    cut = 0
    for at, node in enumerate(plan.nodes, 1):
        if not node.traits.per_element:
            cut = at
    return WorkerCut(Plan(plan.source, plan.nodes[:cut]), plan.nodes[cut:])


def _has_work(node: Node, done: Collection[Step]) -> bool:
    keeps_all = isinstance(node, Sharding) and node.count == 1
    return node not in done and not keeps_all
