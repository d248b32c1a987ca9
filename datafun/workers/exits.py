"""Ending what is unfinished when the program exits, while threads and imports still work."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

G = TypeVar("G", bound=Generator[Any, None, None])

#: Each with the thread that made it.
_runs: WeakKeyDictionary[Generator[Any, None, None], threading.Thread] = WeakKeyDictionary()
#: Called after the runs have ended, the latest first.
_closers: dict[Callable[[], None], None] = {}
_hooked_pid = 0


def closed_at_exit(run: G) -> G:
    """Left to the collector, it would end among frozen threads and half-cleared modules."""
    _runs[run] = threading.current_thread()
    return run


def call_at_exit(close: Callable[[], None]) -> None:
    global _hooked_pid
    _closers[close] = None
    if _hooked_pid != os.getpid() and "multiprocessing" in sys.modules:
        from multiprocessing import parent_process, util

        _hooked_pid = os.getpid()
        if parent_process():  # such a child may leave without calling `atexit`
            util.Finalize(None, _end_all, exitpriority=30)


def forget_at_exit(close: Callable[[], None]) -> None:
    _closers.pop(close, None)


def _end_all() -> None:
    for reference in reversed(_runs.keyrefs()):
        run = reference()
        if run is None or run.gi_running:
            continue
        # A daemon thread that is still reading would take the end for that of its data.
        if _runs[run] is threading.current_thread() or not _runs[run].is_alive():
            with suppress(Exception):
                run.close()
    while _closers:
        with suppress(Exception):
            _closers.popitem()[0]()


def _leave_to_parent() -> None:
    _runs.clear()
    _closers.clear()


atexit.register(_end_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
