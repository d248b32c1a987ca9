"""Checks that refuse the plans that would give wrong results in silence."""

from collections.abc import Set

from datafun.engine.context import Scope
from datafun.engine.roles import Caching
from datafun.engine.steps import Plan
from datafun.errors import RunError


def check_zipped_shards(scope: Scope, shards: Set[str]) -> None:
    """Note the labels of shards that have divided partitions, and raise if `zip` reads them."""
    scope.partition_shards.update(shards)
    if shards and scope.is_zipped:
        raise RunError(
            f"Step {min(shards)!r} divides its input by partition, so zip would pair "
            "unrelated elements. Give shard by_element=True, or shard after zipping."
        )


def uses_up_input(plan: Plan) -> bool:
    """Whether a pass would use up a one-shot input, with no cache after that to keep it."""
    waiting = list(plan.steps)
    seen = set()
    while waiting:
        step = waiting.pop()
        if step.traits.one_shot:
            return True
        if step in seen or isinstance(step, Caching):
            continue
        seen.add(step)
        for inner in step.inputs:
            waiting += inner.steps
    return False
