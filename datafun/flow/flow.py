"""`Flow`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from threading import Condition
from typing import Any, TypeVar, overload

from datafun.concurrency.branches.branch import Branch, Route
from datafun.concurrency.branches.channels import Inbox, Inlet
from datafun.concurrency.branches.supervisor import Supervisor, counts
from datafun.dataset import Dataset
from datafun.display.diagrams import Diagram, Sketch, sketch_of
from datafun.engine.steps import Plan
from datafun.errors import FlowError
from datafun.flow.parser import Edge, parse
from datafun.flow.wiring import MERGED, feeds, parameters_of
from datafun.formats.frames import table_rows
from datafun.registry import load
from datafun.storage.routing import Path
from datafun.values import arguments
from datafun.values.keys import identity
from datafun.values.reprs import function_name, listing, shorten
from datafun.values.tabular import Table, Tabular

F = TypeVar("F")


class _Stats(Tabular, dict[str, dict[str, int]]):
    def _table(self) -> Table:
        return Table(
            ["step", "in", "out"],
            [(name, *map("{:,}".format, n.values())) for name, n in self.items()],
        )


def _elements_from(call: Callable[[], Any]) -> Any:
    """A loop over a data frame would give its columns, not its rows."""
    made = call()
    return load(made) if table_rows(made) else made


class Flow:
    """Steps that run at the same time, connected as a text describes.

    Each step runs once, on its own thread. It is a dataset, a function of no arguments, or a
    function of datasets. A function with one parameter gets all its inputs merged. With several,
    each gets the outcome or the step of its name. A step that feeds others returns or yields their
    elements, or returns a data frame, whose rows they get.

    Args:
        text: The connections, in lines such as `A --> B --> C`. `A --[x]--> B` sends B the value of
            each `Outcome("x", value)` that A gives. `A --> [x]` offers those to every step that
            reads them with `[x] --> B`. A `#` starts a comment.
        steps: The dataset or function for each name in the text. `step` can add the others.

    Example:
        >>> flow = dfn.Flow("numbers --> total", {"numbers": dfn.load(range(4)), "total": sum})
        >>> flow.run()
        {'total': 6}
    """

    def __init__(self, text: str, steps: Mapping[str, Any] | None = None) -> None:
        if not isinstance(text, str):
            raise TypeError(f'text must be like "A --> B", not {shorten(text)}')
        self._graph = parse(text)
        self._given = {name: self._checked(name, step) for name, step in (steps or {}).items()}
        self._registered: dict[str, Any] = {}
        self._branches: list[Branch] = []

    def _checked(self, name: str, step: F) -> F:
        if name not in self._graph.steps:
            raise FlowError(
                f"The flow has no step {name!r}. {arguments.nearest(name, self._graph.steps)}"
            )
        if not callable(step) and not isinstance(step, Dataset):
            raise TypeError(f"Step {name!r} must be a dataset or a function, not {shorten(step)}")
        return step

    @overload
    def step(self, name: str, /) -> Callable[[F], F]: ...
    @overload
    def step(self, f: F, /) -> F: ...
    def step(self, name_or_function: Any, /) -> Any:
        """Register a function as a step, with `@flow.step` or `@flow.step("name")`.

        A step that was given in `steps=` wins over one that is registered under the same name.

        Args:
            name_or_function: The step's name in the text, or the function, which then goes by its
                own name.

        Example:
            >>> flow = dfn.Flow("numbers --> total", {"numbers": dfn.load(range(4))})
            >>> @flow.step
            ... def total(numbers):
            ...     return sum(numbers)
            >>> flow.run()
            {'total': 6}
        """

        def register(name: str, f: F) -> F:
            self._registered[name] = self._checked(name, f)
            return f

        if isinstance(name_or_function, str):
            return partial(register, name_or_function)
        return register(function_name(name_or_function), name_or_function)

    def order(self) -> list[str]:
        r"""List the names of the steps, each after those that feed it.

        Example:
            >>> dfn.Flow("clean --> save\nread --> clean").order()
            ['read', 'clean', 'save']
        """
        return list(self._graph.steps)

    @property
    def stats(self) -> dict[str, dict[str, int]]:
        """How many elements have gone `in` to and come `out` of each step, in the latest run.

        Example:
            >>> flow = dfn.Flow("numbers --> total", {"numbers": dfn.load(range(4)), "total": sum})
            >>> _ = flow.run()
            >>> flow.stats["numbers"]
            {'in': 0, 'out': 4}
        """
        return _Stats({branch.name: counts(branch) for branch in self._branches})

    def run(
        self, inputs: Mapping[str, Iterable[Any]] | None = None, *, progress: bool | None = None
    ) -> dict[str, Any]:
        """Run every step once, and return the results by name.

        An error in one step stops all the others, and reaches you with that step's name.

        Args:
            inputs: A dataset or list for each `[x]` that a step reads and no step makes.
            progress: Whether to show each step's counts as it runs. By default they appear after a
                second, in a terminal or a notebook.

        Returns:
            A dict with the result of each last step, where a dataset or generator has been run to a
            list. It also has a list of the values of each outcome that no step reads.

        Example:
            >>> dfn.Flow("[numbers] --> total", {"total": sum}).run({"numbers": [1, 2, 3]})
            {'total': 6}
        """
        edges, changed = self._graph.edges, Condition()
        steps = {name: Branch(name, changed) for name in self._graph.steps}
        feeders = self._feeders(inputs or {}, changed)
        inboxes = self._bind(steps)
        kept: dict[str, list[Any]] = {edge.label: [] for edge in edges if not edge.reader}
        for maker, label in dict.fromkeys((edge.maker, edge.label) for edge in edges):
            own = (inbox for edge, inbox in inboxes if (edge.maker, edge.label) == (maker, label))
            sender = steps[maker] if maker else feeders[label]
            sender.connect(label, Route(list(own), kept.get(label)))
        last = [branch for branch in steps.values() if not branch.routes]
        if both := [branch.name for branch in last if branch.name in kept]:
            raise FlowError(f"{listing(both)} names both a last step and a result. Rename one.")
        self._branches = list(steps.values())
        branches = [*feeders.values(), *self._branches]
        for branch in branches:
            if branch.routes:
                branch.call = partial(_elements_from, branch.call)
        Supervisor(branches, "flow's step").run(progress)
        return {branch.name: branch.result for branch in last} | kept

    def _feeders(
        self, inputs: Mapping[str, Iterable[Any]], changed: Condition
    ) -> dict[str, Branch]:
        wanted = dict.fromkeys(edge.label for edge in self._graph.edges if not edge.maker)
        if spare := inputs.keys() - wanted:
            raise FlowError(
                f"inputs has {listing(spare)}, but the flow's inputs are: {listing(wanted)}"
            )
        feeders = {}
        for label in wanted:
            if label not in inputs:
                raise FlowError(
                    f"No step makes [{label}]. Feed it with run(inputs={{{label!r}: ...}})."
                )
            given = inputs[label]
            if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
                raise TypeError(
                    f"inputs[{label!r}] must be a dataset or a list, not {shorten(given)}"
                )
            feeders[label] = Branch(label, changed, reads_outcomes=False)
            feeders[label].call = partial(identity, given)
        return feeders

    def _bind(self, branches: dict[str, Branch]) -> list[tuple[Edge, Inbox]]:
        """Give each branch its call, and say which inbox each edge ends in."""
        steps, ends = self._registered | self._given, []
        if missing := [name for name in branches if name not in steps]:
            raise FlowError(
                f"No function is given for {listing(missing)}. Use steps= or @flow.step."
            )
        for name, branch in branches.items():
            step, given = steps[name], {}
            f = partial(identity, step) if isinstance(step, Dataset) else step
            incoming = [edge for edge in self._graph.edges if edge.reader == name]
            for parameter, edges in feeds(name, f, incoming).items():
                inbox = Inbox(branch)
                ends += [(edge, inbox) for edge in edges]
                given[parameter] = load([])._derive(Plan(Inlet.of(inbox, parameter or "input")))
            first = [
                MERGED,
                *(p.name for p in parameters_of(f) or () if p.kind is p.POSITIONAL_ONLY),
            ]
            by_position = [given.pop(each) for each in first if each in given]
            branch.call = partial(f, *by_position, **given)
        return ends

    def visualize(self, path: Path | None = None, full: bool = False) -> Diagram:
        """Draw the flow as a diagram, which a notebook shows.

        It reads no data. The result's `mermaid` is the same graph in Mermaid's language.

        Args:
            path: A local file to save it in, whose name ends in `.svg` or `.html`.
            full: Whether to draw what is inside the steps that are datasets.

        Example:
            >>> print(dfn.Flow("A --[x]--> B").visualize("flow.svg").mermaid.strip())
            flowchart TD
                n0["A"]
                n1["B"]
                n0 -->|"x"| n1
        """
        sketch, steps = Sketch(), self._registered | self._given
        for name in self._graph.steps:
            is_opened = full and isinstance(steps.get(name), Dataset)
            sketch.add(name, name, inner=sketch_of(steps[name]._plan, full) if is_opened else None)
        for edge in self._graph.edges:
            if not (edge.maker and edge.reader):
                sketch.add(end := (edge.label,), edge.label, is_open_end=True)
                sketch.link(edge.maker or end, edge.reader or end)
            else:
                sketch.link(edge.maker, edge.reader, "" if edge.label == edge.maker else edge.label)
        return Diagram(sketch, path)

    def _repr_html_(self) -> str:
        return self.visualize()._repr_html_()

    def __repr__(self) -> str:
        return f"<Flow of {listing(self._graph.steps)}>"
