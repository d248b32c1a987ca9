"""Where a concurrent step's calls run: on threads, an event loop or processes."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import get_ident
from typing import Any

from datafun.runtime.concurrent.options import Calls, is_async
from datafun.runtime.concurrent.workers import AsyncFunctionWorker, FunctionWorker, error_of
from datafun.util.reprs import function_name
from datafun.workers.executors import EventLoop, Threads
from datafun.workers.process_calls import ProcessPool, shipped, width_of
from datafun.workers.worker import NewWorker, Pool, Worker


class LocalPool(Pool):
    """Workers in this process: one for each of an executor's threads, or for its loop."""

    def __init__(
        self, new_worker: NewWorker, executor: Executor, width: int, is_owned: bool
    ) -> None:
        self._new_worker, self._executor, self._is_owned = new_worker, executor, is_owned
        self.width = width
        self._workers: dict[int, Worker] = {}
        #: These know their waiting calls. For any other executor, the pool keeps track.
        self._own_threads = executor if isinstance(executor, Threads) else None
        self._unfinished: set[Future[Any]] = set()

    def submit(self, inputs: list[Any]) -> "Future[Any]":
        future = self._executor.submit(self._call, inputs)
        if not self._own_threads:
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
        return future

    def _call(self, inputs: list[Any]) -> Any:
        thread = get_ident()
        if thread not in self._workers:
            self._workers[thread] = self._new_worker()
        return self._workers[thread](inputs)

    def cancel(self) -> None:
        if self._own_threads:
            self._own_threads.cancel_waiting()
        for future in self._unfinished.copy():
            future.cancel()

    def close(self) -> None:
        self.cancel()
        if self._is_owned:
            self._executor.shutdown()
        for worker in list(self._workers.values()):
            worker.close()


def open_pool(f: Callable[[Any], Any], calls: Calls, label: str, resources: ExitStack) -> Pool:
    width = width_of(calls.workers, calls.executor) if calls.is_elsewhere else calls.workers or 1
    if not calls.is_elsewhere or isinstance(calls.executor, ThreadPoolExecutor):
        local = _local_pool(f, calls, calls.executor, width)
        resources.callback(local.close)
        return local
    new_worker = partial(FunctionWorker, f if calls.rate else calls.guarded(f), packs_errors=True)
    pickled = shipped(new_worker, f"The function {function_name(f)} of step {label!r}")
    processes = ProcessPool(pickled, width, calls.executor, label)
    if not calls.rate:
        resources.callback(processes.close)
        return processes
    # A rate is kept in one place: threads here wait their turn, then call a process.
    threads = _local_pool(partial(_call_in, processes), calls, None, width)
    for last_first in threads.close, processes.close, threads.cancel:
        resources.callback(last_first)
    return threads


def _local_pool(
    f: Callable[[Any], Any], calls: Calls, executor: Executor | None, width: int
) -> LocalPool:
    guarded = calls.guarded(f)
    if is_async(f):
        return LocalPool(partial(AsyncFunctionWorker, guarded), EventLoop(width), width, True)
    new_worker = partial(FunctionWorker, guarded, packs_errors=False)
    return LocalPool(new_worker, executor or Threads(width), width, is_owned=executor is None)


def _call_in(processes: Pool, element: Any) -> Any:
    [(error, result)] = processes.submit([element]).result()
    if error is not None:
        raise error_of(error)
    return result
