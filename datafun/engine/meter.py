"""Counting and timing each step of a pass. A pass with no meter pays nothing for this."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from threading import local
from time import perf_counter
from typing import Any

from datafun.engine.messages import Message, Stream
from datafun.engine.stages import Stage
from datafun.engine.steps import Block, Step


@dataclass
class Reading:
    taken: int = 0
    given: int = 0
    seconds: float = 0


class Meter:
    """Time goes to the innermost step at work, so each has its own share alone."""

    def __init__(self) -> None:
        self.readings: defaultdict[Step, Reading] = defaultdict(Reading)
        self._thread = local()

    def timed(self, reading: Reading, f: Callable[..., Any], *args: Any) -> Any:
        outer, self._thread.at_work = self.at_work, reading
        began = perf_counter()
        try:
            return f(*args)
        finally:
            spent, self._thread.at_work = perf_counter() - began, outer
            reading.seconds += spent
            if outer:
                outer.seconds -= spent

    @property
    def at_work(self) -> Reading | None:
        return getattr(self._thread, "at_work", None)


class MeteredStage(Stage):
    def __init__(self, inner: Stage, meter: Meter) -> None:
        super().__init__(inner.contexts)
        self._inner, self._meter = inner, meter
        self._reading = meter.readings[inner.contexts[0].step]

    def receive(self, message: Message) -> Message:
        answer: Message = self._meter.timed(self._reading, self._inner.receive, message)
        return Stream(self._metered(answer.data)) if isinstance(answer, Stream) else answer

    def _metered(self, block: Block) -> Block:
        meter, reading, end = self._meter, self._reading, object()
        while (element := meter.timed(reading, next, block, end)) is not end:
            reading.given += 1
            if reader := meter.at_work:
                reader.taken += 1
            yield element

    def save(self) -> list[Any]:
        return self._inner.save()
