"""Waiting for later steps' results before reading an iterator that must stay on its thread.

Nothing can be handed on while that thread is inside the iterator, and nothing tells whether the
next element will take long. To wait for every result would make the calls serial. So the waits
are paid from an allowance, which grows only with the time that the iterator has been idle.
"""

from collections.abc import Iterator
from time import monotonic, sleep
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.partitions import NOTHING_YET, RawBatch, RawBatches

#: In seconds: the first, for an iterator that is seen to reach something that waits, and the most.
_FIRST_ALLOWANCE, _MOST_ALLOWANCE = 1.0, 10.0
#: Of idle time. So it is also the most by which waiting slows a long run.
_EARNED_SHARE = 0.1
#: An element that takes this long shows that the iterator was idle.
_IDLE_SECONDS = 0.05
_WARNING_SECONDS = 30.0
_FIRST_NAP, _LONGEST_NAP = 0.0005, 0.02


class Patience:
    def __init__(self, context: StepContext, may_wait: bool) -> None:
        self._context = context
        self._later = context.scope.later_steps
        # They are the run's, so that each round of `repeat` does not begin with a new one.
        self._allowances = context.scope.allowances
        self._allowance = self._allowances.get(context.step, _FIRST_ALLOWANCE if may_wait else 0)
        self._is_paused = False

    def batches(self, elements: Iterator[Any]) -> RawBatches:
        while True:
            self._is_paused = False
            yield RawBatch(self._until_pause(elements))
            if not self._is_paused:
                return
            yield from self._until_delivered()

    def _until_pause(self, elements: Iterator[Any]) -> Iterator[Any]:
        asked = monotonic()
        for element in elements:
            if (seconds := monotonic() - asked) >= _IDLE_SECONDS:
                self._note_idle(seconds)
            yield element
            if self._allowance:
                self._is_paused = True
                return
            asked = monotonic()

    def _until_delivered(self) -> RawBatches:
        began, nap = monotonic(), _FIRST_NAP
        yield NOTHING_YET  # so that the steps send what they have gathered
        while any(step.queue for step in self._later) and monotonic() - began < self._allowance:
            sleep(nap)
            nap = min(nap * 2, _LONGEST_NAP)
            yield NOTHING_YET
        self._change_allowance(began - monotonic())

    def _change_allowance(self, seconds: float) -> None:
        self._allowance = min(max(self._allowance + seconds, 0), _MOST_ALLOWANCE)
        self._allowances[self._context.step] = self._allowance

    def _note_idle(self, seconds: float) -> None:
        self._change_allowance(seconds * _EARNED_SHARE)
        held = next((step for step in self._later if step.queue and step.queue.is_ready), None)
        if held and seconds >= _WARNING_SECONDS:
            self._context.warn_once(
                f"Step {held.label!r} could not hand on its finished results while step "
                f"{self._context.label!r} waited {seconds:.0f} s for an element, as that iterator "
                "may work only on its own thread. If it can run on another, put prefetch(n) "
                "straight after load. If not, leave out workers= and parallel.",
                "held back",
            )
