"""Nodes that hold too much to save, and resume by running their input again.

Such a node's checkpoint is how many elements it has sent, and how many failures it and the steps
before it have reported. On resuming, that many of each are passed over.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from datafun.engine.context import Scope
from datafun.engine.failures import CachedFailure, Failure
from datafun.engine.messages import Message, Stream
from datafun.engine.planner.physical import PhysicalStep
from datafun.engine.stages import NodeStage
from datafun.engine.steps import Block, Node
from datafun.engine.tally import Tally
from datafun.values.chunks import Counted

_AT_START: dict[str, Any] = {
    "recomputed": False,
    "sent": 0,
    "failures": {},
    "state": None,
    "counts": [],
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Replayable(Node):
    def must_replay(self, state: Any) -> bool:
        """If not, `save` gives the state, as for any node."""
        return True


class _FailureTally:
    """Hands failures on, but for those that an earlier run has."""

    def __init__(self, scope: Scope, reported: dict[int, int], replays: bool) -> None:
        self._scope = scope
        #: By each step's number.
        self.reported = Counter(reported)
        self._to_pass_over = Counter(reported if replays else {})

    def __call__(self, failure: Failure) -> None:
        if isinstance(failure, CachedFailure):
            self._scope.report(failure)  # the reporter counts these
            return
        step = self._scope.number_of(failure.step)
        if self._to_pass_over[step]:
            self._to_pass_over[step] -= 1
        else:
            self.reported[step] += 1
            self._scope.report(failure)


class ReplayStage(NodeStage):
    _node: Replayable

    def __init__(self, node: Replayable, physical: PhysicalStep, scope: Scope) -> None:
        saved = physical.saved or _AT_START
        self._replays: bool = saved["recomputed"]
        self._tally = _FailureTally(scope, saved["failures"], self._replays)
        #: Of the work that a replay does again.
        self._counts = scope.tally and Tally(scope.tally)
        if scope.tally and self._counts:
            take_up = scope.tally.take_back if self._replays else self._counts.restore
            take_up(saved["counts"], scope.steps)
        super().__init__(node, physical, replace(scope, report=self._tally, tally=self._counts))
        self.tally = scope.tally
        self.saved = saved["state"]
        self._to_skip: int = saved["sent"] if self._replays else 0
        self._sent: int = 0 if self._replays else saved["sent"]
        self._block = Counted[Any](())

    @property
    def is_replayed(self) -> bool:
        return self._replays or self._node.must_replay(self.state)

    def fall_back_on_replay(self) -> None:
        self._replays = True

    def receive(self, message: Message) -> Message:
        answer = super().receive(message)
        if not isinstance(answer, Stream):
            return answer
        self._sent += self._block.count
        self._block = Counted(answer.data)
        return Stream(self._skipping() if self._sent < self._to_skip else self._block.iterator)

    def _skipping(self) -> Block:
        self._block.skip(self._to_skip - self._sent)
        yield from self._block.iterator

    def save(self) -> list[Any]:
        [state] = [None] if self.is_replayed else super().save()
        sent = max(self._sent + self._block.count, self._to_skip)
        saved = {
            "recomputed": self.is_replayed,
            "sent": sent,
            "failures": dict(self._tally.reported),
            "state": state,
            "counts": self._counts.save(self.scope_before.steps) if self._counts else [],
        }
        return [saved]
