"""Counting and timing each step of a pass. A pass with no meter pays nothing for this."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from threading import local
from time import perf_counter
from typing import Any

from datafun.engine.messages import Message, Stream
from datafun.engine.stages import Receive, Stage
from datafun.engine.steps import Block, Step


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
