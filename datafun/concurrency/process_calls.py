"""A pool of other processes, which may die."""

import os
import pickle
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import suppress
from dataclasses import dataclass
from shutil import rmtree
from threading import RLock
from time import monotonic
from typing import Any

from datafun.concurrency.processes import Processes, cores
from datafun.concurrency.visits import Answer, call_worker, claims_folder, end_visit
from datafun.concurrency.worker import Pool
from datafun.errors import RunError
from datafun.values import arguments
from datafun.values.chunks import ChunkSize
from datafun.values.exceptions import unpack_error
from datafun.values.pickling import at_any_depth
from datafun.values.reprs import describe_error, shorten

_MOST_DEATHS = 3
#: A worker that pickles larger than this is sent only to processes that turn out to lack it.
_LARGE = 256 * 1024
_TASK_SECONDS, _TASK_BYTES = 0.03, 2 * 1024**2

#: How long workers that have something to close are given to end their calls, and to be found.
_GRACE_SECONDS = 5.0


def _is_dask(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and isinstance(executor, distributed.Client))


def _dask_deaths() -> tuple[type[Exception], ...]:
    distributed = sys.modules.get("distributed")
    return (distributed.KilledWorker,) if distributed else ()


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor) and not _is_dask(executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor or a dask.distributed.Client, "
            f"not {shorten(executor)}"
        )


def is_on_this_machine(executor: Any) -> bool:
    return executor is None or isinstance(executor, ProcessPoolExecutor | ThreadPoolExecutor)


def width_of(workers: int | None, executor: Any) -> int:
    if workers is not None:
        return arguments.integer("workers", workers, 1)
    if _is_dask(executor):
        return sum(executor.nthreads().values()) or cores()
    return getattr(executor, "_max_workers", None) or cores()


def shipped(value: Any, what: str) -> bytes:
    """Always by cloudpickle: a worker cannot import what a script or notebook defines."""
    from datafun.concurrency import code_pickler

    try:
        return at_any_depth(code_pickler.dumps, value)
    except Exception as error:
        raise RunError(
            f"{what} cannot be sent to another process, as it does not pickle "
            f"({describe_error(error)}). Make locks, files and clients inside the function, or "
            "use threads."
        ) from error


@dataclass(eq=False)
class _ProcessCall:
    pool: "ProcessPool"
    inputs: bytes
    #: How many elements it holds; 0 where they cannot be counted.
    items: int
    #: Both change when the call is sent again.
    future: "Future[Answer | None]"
    executor: Any

    def done(self) -> bool:
        return self.future.done()

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None:
        self.future.add_done_callback(callback)

    def result(self) -> Any:
        return self.pool.result(self)


