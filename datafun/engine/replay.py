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
from datafun.engine.tally import StepCounter
from datafun.values.chunks import Counted

#: The saved form of a replayable node that has not begun.
_AT_START: dict[str, Any] = {
    "recomputed": False,
    "sent": 0,
    "failures": {},
    "state": None,
    "counts": [],
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Replayable(Node):
    """A node that may hold too much to save, and then resumes by running its input again."""

    def must_replay(self, state: Any) -> bool:
        """Whether the state is too large for `save`."""
        return True


class _NewFailures:
    """Hands failures on to a scope, except those that the run before a replay has reported."""

    def __init__(self, scope: Scope, reported: dict[int, int], replays: bool) -> None:
        self._scope = scope
        #: How many have been reported, by each step's number.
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
    """Runs a `Replayable` node, and counts the elements and failures that have passed it.

    Those counts can stand for the node's state. A replay then passes over as many of each.
    """

    _node: Replayable

    def __init__(self, node: Replayable, physical: PhysicalStep, scope: Scope) -> None:
        saved = physical.saved or _AT_START
        self._replays: bool = saved["recomputed"]
        self._failures = _NewFailures(scope, saved["failures"], self._replays)
        #: Counts the work of the earlier stages apart, as a replay does it again.
        self._counts: StepCounter | None = None
        if scope.tally:
            self._counts = StepCounter(scope.tally)
            if self._replays:
                scope.tally.take_back(saved["counts"], scope.steps)
            else:
                self._counts.restore(saved["counts"], scope.steps)
        super().__init__(node, physical, replace(scope, report=self._failures, tally=self._counts))
        self.tally = scope.tally
        self.saved = saved["state"]
        #: How many outputs came before the current block, and how many a replay passes over.
        self._sent = 0
        self._to_skip = 0
        if self._replays:
            self._to_skip = saved["sent"]
        else:
            self._sent = saved["sent"]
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
        if self._sent < self._to_skip:
            return Stream(self._skipping())
        return Stream(self._block.iterator)

    def _skipping(self) -> Block:
        self._block.skip(self._to_skip - self._sent)
        yield from self._block.iterator

    def save(self) -> list[Any]:
        state = None
        if not self.is_replayed:
            [state] = super().save()
        sent = max(self._sent + self._block.count, self._to_skip)
        saved = {
            "recomputed": self.is_replayed,
            "sent": sent,
            "failures": dict(self._failures.reported),
            "state": state,
            "counts": self._counts.save(self.scope_before.steps) if self._counts else [],
        }
        return [saved]
