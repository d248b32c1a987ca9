"""`count`, most of which the workers of `parallel` can do."""

from collections import deque
from typing import Any

from datafun.concurrency.progress import watched_pass
from datafun.engine.context import StepContext
from datafun.engine.demand import NO_FIELDS, Demand, Needs
from datafun.engine.roles import Reducing
from datafun.engine.steps import Block, Plan
from datafun.values.chunks import Counted


class Count(Reducing):
    kind = "Count"

    def needs(self, wanted: Needs) -> Needs:
        return NO_FIELDS

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        counted = Counted(elements)
        deque(counted.iterator, maxlen=0)
        yield counted.count


def count(plan: Plan, progress: bool | None) -> int:
    in_workers = 0
    in_caller = Counted[Any](())

    def so_far() -> int:
        return in_workers + in_caller.count

    counting = Demand(origins=False, reducer=Count(name="count"))
    with watched_pass(plan, "count", progress, so_far, counting) as current:
        if current.is_reduced:
            for partial_count in current.elements():
                in_workers += partial_count
        else:
            in_caller = Counted(current.elements())
            deque(in_caller.iterator, maxlen=0)
    return so_far()
