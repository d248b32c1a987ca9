"""`prefetch`: the earlier steps on a thread of their own."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from datafun.concurrency.read_ahead import ReadAhead, restore_held, save_held
from datafun.concurrency.reader_thread import ReaderThread
from datafun.engine.cancellation import Cancellation, context_with, current_cancellation
from datafun.engine.context import StepContext
from datafun.engine.counters import ReadAheadCounter
from datafun.engine.passes import Pass
from datafun.engine.stages import PAUSE, PAUSE_SECONDS
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits, Urgency
from datafun.engine.workplace import Workplace
from datafun.values.origins import Origin

_CHUNKS = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Prefetch(Source):
    kind = "Prefetch"
    traits = Traits(passes_records=True, holds_records=True, shardable=True, passes_partitions=True)
    n: int

    @property
    def detail(self) -> str:
        return str(self.n)

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _PrefetchCursor(self.n, context, saved)

    def length(self) -> int | None:
        return self.inputs[0].length()


class _PrefetchCursor(Cursor):
    def __init__(self, n: int, context: StepContext, saved: Any) -> None:
        self._context = context
        inner, held = saved or (None, [])
        self._chunk = max(n // _CHUNKS, 1)
        # Larger chunks leave room for one that is being filled, and one that is being given.
        self._queue = ReadAhead(context.scope.report, n if self._chunk == 1 else _CHUNKS - 2)
        restore_held(self._queue, held, context.scope)
        self._thread = ReaderThread(self._queue)
        owner = context.scope.counter
        self._counter = ReadAheadCounter(owner, context.resources) if owner else None
        scope = replace(
            context.scope,
            report=self._thread.hold,
            counter=self._counter,
            urgency=Urgency.NONE,
            later_steps=(),
        )
        # So that the thread stops between two inputs, and not only when it has an output.
        self._cancellation = Cancellation(current_cancellation.get())
        self._on_thread = context_with(self._cancellation)
        self._workplace = Workplace()
        self._on_thread.run(self._workplace.enter)
        plan = context.step.inputs[0]
        demand = context.demand.of_input()
        self._pass = self._on_thread.run(Pass, plan, scope, inner, demand)
        context.resources.callback(self._close)

    def _close(self) -> None:
        self._cancellation.cancel()
        self._thread.close()
        if not self._thread.has_started:  # else the thread closes it, as it may be inside a call
            with closing(self._workplace):
                self._pass.close()

    def _fetch(self) -> Generator[None, None, None]:
        """Read the input. At each yield, the thread queues what was read, and waits for room."""
        thread = self._thread
        loose = thread.loose
        locate = self._pass.locate
        with closing(self._workplace), self._pass:
            yield  # so that the pass is closed even if nothing is asked for
            for element in self._pass.held_by(self._context.label).elements_and_pauses():
                if element is not PAUSE:
                    loose.append((element, locate()))
                if element is PAUSE or thread.must_wake or len(loose) >= self._chunk:
                    yield

    def blocks(self) -> Iterator[Block]:
        next(fetched := self._fetch())
        self._on_thread.run(self._thread.start, fetched)
        deliver = partial(
            self._thread.deliver, PAUSE_SECONDS if self._context.scope.pauses else None
        )
        while not self._thread.is_exhausted:
            yield chain.from_iterable(chain.from_iterable(iter(deliver, None)))

    def save(self) -> Any:
        with self._thread.standing_still():
            held = save_held(self._queue, self._context.scope)
            saved = self._pass.save(), self._context.snapshot(held)
            if self._counter:
                self._counter.pin()
            return saved

    def locate(self) -> Origin | None:
        return self._queue.locate()

    def fraction(self) -> float | None:
        return self._pass.fraction()
