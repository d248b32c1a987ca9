"""A generator run on a thread, which fills a `ReadAhead` while that has room."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from contextvars import copy_context
from itertools import chain
from threading import Condition, Lock, Thread
from typing import Any, Self, TypeVar

from datafun.concurrency.read_ahead import (
    MOST_FAILURES,
    Failed,
    Finished,
    Outputs,
    Raised,
    ReadAhead,
)
from datafun.values.chunks import ChunkSize
from datafun.values.origins import Origin
from datafun.values.sizes import live_size

T = TypeVar("T")
#: How long a reader that leaves waits for a thread that is inside a slow call.
JOIN_TIMEOUT = 1.0
#: An idle iterator may never wake, so it is hardly waited for. Its own thread closes it.
_IDLE_JOIN_TIMEOUT = 0.1


class _Stopped(BaseException):
    """The reader has left. It is no `Exception`, or a step would take it for a failed record."""


class ReaderThread:
    """Runs a generator on a thread, for one reader. The thread closes it, however that ends.

    Args:
        queue: takes what the generator yields.
        on_demand: the generator is advanced only once the reader has found the queue empty.
    """

    def __init__(self, queue: ReadAhead, on_demand: bool = False) -> None:
        self._queue = queue
        self._on_demand = on_demand
        self._may_advance = not on_demand
        self._changed = Condition(Lock())
        self._advancing = Lock()
        self._thread: Thread | None = None
        #: The reader waits for the generator to stand still.
        self._is_awaited = False
        #: The other thread waits, or is about to.
        self.must_wake = False
        #: Outputs with their origins that are not queued yet. A reader that runs dry takes them.
        self.loose: list[tuple[Any, Origin | None]] = []
        self._queueing = Lock()
        #: The thread has put its last entry.
        self.has_ended = False
        #: The reader has left.
        self.is_stopped = False

    @property
    def has_started(self) -> bool:
        return self._thread is not None

    def start(self, outputs: Generator[Outputs | None, None, None]) -> Self:
        run = copy_context().run
        self._thread = Thread(
            target=run, args=[self._produce, outputs], name="datafun-ahead", daemon=True
        )
        self._thread.start()
        return self

    def _produce(self, outputs: Generator[Outputs | None, None, None]) -> None:
        try:
            with closing(outputs):
                while self._wait_for_room() and self._advance(outputs):
                    pass
        except BaseException as error:  # from closing it
            self._queue.put(Raised(error))
        finally:
            with self._changed:
                self.has_ended = True
                self._changed.notify_all()

    def _wait_for_room(self) -> bool:
        self._wake()
        if not self._has_room():
            self._wait_for(lambda: self.is_stopped or self._has_room())
        return not self.is_stopped

    def _has_room(self) -> bool:
        return self._may_advance and not self._queue.is_full and not self._is_awaited

    def _wait_for(self, is_ready: Callable[[], object], timeout: float | None = None) -> None:
        def ask_to_be_woken_and_check() -> object:
            self.must_wake = True
            return is_ready()

        with self._changed:
            self._changed.wait_for(ask_to_be_woken_and_check, timeout)

    def _wake(self) -> None:
        """Wake the other thread only if it waits, as a lock for each element would slow both."""
        if self.must_wake:
            with self._changed:
                self.must_wake = False
                self._changed.notify_all()

    def _advance(self, outputs: Iterator[Outputs | None]) -> bool:
        with self._advancing:
            try:
                made = next(outputs)
            except (StopIteration, _Stopped):
                self._put(None)
                return False
            except BaseException as error:
                self._put(Raised(error))
                return False
            if self._on_demand:
                with self._changed:  # or a request made in between would count as the next
                    self._may_advance = False
                    self._put(made)
            else:
                self._put(made)
        return True

    def _put(self, entry: Finished | None) -> None:
        """Queue the loose outputs, then the entry."""
        with self._queueing:
            if loose := self.loose[:]:
                del self.loose[: len(loose)]
                values, origins = map(list, zip(*loose, strict=True))
                self._queue.put(Outputs(values, origins))
            if entry is not None:
                self._queue.put(entry)

    def hold(self, failure: Any) -> None:
        """Pass a failure from the thread to the reader, who alone may report it."""
        queue = self._queue
        self._put(Failed(failure))
        self._wake()
        self._wait_for(
            lambda: queue.failures < MOST_FAILURES or self.is_stopped or self._is_awaited
        )
        if self.is_stopped:
            raise _Stopped

    def deliver(self, timeout: float | None = None) -> Iterator[Iterator[Any]] | None:
        """Give the next entry's blocks, or `None` at the end or if nothing comes in time."""
        if self._on_demand:
            self._ask()
        if not self._queue:
            self._wait_for(lambda: self.loose or self._queue or self.has_ended, timeout)
            self._put(None)
        if not self._queue:
            return None
        blocks = self._queue.deliver()
        self._wake()
        return blocks

    def _ask(self) -> None:
        with self._changed:
            if not self._queue:
                self._may_advance = True
                self._changed.notify_all()

    def chunks(self, timeout: float) -> Iterator[list[Any]]:
        """Give the outputs as they come, and an empty list whenever none has come in time."""
        while not self.is_exhausted:
            blocks = self.deliver(timeout)
            if blocks is None:
                yield []
            else:
                yield from map(list, blocks)

    @property
    def is_exhausted(self) -> bool:
        return self.has_ended and not self._queue

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        """Wait until the generator is between two items, and keep it there."""
        self._set_awaited(True)
        try:
            with self._advancing:
                yield
        finally:
            self._set_awaited(False)

    def _set_awaited(self, is_awaited: bool) -> None:
        with self._changed:
            self._is_awaited = is_awaited
            self.must_wake = True
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.is_stopped = True
            self.must_wake = True
            self._changed.notify_all()
        if self._thread and self._thread.is_alive():  # Ctrl-C may have cut its start short
            is_inside_read = self._on_demand and self._may_advance
            self._thread.join(_IDLE_JOIN_TIMEOUT if is_inside_read else JOIN_TIMEOUT)


def no_failure(failure: Any) -> None:
    raise AssertionError("These generators hold no failures")


def ahead(items: Generator[T, None, None], n: int) -> Generator[T, None, None]:
    """Give the same items and the same error, made on a thread up to `n` ahead."""

    def each() -> Generator[Outputs, None, None]:
        with closing(items):
            for item in items:
                yield Outputs([item])

    with closing(ReaderThread(ReadAhead(no_failure, n)).start(each())) as thread:
        for blocks in iter(thread.deliver, None):
            yield from chain.from_iterable(blocks)


def arrivals(
    items: Generator[T, None, None], size: ChunkSize, timeout: float
) -> Generator[list[T], None, None]:
    """Give the items in chunks. If they are slow, a chunk is what has arrived in `timeout`."""
    thread = ReaderThread(ReadAhead(no_failure, 1))

    def fill() -> Generator[None, None, None]:
        with closing(items):
            for item in items:
                thread.loose.append((item, None))
                if len(thread.loose) >= size.items or thread.is_stopped:
                    size.learn(1, size=live_size(item))
                    yield

    with closing(thread.start(fill())):
        yield from thread.chunks(timeout)
