"""Executors: the threads that a run starts, and what it must know of one that the user gives."""

import sys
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
from datafun.values import arguments
from datafun.values.reprs import shorten


class Threads(Executor):
    """A pool of threads that, unlike a `ThreadPoolExecutor`, does not hold up the program's exit.

    Each thread has a workplace, which it closes itself. Unless the pool `is_numbered`, its threads
    have the `worker_index` of the worker around them.
    """

    def __init__(self, width: int, is_numbered: bool = True) -> None:
        self._width = width
        self._is_numbered = is_numbered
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
        thread = Thread(
            target=copy_context().run,
            args=[self._work, workplace],
            name="datafun-worker",
            daemon=True,
        )
        self._threads.append(thread)
        thread.start()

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
                future, _, _ = self._calls.get_nowait()
                future.cancel()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in self._threads:
            self._calls.put(None)
        if wait:
            self.join(JOIN_TIMEOUT)

    def join(self, timeout: float) -> None:
        """Wait up to `timeout` for the calls, and without limit for the workplaces to close."""
        deadline = monotonic() + timeout
        for thread in self._threads:
            if thread.is_alive() and thread is not current_thread():
                thread.join(max(deadline - monotonic(), 0))
                if thread in self._leaving:
                    thread.join()
        if self._errors:
            raise self._errors[0]


def cores() -> int:
    from loky import cpu_count

    return int(cpu_count())


def is_dask_client(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and isinstance(executor, distributed.Client))


def is_on_this_machine(executor: Any) -> bool:
    """Whether an executor's workers are known to see our files. `None` stands for our own."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    return executor is None or isinstance(executor, ProcessPoolExecutor | ThreadPoolExecutor)


def width_of(workers: int | None, executor: Any) -> int:
    """Decide how many calls run at once: `workers`, or else the executor's size, or the cores."""
    if workers is not None:
        return arguments.integer("workers", workers, 1)
    if is_dask_client(executor):
        return sum(executor.nthreads().values()) or cores()
    return getattr(executor, "_max_workers", None) or cores()


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor) and not is_dask_client(executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor or a dask.distributed.Client, "
            f"not {shorten(executor)}"
        )
