"""Rule: a loader's shard stands as early as it can, so that no two workers do the same work.

Checkpoints hold these shards, so this rule gives a declared plan, before `plan_run` sees it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from datafun.engine.partitions import PartitionedSource
from datafun.engine.seats import Deal
from datafun.engine.steps import Node, Plan, Source, Step


def _after_last(plan: Plan, holds: Callable[[Node], bool]) -> int:
    return max((at for at, node in enumerate(plan.nodes, 1) if holds(node)), default=0)


def _split(plan: Plan) -> tuple[Plan | None, tuple[Node, ...]]:
    """What comes before the shard, and after. `None` if it goes into the source's inputs."""
    cut = _after_last(plan, lambda node: not node.traits.shardable)
    if cut == 0 and plan.source.traits.shardable:
        return None, plan.nodes
    return Plan(plan.source, plan.nodes[:cut]), plan.nodes[cut:]


def shard_early(plan: Plan, deal: Deal, sharded: Callable[[Plan, Deal], Plan]) -> Plan:
    """`sharded` gives one seat's share of a plan."""
    head, tail = _split(plan)
    tail = tuple(node.seated(deal.seat) for node in tail)
    if any(node.traits.shuffles for node in tail):
        deal = replace(deal, is_shuffled=True)
    if head:
        share = sharded(head, deal)
        return Plan(share.source, share.nodes + tail)
    if plan.source.traits.repeats:
        deal = replace(deal, is_repeated=True)
    inputs = tuple(shard_early(inner, deal, sharded) for inner in plan.source.inputs)
    return Plan(replace(plan.source.seated(deal.seat), inputs=inputs), tail)


def shard_as_1_0(plan: Plan, new_shard: Callable[[], Node]) -> Plan:
    """With shards where release 1.0 put them, so that its checkpoints resume."""
    source, nodes = plan.source, plan.nodes
    cut = _after_last(plan, lambda node: not node.traits.shardable or node.traits.became_shardable)
    if cut == 0 and source.traits.shardable:
        inputs = tuple(shard_as_1_0(inner, new_shard) for inner in source.inputs)
        return Plan(replace(source, inputs=inputs), nodes)
    return Plan(source, (*nodes[:cut], new_shard(), *nodes[cut:]))


def _splits(plan: Plan) -> Iterator[tuple[Plan | None, tuple[Node, ...]]]:
    head, tail = _split(plan)
    yield head, tail
    for inner in () if head else plan.source.inputs:
        yield from _splits(inner)


def regrouping_step(plan: Plan) -> Node | None:
    """A step, such as `batch`, whose total of outputs depends on the number of shards."""
    nodes = (node for _, tail in _splits(plan) for node in tail)
    return next((node for node in nodes if node.length(2) != 2), None)


def repeated_work(plan: Plan) -> tuple[Step, Step] | None:
    """A step that calls a function on every element in every shard, and the step that makes it."""
    for head, _ in _splits(plan):
        if head is None:
            continue
        blocker = head.steps[-1]
        if blocker.traits.is_shard and all(node.traits.passes_partitions for node in head.nodes):
            continue  # the loader's shard still reaches the partitions
        if step := next(filter(_calls_a_function, _working_steps(head)), None):
            return step, blocker
    return None


def _calls_a_function(step: Step) -> bool:
    traits = step.traits
    is_concurrent = traits.per_element and traits.holds_records
    return traits.calls_serially or is_concurrent


def _working_steps(plan: Plan) -> Iterator[Step]:
    """Without those whose outputs may have been kept already."""
    source = plan.source
    is_stored = isinstance(source, PartitionedSource) or source.length() is not None
    is_kept = source.traits.keeps_input and is_stored
    for step in plan.nodes if is_kept else plan.steps:
        for inner in step.inputs:
            yield from _working_steps(inner)
        yield step


def _split_to_count(plan: Plan) -> tuple[Plan | None, tuple[Node, ...]]:
    """The steps after it have lengths that follow from their input's, so they need not run."""
    traits = plan.source.traits
    cut = _after_last(plan, lambda node: node.traits.is_shard or node.length(1) is None)
    if cut == 0 and traits.passes_partitions and not traits.has_workers:
        return None, plan.nodes
    return Plan(plan.source, plan.nodes[:cut]), plan.nodes[cut:]


def counted_part(plan: Plan) -> Plan:
    """Of a seat's share: the part whose elements are counted, to even the shares."""
    head, _ = _split_to_count(plan)
    return head or counted_part(plan.source.inputs[0])


def even_early(plan: Plan, evened: Callable[[Plan], Source]) -> Plan:
    """With `evened` around the counted part."""
    head, tail = _split_to_count(plan)
    if head:
        return Plan(evened(head), tail)
    return Plan(replace(plan.source, inputs=(even_early(plan.source.inputs[0], evened),)), tail)


def is_endless(plan: Plan) -> bool:
    if any(node.takes_at_most(None) is not None for node in plan.nodes):
        return False
    traits, of_inputs = plan.source.traits, map(is_endless, plan.source.inputs)
    return traits.is_endless or (all(of_inputs) if traits.ends_with_first else any(of_inputs))
