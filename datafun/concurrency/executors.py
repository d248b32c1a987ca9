"""The threads that a run starts in its own process."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread, current_thread
from time import monotonic
from typing import Any

from datafun.concurrency.reader_thread import JOIN_TIMEOUT
from datafun.engine.workplace import Workplace


class Threads(Executor):
    """Unlike a `ThreadPoolExecutor`, it does not keep the interpreter waiting for a slow call.

    Each thread has a workplace, which it closes itself.
    """

    def __init__(self, width: int, is_numbered: bool = True) -> None:
        self._width, self._is_numbered = width, is_numbered
        self._calls: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[Thread] = []
        self._workplaces: list[Workplace] = []
        #: The threads that are past their last call, and what their closing raised.
        self._leaving: set[Thread] = set()
        self._errors: list[Exception] = []

    @property
    def is_used(self) -> bool:
        """Whether a thread keeps something that was costly to make."""
        return any(workplace.is_used for workplace in self._workplaces)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        self._calls.put((future, fn, args))
        if len(self._threads) < self._width:
            self._start_thread()
        return future

    def _start_thread(self) -> None:
        workplace = Workplace(partial(int, len(self._threads)) if self._is_numbered else None)
        self._workplaces.append(workplace)
        run, args = copy_context().run, [self._work, workplace]
        self._threads.append(Thread(target=run, args=args, name="datafun-worker", daemon=True))
        self._threads[-1].start()

    def _work(self, workplace: Workplace) -> None:
        workplace.enter()
        for future, fn, args in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args))
                except BaseException as error:
                    future.set_exception(error)
        self._leaving.add(current_thread())
        try:
            workplace.close()
        except Exception as error:
            self._errors.append(error)

    def cancel_waiting(self) -> None:
        with suppress(Empty):
            while True:
                self._calls.get_nowait()[0].cancel()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in self._threads:
            self._calls.put(None)
        if wait:
            self.join(JOIN_TIMEOUT)

    def join(self, timeout: float) -> None:
        """The timeout is for calls. A thread that is closing its workplace is waited for."""
        deadline = monotonic() + timeout
        for thread in self._threads:
            if thread.is_alive() and thread is not current_thread():
                thread.join(max(deadline - monotonic(), 0))
                if thread in self._leaving:
                    thread.join()
        if self._errors:
            raise self._errors[0]