class ProcessPool(Pool):
    """`worker` is a `Worker` that has been `shipped`."""

    def __init__(self, worker: bytes, width: int, executor: Any, label: str) -> None:
        self._worker, self._token = worker, os.urandom(8).hex()
        self.width, self._label = width, label
        self._is_owned = executor is None
        self._client = executor if _is_dask(executor) else None
        #: The processes that have something to close.
        self._keepers: set[Hashable] = set()
        if self._client:
            executor = executor.get_executor(pure=False)
        self._executor: Any = Processes.start(width, label) if self._is_owned else executor
        self._unread: dict[_ProcessCall, None] = {}
        self._lock = RLock()
        self._submitted, self._is_closed = 0, False
        self._chunk_size = ChunkSize(most_seconds=_TASK_SECONDS, most_bytes=_TASK_BYTES, growth=8)

    @property
    def chunk_size(self) -> int:
        return self._chunk_size.items

    @property
    def is_used(self) -> bool:
        return bool(self._keepers)

    def submit(self, inputs: list[Any], items: int | None = None) -> _ProcessCall:
        """`items` is the number of elements, where each input is not one."""
        pickled = shipped(inputs, f"An element for step {self._label!r}")
        items = len(inputs) if items is None else items
        call = _ProcessCall(self, pickled, items, Future(), self._executor)
        with self._lock:
            self._unread[call] = None
            self._submitted += 1
            is_small = len(self._worker) < _LARGE
            self._send(call, with_worker=is_small or self._submitted <= self.width)
        return call

    def _send(self, call: _ProcessCall, with_worker: bool) -> None:
        if self._is_closed:
            raise RunError("The run has ended")
        call.executor = self._executor
        worker = self._worker if with_worker else None
        try:
            call.future = self._executor.submit(call_worker, self._token, worker, call.inputs)
        except BrokenExecutor as error:
            call.future = Future()
            call.future.set_exception(error)

    def result(self, call: _ProcessCall) -> Any:
        answer = self._answer(call)
        del self._unread[call]
        if answer.keeper:
            self._keepers.add(answer.keeper)
        if answer.packed_error:
            raise unpack_error(answer.packed_error)
        if call.items:
            size = len(answer.pickled) + len(call.inputs)
            self._chunk_size.learn(call.items, size=size, seconds=answer.seconds)
        return pickle.loads(answer.pickled)

    def _answer(self, call: _ProcessCall) -> Answer:
        deaths = 0
        while True:
            try:
                if (answer := call.future.result()) is not None:
                    return answer
                with self._lock:
                    self._send(call, with_worker=True)
            except BrokenExecutor as error:
                deaths += 1
                self._recover(call, deaths, error)
            except _dask_deaths() as error:
                raise self._death(" each time that Dask tried the same work") from error

    def _recover(self, call: _ProcessCall, deaths: int, error: Exception) -> None:
        if not self._is_owned:
            raise self._death(", which broke executor=") from error
        if deaths > _MOST_DEATHS:
            raise self._death(f" {deaths} times over the same work") from error
        with self._lock:
            if self._is_closed:
                raise error
            if call.executor is not self._executor:  # another thread has sent it again
                return
            self._kill()
            self._executor = Processes.start(self.width, self._label)
            for each in list(self._unread):
                if not each.future.done() or each.future.exception():
                    self._send(each, with_worker=True)

    def _death(self, how: str) -> RunError:
        return RunError(
            f"A worker of step {self._label!r} died{how}. It may lack memory, or a function may "
            "crash it: try the step without workers."
        )

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            futures = [call.future for call in list(self._unread)]
        self._note_keepers(futures)
        if not self._is_owned:  # loky cannot kill a pool that holds a cancelled call
            futures = [future for future in futures if not future.cancel()]
        if self._keepers or self._is_owned:
            wait(futures, _GRACE_SECONDS if self._keepers else 0.1)
            self._note_keepers(futures)
        is_idle = all(future.done() and not future.exception() for future in futures)
        try:
            self._end_visits(is_idle)
        finally:
            if self._is_owned and is_idle and not self._keepers:
                self._executor.shutdown()
            elif self._is_owned:
                self._kill()

    def _kill(self) -> None:
        self._executor.kill()
        self._keepers.clear()
        rmtree(claims_folder(self._token), ignore_errors=True)

    def _note_keepers(self, futures: "list[Future[Answer | None]]") -> None:
        for future in futures:
            if future.done() and not future.cancelled() and not future.exception():
                answer = future.result()
                self._keepers.update([answer.keeper] if answer and answer.keeper else [])

    def _end_visits(self, is_idle: bool) -> None:
        """No executor can address one process, so calls go out until each keeper has had one."""
        answers: list[Answer] = []
        deadline = monotonic() + _GRACE_SECONDS
        with suppress(RuntimeError, OSError):  # it is broken, or the interpreter is exiting
            if self._keepers and self._client:
                answers += self._client.run(end_visit, self._token).values()
                self._keepers.clear()
            while self._keepers and monotonic() < deadline:
                sent = [self._executor.submit(end_visit, self._token) for _ in range(self.width)]
                done = wait(sent, None if is_idle and self._is_owned else _GRACE_SECONDS).done
                answers += (future.result() for future in done)
                self._keepers -= {answer.keeper for answer in answers}
        for answer in answers:
            if answer.packed_error:
                raise unpack_error(answer.packed_error)
