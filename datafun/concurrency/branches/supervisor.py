"""Runs branches together, and stops them all when one fails."""

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from threading import Event, Thread
from time import monotonic, sleep

from datafun.concurrency.branches.branch import Branch
from datafun.concurrency.progress import is_shown_elsewhere, lines
from datafun.engine.cancellation import Cancelled, current_cancellation
from datafun.engine.delivery import delivering

#: How often partial blocks are sent on, and how long a stopped step that is inside a call gets.
_TICK_SECONDS, _JOIN_TIMEOUT = 0.01, 3.0


def counts(branch: Branch) -> dict[str, int]:
    return {"in": sum(inbox.taken for inbox in branch.inboxes), "out": branch.sent}


def _join(thread: Thread, deadline: float) -> None:
    """Ctrl-C may have cut its start short. It is then listed, but not yet alive."""
    while not thread.is_alive() and thread in threading.enumerate() and monotonic() < deadline:
        sleep(_TICK_SECONDS)
    if thread.is_alive():
        thread.join(max(deadline - monotonic(), 0))


class Supervisor:
    def __init__(self, branches: Sequence[Branch], what: str) -> None:
        self._branches, self._what = branches, what
        self._errors: list[BaseException] = []
        self._cancelled, self._one_ended = Event(), Event()
        self._running = set(branches)

    def _attempt(self, branch: Branch, action: Callable[[], None]) -> None:
        try:
            action()
        except BaseException as error:
            if isinstance(error, Cancelled) and branch.cancellation.is_cancelled:
                return
            if not self._cancelled.is_set():
                error.add_note(f"datafun: in the {self._what} {branch.name!r}")
                self._errors.append(error)
            self._cancel()

    def _cancel(self) -> None:
        # All at once, or a stopped producer's end could pass for the end of its data.
        with self._branches[0].changed:
            self._cancelled.set()
            for branch in self._branches:
                branch.stop()

    def _work(self, branch: Branch) -> None:
        current_cancellation.set(branch.cancellation)
        is_shown_elsewhere.set(True)
        self._attempt(branch, branch.work)
        branch.leave()
        self._running.discard(branch)
        self._one_ended.set()

    def _is_needed(self, branch: Branch) -> bool:
        if branch.is_emitting and branch.is_unwanted:
            branch.stop()
            return False
        self._attempt(branch, branch.flush)
        return True

    def _line(self, branch: Branch) -> str:
        return "{}: {in:,} in, {out:,} out".format(branch.name, **counts(branch))

    def _any_is_needed(self) -> bool:
        """Last steps first, since stopping one may leave those before it unwanted."""
        return sum(self._is_needed(b) for b in reversed(self._branches) if b in self._running) > 0

    def run(self, progress: bool | None) -> None:
        with delivering(tuple(branch.name for branch in self._branches)):
            self._run(progress)

    def _run(self, progress: bool | None) -> None:
        threads = [
            Thread(
                target=copy_context().run,
                args=[self._work, branch],
                name="datafun-branch",
                daemon=True,
            )
            for branch in self._branches
        ]
        outer = current_cancellation.get()
        with lines(progress, [partial(self._line, branch) for branch in self._branches]):
            try:
                for thread in threads:
                    thread.start()
                while self._any_is_needed() and not self._cancelled.is_set():
                    self._one_ended.wait(_TICK_SECONDS)
                    self._one_ended.clear()
                    if outer and outer.is_cancelled:
                        raise Cancelled
            except BaseException:
                self._cancel()
                raise
            finally:
                deadline = monotonic() + _JOIN_TIMEOUT
                for thread in threads:
                    _join(thread, deadline)
        if self._errors:
            raise self._errors[0]
