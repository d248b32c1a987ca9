"""Where a concurrent step's calls run: on threads, an event loop or processes."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import count
from threading import get_ident
from typing import Any

from datafun.concurrency.call_options import Calls
from datafun.concurrency.executors import Threads, width_of
from datafun.concurrency.reader_thread import JOIN_TIMEOUT
from datafun.concurrency.workers import AsyncFunctionWorker, FunctionWorker, Pool, Worker, error_of
from datafun.engine.workplace import Workplace, current_workplace
from datafun.values.coroutines import is_async
from datafun.values.reprs import function_text


class LocalPool(Pool):
    """Runs a worker in this process: on an executor's threads, or on its event loop."""

    def __init__(self, worker: Worker, executor: Executor, width: int, is_owned: bool) -> None:
        self._worker = worker
        self._executor = executor
        self._is_owned = is_owned
        self.width = width
        #: `Threads` can cancel its own waiting calls. Any other's are kept in `_unfinished`.
        self._own_threads = executor if isinstance(executor, Threads) else None
        self._unfinished: set[Future[Any]] = set()
        #: The workplaces of the threads of a user's executor, which have none of their own.
        self._workplaces: dict[int, Workplace] = {}
        self._indexes = count()

    @property
    def is_used(self) -> bool:
        if self._own_threads:
            return self._own_threads.is_used
        return any(each.is_used for each in list(self._workplaces.values()))

    def submit(self, inputs: list[Any]) -> "Future[Any]":
        call = self._worker if self._is_owned else self._call_in_workplace
        future = self._executor.submit(call, inputs)
        if not self._own_threads:
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
        return future

    def _call_in_workplace(self, inputs: list[Any]) -> Any:
        thread = get_ident()
        if thread not in self._workplaces:
            self._workplaces[thread] = Workplace(partial(int, next(self._indexes)))
        context = copy_context()
        context.run(self._workplaces[thread].enter)
        return context.run(self._worker, inputs)

    def cancel(self) -> None:
        if self._own_threads:
            self._own_threads.cancel_waiting()
        for future in self._unfinished.copy():
            future.cancel()

    def close(self) -> None:
        self.cancel()
        if self._is_owned:
            self._executor.shutdown()
        else:
            self._leave_executor()

    def _leave_executor(self) -> None:
        """Close the workplaces, but only once no call is using one."""
        running = self._unfinished.copy()
        if self.is_used:
            running = wait(running, JOIN_TIMEOUT).not_done
        if not running:
            self._close_workplaces()
        for future in running:
            future.add_done_callback(self._close_after_last)

    def _close_after_last(self, future: "Future[Any]") -> None:
        if not self._unfinished:
            self._close_workplaces()

    def _close_workplaces(self) -> None:
        with ExitStack() as closing:
            for workplace in list(self._workplaces.values()):
                closing.callback(workplace.close)


class StepPool:
    """A step's pool for one pass. If its workers have loaded something, it is kept for the next.

    That is the next round of `repeat`, or the next task of `parallel`.
    """

    pool: Pool
    _resources: ExitStack

    def __init__(self, key: object, f: Callable[[Any], Any], calls: Calls, label: str) -> None:
        self._key = key
        self._f = f
        self._workplace = current_workplace()
        earlier: StepPool | None = self._workplace.take_back(key)
        if earlier and earlier._f == f:
            self.pool = earlier.pool
            self._resources = earlier._resources
            return
        if earlier:
            earlier._resources.close()
        self._resources = ExitStack()
        self.pool = _open_pool(f, calls, label, self._resources)

    def end(self, is_idle: bool) -> None:
        """End the pass's use of the pool. It `is_idle` if none of its calls is under way."""
        if is_idle and self.pool.is_used:
            self._workplace.keep_or_close(self._key, self, self._resources.close)
        else:
            self._resources.close()


def _open_pool(f: Callable[[Any], Any], calls: Calls, label: str, resources: ExitStack) -> Pool:
    if not calls.is_elsewhere:
        width = calls.workers or 1
    else:
        width = width_of(calls.workers, calls.executor)
        if not isinstance(calls.executor, ThreadPoolExecutor):
            return _open_process_pool(f, calls, width, label, resources)
    pool = _local_pool(f, calls, calls.executor, width)
    resources.callback(pool.close)
    return pool


def _open_process_pool(
    f: Callable[[Any], Any], calls: Calls, width: int, label: str, resources: ExitStack
) -> Pool:
    from datafun.concurrency.code_pickler import pickled_for_worker
    from datafun.concurrency.processes import ProcessPool

    in_process = Calls(timeout=calls.timeout) if calls.rate else calls
    worker = FunctionWorker(in_process.guarded(f), packs_errors=True)
    pickled = pickled_for_worker(worker, f"The function {function_text(f)} of step {label!r}")
    processes = ProcessPool(pickled, width, calls.executor, label)
    if not calls.rate:
        resources.callback(processes.close)
        return processes
    # A rate is kept in one place: threads here wait their turn, then call a process.
    threads = _local_pool(partial(_call_in, processes), replace(calls, timeout=None), None, width)
    # These run from the last to the first.
    resources.callback(threads.close)
    resources.callback(processes.close)
    resources.callback(threads.cancel)
    return threads


def _local_pool(
    f: Callable[[Any], Any], calls: Calls, executor: Executor | None, width: int
) -> LocalPool:
    guarded = calls.guarded(f)
    if is_async(f):
        from datafun.concurrency.event_loop import EventLoop

        return LocalPool(AsyncFunctionWorker(guarded), EventLoop(width), width, is_owned=True)
    worker = FunctionWorker(guarded, packs_errors=False)
    return LocalPool(worker, executor or Threads(width), width, is_owned=executor is None)


def _call_in(processes: Pool, element: Any) -> Any:
    [(error, result)] = processes.submit([element]).result()
    if error is not None:
        raise error_of(error)
    return result
