"""What each run and worker keeps for itself, and how that is closed.

Whatever is still open when the program exits is closed then, while threads and imports still work.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Generator, Hashable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from datafun.concurrency.event_loop import LoopHost


G = TypeVar("G", bound=Generator[Any, None, None])

#: The generators of the runs under way, each with the thread that made it.
_runs: WeakKeyDictionary[Generator[Any, None, None], threading.Thread] = WeakKeyDictionary()
#: These are called at exit after the runs have ended, the latest first.
_closers: dict[Callable[[], None], None] = {}
_hooked_pid = 0


def closed_at_exit(run: G) -> G:
    """Have a run closed at exit. The collector would close it among half-cleared modules."""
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


def _leave_exits_to_parent() -> None:
    _runs.clear()
    _closers.clear()


atexit.register(_end_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_exits_to_parent)


#: The workplaces that this context has entered, the latest first.
_entered: ContextVar[tuple["Workplace", ...]] = ContextVar("workplaces", default=())


class Workplace:
    """The objects that one run, thread, process or event loop keeps, and closes at its end.

    `per_worker` finds the innermost through `current_workplace`.
    """

    #: The event loop, if the workplace is one's.
    host: "LoopHost | None" = None
    #: Its process does nothing but a run's calls, so a signal may interrupt one.
    owns_process = False
    #: A factory was called here, or the index asked for.
    is_used = False
    _is_closed = False
    _generator: FrameType | None = None

    def __init__(self, index: Callable[[], int] | None = None) -> None:
        """`index` gives its `worker_index`. By default that is the one of the worker around it."""
        self._index = index
        self.kept: dict[Hashable, Any] = {}
        self._closers: dict[Hashable, Callable[[], object]] = {}

    def enter(self) -> None:
        entered = _entered.get()
        if not entered or entered[0] is not self:
            others = [each for each in entered if each is not self and not each._is_closed]
            _entered.set((self, *others))

    def follow_generator(self) -> None:
        """Make the workplace current only while the generator that calls this is running."""
        self._generator = sys._getframe(1)

    @property
    def is_at_work(self) -> bool:
        if self._is_closed:
            return False
        generator = self._generator
        return generator is None or generator.f_back is not None  # a suspended one has no caller

    def keep(self, key: Hashable, value: Any, close: Callable[[], object]) -> None:
        self.kept[key] = value
        self._closers[key] = close
        call_at_exit(self.close)

    def take_back(self, key: Hashable) -> Any:
        """Remove and give what was kept under a key, or `None`. The taker must close it."""
        self._closers.pop(key, None)
        return self.kept.pop(key, None)

    def keep_or_close(self, key: Hashable, value: Any, close: Callable[[], object]) -> None:
        """Keep a value, or close it at once if the workplace has closed or the key is taken."""
        if self._is_closed or key in self.kept:
            close()
        else:
            self.keep(key, value, close)

    def close(self) -> None:
        self._is_closed = True
        self._generator = None
        if not self._closers:
            return
        forget_at_exit(self.close)
        closers = self._closers
        self._closers = {}
        self.kept = {}
        with ExitStack() as closing:  # one that fails must not stop the others
            for close in closers.values():
                closing.callback(close)

    def __enter__(self) -> Self:
        self.enter()
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


#: The workplace of calls outside any run. It is closed at exit.
_of_process = Workplace()
#: In a forked child, this holds the parent's workplaces, so that they are never collected.
_of_parents: list[object] = []


def current_workplace() -> Workplace:
    for workplace in _entered.get():
        if workplace.is_at_work:
            return workplace
    return _of_process


def is_in_worker_process() -> bool:
    return any(each.owns_process and each.is_at_work for each in _entered.get())


def worker_index() -> int:
    """Give the number, from 0, of the thread, process or `DataLoader` worker that calls it.

    Outside a worker it is 0. A `per_worker` factory can use it to choose a GPU.

    Example:
        >>> dfn.worker_index()
        0
        >>> used = dfn.load(range(8)).map(lambda _: dfn.worker_index(), workers=2)
        >>> set(used) <= {0, 1}
        True
    """
    for workplace in _entered.get():
        if workplace._index and workplace.is_at_work:
            return workplace._index()
    loading = sys.modules.get("torch.utils.data")
    worker = loading.get_worker_info() if loading else None
    return int(worker.id) if worker else 0


def _leave_to_parent() -> None:
    """A child neither uses its parent's clients nor, by dropping them, closes them."""
    global _of_process
    _of_parents.append((_of_process, _entered.get()))
    _of_process = Workplace()
    _entered.set(())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
