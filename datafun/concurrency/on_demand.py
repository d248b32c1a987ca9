"""An iterator read on a thread or an event loop, so that its reader can work while it waits."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

from datafun.concurrency.reader_thread import JOIN_TIMEOUT
from datafun.engine.context import StepContext
from datafun.engine.partitions import NOTHING_YET, RawBatches
from datafun.errors import warn
from datafun.values.reprs import shorten
from datafun.values.snapshots import IMMUTABLE

#: An idle iterator may never wake, so it is hardly waited for. Its own thread closes it.
_IDLE_JOIN_TIMEOUT = 0.1
_FIRST_WAIT, _LONGEST_WAIT = 0.002, 0.02
#: To save on switches of thread, it reads ahead by this share of what it has given.
_AHEAD_SHARE, _MOST_AHEAD = 1 / 64, 512


class OnDemand(ABC):
    """Reads only when it is asked to.

    It stops after each mutable element, since reading on might change that one.
    """

    def __init__(self) -> None:
        self._arrived: list[Any] = []
        #: Gets `None` when a request has been met, and the reading's future when that has ended.
        self._answers: SimpleQueue[Future[None] | None] = SimpleQueue()
        self._is_waiting = False

    @abstractmethod
    def _ask(self, count: int) -> None:
        """Tell the other side to read up to so many elements."""

    @abstractmethod
    def close(self) -> None: ...

    def _add(self, element: Any, wanted: int) -> int:
        """On the other side: hand an element over, and give how many more to read."""
        self._arrived.append(element)
        if wanted > 1 and type(element) in IMMUTABLE:
            return wanted - 1
        self._answers.put(None)
        return 0

    def _take(self) -> list[Any]:
        elements = self._arrived[:]
        del self._arrived[: len(elements)]
        return elements

    def arrivals(self, pauses: bool) -> Iterator[list[Any]]:
        """The elements as they come. If it `pauses`, an empty list every so often while none do."""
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
                    yield elements
                elif pauses and self._is_waiting:
                    yield []
        ended.result()


class OnThread(OnDemand):
    def __init__(self, elements: Iterator[Any], closes: bool) -> None:
        from datafun.concurrency.executors import Threads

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
                if self._is_stopped and not isinstance(elements, Generator):
                    _warn_of_dropped(element)  # the user may read on, and would miss it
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


def _warn_of_dropped(element: Any) -> None:
    warn(
        f"A run ended early while its iterator was waiting, so the next element, "
        f"{shorten(element)}, was taken and dropped. To pause and go on, keep one iterator of the "
        "dataset, and do not load the source again."
    )


class OnLoop(OnDemand):
    """One task reads it all, as a generator may hold a task group or a timeout across a yield."""

    def __init__(self, elements: AsyncIterator[Any], closes: bool) -> None:
        from asyncio import Queue

        from datafun.concurrency.event_loop import EventLoop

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


def without_waiting(batches: RawBatches, context: StepContext) -> RawBatches:
    """For a source that may wait long between batches, and works on any one thread.

    If a later step must get control meanwhile, they are read on a thread, and `NOTHING_YET` stands
    between them while none comes.
    """
    return _from_thread(batches) if context.scope.urgency else batches


def _from_thread(batches: RawBatches) -> RawBatches:
    with closing(OnThread(batches, closes=True)) as reader:
        for arrived in reader.arrivals(pauses=True):
            yield from arrived or [NOTHING_YET]
