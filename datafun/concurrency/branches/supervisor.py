"""Running branches together, for a flow or for `fork`."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from threading import Condition, Event, Thread
from time import monotonic, sleep
from typing import Any

from datafun.concurrency.branches.branch import Branch, Route
from datafun.concurrency.branches.channels import Inbox, InboxSource
from datafun.concurrency.progress import is_shown_elsewhere, lines
from datafun.engine.cancellation import Cancelled, current_cancellation
from datafun.engine.delivery import delivering
from datafun.engine.fluent import Fluent
from datafun.engine.steps import Plan
from datafun.values import arguments

#: How often partial blocks are sent on.
_TICK_SECONDS = 0.01
#: How long a stopped step that is inside a call is waited for.
_JOIN_TIMEOUT = 3.0


def counts(branch: Branch) -> dict[str, int]:
    return {"in": sum(inbox.taken for inbox in branch.inboxes), "out": branch.sent}


def _join(thread: Thread, deadline: float) -> None:
    """Wait for a thread. If Ctrl-C has cut its start short, it is listed but not yet alive."""
    while not thread.is_alive() and thread in threading.enumerate() and monotonic() < deadline:
        sleep(_TICK_SECONDS)
    if thread.is_alive():
        thread.join(max(deadline - monotonic(), 0))


class Supervisor:
    """Runs each branch on a thread, and stops them all when one fails. Errors call one `what`."""

    def __init__(self, branches: Sequence[Branch], what: str) -> None:
        self._branches = branches
        self._what = what
        self._errors: list[BaseException] = []
        self._cancelled = Event()
        self._one_ended = Event()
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

    def _tend_branches(self) -> bool:
        """Stop the branches that no one reads, flush the others, and say whether there are any."""
        is_any_needed = False
        # The last come first, since stopping one may leave those before it unwanted.
        for branch in reversed(self._branches):
            if branch not in self._running:
                continue
            if branch.is_emitting and branch.is_unwanted:
                branch.stop()
            else:
                self._attempt(branch, branch.flush)
                is_any_needed = True
        return is_any_needed

    def _line(self, branch: Branch) -> str:
        return "{}: {in:,} in, {out:,} out".format(branch.name, **counts(branch))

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
                while self._tend_branches() and not self._cancelled.is_set():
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


def fork(
    dataset: Fluent,
    functions: Mapping[str, Callable[[Any], Any]],
    dataset_of: Callable[[Plan], Fluent],
) -> dict[str, Any]:
    """Give each function the elements of one pass over a dataset, and return their results.

    `dataset_of` makes the dataset that a function gets, from the plan that reads its inbox.
    """
    changed = Condition()
    branches = []
    inboxes = []
    for name, f in functions.items():
        branch = Branch(name, changed)
        inbox = Inbox(branch)
        given = dataset_of(Plan(InboxSource.of(inbox, "fork")))
        branch.call = partial(arguments.function(name, f), given)
        branches.append(branch)
        inboxes.append(inbox)
    source = Branch("input", changed, reads_outcomes=False)
    source.call = lambda: dataset
    source.connect(source.name, Route(inboxes))
    Supervisor([source, *branches], "fork's branch").run(progress=None)
    return {branch.name: branch.result for branch in branches}
