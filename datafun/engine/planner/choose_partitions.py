"""Rule: where `shard` and `shuffle` can see the source's partitions, they arrange those."""

from datafun.engine.context import Scope, StepContext
from datafun.engine.demand import PartitionChoice
from datafun.engine.partitions import PartitionedSource
from datafun.engine.steps import Node, Plan, Source


def choose_partitions(plan: Plan, scope: Scope, is_resumed: bool) -> PartitionChoice | None:
    """`None` if the plan cannot see its source's partitions, so that an inner plan may choose."""
    source, nodes = _unwrapped(plan, scope)
    if not isinstance(source, PartitionedSource):
        return None
    pieces, done = None, set()
    for node in nodes:
        traits = node.traits
        if traits.arranges_partitions:
            if pieces is None:
                pieces = source.list_pieces(StepContext(source, scope), is_resumed)
            arranged = node.arrange(pieces, scope)
            if arranged is None:
                break
            pieces = arranged
            if traits.is_shard:
                done.add(node)
        if not traits.passes_partitions:
            break
    return PartitionChoice(pieces, frozenset(done))


def _unwrapped(plan: Plan, scope: Scope) -> tuple[Source, tuple[Node, ...]]:
    """The chain without the steps, such as `prefetch`, that only run their input elsewhere."""
    # Zipped shards need 1.0's rule too: by element they pair up, and by partition they could not.
    by_1_0 = scope.revision == 1 or scope.is_zipped
    source, nodes = plan.source, plan.nodes
    while source.traits.passes_partitions and not (by_1_0 and source.traits.hid_partitions):
        [inner] = source.inputs
        source, nodes = inner.source, inner.nodes + nodes
    return source, nodes
