"""Where coroutines run: on the loop of an `async for`, or else on one that outlives each run.

An async client belongs to the loop of its first call. So there is one loop for the process, whose
thread runs only while a run needs it.
"""

import asyncio
import os
import selectors
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from threading import Lock, Thread, current_thread
from time import monotonic
from typing import Any

from datafun.concurrency.reader_thread import JOIN_TIMEOUT
from datafun.engine.workplace import Workplace, call_at_exit, current_workplace

_POLL_SECONDS = 0.1

#: Set for the run of an `async for`.
callers_host: ContextVar["LoopHost | None"] = ContextVar("host", default=None)
#: A coroutine that runs a dataset blocks its own loop, so that run needs the next one.
_depth: ContextVar[int] = ContextVar("depth", default=0)


class LoopHost:
    """An event loop on which datafun runs coroutines. This base is for one that the user runs."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        #: The calls under way. Only the loop's thread touches them.
        self.tasks: set[asyncio.Task[Any]] = set()
        self.is_cancelled = False

    def acquire(self) -> None:
        """Keep the loop running until `release`."""

    def release(self) -> None:
        """Let the loop stop, once every `acquire` has had its `release`."""

    def cancel(self) -> None:
        """End the calls under way, and refuse later ones. Call this on the loop."""
        self.is_cancelled = True
        for task in self.tasks:
            task.cancel()

    def start(self, f: Callable[..., Awaitable[Any]], *args: Any) -> "Future[Any]":
        async def on_loop() -> Any:
            callers_host.set(None)
            _depth.set(_depth.get() + 1)
            return await f(*args)

        if self.loop.is_closed():
            raise CancelledError("The event loop has closed")
        return asyncio.run_coroutine_threadsafe(on_loop(), self.loop)

    def clean_up(self, f: Callable[[], Awaitable[Any]], timeout: float | None = None) -> None:
        """Run `f` on the loop if that is open, and wait for it unless this is the loop's thread."""
        if self.loop.is_closed():
            return
        self.acquire()
        try:
            future = self.start(f)
            began = monotonic()
            if asyncio._get_running_loop() is self.loop:
                return
            while wait([future], _POLL_SECONDS).not_done:
                is_late = timeout is not None and monotonic() - began > timeout
                if is_late or future.cancelled() or self.loop.is_closed():
                    return
            future.result()
        finally:
            self.release()


class _OwnLoopHost(LoopHost):
    """A loop of our own, whose thread runs only while someone has acquired it."""

    def __init__(self) -> None:
        super().__init__(asyncio.new_event_loop())
        self._lock = Lock()
        self._users = 0
        self._thread: Thread | None = None
        call_at_exit(self._close)

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            is_starting = self._thread is None
            if is_starting:
                self._thread = Thread(target=self._serve, name="datafun-loop", daemon=True)
                self._thread.start()
        if is_starting:
            self.clean_up(_catch_up, JOIN_TIMEOUT)

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and not self.loop.is_closed():
                self.loop.call_soon_threadsafe(self.loop.stop)

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # the call's future has it too
                self.loop.run_forever()
            with self._lock:
                if not self._users:
                    self._thread = None
                    return

    def _close(self) -> None:
        if (thread := self._thread) and thread is not current_thread():
            thread.join(JOIN_TIMEOUT)
        if not self._thread:
            self.loop.close()

    def adopt(self) -> None:
        """Keep the loop in a forked child, for its clients' sake, but none of the parent's I/O."""
        loop: Any = self.loop
        self._lock = Lock()
        self._users = 0
        self._thread = None
        loop._thread_id = None
        loop.set_default_executor(ThreadPoolExecutor())
        _replace_sockets(loop._ssock.fileno(), loop._csock.fileno())
        for transport in list(loop._transports.values()):
            connection = transport.get_extra_info("socket")
            if connection and connection.fileno() >= 0:
                _replace_sockets(connection.fileno())  # its client sees a hang-up, and reconnects
        # The kernel's side of a selector is shared with the parent, or is not inherited at all.
        self._selector_of_parent = loop._selector
        loop._selector = selectors.DefaultSelector()
        for key in self._selector_of_parent.get_map().values():
            with suppress(OSError):
                loop._selector.register(key.fd, key.events, key.data)
        for task in self.tasks:
            task.cancel()
        call_at_exit(self._close)


def _replace_sockets(*descriptors: int) -> None:
    """Point one or two descriptors at the ends of a new socket pair. A spare end is closed."""
    first, second = socket.socketpair()
    with first, second:
        for end, descriptor in zip((first, second), descriptors, strict=False):
            end.setblocking(False)
            os.dup2(end.fileno(), descriptor, inheritable=False)


async def _catch_up() -> None:
    """Let clients hear of the connections that closed while the loop stood still."""
    for _ in range(4):
        await asyncio.sleep(0)


#: Our own loops, by how many runs inside coroutines enclose their calls.
_own_hosts: dict[int, _OwnLoopHost] = {}
_own_hosts_lock = Lock()


def current_host() -> LoopHost:
    if callers := callers_host.get():
        return callers
    with _own_hosts_lock:
        depth = _depth.get()
        if depth not in _own_hosts or _own_hosts[depth].loop.is_closed():
            _own_hosts[depth] = _OwnLoopHost()
        return _own_hosts[depth]


def _after_fork() -> None:
    global _own_hosts_lock
    _own_hosts_lock = Lock()
    callers_host.set(None)
    for depth, host in list(_own_hosts.items()):
        if isinstance(host.loop, asyncio.SelectorEventLoop) and not host.loop.is_closed():
            host.adopt()
        else:  # such as uvloop's
            del _own_hosts[depth]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _workplace_on(host: LoopHost) -> Workplace:
    """Give the workplace that all the async steps of the current run share on a loop."""
    of_run = current_workplace()
    if host not in of_run.kept:
        workplace = Workplace()
        workplace.host = host
        of_run.keep(host, workplace, workplace.close)
    return of_run.kept[host]  # type: ignore[no-any-return]


class EventLoop(Executor):
    """Runs one step's coroutine functions, up to `width` at once."""

    def __init__(self, width: int) -> None:
        self.host = current_host()
        self._pid = os.getpid()
        self._workplace = _workplace_on(self.host)
        self._room = asyncio.Semaphore(width)
        self._tasks: set[asyncio.Task[Any]] = set()
        self.host.acquire()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return self.host.start(self._call, fn, args)

    async def _call(self, f: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        task = asyncio.current_task()
        if task is None or self.host.is_cancelled:
            raise asyncio.CancelledError
        self._workplace.enter()
        self._tasks.add(task)
        self.host.tasks.add(task)
        try:
            async with self._room:
                return await f(*args)
        finally:
            self._tasks.discard(task)
            self.host.tasks.discard(task)

    async def _end_calls(self) -> None:
        for task in self._tasks:
            if not task.cancelling():  # a second time would cut its clean-up short
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._pid != os.getpid():  # a forked child has dropped its parent's run
            return
        try:
            self.host.clean_up(self._end_calls, JOIN_TIMEOUT)
        finally:
            self.host.release()
