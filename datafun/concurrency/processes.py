"""Calling a worker in other processes, which may die: our own, or those of a user's executor."""

import atexit
import os
import pickle
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import current_process, parent_process
from multiprocessing.util import Finalize
from shutil import rmtree
from threading import Lock, RLock, Thread
from time import monotonic, sleep
from types import ModuleType
from typing import Any

from datafun.concurrency.code_pickler import pickled_for_worker
from datafun.concurrency.executors import is_dask_client
from datafun.concurrency.worker_process import WorkerReply, call_worker, claims_folder, close_worker
from datafun.concurrency.workers import Pool
from datafun.errors import RunError
from datafun.values.chunks import ChunkSize
from datafun.values.exceptions import unpack_error

#: How long the processes of an idle pool live, and how many such pools are kept.
_IDLE_SECONDS = 120
_IDLE_POOLS = 2
#: How many times a call is sent again after the death of its process.
_MOST_DEATHS = 3
#: A worker that pickles larger than this is sent only to processes that turn out to lack it.
_LARGE_WORKER_BYTES = 256 * 1024
#: A call is given as many inputs as fit both of these.
_CALL_SECONDS = 0.03
_CALL_BYTES = 2 * 1024**2
#: How long workers that have something to close are given to end their calls, and to be found.
_GRACE_SECONDS = 5.0


def _serve_parent(parent: int) -> None:
    """Set up a new worker process to leave Ctrl-C to its parent, and to end when that does."""
    import signal

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        Thread(target=watch, daemon=True).start()


def _imported() -> dict[str, object]:
    """Map each imported module's name to an object that a reload replaces."""
    return {
        name: ModuleType.__getattribute__(module, "__dict__").get("__spec__")  # wakes no lazy one
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType)  # cffi's libraries only claim to be modules
    }


def _surroundings(width: int) -> tuple[Any, ...]:
    """Give what must be the same for a pool to be reused. Workers keep what they began with."""
    return width, os.getpid(), os.getcwd(), dict(os.environ), list(sys.path)


