"""A limit on one call's time: by cancelling it, by a signal, or by leaving its thread behind."""

import signal
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from threading import current_thread, get_ident, main_thread
from time import monotonic
from typing import Any

from datafun.concurrency.executors import Threads
from datafun.engine.workplace import current_workplace, is_in_worker_process

#: Stops the current call's clock, given false, or starts it afresh.
_set_clock: ContextVar[Callable[[bool], object] | None] = ContextVar("clock", default=None)


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Stop the timeout's clock for what only a worker's first call does, like loading a model."""
    set_clock = _set_clock.get() or (lambda is_running: None)
    set_clock(False)
    try:
        yield
    finally:
        set_clock(True)


def _timed_out(seconds: float) -> TimeoutError:
    return TimeoutError(
        f"The call took more than timeout={seconds:g} seconds. Raise that, or give retries= or "
        "on_error=."
    )


async def await_within(seconds: float, f: Callable[[Any], Awaitable[Any]], element: Any) -> Any:
    import asyncio

    def set_clock(is_running: bool) -> None:
        if not limit.expired():
            limit.reschedule(asyncio.get_running_loop().time() + seconds if is_running else None)

    token = _set_clock.set(set_clock)
    try:
        async with asyncio.timeout(seconds) as limit:
            return await f(element)
    except TimeoutError as error:
        if limit.expired():
            raise _timed_out(seconds) from error
        raise
    finally:
        _set_clock.reset(token)


def call_within(seconds: float, f: Callable[[Any], Any], element: Any) -> Any:
    can_signal = hasattr(signal, "setitimer") and current_thread() is main_thread()
    if can_signal and is_in_worker_process() and not _set_clock.get():
        return _interrupting(seconds, f, element)
    return _on_another_thread(seconds, f, element)


class _Alarm(BaseException):
    """Interrupts a call. It is no `Exception`, or the function might catch it."""


def _interrupting(seconds: float, f: Callable[[Any], Any], element: Any) -> Any:
    def ring(*details: object) -> None:
        raise _Alarm

    def set_clock(is_running: bool) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds if is_running else 0)

    earlier_handler = signal.signal(signal.SIGALRM, ring)
    token = _set_clock.set(set_clock)
    try:
        try:
            set_clock(True)
            return f(element)
        finally:
            set_clock(False)
    except _Alarm as alarm:
        raise _timed_out(seconds).with_traceback(alarm.__traceback__) from None
    finally:
        _set_clock.reset(token)
        signal.signal(signal.SIGALRM, earlier_handler or signal.SIG_DFL)


class _TimedCall:
    """A call on another thread, whose clock starts when it does."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = None

    def _set_clock(self, is_running: bool) -> None:
        self._deadline = monotonic() + self._seconds if is_running else None

    def run(self, f: Callable[[Any], Any], element: Any) -> Any:
        _set_clock.set(self._set_clock)
        self._set_clock(True)
        return f(element)

    def ends_in_time(self, future: "Future[Any]") -> bool:
        left = self._seconds
        while left > 0 and wait([future], left).not_done:
            deadline = self._deadline
            left = self._seconds if deadline is None else deadline - monotonic()
        return future.done()


def _on_another_thread(seconds: float, f: Callable[[Any], Any], element: Any) -> Any:
    """Each worker keeps one thread for its timed calls, and takes a new one when that is stuck."""
    workplace = current_workplace()
    key = _TimedCall, get_ident()
    if (thread := workplace.kept.get(key)) is None:
        thread = Threads(1, is_numbered=False)
        workplace.keep(key, thread, thread.shutdown)
    call = _TimedCall(seconds)
    future = thread.submit(call.run, f, element)
    is_in_time = call.ends_in_time(future)
    workplace.is_used |= thread.is_used
    if is_in_time:
        return future.result()
    workplace.take_back(key)
    thread.shutdown(wait=False)
    raise _timed_out(seconds)
