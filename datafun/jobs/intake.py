"""A job's items, read on a thread, so that those in hand are worked on while the source is idle."""

from collections.abc import Generator, Iterable
from contextlib import closing
from contextvars import copy_context
from threading import Event, Thread
from typing import Any

from datafun.util.sizes import live_size
from datafun.workers.read_ahead import JOIN_TIMEOUT

_MOST_ITEMS, _MOST_BYTES, _WAIT_SECONDS = 2000, 32 * 1024**2, 0.02


def batches(dataset: Iterable[Any]) -> Generator[list[Any], None, None]:
    """Whatever has arrived, and an empty batch now and then while nothing does."""
    arrived: list[Any] = []
    is_full, has_room, stop, ended = Event(), Event(), Event(), Event()
    errors: list[BaseException] = []

    def read() -> None:
        most, is_stopped = 1, stop.is_set
        try:
            with closing(iter(dataset)) as items:  # type: ignore[type-var]
                for item in items:
                    arrived.append(item)
                    if len(arrived) >= most:
                        most = min(
                            int(_MOST_BYTES / (live_size(item) + 1)) + 1, 4 * most, _MOST_ITEMS
                        )
                        has_room.clear()
                        is_full.set()
                        while arrived and not is_stopped():
                            has_room.wait(_WAIT_SECONDS)
                    if is_stopped():
                        return
        except BaseException as error:
            errors.append(error)
        finally:
            ended.set()
            is_full.set()

    thread = Thread(target=copy_context().run, args=[read], name="datafun-intake", daemon=True)
    thread.start()
    try:
        while True:
            is_full.wait(_WAIT_SECONDS)
            is_full.clear()
            is_last, batch = ended.is_set(), arrived[:]
            del arrived[: len(batch)]
            has_room.set()
            yield batch
            if is_last:
                break
    finally:
        stop.set()
        thread.join(JOIN_TIMEOUT)
    if errors:
        raise errors[0]
