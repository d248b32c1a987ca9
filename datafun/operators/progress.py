"""`progress`: a bar for a `for` loop."""

from dataclasses import dataclass
from typing import Any

from datafun.concurrency.progress import bar
from datafun.engine.context import StepContext
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.values.chunks import Counted


class _Passed:
    def __init__(self) -> None:
        self.before = 0
        self.block = Counted[Any](())
        self.has_ended = False

    def count(self) -> int:
        return self.before + self.block.count


@dataclass(frozen=True, eq=False, kw_only=True)
class Progress(Node):
    kind = "Progress"
    traits = Traits(passes_records=True, shardable=True, passes_partitions=True)
    total: int | None

    def start(self, context: StepContext, saved: Any) -> _Passed:
        passed = _Passed()

        def fraction() -> float | None:
            if passed.has_ended:
                return 1
            return passed.count() / self.total if self.total else context.fraction()

        passed.before = saved or 0
        shown = bar(self.name, True, passed.count, fraction, ends_complete=False)
        context.resources.enter_context(shown)
        return passed

    def process(self, elements: Block, state: _Passed, context: StepContext) -> Block:
        state.before = state.count()
        state.block = Counted(elements)
        return state.block.iterator

    def finish(self, state: _Passed, context: StepContext) -> None:
        state.has_ended = True

    def save(self, state: _Passed, context: StepContext) -> int:
        return state.count()

    def length(self, before: int | None) -> int | None:
        return before
