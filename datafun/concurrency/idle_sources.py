"""Reading a source that may wait for input, so that its waits hold up no later step.

Such a source is read on a thread or an event loop, and gives empty batches while it has nothing.
The steps stay on the pass's own thread. A user's iterator may work only on that thread, so nothing
but a timeout moves it.
"""

from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from itertools import repeat
from operator import itemgetter
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from datafun.concurrency.read_ahead import Outputs, ReadAhead
from datafun.concurrency.reader_thread import ReaderThread, no_failure
from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import StepContext, nowhere
from datafun.engine.raw_batches import NOTHING_YET, RawBatch, RawBatches
from datafun.engine.traits import Urgency
from datafun.errors import warn
from datafun.values.chunks import Counted
from datafun.values.reprs import shorten
from datafun.values.snapshots import IMMUTABLE

#: How often the later steps get control while the source has nothing.
_POLL_SECONDS = 0.01
_WARNING_SECONDS = 30.0
#: To save on switches of thread, a reader runs ahead by this share of what it has read.
_AHEAD_SHARE = 1 / 64
_MOST_AHEAD = 512
_MOVED = (
    "datafun: for batch(timeout=), this iterator was read on another thread. If it needs yours, "
    "open its connection inside it, or leave out timeout=."
)


def is_async_iterable(data: Any) -> bool:
    return hasattr(type(data), "__aiter__") and not hasattr(type(data), "__iter__")


def without_waiting(batches: RawBatches, context: StepContext) -> RawBatches:
    """Read a source of our own on a thread, if its long waits would hold up a later step."""
    return _batches_from_thread(batches) if context.scope.urgency else batches


def _batches_from_thread(batches: RawBatches) -> RawBatches:
    with closing(_read_on_thread(batches, closes=True)) as chunks:
        for arrived in chunks:
            yield from arrived or [NOTHING_YET]


def batches_of(data: Any, context: StepContext, closes: bool = True) -> RawBatches:
    """Read a user's iterable, async or not. With `closes`, a generator is closed at the end."""
    urgency = context.scope.urgency
    if is_async_iterable(data):
        pauses = context.scope.pauses or current_cancellation.get() is not None
        with closing(_LoopReader(aiter(data), closes)) as reader:
            yield from map(_batch_of, reader.chunks(pauses))
    elif type(data) in (list, range):
        yield RawBatch(data)
    elif urgency is Urgency.DEADLINE:
        try:
            with closing(_read_on_thread(iter(data), closes)) as chunks:
                yield from map(_batch_of, chunks)
        except Exception as error:
            error.add_note(_MOVED)
            raise
    else:
        elements = iter(data)
        try:
            if urgency:
                yield from _watched(elements, context)
            else:
                yield RawBatch(elements)
        finally:
            if closes and isinstance(elements, Generator):
                elements.close()


def _batch_of(elements: list[Any]) -> RawBatch:
    return RawBatch(elements) if elements else NOTHING_YET


class _Pace:
    """Says when a reader on another thread must stop, until its elements have been taken."""

    def __init__(self) -> None:
        self._read = 0
        self._stop_at = 1

    def stops_after(self, element: Any) -> bool:
        self._read += 1
        # Reading on might change a mutable element.
        if self._read < self._stop_at and type(element) in IMMUTABLE:
            return False
        self._stop_at = self._read + 1 + min(int(self._read * _AHEAD_SHARE), _MOST_AHEAD)
        return True


def _read_on_thread(elements: Iterator[Any], closes: bool) -> Generator[list[Any], None, None]:
    """Give the elements as they come, and an empty list every so often while none do."""
    thread = ReaderThread(ReadAhead(no_failure, 2), on_demand=True)
    pace = _Pace()

    def read() -> Generator[Outputs | None, None, None]:
        try:
            yield None  # so that `finally` runs even if nothing is asked for
            for element in elements:
                if thread.is_stopped and not isinstance(elements, Generator):
                    _warn_of_dropped(element)  # the user may read on, and would miss it
                if thread.is_stopped or pace.stops_after(element):
                    yield Outputs([element])
                else:
                    thread.loose.append((element, None))
        finally:
            if closes and isinstance(elements, Generator):
                elements.close()

    reading = read()
    next(reading)
    with closing(thread.start(reading)):
        yield from thread.chunks(_POLL_SECONDS)


