"""Reading a user's iterator on a thread or an event loop, so that its waits hold up no later step.

While it has nothing, the source gives empty batches. The steps stay on the pass's own thread.
"""

from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatch, RawBatches
from datafun.engine.traits import Urgency
from datafun.util.snapshots import IMMUTABLE
from datafun.workers.reader_thread import JOIN_TIMEOUT

NOTHING_YET = RawBatch(())
#: An iterator that is idle may stay so. Its thread closes it when it wakes.
_IDLE_JOIN_TIMEOUT = 0.1
_FIRST_WAIT, _LONGEST_WAIT = 0.002, 0.02
#: To save on switches of thread, it reads ahead by this share of what it has given.
_AHEAD_SHARE, _MOST_AHEAD = 1 / 64, 512


def is_async_iterable(data: Any) -> bool:
    return hasattr(type(data), "__aiter__") and not hasattr(type(data), "__iter__")


def batches_of(data: Any, context: StepContext, closes: bool = True) -> RawBatches:
    """The elements of an iterable, async or not. If it `closes`, it ends a generator too."""
    if is_async_iterable(data):
        pauses = context.scope.pauses or current_cancellation.get() is not None
        with closing(_LoopReader(aiter(data), closes)) as on_loop:
            yield from on_loop.batches(pauses)
        return
    if type(data) in (list, range):
        yield RawBatch(data)
        return
    elements = iter(data)
    if _moves_to_thread(elements, context.scope.urgency):
        with closing(_ThreadReader(elements, closes)) as on_thread:
            yield from on_thread.batches(pauses=True)
        return
    try:
        yield RawBatch(elements)
    finally:
        if closes and isinstance(elements, Generator):
            elements.close()


def _moves_to_thread(elements: Iterator[Any], urgency: Urgency) -> bool:
    if urgency is Urgency.NONE:
        return False
    from datafun.util.thread_affinity import affinity_of

    affinity = affinity_of(elements)
    if affinity.is_bound:
        return False
    if affinity.is_unknown:
        return urgency is Urgency.DEADLINE
    return affinity.may_wait


class _Reader:
    """It reads only when asked, and never past an element that its iterator could still change."""

    def __init__(self) -> None:
        self._arrived: list[Any] = []
        #: `None` when what was asked for has arrived; the reading itself when that has ended.
        self._answers: SimpleQueue[Future[None] | None] = SimpleQueue()
        self._is_waiting = False

    def _ask(self, count: int) -> None:
        raise NotImplementedError

    def _add(self, element: Any, wanted: int) -> int:
        """Gives how many more are wanted."""
        self._arrived.append(element)
        if wanted > 1 and type(element) in IMMUTABLE:
            return wanted - 1
        self._answers.put(None)
        return 0

    def _take(self) -> list[Any]:
        elements = self._arrived[:]
        del self._arrived[: len(elements)]
        return elements

    def batches(self, pauses: bool) -> RawBatches:
        given, ended = 0, None
        while ended is None:
            self._ask(1 + min(int(given * _AHEAD_SHARE), _MOST_AHEAD))
            wait, self._is_waiting = _FIRST_WAIT, True
            while self._is_waiting:
                with suppress(Empty):
                    ended, self._is_waiting = self._answers.get(timeout=wait), False
                wait = min(wait * 2, _LONGEST_WAIT)
                if elements := self._take():
                    given += len(elements)
                    yield RawBatch(elements)
                elif pauses and self._is_waiting:
                    yield NOTHING_YET
        ended.result()


class _ThreadReader(_Reader):
    def __init__(self, elements: Iterator[Any], closes: bool) -> None:
        from datafun.workers.executors import Threads

        super().__init__()
        self._wanted: SimpleQueue[int] = SimpleQueue()
        self._is_stopped = False
        self._thread = Threads(1, is_numbered=False)
        self._thread.submit(self._read, elements, closes).add_done_callback(self._answers.put)

    def _ask(self, count: int) -> None:
        self._wanted.put(count)

    def _read(self, elements: Iterator[Any], closes: bool) -> None:
        try:
            wanted = self._wanted.get()
            for element in elements if wanted else ():
                wanted = self._add(element, wanted) or self._wanted.get()
                if self._is_stopped:
                    return
        finally:
            if closes and isinstance(elements, Generator):
                elements.close()

    def close(self) -> None:
        self._is_stopped = True
        self._wanted.put(0)
        self._thread.shutdown(wait=False)
        self._thread.join(_IDLE_JOIN_TIMEOUT if self._is_waiting else JOIN_TIMEOUT)


class _LoopReader(_Reader):
    """One task reads it all, as a generator may hold a task group or a timeout across a yield."""

    def __init__(self, elements: AsyncIterator[Any], closes: bool) -> None:
        from asyncio import Queue

        from datafun.workers.event_loop import EventLoop

        super().__init__()
        self._wanted: Queue[int] = Queue()
        self._loop = EventLoop(1)
        self._loop.submit(self._read, elements, closes).add_done_callback(self._answers.put)

    def _ask(self, count: int) -> None:
        loop = self._loop.host.loop
        if loop.is_closed():
            raise CancelledError("The event loop has closed")
        loop.call_soon_threadsafe(self._wanted.put_nowait, count)

    async def _read(self, elements: AsyncIterator[Any], closes: bool) -> None:
        try:
            wanted = await self._wanted.get()
            async for element in elements:
                wanted = self._add(element, wanted) or await self._wanted.get()
        finally:
            if closes and hasattr(elements, "aclose"):
                await elements.aclose()

    def close(self) -> None:
        self._loop.shutdown()
