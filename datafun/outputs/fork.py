"""`fork`: several results from one pass."""

from collections.abc import Callable
from functools import partial
from threading import Condition
from typing import TYPE_CHECKING, Any

from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Plan
from datafun.runtime.branches.branch import Branch, Route
from datafun.runtime.branches.channels import Inbox, Inlet
from datafun.runtime.branches.supervisor import Supervisor
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


class ForkMethods(Fluent[T]):
    def fork(self, /, **functions: "Callable[[Dataset[T]], Any]") -> dict[str, Any]:
        """Compute several results from a single pass over the data.

        Args:
            **functions: For each result, a function that takes a dataset of all the elements, which
                it can read once. Each function runs on its own thread and gets its own copy of the
                elements, so they must be picklable.

        Returns:
            A dict of what each function returned, by name.

        Example:
            >>> dfn.load(range(4)).fork(n=lambda ds: ds.count(), total=sum)
            {'n': 4, 'total': 6}
        """
        changed = Condition()
        source, branches, inboxes = Branch("input", changed, reads_outcomes=False), [], []
        for name, f in functions.items():
            branches.append(branch := Branch(name, changed))
            inboxes.append(Inbox(branch))
            given = self._derive(Plan(Inlet.of(inboxes[-1], "fork")))
            branch.call = partial(arguments.function(name, f), given)
        source.call = lambda: self
        source.connect(source.name, Route(inboxes))
        Supervisor([source, *branches], "fork's branch").run(progress=None)
        return {branch.name: branch.result for branch in branches}
