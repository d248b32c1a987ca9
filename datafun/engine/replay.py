"""Nodes that hold too much to save, and resume by running their input again.

Such a node's checkpoint is how many elements it has sent, and how many failures it and the steps
before it have reported. On resuming, that many of each are passed over.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.failures import Failure
from datafun.engine.messages import Message, Stream
from datafun.engine.stages import NodeStage
from datafun.engine.steps import Block, Node
from datafun.util.counting import Counted


@dataclass(frozen=True, eq=False, kw_only=True)
class Recomputed(Node):
    def is_recomputed(self, state: Any) -> bool:
        """If not, `save` gives the state, as for any node."""
        return True

    def listener(self, scope: Scope, saved: Any) -> "FailureTally":
        return FailureTally(scope, saved)


class FailureTally:
    """Hands failures on, but for those that an earlier run has."""

    def __init__(self, scope: Scope, saved: Any) -> None:
        self._scope = scope
        #: By each step's number, since names may change before a resume.
        self.reported = Counter[int](saved["failures"] if saved else {})
        self._to_pass_over = self.reported.copy() if saved and saved["recomputed"] else Counter()

    def __call__(self, failure: Failure) -> None:
        step = list(self._scope.labels.values()).index(failure.step)
        if self._to_pass_over[step]:
            self._to_pass_over[step] -= 1
        else:
            self.reported[step] += 1
            self._scope.report(failure)


class RecomputedStage(NodeStage):
    _node: Recomputed

    def __init__(
        self, node: Recomputed, context: StepContext, saved: Any, close_upstream: Callable[[], None]
    ) -> None:
        super().__init__(node, context, saved and saved["state"], close_upstream)
        self._restored = bool(saved and saved["recomputed"])
        self._skip = saved["sent"] if self._restored else 0
        self._sent = saved["sent"] if saved and not self._restored else 0
        self._block = Counted[Any](())

    @property
    def recomputed(self) -> bool:
        return self._restored or self._node.is_recomputed(self.state)

    def receive(self, message: Message) -> Message:
        answer = super().receive(message)
        if not isinstance(answer, Stream):
            return answer
        self._sent += self._block.count
        self._block = Counted(answer.data)
        return Stream(self._skipping() if self._sent < self._skip else self._block.iterator)

    def _skipping(self) -> Block:
        self._block.skip(self._skip - self._sent)
        yield from self._block.iterator

    def save(self) -> list[Any]:
        tally = self._context.scope.report
        assert isinstance(tally, FailureTally)
        return [
            {
                "recomputed": self.recomputed,
                "sent": max(self._sent + self._block.count, self._skip),
                "failures": dict(tally.reported),
                "state": None if self.recomputed else super().save()[0],
            }
        ]
