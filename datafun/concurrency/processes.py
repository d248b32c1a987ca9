"""The processes that a run starts. A later run reuses them, as starting them is slow."""

import atexit
import os
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from multiprocessing import current_process, parent_process
from multiprocessing.util import Finalize
from threading import Lock, Thread
from time import sleep
from types import ModuleType
from typing import Any

from datafun.errors import RunError

_IDLE_SECONDS, _IDLE_POOLS = 120, 2


def cores() -> int:
    from loky import cpu_count

    return int(cpu_count())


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


def _imported() -> dict[str, object]:
    """For each module, an object that a reload replaces."""
    return {
        name: ModuleType.__getattribute__(module, "__dict__").get("__spec__")  # wakes no lazy one
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType)  # cffi's libraries only claim to be modules
    }


def _surroundings(width: int) -> tuple[Any, ...]:
    """Workers keep the folder and the environment that they were started with."""
    return width, os.getpid(), os.getcwd(), dict(os.environ), list(sys.path)


class Processes(Executor):
    """A pool that one run has to itself. `Processes.start` may give an idle one."""

    def __init__(self, width: int) -> None:
        from loky import ProcessPoolExecutor

        self._pid, self._surroundings = os.getpid(), _surroundings(width)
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
        """Leave it idle."""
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
