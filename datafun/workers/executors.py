"""The executors that a run starts in its own process: threads, and an event loop."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any

from datafun.workers.reader_thread import JOIN_TIMEOUT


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

    def cancel_waiting(self) -> None:
        with suppress(Empty):
            while True:
                self._calls.get_nowait()[0].cancel()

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
