"""`plan_run`, which applies the planner's rules, and the physical steps that it gives."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from datafun.engine.context import Scope
from datafun.engine.demand import Demand
from datafun.engine.fusion import Fused, Inline
from datafun.engine.planner.decoding import choose_decoding
from datafun.engine.planner.dividing import (
    check_zipped_shards,
    choose_partitions,
    cut_for_workers,
    reduce_in_workers,
)
from datafun.engine.roles import OnBatches, Reducing, may_reuse_elements
from datafun.engine.steps import Node, Plan, Source, Step
from datafun.values.chunks import chunks

#: This limit keeps a generated loop quick to compile.
_MOST_FUSED_STEPS = 100


@dataclass(slots=True)
class PhysicalStep:
    """What runs in a pass for one declared step, or for several that are fused."""

    implementation: Source | Node | Fused
    #: The declared steps whose work it does. Errors and checkpoints speak of those.
    covers: tuple[Step, ...]
    #: What is asked of each step that it covers.
    demands: tuple[Demand, ...]
    #: Its state in the checkpoint that the pass resumes from.
    saved: Any = None
    #: It holds its inputs, and a user's code before it may change them meanwhile.
    guards_input: bool = False


def plan_run(
    plan: Plan,
    scope: Scope,
    demand: Demand,
    saved: dict[str, Any] | None,
    is_traced: bool = False,
) -> list[PhysicalStep]:
    """Give the physical steps of one pass. Each inner pass that they start is planned in its turn.

    Args:
        plan: what the user declared.
        scope: the run, with this pass's epoch.
        demand: what the pass's reader asks. A sink that can work in workers is its `reducer`.
        saved: what `Pass.save` gave, or `None`.
        is_traced: the user will see each step's records, so none are fused or narrowed.
    """
    if saved is None:
        states = [None] * len(plan.steps)
        last_ended = None
    else:
        states = saved["steps"]
        last_ended = saved["ended"]

    partitions = demand.partitions
    if partitions is None and last_ended is None:
        partitions = choose_partitions(plan, scope, is_resumed=saved is not None)
    if partitions:
        check_zipped_shards(scope, {scope.labels[shard] for shard in partitions.done})

    cut = cut_for_workers(plan.source, partitions, scope)
    reducer = reduce_in_workers(plan, demand.reducer, states[0]) if cut else None
    nodes = _implementations(plan.nodes, states[1:], reducer)
    decoding = choose_decoding(plan, nodes, demand, scope, is_traced)
    most_taken = _most_taken(nodes, demand, scope)

    of_source = Demand(
        origins=demand.origins or bool(nodes),
        partitions=partitions,
        cut=cut,
        reducer=reducer,
        wanted=decoding.of_outputs[0],
        of_inputs=decoding.of_inner_plans,
        tables=decoding.tables,
    )
    physical = [PhysicalStep(plan.source, (plan.source,), (of_source,), states[0])]
    for number, node in enumerate(nodes, 1):
        is_last = number == len(nodes)
        of_node = Demand(
            origins=demand.origins or not is_last,
            partitions=partitions,
            wanted=decoding.of_outputs[number],
            of_inputs=decoding.of_outputs[number - 1],
            most_taken=most_taken[number - 1],
            takes_tables=is_last and demand.takes_tables and isinstance(node, OnBatches),
        )
        declared = plan.nodes[number - 1]
        step = PhysicalStep(node, (declared,), (of_node,), states[number])
        if node.traits.delays:
            step.guards_input = may_reuse_elements(Plan(plan.source, plan.nodes[: number - 1]))
        physical.append(step)

    if last_ended is not None:
        del physical[:last_ended]  # the steps before it have nothing left to do
    is_observed = is_traced or scope.meter is not None
    return _fuse(physical, most_in_a_loop=1 if is_observed else _MOST_FUSED_STEPS)


def _implementations(
    declared: tuple[Node, ...], states: list[Any], reducer: Reducing | None
) -> list[Node]:
    """Give the node that runs for each declared one."""
    nodes = []
    for node, saved in zip(declared, states, strict=True):
        if reducer and node is reducer:
            node = replace(reducer, takes_partials=True)
        nodes.append(node.implementation(saved))
    return nodes


def _most_taken(nodes: list[Node], demand: Demand, scope: Scope) -> list[int | None]:
    """Work out how many of each node's outputs can be taken. `None` stands for all of them."""
    if not scope.optimizes:
        return [None] * len(nodes)
    counts = []
    count = demand.most_taken
    for node in reversed(nodes):
        counts.append(count)
        count = node.takes_at_most(count)
    return counts[::-1]


def _fuse(steps: list[PhysicalStep], most_in_a_loop: int) -> list[PhysicalStep]:
    """Turn neighbouring stateless steps into generated loops."""
    result: list[PhysicalStep] = []
    for is_inline, neighbours in groupby(steps, _is_inline):
        if is_inline:
            result += map(_in_one_loop, chunks(neighbours, most_in_a_loop))
        else:
            result += neighbours
    return result


def _is_inline(step: PhysicalStep) -> bool:
    return isinstance(step.implementation, Inline)


def _in_one_loop(steps: list[PhysicalStep]) -> PhysicalStep:
    nodes = [step.implementation for step in steps if isinstance(step.implementation, Inline)]
    covers = tuple(declared for step in steps for declared in step.covers)
    demands = tuple(demand for step in steps for demand in step.demands)
    return PhysicalStep(Fused(nodes), covers, demands)