class Processes(Executor):
    """Processes that one run has to itself. A later run may reuse them, as starting is slow."""

    def __init__(self, width: int) -> None:
        from loky import ProcessPoolExecutor

        self._pid = os.getpid()
        self._surroundings = _surroundings(width)
        #: The modules that its workers may have imported.
        self._modules = _imported()
        self._pool = ProcessPoolExecutor(
            width, timeout=_IDLE_SECONDS, initializer=_serve_parent, initargs=(self._pid,)
        )
        if parent_process():
            # Such a child waits for its own children before, or without, calling `atexit`.
            # This comes before the pool's queues are closed, at priority 10.
            Finalize(None, _close_idle, exitpriority=20)

    @classmethod
    def start(cls, width: int, label: str) -> "Processes":
        """Take an idle pool that fits, or else start one, for the step with that label."""
        if current_process().daemon:
            raise RunError(
                f"Step {label!r} cannot start processes from a daemonic one, such as a worker of "
                "a DataLoader or of a multiprocessing.Pool. Drop parallel() or "
                'using="processes" here, and give that loader or pool more workers.'
            )
        surroundings = _surroundings(width)
        with _idle_lock:
            found = next((each for each in _idle if each._surroundings == surroundings), None)
            if found:
                _idle.remove(found)
        if found and found._has_current_code():
            return found
        if found:
            found.kill()
        return cls(width)

    def _has_current_code(self) -> bool:
        now = _imported()
        is_current = all(now.get(name) is spec for name, spec in self._modules.items())
        self._modules = now | self._modules
        return is_current

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return self._pool.submit(fn, *args)  # type: ignore[no-any-return]

    def kill(self) -> None:
        with suppress(Exception):
            self._pool.shutdown(kill_workers=True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Leave the processes idle, for a later run."""
        self._modules = _imported() | self._modules
        with _idle_lock:
            _idle.append(self)
            surplus = _idle.pop(0) if len(_idle) > _IDLE_POOLS else None
        if surplus and surplus._pid == os.getpid():
            surplus._pool.shutdown(wait=False)


_idle: list[Processes] = []
_idle_lock = Lock()
atexit.register(_idle.clear)  # while loky can still clean up after them


def _close_idle() -> None:
    for each in _idle:
        if each._pid == os.getpid():
            each._pool.shutdown()
    _idle.clear()


def _dask_deaths() -> tuple[type[Exception], ...]:
    """Give the error that Dask raises for a dead worker, if Dask is in use."""
    distributed = sys.modules.get("distributed")
    return (distributed.KilledWorker,) if distributed else ()


@dataclass(eq=False)
class _ProcessCall:
    """One call of a pool's worker, which keeps its inputs in case it must be sent again."""

    pool: "ProcessPool"
    inputs: bytes
    #: How many elements it holds; 0 where they cannot be counted.
    items: int
    #: Both change when the call is sent again.
    future: "Future[WorkerReply | None]"
    executor: Any

    def done(self) -> bool:
        return self.future.done()

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None:
        self.future.add_done_callback(callback)

    def result(self) -> Any:
        return self.pool.result(self)


class ProcessPool(Pool):
    """Sends calls to processes, and sends them again to new ones if one of ours dies.

    Args:
        worker: a pickled `Worker`.
        executor: the user's, or `None` to use processes of our own.
        label: the step that errors name.
    """

    def __init__(self, worker: bytes, width: int, executor: Any, label: str) -> None:
        self._worker = worker
        self.width = width
        self._label = label
        #: The name by which the processes know this pool.
        self._token = os.urandom(8).hex()
        #: The names of the processes that have something to close.
        self._to_close: set[Hashable] = set()
        self._is_owned = executor is None
        self._dask_client = None
        self._executor: Any = executor
        if self._is_owned:
            self._executor = Processes.start(width, label)
        elif is_dask_client(executor):
            self._dask_client = executor
            self._executor = executor.get_executor(pure=False)
        #: The calls whose results have not been taken, in order.
        self._unread: dict[_ProcessCall, None] = {}
        self._lock = RLock()
        self._submitted = 0
        self._is_closed = False
        self._chunk_size = ChunkSize(most_seconds=_CALL_SECONDS, most_bytes=_CALL_BYTES, growth=8)

    @property
    def chunk_size(self) -> int:
        return self._chunk_size.items

    @property
    def is_used(self) -> bool:
        return bool(self._to_close)

    def submit(self, inputs: list[Any], items: int | None = None) -> _ProcessCall:
        """Start a call. `items` is the number of elements in it, if an input is not one element."""
        pickled = pickled_for_worker(inputs, f"An element for step {self._label!r}")
        items = len(inputs) if items is None else items
        call = _ProcessCall(self, pickled, items, Future(), self._executor)
        with self._lock:
            self._unread[call] = None
            self._submitted += 1
            is_small = len(self._worker) < _LARGE_WORKER_BYTES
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
        reply = self._wait_for(call)
        del self._unread[call]
        if reply.process:
            self._to_close.add(reply.process)
        if reply.packed_error:
            raise unpack_error(reply.packed_error)
        if call.items:
            size = len(reply.pickled) + len(call.inputs)
            self._chunk_size.learn(call.items, size=size, seconds=reply.seconds)
        return pickle.loads(reply.pickled)

    def _wait_for(self, call: _ProcessCall) -> WorkerReply:
        deaths = 0
        while True:
            try:
                if (reply := call.future.result()) is not None:
                    return reply
                with self._lock:
                    self._send(call, with_worker=True)
            except BrokenExecutor as error:
                deaths += 1
                self._recover(call, deaths, error)
            except _dask_deaths() as error:
                raise self._death(" each time that Dask tried the same work") from error

    def _recover(self, call: _ProcessCall, deaths: int, error: Exception) -> None:
        """Replace the broken processes and send all lost calls again, or else raise."""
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
        self._note_processes_to_close(futures)
        if not self._is_owned:  # loky cannot kill a pool that holds a cancelled call
            futures = [future for future in futures if not future.cancel()]
        if self._to_close or self._is_owned:
            wait(futures, _GRACE_SECONDS if self._to_close else 0.1)
            self._note_processes_to_close(futures)
        is_idle = all(future.done() and not future.exception() for future in futures)
        try:
            self._close_workers(is_idle)
        finally:
            if self._is_owned and is_idle and not self._to_close:
                self._executor.shutdown()
            elif self._is_owned:
                self._kill()

    def _kill(self) -> None:
        self._executor.kill()
        self._to_close.clear()
        rmtree(claims_folder(self._token), ignore_errors=True)

    def _note_processes_to_close(self, futures: "list[Future[WorkerReply | None]]") -> None:
        for future in futures:
            if future.done() and not future.cancelled() and not future.exception():
                reply = future.result()
                if reply and reply.process:
                    self._to_close.add(reply.process)

    def _close_workers(self, is_idle: bool) -> None:
        """No executor can address one process, so calls go out until each process has had one."""
        replies: list[WorkerReply] = []
        deadline = monotonic() + _GRACE_SECONDS
        timeout = None if is_idle and self._is_owned else _GRACE_SECONDS
        with suppress(RuntimeError, OSError):  # it is broken, or the interpreter is exiting
            if self._to_close and self._dask_client:
                replies += self._dask_client.run(close_worker, self._token).values()
                self._to_close.clear()
            while self._to_close and monotonic() < deadline:
                sent = [self._executor.submit(close_worker, self._token) for _ in range(self.width)]
                replies += (future.result() for future in wait(sent, timeout).done)
                self._to_close -= {reply.process for reply in replies}
        for reply in replies:
            if reply.packed_error:
                raise unpack_error(reply.packed_error)
