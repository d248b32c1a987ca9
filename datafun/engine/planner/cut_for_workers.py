"""Rule: workers run the steps that are per element, and the caller runs the others."""

from datafun.engine.context import Scope
from datafun.engine.demand import PartitionChoice, WorkerCut
from datafun.engine.partitions import PartitionedSource
from datafun.engine.steps import Node, Plan, Source


def runs_in_workers(node: Node) -> bool:
    return node.traits.per_element and not node.traits.stays_in_caller


def is_portable(plan: Plan) -> bool:
    """Whether each partition can be read, and taken through all the steps, anywhere."""
    return plan.source.traits.portable and all(map(runs_in_workers, plan.nodes))


def place_workers(plan: Plan) -> int:
    """How many of a plan's nodes can come before its workers' end. The caller runs the rest."""
    is_numbered = False
    for at, node in enumerate(plan.nodes):
        if node.traits.numbers_elements and runs_in_workers(plan.nodes[at + 1]):
            is_numbered = True
        # After that, a shard goes by element, so it would keep every earlier step in the caller.
        elif not runs_in_workers(node) and (is_numbered or not node.traits.is_shard):
            return at
    return len(plan.nodes)


def place_earlier_workers(plan: Plan) -> int | None:
    """The caller numbers elements, so steps before that need workers of their own: how many."""
    nodes = plan.nodes[: place_workers(plan)]
    last = max((at for at, node in enumerate(nodes) if node.traits.numbers_elements), default=0)
    return last if any(node.traits.calls_serially for node in nodes[:last]) else None


def cut_for_workers(
    step: Source, partitions: PartitionChoice | None, scope: Scope
) -> WorkerCut | None:
    """`None` if no workers are to run: a meter can time steps only in its own process."""
    if not step.traits.has_workers or scope.meter:
        return None
    [plan] = step.inputs
    done = partitions.done if partitions else frozenset()
    if isinstance(plan.source, PartitionedSource):
        nodes = tuple(
            node for node in plan.nodes if node not in done and not node.traits.does_nothing
        )
        if all(node.traits.per_element for node in nodes):
            return WorkerCut(None, nodes)
    cut = 0
    for at, node in enumerate(plan.nodes, 1):
        if not node.traits.per_element:
            cut = at
    return WorkerCut(Plan(plan.source, plan.nodes[:cut]), plan.nodes[cut:])
