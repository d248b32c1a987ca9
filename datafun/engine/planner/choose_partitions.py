"""Rule: where `shard` and `shuffle` can see the source's partitions, they arrange those."""

from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import PartitionChoice
from datafun.engine.partitions import PartitionedSource
from datafun.engine.roles import Arranging, InWorkers, Sharding
from datafun.engine.steps import Node, Plan, Source


def choose_partitions(plan: Plan, scope: Scope, is_resumed: bool) -> PartitionChoice | None:
    """`None` if the plan cannot see its source's partitions, so that an inner plan may choose."""
    source, nodes = _unwrapped(plan, scope)
    if not isinstance(source, PartitionedSource):
        return None
    pieces, done = None, set()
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
    """The chain without the steps, such as `prefetch`, that only run their input elsewhere."""
    source, nodes = plan.source, plan.nodes
    while source.traits.passes_partitions:
        [inner] = source.inputs
        is_fed_by_caller = isinstance(source, InWorkers) and not isinstance(
            inner.source, PartitionedSource
        )
        if scope.is_zipped and is_fed_by_caller:
            break  # zipped shards pair up by element, and by partition they could not
        source, nodes = inner.source, inner.nodes + nodes
    return source, nodes