def _warn_of_dropped(element: Any) -> None:
    warn(
        f"A run ended early while its iterator was waiting, so the next element, "
        f"{shorten(element)}, was taken and dropped. To pause and go on, keep one iterator of the "
        "dataset, and do not load the source again."
    )


class _LoopReader:
    """Reads an async iterator on an event loop, when it is asked to.

    One task reads it all, as a generator may hold a task group or a timeout across a yield.
    """

    def __init__(self, elements: AsyncIterator[Any], closes: bool) -> None:
        from asyncio import Queue

        from datafun.concurrency.event_loop import EventLoop

        self._arrived: list[Any] = []
        self._requests: Queue[None] = Queue()
        #: Gets `None` when a request has been met, and the task's future when that has ended.
        self._replies: SimpleQueue[Future[None] | None] = SimpleQueue()
        self._loop = EventLoop(1)
        self._loop.submit(self._read, elements, closes).add_done_callback(self._replies.put)

    async def _read(self, elements: AsyncIterator[Any], closes: bool) -> None:
        pace = _Pace()
        try:
            await self._requests.get()
            async for element in elements:
                self._arrived.append(element)
                if pace.stops_after(element):
                    self._replies.put(None)
                    await self._requests.get()
        finally:
            if closes and hasattr(elements, "aclose"):
                await elements.aclose()

    def chunks(self, pauses: bool) -> Iterator[list[Any]]:
        """Give the elements as they come and, with `pauses`, empty lists while none do."""
        ended = None
        while ended is None:
            self._request()
            is_waiting = True
            while is_waiting:
                with suppress(Empty):
                    ended = self._replies.get(timeout=_POLL_SECONDS)
                    is_waiting = False
                elements = self._arrived[:]
                del self._arrived[: len(elements)]
                if elements or (pauses and is_waiting):
                    yield elements
        ended.result()

    def _request(self) -> None:
        loop = self._loop.host.loop
        if loop.is_closed():
            raise CancelledError("The event loop has closed")
        loop.call_soon_threadsafe(self._requests.put_nowait, None)

    def close(self) -> None:
        self._loop.shutdown()


def _watched(elements: Iterator[Any], context: StepContext) -> RawBatches:
    """Read an iterator on this thread, and warn if finished results wait for it for long."""
    # `asked` counts a call of `next` as it begins, and `given` as it returns, with no Python code.
    asked = Counted(repeat(None))
    given = Counted(map(itemgetter(1), zip(asked.iterator, elements, strict=False)))
    ended = Event()
    later_steps = context.scope.later_steps

    def watch() -> None:
        """This runs on a thread of its own, so that it can warn while the run looks stuck."""
        asked_before = asked.count
        # A cache may keep its pass open after the later steps have closed.
        while not ended.wait(_WARNING_SECONDS) and later_steps[0].has_output is not nowhere:
            is_idle = asked_before == asked.count > given.count
            asked_before = asked.count
            if is_idle and (holder := _step_with_results(later_steps)):
                _warn_of_held_results(holder, context)
                return

    Thread(target=watch, name="datafun-idle", daemon=True).start()
    try:
        yield RawBatch(given.iterator)
    finally:
        ended.set()


def _step_with_results(steps: tuple[StepContext, ...]) -> StepContext | None:
    with suppress(IndexError):  # the element has come, and a queue has just been emptied
        return next((step for step in steps if step.has_output()), None)
    return None


def _warn_of_held_results(holder: StepContext, source: StepContext) -> None:
    source.warn_once(
        f"Step {holder.label!r} has results that it cannot hand on, as step {source.label!r} has "
        f"been idle for over {_WARNING_SECONDS:g} s, and is read on your own thread. They come "
        "with its next element. To have them at once, put prefetch(n) straight after load, and "
        "open any connection inside the iterator.",
        "held back",
    )
