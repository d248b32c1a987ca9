"""Watching the messages of a pass, for `trace` and `profile`. Other passes pay nothing for it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from threading import local
from time import perf_counter
from typing import Any

from datafun.engine.messages import Message, PullStream, Stream
from datafun.engine.passes import Pass
from datafun.engine.runs import run_scope
from datafun.engine.stages import Receive, Stage
from datafun.engine.steps import Block, Plan, Step

_CALLER = "caller"


class _OneAtATime:
    """Makes a stage send a `Stream` for each element, and none that is empty."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._rest: Block = iter(())

    def __call__(self, message: Message) -> Message:
        while True:
            if isinstance(message, PullStream):
                for element in self._rest:
                    return Stream([element])
            elif isinstance(message, Stream):
                message = Stream(iter(message.data))
            answer = self._receive(message)
            if not isinstance(answer, Stream):
                return answer
            self._rest = answer.data
            message = PullStream()


class _Recorder:
    """Writes down each message as a stage receives it, or sends it to the caller."""

    def __init__(self, labels: list[str]) -> None:
        self._parties = [_CALLER, *labels, _CALLER]
        self.log: list[Message] = []

    def observe(self, stage: Stage, receive: Receive) -> Receive:
        [context] = stage.contexts
        at = self._parties.index(context.label, 1)
        before, own, after = self._parties[at - 1 : at + 2]
        is_last = at == len(self._parties) - 2
        one_at_a_time = _OneAtATime(receive)

        def recorded(message: Message) -> Message:
            sender = after if isinstance(message, PullStream) else before
            self._record(message, sender, own)
            answer = one_at_a_time(message)
            if is_last and not isinstance(answer, PullStream):
                self._record(answer, own, after)
            return answer

        return recorded

    def _record(self, message: Message, sender: str, receiver: str) -> None:
        if isinstance(message, Stream):
            [element] = message.data
            message = Stream(_snapshot(element))
        self.log.append(replace(message, sender=sender, receiver=receiver))


def _snapshot(element: Any) -> Any:
    """Copy a record as it is now, since a later step may change it in place."""
    if isinstance(element, dict | list):
        with suppress(Exception):
            return deepcopy(element)
    return element


def trace(plan: Plan, n: int) -> list[Message]:
    """Run a plan unfused for `n` elements, one to a block, and list the messages that are sent."""
    with run_scope(plan) as scope:
        recorder = _Recorder([scope.labels[step] for step in plan.steps])
        with Pass(plan, scope, observer=recorder.observe) as traced:
            for _ in islice(traced.elements(), n):
                pass
    return recorder.log


@dataclass
class Measurement:
    """The elements that one step has taken and given, and the time that it took."""

    taken: int = 0
    given: int = 0
    seconds: float = 0


class Meter:
    """Counts and times each step, for `profile`. Time goes only to the innermost step at work."""

    def __init__(self) -> None:
        self.readings: defaultdict[Step, Measurement] = defaultdict(Measurement)
        self._thread = local()

    def observe(self, stage: Stage, receive: Receive) -> Receive:
        [context] = stage.contexts
        reading = self.readings[context.step]

        def metered(message: Message) -> Message:
            answer: Message = self._timed(reading, receive, message)
            if isinstance(answer, Stream):
                return Stream(self._counted(reading, answer.data))
            return answer

        return metered

    def _counted(self, reading: Measurement, block: Block) -> Block:
        end = object()
        while (element := self._timed(reading, next, block, end)) is not end:
            reading.given += 1
            if taker := self._at_work:
                taker.taken += 1
            yield element

    def _timed(self, reading: Measurement, f: Callable[..., Any], *args: Any) -> Any:
        outer = self._at_work
        self._thread.at_work = reading
        began = perf_counter()
        try:
            return f(*args)
        finally:
            spent = perf_counter() - began
            self._thread.at_work = outer
            reading.seconds += spent
            if outer:
                outer.seconds -= spent

    @property
    def _at_work(self) -> Measurement | None:
        return getattr(self._thread, "at_work", None)
