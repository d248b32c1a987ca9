"""The planner's rules for which partitions are read, and which steps run in workers."""

from collections.abc import Collection

from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import PartitionChoice, WorkerCut
from datafun.engine.partitions import PartitionedSource
from datafun.engine.roles import Arranging, InWorkers, Sharding
from datafun.engine.steps import Node, Plan, Source, Step


def choose_partitions(plan: Plan, scope: Scope, is_resumed: bool) -> PartitionChoice | None:
    """Let `shard` and `shuffle` arrange the source's partitions, where they can see those.

    The result is `None` if this plan cannot see them, so that an inner plan may choose.
    """
    source, nodes = _unwrapped(plan, scope)
    if not isinstance(source, PartitionedSource):
        return None
    pieces = None
    done = set()
    for node in nodes:
        if isinstance(node, Arranging) and node.can_arrange:
            if pieces is None:
                pieces = source.list_pieces(StepContext(source, scope), is_resumed)
            arranged = node.arrange(pieces, scope)
            if arranged is None:
                break
            pieces = arranged
            if isinstance(node, Sharding):
                done.add(node)
        if not node.traits.passes_partitions:
            break
    return PartitionChoice(pieces, frozenset(done))


def _unwrapped(plan: Plan, scope: Scope) -> tuple[Source, tuple[Node, ...]]:
    """Give the chain without the steps, such as `prefetch`, that only run their input elsewhere."""
    source = plan.source
    nodes = plan.nodes
    while source.traits.passes_partitions:
        [inner] = source.inputs
        has_partitions = isinstance(inner.source, PartitionedSource)
        if scope.is_zipped and isinstance(source, InWorkers) and not has_partitions:
            break  # zipped shards pair up by element, and by partition they could not
        source = inner.source
        nodes = inner.nodes + nodes
    return source, nodes


def runs_in_workers(node: Node) -> bool:
    return node.traits.per_element and not node.traits.stays_in_caller


def is_portable(plan: Plan) -> bool:
    """Whether any process can read a partition of the plan, and take it through all the steps."""
    return plan.source.traits.portable and all(map(runs_in_workers, plan.nodes))


def cut_for_workers(
    step: Source, partitions: PartitionChoice | None, scope: Scope
) -> WorkerCut | None:
    """Give the workers the last steps that are per element, and the caller the others.

    The result is `None` if no workers are to run.
    """
    if not isinstance(step, InWorkers):
        return None
    if scope.meter:  # it can time steps only in its own process
        return None
    [plan] = step.inputs
    if isinstance(plan.source, PartitionedSource):
        done = partitions.done if partitions else frozenset()
        nodes = tuple(node for node in plan.nodes if _has_work(node, done))
        if all(node.traits.per_element for node in nodes):
            return WorkerCut(in_caller=None, in_workers=nodes)
    cut = len(plan.nodes)
    while cut and plan.nodes[cut - 1].traits.per_element:
        cut -= 1
    return WorkerCut(in_caller=Plan(plan.source, plan.nodes[:cut]), in_workers=plan.nodes[cut:])


def _has_work(node: Node, done: Collection[Step]) -> bool:
    keeps_all = isinstance(node, Sharding) and node.count == 1
    return node not in done and not keeps_all
