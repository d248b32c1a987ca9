"""Rule: refuse the plans that would give wrong results in silence."""

from collections.abc import Set

from datafun.engine.context import Scope
from datafun.engine.roles import Caching, InWorkers
from datafun.engine.steps import Plan
from datafun.errors import RunError


def check_zipped_shards(scope: Scope, shards: Set[str]) -> None:
    """`shards` are the labels of steps that have divided partitions for this pass."""
    scope.partition_shards.update(shards)
    if shards and scope.is_zipped:
        raise RunError(
            f"Step {min(shards)!r} divides its input by partition, so zip would pair "
            "unrelated elements. Give shard by_element=True, or shard after zipping."
        )


def uses_up_input(plan: Plan) -> bool:
    """Whether a pass would use up a one-shot input, with no step after that to keep it."""
    waiting, seen = list(plan.steps), set()
    while waiting:
        step = waiting.pop()
        if step.traits.one_shot:
            return True
        if step not in seen and not isinstance(step, Caching):
            seen.add(step)
            waiting += (each for inner in step.inputs for each in inner.steps)
    return False


def may_reuse_elements(plan: Plan) -> bool:
    """Whether an element may be changed after it has come out, so that a holder must copy it."""
    if any(node.traits.may_reuse_elements for node in plan.nodes):
        return True
    if isinstance(plan.source, InWorkers):  # what they send is a copy
        return False
    return any(step.traits.may_reuse_elements for step in plan.walk())
