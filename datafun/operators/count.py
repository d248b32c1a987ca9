"""`count`: the part of it that the workers of `parallel` can do."""

from collections import deque

from datafun.engine.context import StepContext
from datafun.engine.roles import Reducing
from datafun.engine.steps import Block
from datafun.engine.wanted import NO_FIELDS, Needs
from datafun.values.chunks import Counted


class Count(Reducing):
    kind = "Count"

    def needs(self, wanted: Needs) -> Needs:
        return NO_FIELDS

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        counted = Counted(elements)
        deque(counted.iterator, maxlen=0)
        yield counted.count
