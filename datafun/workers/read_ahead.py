"""A generator run on a thread, a few items ahead of its reader."""

from collections.abc import Generator
from contextlib import closing
from contextvars import copy_context
from queue import SimpleQueue
from threading import Event, Semaphore, Thread
from typing import Any, TypeVar

T = TypeVar("T")
#: How long a reader that leaves waits for a thread that is inside a slow call.
JOIN_TIMEOUT = 1.0


def ahead(items: Generator[T, None, None], n: int) -> Generator[T, None, None]:
    """The same items and the same error. The thread closes `items`, however the reader ends."""
    made: SimpleQueue[tuple[bool, Any]] = SimpleQueue()
    room, stop = Semaphore(n), Event()

    def produce() -> None:
        try:
            with closing(items):
                while room.acquire() and not stop.is_set():
                    made.put((True, next(items)))
        except BaseException as error:
            made.put((False, error))

    thread = Thread(target=copy_context().run, args=[produce], name="datafun-ahead", daemon=True)
    thread.start()
    try:
        while True:
            is_item, item = made.get()
            if not is_item:
                if isinstance(item, StopIteration):
                    return
                raise item
            room.release()
            yield item
    finally:
        stop.set()
        room.release()
        thread.join(JOIN_TIMEOUT)
