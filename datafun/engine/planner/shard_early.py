"""Rule: a loader's shard stands as early as it can, so that no two workers do the same work.

Checkpoints hold these shards, so this rule gives a declared plan, before `plan_run` sees it.
"""

from collections.abc import Callable
from dataclasses import replace

from datafun.engine.plan import Plan
from datafun.engine.steps import Node


def shard_early(plan: Plan, new_shard: Callable[[], Node]) -> Plan:
    source, nodes = plan.source, plan.nodes
    cut = 0
    for at, node in enumerate(nodes, 1):
        if not node.traits.shardable:
            cut = at
    if cut == 0 and source.traits.shardable:
        inputs = tuple(shard_early(inner, new_shard) for inner in source.inputs)
        return Plan(replace(source, inputs=inputs), nodes)
    return Plan(source, (*nodes[:cut], new_shard(), *nodes[cut:]))
