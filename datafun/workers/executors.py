"""The executors that a run starts for itself: threads, an event loop, processes."""

import atexit
import os
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from threading import Lock, Thread
from time import monotonic, sleep
from typing import Any

from datafun.workers.reader_thread import JOIN_TIMEOUT

_IDLE_SECONDS, _IDLE_POOLS = 120, 2


class Threads(Executor):
    """Unlike a `ThreadPoolExecutor`, it does not keep the interpreter waiting for a slow call."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._calls: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[Thread] = []

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        self._calls.put((future, fn, args))
        if len(self._threads) < self._width:
            run = copy_context().run
            self._threads.append(
                Thread(target=run, args=[self._work], name="datafun-worker", daemon=True)
            )
            self._threads[-1].start()
        return future

    def _work(self) -> None:
        for future, fn, args in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args))
                except BaseException as error:
                    future.set_exception(error)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in self._threads:
            self._calls.put(None)
        deadline = monotonic() + JOIN_TIMEOUT
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))


class EventLoop(Executor):
    """Runs coroutine functions on its own thread, as the caller's may have a loop already."""

    def __init__(self, width: int) -> None:
        import asyncio

        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._room, self._stop = asyncio.Semaphore(width), asyncio.Event()
        self._thread = Thread(target=self._serve, name="datafun-loop", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with self._runner:
            self._runner.run(self._stop.wait())

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        from asyncio import run_coroutine_threadsafe

        async def limited() -> Any:
            async with self._room:
                return await fn(*args)

        return run_coroutine_threadsafe(limited(), self._loop)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(JOIN_TIMEOUT)


def cores() -> int:
    from loky import cpu_count

    return int(cpu_count())


_idle: list[tuple[Any, Any]] = []
_idle_lock = Lock()


atexit.register(_idle.clear)  # while loky can still clean up after them


def _serve_parent(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker ends when its parent does."""
    import signal

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        Thread(target=watch, daemon=True).start()


class Processes(Executor):
    """A pool that one run has to itself. A later run reuses it, as starting one is slow."""

    def __init__(self, width: int) -> None:
        from loky import ProcessPoolExecutor

        # Workers keep the folder and the environment that they were started with.
        self._key = width, os.getpid(), os.getcwd(), dict(os.environ), list(sys.path)
        with _idle_lock:
            found = next((entry for entry in _idle if entry[0] == self._key), None)
            if found:
                _idle.remove(found)
        self._pool = (
            found[1]
            if found
            else ProcessPoolExecutor(
                width, timeout=_IDLE_SECONDS, initializer=_serve_parent, initargs=(os.getpid(),)
            )
        )

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return self._pool.submit(fn, *args)  # type: ignore[no-any-return]

    def kill(self) -> None:
        with suppress(Exception):
            self._pool.shutdown(kill_workers=True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with _idle_lock:
            _idle.append((self._key, self._pool))
            surplus = _idle.pop(0) if len(_idle) > _IDLE_POOLS else None
        if surplus and surplus[0][1] == os.getpid():
            surplus[1].shutdown(wait=False)
