"""The ordinary message loop, unfused and one element a block, with its traffic written down."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

from datafun.engine.context import Scope
from datafun.engine.messages import Message, PullStream, StartOfStream, Stream
from datafun.engine.passes import Pass, run_scope
from datafun.engine.plan import Plan
from datafun.engine.stages import Stage
from datafun.engine.steps import Block

CALLER = "caller"


class _Stepwise(Stage):
    def __init__(self, inner: Stage, log: list[Message], before: str, after: str) -> None:
        super().__init__(inner.contexts)
        self._inner, self._log = inner, log
        self._label, self._before, self._after = inner.contexts[0].label, before, after
        self._held: Block = iter(())

    def receive(self, message: Message) -> Message:
        while True:
            if isinstance(message, PullStream):
                for element in self._held:
                    self._log.append(self._sent(Stream(_snapshot(element))))
                    return Stream(iter([element]))
            answer = self._inner.receive(message)
            if not isinstance(answer, Stream):
                self._log.append(self._sent(answer))
                return answer
            self._held, message = answer.data, PullStream()

    def _sent(self, message: Message) -> Message:
        receiver = self._before if isinstance(message, PullStream) else self._after
        return replace(message, sender=self._label, receiver=receiver)

    def save(self) -> list[Any]:
        return self._inner.save()


def _snapshot(element: Any) -> Any:
    """A record as it is now, since a later step may change it in place."""
    if isinstance(element, dict | list):
        with suppress(Exception):
            return deepcopy(element)
    return element


class _TracedPass(Pass):
    fused_steps = 1

    def __init__(self, plan: Plan, scope: Scope) -> None:
        self.log: list[Message] = []
        self._names = [CALLER, *(scope.labels[step] for step in plan.steps), CALLER]
        self.log.append(StartOfStream(scope.epoch, sender=CALLER, receiver=self._names[1]))
        super().__init__(plan, scope)

    def _add(self, stage: Stage) -> None:
        before, label, after = self._names[len(self._stages) :][:3]
        self.log.append(StartOfStream(self._scope.epoch, sender=label, receiver=after))
        super()._add(_Stepwise(stage, self.log, before, after))

    def pull(self) -> Block | None:
        self.log.append(PullStream(sender=CALLER, receiver=self._names[-2]))
        return super().pull()


def trace(plan: Plan, n: int) -> list[Message]:
    with run_scope(plan) as scope, _TracedPass(plan, scope) as traced:
        for _ in islice(traced.elements(), n):
            pass
    return traced.log
