"""The planner's rules for dividing the work: the partitions to read, and what workers run."""

from collections.abc import Collection, Set
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import PartitionChoice, WorkerCut
from datafun.engine.partitions import PartitionedSource
from datafun.engine.roles import Arranging, InWorkers, Reducing, Sharding
from datafun.engine.steps import Node, Plan, Source, Step
from datafun.errors import RunError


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


def check_zipped_shards(scope: Scope, shards: Set[str]) -> None:
    """Note the labels of shards that have divided partitions, and raise if `zip` reads them."""
    scope.partition_shards.update(shards)
    if shards and scope.is_zipped:
        raise RunError(
            f"Step {min(shards)!r} divides its input by partition, so zip would pair "
            "unrelated elements. Give shard by_element=True, or shard after zipping."
        )
