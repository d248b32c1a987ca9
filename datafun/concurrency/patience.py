"""Waiting for later steps' results before reading an iterator that must stay on its thread.

Nothing can be handed on while that thread is inside the iterator, and nothing tells whether the
next element will take long. To wait for every result would make the calls serial. So the waits
are paid from an allowance, which grows only with the time that the iterator has been idle.
"""

from collections.abc import Iterator
from contextlib import suppress
from threading import Event, Thread
from time import monotonic, sleep
from typing import Any

from datafun.engine.context import StepContext, nowhere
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
        # Shared, so that each input of `concat` or round of `repeat` does not begin with a new one.
        self._allowances, self._owner = context.scope.allowances, self._later[0].step
        if may_wait:
            self._allowances.setdefault(self._owner, _FIRST_ALLOWANCE)
        self._is_paused = False
        #: When the iterator was asked for the element that it has not given yet.
        self._asked: float | None = None

    def batches(self, elements: Iterator[Any]) -> RawBatches:
        ended = Event()
        watcher = Thread(target=self._watch, args=[ended], name="datafun-idle", daemon=True)
        watcher.start()
        try:
            while True:
                self._is_paused = False
                yield RawBatch(self._until_pause(elements))
                if not self._is_paused:
                    return
                yield from self._until_delivered()
        finally:
            ended.set()

    def _until_pause(self, elements: Iterator[Any]) -> Iterator[Any]:
        allowances, owner = self._allowances, self._owner
        try:
            self._asked = asked = monotonic()
            for element in elements:
                self._asked = None
                if (seconds := monotonic() - asked) >= _IDLE_SECONDS:
                    self._change_allowance(seconds * _EARNED_SHARE)
                yield element
                if allowances.get(owner):
                    self._is_paused = True
                    return
                self._asked = asked = monotonic()
        finally:
            self._asked = None

    def _until_delivered(self) -> RawBatches:
        began, nap = monotonic(), _FIRST_NAP
        deadline = began + self._allowances[self._owner]
        yield NOTHING_YET  # so that the steps send what they have gathered
        while any(step.queue for step in self._later) and monotonic() < deadline:
            sleep(nap)
            nap = min(nap * 2, _LONGEST_NAP)
            yield NOTHING_YET
        self._change_allowance(began - monotonic())

    def _change_allowance(self, seconds: float) -> None:
        allowance = self._allowances.get(self._owner, 0) + seconds
        self._allowances[self._owner] = min(max(allowance, 0), _MOST_ALLOWANCE)

    def _watch(self, ended: Event) -> None:
        """On a thread of its own, so that the warning comes while the run looks stuck."""
        last = self._later[0]
        # A cache may keep its pass open after the later steps have closed.
        while not ended.wait(_WARNING_SECONDS / 10) and last.has_output is not nowhere:
            asked = self._asked
            if asked is None or monotonic() - asked < _WARNING_SECONDS:
                continue
            with suppress(IndexError):  # the element has come, and a queue has just been emptied
                if held := next((step for step in self._later if step.has_output()), None):
                    self._warn(held)
                    return

    def _warn(self, held: StepContext) -> None:
        self._context.warn_once(
            f"Step {held.label!r} has results that it cannot hand on, as step "
            f"{self._context.label!r} has been idle for {_WARNING_SECONDS:g} s, and its iterator "
            "may work only on its own thread. They come with its next element. To have them at "
            "once, put prefetch(n) straight after load, and open any connection inside the "
            "iterator.",
            "held back",
        )
