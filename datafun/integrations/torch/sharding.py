"""One process's share of a plan. Its shard stands as early as it can, so no work is done twice.

Checkpoints hold these shards, so they are added to the declared plan, before the planner sees it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from datafun.engine.loader_processes import LoaderProcess, ShardAssignment
from datafun.engine.partitions import PartitionedSource
from datafun.engine.roles import Caching, InWorkers
from datafun.engine.steps import Node, Plan, Source, Step
from datafun.errors import warn
from datafun.integrations.torch.even_shares import EvenShare
from datafun.integrations.torch.iterables import Sharder
from datafun.operators.interleave import Interleave
from datafun.operators.random_map import RandomKeys
from datafun.operators.repeat import Repeat
from datafun.operators.shard import Shard
from datafun.operators.shuffle import FullShuffle, Shuffle
from datafun.operators.zip import Zip

AnyStep = TypeVar("AnyStep", bound=Step)
#: The steps up to some place in a plan, and the nodes after it. The first part is `None` if the
#: place lies within the inputs of the plan's source.
_Split = tuple[Plan | None, tuple[Node, ...]]


def share_of(plan: Plan, process: LoaderProcess, even: str | None, sharder: Sharder) -> Plan:
    """Make the plan that one worker of one rank runs."""
    if process.count == 1:
        return plan
    assignment = ShardAssignment(process, is_fixed=_is_sized_everywhere(plan))
    if even is None or process.ranks == 1 or is_endless(plan):
        return _shard_early(plan, assignment, sharder)
    share = _shard_early(plan, assignment, replace(sharder, is_evened=True))
    counts = _known_counts(plan, assignment, sharder) if assignment.is_fixed else None

    def evened(head: Plan) -> Source:
        return EvenShare(
            inputs=(head,), loader_process=process, even=even, counts=counts, name="even"
        )

    return _even_early(share, evened)


def _is_sized_everywhere(plan: Plan) -> bool:
    """A cache may know its length in one process and not in another, and all must divide alike."""
    cached = (inner for step in plan.walk() if isinstance(step, Caching) for inner in step.inputs)
    return all(each.length() is not None for each in (plan, *cached))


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


# Where the shards stand


def _after_last(plan: Plan, holds: Callable[[Node], bool]) -> int:
    return max((at for at, node in enumerate(plan.nodes, 1) if holds(node)), default=0)


def _split_at_shard(plan: Plan) -> _Split:
    cut = _after_last(plan, lambda node: not node.traits.shardable)
    if cut == 0 and plan.source.traits.shardable:
        return None, plan.nodes
    return Plan(plan.source, plan.nodes[:cut]), plan.nodes[cut:]


def _on_share(step: AnyStep, process: LoaderProcess) -> AnyStep:
    """Give the step as it runs on one process's share of the input."""
    if isinstance(step, Shuffle | FullShuffle | Interleave | RandomKeys):
        return replace(step, loader_process=process)
    if isinstance(step, Repeat):
        # Some shares may be empty. In so many rounds, a process has had every share of one order.
        return replace(step, most_empty_rounds=2 * process.count)
    return step


def _shard_early(plan: Plan, assignment: ShardAssignment, sharder: Sharder) -> Plan:
    process = assignment.loader_process
    head, tail = _split_at_shard(plan)
    tail = tuple(_on_share(node, process) for node in tail)
    if any(isinstance(node, Shuffle | FullShuffle) for node in tail):
        assignment = replace(assignment, is_shuffled=True)
    if head:
        share = sharder.shard(head, assignment)
        return Plan(share.source, share.nodes + tail)
    if isinstance(plan.source, Repeat) and plan.source.times != 1:
        assignment = replace(assignment, is_repeated=True)
    inputs = tuple(_shard_early(inner, assignment, sharder) for inner in plan.source.inputs)
    return Plan(replace(_on_share(plan.source, process), inputs=inputs), tail)


def _splits_at_shards(plan: Plan) -> Iterator[_Split]:
    head, tail = _split_at_shard(plan)
    yield head, tail
    if head is None:
        for inner in plan.source.inputs:
            yield from _splits_at_shards(inner)


def regrouping_step(plan: Plan) -> Node | None:
    """Find a step, such as `batch`, whose total of outputs depends on the number of shards."""
    nodes = (node for _, tail in _splits_at_shards(plan) for node in tail)
    return next((node for node in nodes if not node.keeps_count), None)


# Where the shares are evened


def _split_to_count(plan: Plan) -> _Split:
    """The lengths of the later nodes follow from their input's, so counting need not run them."""
    cut = _after_last(plan, lambda node: isinstance(node, Shard) or node.length(1) is None)
    source = plan.source
    if cut == 0 and source.traits.passes_partitions and not isinstance(source, InWorkers):
        return None, plan.nodes
    return Plan(source, plan.nodes[:cut]), plan.nodes[cut:]


def _counted_part(share: Plan) -> Plan:
    head, _ = _split_to_count(share)
    return head or _counted_part(share.source.inputs[0])


def _known_counts(plan: Plan, assignment: ShardAssignment, sharder: Sharder) -> dict[int, int]:
    """Give the length of each process's counted part, by the process's index."""
    counts = {}
    for index in range(assignment.loader_process.count):
        theirs = replace(assignment, loader_process=assignment.loader_process.at(index))
        counts[index] = _counted_part(_shard_early(plan, theirs, sharder)).length() or 0
    return counts


def _even_early(share: Plan, evened: Callable[[Plan], Source]) -> Plan:
    """Put `evened` around the counted part of a share."""
    head, tail = _split_to_count(share)
    if head:
        return Plan(evened(head), tail)
    inner = _even_early(share.source.inputs[0], evened)
    return Plan(replace(share.source, inputs=(inner,)), tail)


# Work that every process repeats


def warn_of_repeated_work(plan: Plan, processes: int) -> None:
    """Warn if a step before the shard calls a function, which then runs on every element."""
    for head, _ in _splits_at_shards(plan):
        if head is None:
            continue
        blocker = head.steps[-1]
        if isinstance(blocker, Shard) and all(node.traits.passes_partitions for node in head.nodes):
            continue  # the loader's shard still reaches the partitions
        if step := next(filter(_calls_a_function, _working_steps(head)), None):
            warn(
                f"Each of the loader's {processes} processes runs step {step.name!r} on every "
                f"element, as {blocker.name!r} needs its whole input. Move {step.name!r} after it; "
                "or, for a node of your own that may work on a share, set shardable = True."
            )
            return


def _calls_a_function(step: Step) -> bool:
    traits = step.traits
    is_concurrent = traits.per_element and traits.holds_records
    return traits.calls_serially or is_concurrent


def _working_steps(plan: Plan) -> Iterator[Step]:
    """List the plan's steps, but for those whose outputs a cache may hold already."""
    source = plan.source
    is_stored = isinstance(source, PartitionedSource) or source.length() is not None
    is_cached = isinstance(source, Caching) and is_stored
    steps = plan.nodes if is_cached else plan.steps
    for step in steps:
        for inner in step.inputs:
            yield from _working_steps(inner)
        yield step
