"""Rule: a loader's shard stands as early as it can, so that no two workers do the same work.

Checkpoints hold these shards, so this rule gives a declared plan, before `plan_run` sees it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from datafun.engine.partitions import PartitionedSource
from datafun.engine.roles import Caching, InWorkers
from datafun.engine.seats import Deal, Seat
from datafun.engine.steps import Node, Plan, Source, Step
from datafun.operators.interleave import Interleave
from datafun.operators.random_map import RandomKeys
from datafun.operators.repeat import Repeat
from datafun.operators.shard import Shard
from datafun.operators.shuffle import FullShuffle, Shuffle
from datafun.operators.zip import Zip

AnyStep = TypeVar("AnyStep", bound=Step)


def _after_last(plan: Plan, holds: Callable[[Node], bool]) -> int:
    return max((at for at, node in enumerate(plan.nodes, 1) if holds(node)), default=0)


def _split(plan: Plan) -> tuple[Plan | None, tuple[Node, ...]]:
    """What comes before the shard, and after. `None` if it goes into the source's inputs."""
    cut = _after_last(plan, lambda node: not node.traits.shardable)
    if cut == 0 and plan.source.traits.shardable:
        return None, plan.nodes
    return Plan(plan.source, plan.nodes[:cut]), plan.nodes[cut:]


def _seated(step: AnyStep, seat: Seat) -> AnyStep:
    """The step as it runs on one seat's share of the input."""
    if isinstance(step, Shuffle | FullShuffle | Interleave | RandomKeys):
        return replace(step, seat=seat)
    if isinstance(step, Repeat):
        # Some shares may be empty. In so many rounds, a seat has had each share of one deal.
        return replace(step, most_empty_rounds=2 * seat.count)
    return step


def shard_early(plan: Plan, deal: Deal, sharded: Callable[[Plan, Deal], Plan]) -> Plan:
    """`sharded` gives one seat's share of a plan."""
    head, tail = _split(plan)
    tail = tuple(_seated(node, deal.seat) for node in tail)
    if any(isinstance(node, Shuffle | FullShuffle) for node in tail):
        deal = replace(deal, is_shuffled=True)
    if head:
        share = sharded(head, deal)
        return Plan(share.source, share.nodes + tail)
    if isinstance(plan.source, Repeat) and plan.source.times != 1:
        deal = replace(deal, is_repeated=True)
    inputs = tuple(shard_early(inner, deal, sharded) for inner in plan.source.inputs)
    return Plan(replace(_seated(plan.source, deal.seat), inputs=inputs), tail)


def _splits(plan: Plan) -> Iterator[tuple[Plan | None, tuple[Node, ...]]]:
    head, tail = _split(plan)
    yield head, tail
    for inner in () if head else plan.source.inputs:
        yield from _splits(inner)


def regrouping_step(plan: Plan) -> Node | None:
    """A step, such as `batch`, whose total of outputs depends on the number of shards."""
    nodes = (node for _, tail in _splits(plan) for node in tail)
    return next((node for node in nodes if not node.keeps_count), None)


def repeated_work(plan: Plan) -> tuple[Step, Step] | None:
    """A step that calls a function on every element in every shard, and the step that makes it."""
    for head, _ in _splits(plan):
        if head is None:
            continue
        blocker = head.steps[-1]
        if isinstance(blocker, Shard) and all(node.traits.passes_partitions for node in head.nodes):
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
    is_kept = isinstance(source, Caching) and is_stored
    for step in plan.nodes if is_kept else plan.steps:
        for inner in step.inputs:
            yield from _working_steps(inner)
        yield step


def _split_to_count(plan: Plan) -> tuple[Plan | None, tuple[Node, ...]]:
    """The steps after it have lengths that follow from their input's, so they need not run."""
    traits = plan.source.traits
    cut = _after_last(plan, lambda node: isinstance(node, Shard) or node.length(1) is None)
    if cut == 0 and traits.passes_partitions and not isinstance(plan.source, InWorkers):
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
    source = plan.source
    if isinstance(source, Repeat) and source.times is None:
        return True
    stops_at_first = isinstance(source, Interleave) and source.stop == "first"
    if stops_at_first or isinstance(source, Zip):
        return all(map(is_endless, source.inputs))
    return any(map(is_endless, source.inputs))
