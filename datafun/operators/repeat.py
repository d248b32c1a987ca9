"""`repeat`: several passes over one dataset."""

from dataclasses import dataclass, replace
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.passes import Pass
from datafun.engine.traits import Traits
from datafun.operators.concat import InSequence


@dataclass(frozen=True, eq=False, kw_only=True)
class Repeat(InSequence):
    kind = "RepeatDatasetSource"
    traits = Traits(passes_records=True, shardable=True)
    times: int | None

    @property
    def rounds(self) -> int | None:
        return self.times

    @property
    def detail(self) -> str:
        return "" if self.times is None else str(self.times)

    def settings(self) -> dict[str, Any]:
        return {"times": self.times}

    def open_round(self, number: int, context: StepContext, saved: Any) -> Pass:
        # Rounds count 0, 1, 2..., and no two pairs of outer epoch and round meet.
        epoch = context.scope.epoch * (self.times or 2**32) + number
        scope = replace(context.scope, epoch=epoch)
        return Pass(self.inputs[0], scope, saved, context.demand.of_input())

    def length(self) -> int | None:
        once = self.inputs[0].length()
        if once is None or self.times is None:
            return None
        return once * self.times
