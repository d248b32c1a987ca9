"""Calling one function many times in other processes, which may die."""

import os
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from threading import RLock
from time import perf_counter
from typing import Any

from datafun.errors import RunError
from datafun.serialize.exceptions import pack_error, unpack_error
from datafun.serialize.pickling import dumps
from datafun.util import arguments
from datafun.util.reprs import describe_error, shorten
from datafun.workers.executors import Processes, cores

_MOST_DEATHS = 3
#: A function that pickles larger than this is sent only to workers that turn out to lack it.
_LARGE = 256 * 1024
_TASK_SECONDS, _TASK_BYTES = 0.03, 2 * 1024**2

_functions: dict[str, Callable[[Any], Any]] = {}


def _is_dask(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and isinstance(executor, distributed.Client))


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor) and not _is_dask(executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor or a dask.distributed.Client, "
            f"not {shorten(executor)}"
        )


def width_of(workers: int | None, executor: Any) -> int:
    if workers is not None:
        return arguments.integer("workers", workers, 1)
    if _is_dask(executor):
        return sum(executor.nthreads().values()) or cores()
    return getattr(executor, "_max_workers", None) or cores()


def shipped(value: Any, what: str) -> bytes:
    """Always by cloudpickle: a worker cannot import what a script or notebook defines."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value, 5))
    except Exception as error:
        raise RunError(
            f"{what} cannot be sent to another process, as it does not pickle "
            f"({describe_error(error)}). Make locks, files and clients inside the function, or "
            "use threads."
        ) from error


def _call(token: str, function: bytes | None, argument: bytes) -> Any:
    """In the worker. Gives the pickled result or a packed error, and the seconds it took."""
    try:
        if (f := _functions.get(token)) is None:
            if function is None:
                return None
            f = _functions[token] = pickle.loads(function)
            for old in list(_functions)[:-4]:
                _functions.pop(old, None)
        began = perf_counter()
        result = f(pickle.loads(argument))
        try:
            return dumps(result), perf_counter() - began
        except Exception as error:
            raise RunError(
                f"A result cannot be sent back from its worker, as it does not pickle "
                f"({describe_error(error)}). Return plain values."
            ) from error
    except Exception as error:
        return pack_error(error), 0


@dataclass(eq=False)
class Task:
    argument: bytes
    #: How many elements it holds, where they can be counted.
    items: int
    future: "Future[Any]"
    executor: Executor


class Remote:
    """`chunk` is how many elements make a task that is worth its journey, going by the last."""

    def __init__(self, function: bytes, width: int, executor: Any, label: str) -> None:
        self._function, self._token = function, os.urandom(8).hex()
        self.width, self._label, self._owned = width, label, executor is None
        given = executor.get_executor(pure=False) if _is_dask(executor) else executor
        self._executor: Any = given or Processes(width)
        self._unread: dict[Task, None] = {}
        self._lock, self._sent, self._is_closed = RLock(), 0, False
        self.chunk = 1

    def submit(self, argument: Any, items: int = 0) -> Task:
        task = Task(
            shipped(argument, f"An element for step {self._label!r}"),
            items,
            Future(),
            self._executor,
        )
        with self._lock:
            self._unread[task] = None
            self._sent += 1
            self._send(task, len(self._function) < _LARGE or self._sent <= self.width)
        return task

    def _send(self, task: Task, with_function: bool) -> None:
        if self._is_closed:
            raise RunError("The run has ended")
        task.executor, function = self._executor, self._function if with_function else None
        try:
            task.future = self._executor.submit(_call, self._token, function, task.argument)
        except BrokenExecutor as error:
            task.future = Future()
            task.future.set_exception(error)

    def result(self, task: Task) -> Any:
        deaths = 0
        while True:
            try:
                if answer := task.future.result():
                    break
                with self._lock:
                    self._send(task, with_function=True)
            except BrokenExecutor as error:
                deaths += 1
                self._recover(task, deaths, error)
        del self._unread[task]
        data, seconds = answer
        if isinstance(data, dict):
            raise unpack_error(data)
        if task.items:
            room = min(
                _TASK_SECONDS / (seconds + 1e-6), _TASK_BYTES / (len(data) + len(task.argument))
            )
            self.chunk = max(min(int(task.items * room), 8 * self.chunk), 1)
        return pickle.loads(data)

    def _recover(self, task: Task, deaths: int, error: Exception) -> None:
        if deaths > _MOST_DEATHS or not self._owned:
            raise RunError(
                f"A worker of step {self._label!r} died"
                + (
                    f" {deaths} times over the same work"
                    if self._owned
                    else ", which broke executor="
                )
                + ". It may lack memory, or a function may crash it: try the step without workers."
            ) from error
        with self._lock:
            if self._is_closed:
                raise error
            if task.executor is not self._executor:  # another thread has sent it again
                return
            self._executor.kill()  # type: ignore[attr-defined]
            self._executor = Processes(self.width)
            for each in list(self._unread):
                if not each.future.done() or each.future.exception():
                    self._send(each, with_function=True)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            futures = [task.future for task in list(self._unread)]
        if not self._owned:
            for future in futures:
                future.cancel()
        elif wait(futures, 0.1).not_done or any(future.exception() for future in futures):
            self._executor.kill()
        else:
            self._executor.shutdown()
