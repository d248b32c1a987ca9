"""`Flow`: steps that run at the same time, connected as a text describes."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter, signature
from threading import Condition
from typing import Any, TypeVar, overload

from datafun.concurrency.branches.branch import Branch, Route
from datafun.concurrency.branches.channels import Inbox, InboxSource
from datafun.concurrency.branches.supervisor import Supervisor, counts
from datafun.connectors.branches import branching, call_fed_by
from datafun.dataset import Dataset
from datafun.display.diagrams import Diagram, Sketch, sketch_of
from datafun.engine.steps import Plan
from datafun.errors import FlowError
from datafun.flow.parser import Edge, parse
from datafun.formats.frames import table_rows
from datafun.registry import load
from datafun.storage.routing import Path
from datafun.values import arguments
from datafun.values.keys import identity
from datafun.values.reprs import function_name, listing, shorten
from datafun.values.tabular import Table, Tabular

F = TypeVar("F")

#: Stands for the one parameter that takes all inputs, whatever its name.
_MERGED = ""
_BY_POSITION = (
    Parameter.POSITIONAL_ONLY,
    Parameter.POSITIONAL_OR_KEYWORD,
    Parameter.VAR_POSITIONAL,
)


class _Stats(Tabular, dict[str, dict[str, int]]):
    def _table(self) -> Table:
        rows = [(step, f"{n['in']:,}", f"{n['out']:,}") for step, n in self.items()]
        return Table(["step", "in", "out"], rows)


def _elements_from(call: Callable[[], Any]) -> Any:
    """Call a step. A data frame becomes a dataset, as a loop over it would give its columns."""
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
        edges = self._graph.edges
        changed = Condition()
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
        for name, branch in steps.items():
            branch.call = partial(call_fed_by, self._plans_before(name, inputs or {}), branch.call)
        with branching(()):
            Supervisor(branches, "flow's step").run(progress)
        return {branch.name: branch.result for branch in last} | kept

    def _plans_before(self, step: str, inputs: Mapping[str, Iterable[Any]]) -> list[Plan]:
        """List the datasets, among the steps and the inputs, whose elements lead to a step."""
        steps = self._registered | self._given
        reached = {step}
        given: dict[Plan, None] = {}
        for name in reversed(self._graph.steps):
            if name not in reached:
                continue
            for edge in (edge for edge in self._graph.edges if edge.reader == name):
                if edge.maker:
                    reached.add(edge.maker)
                feeder = steps[edge.maker] if edge.maker else inputs[edge.label]
                if isinstance(feeder, Dataset):
                    given[feeder._plan] = None
        return list(given)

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
        steps = self._registered | self._given
        ends = []
        if missing := [name for name in branches if name not in steps]:
            raise FlowError(
                f"No function is given for {listing(missing)}. Use steps= or @flow.step."
            )
        for name, branch in branches.items():
            step = steps[name]
            f = partial(identity, step) if isinstance(step, Dataset) else step
            incoming = [edge for edge in self._graph.edges if edge.reader == name]
            given = {}
            for parameter, edges in _feeds(name, f, incoming).items():
                inbox = Inbox(branch)
                ends += [(edge, inbox) for edge in edges]
                given[parameter] = load([])._derive(
                    Plan(InboxSource.of(inbox, parameter or "input"))
                )
            branch.call = _bound(f, given)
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
        sketch = Sketch()
        steps = self._registered | self._given
        for name in self._graph.steps:
            is_opened = full and isinstance(steps.get(name), Dataset)
            sketch.add(name, name, inner=sketch_of(steps[name]._plan, full) if is_opened else None)
        for edge in self._graph.edges:
            if not (edge.maker and edge.reader):
                end = (edge.label,)  # a tuple, as a step may have the same name
                sketch.add(end, edge.label, is_open_end=True)
                sketch.link(edge.maker or end, edge.reader or end)
            else:
                sketch.link(edge.maker, edge.reader, "" if edge.label == edge.maker else edge.label)
        return Diagram(sketch, path)

    def _repr_html_(self) -> str:
        return self.visualize()._repr_html_()

    def __repr__(self) -> str:
        return f"<Flow of {listing(self._graph.steps)}>"


def _parameters_of(f: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return list(signature(f).parameters.values())
    except ValueError:  # some builtins, such as `set`
        return None


def _edges_named(name: str, edges: list[Edge]) -> list[Edge]:
    """List the edges of the outcome with that name, or else those of the step."""
    of_outcome = [edge for edge in edges if edge.label == name]
    return of_outcome or [edge for edge in edges if edge.maker == name]


def _feeds(step: str, f: Callable[..., Any], edges: list[Edge]) -> dict[str, list[Edge]]:
    """Say which of the edges feed each parameter of a step's function."""
    parameters = _parameters_of(f)
    if parameters is None:
        return {_MERGED: edges} if edges else {}
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    fed = {p.name: found for p in named if (found := _edges_named(p.name, edges))}
    has_positional = bool(parameters) and parameters[0].kind in _BY_POSITION
    if edges and has_positional and {*required, *fed} <= {parameters[0].name}:
        return {_MERGED: edges}
    if edges and len(parameters) == len(named) == 1:  # keyword-only
        return {named[0].name: edges}
    inputs = listing(dict.fromkeys(edge.label for edge in edges))
    for name in required:
        if name not in fed:
            raise FlowError(
                f"The parameter {name!r} of step {step!r} has no input. Name it after an outcome "
                f"or a step that leads there; its inputs are: {inputs}."
            )
    for edge in [edge for edge in edges if not any(edge in found for found in fed.values())]:
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise FlowError(
                f"Step {step!r} has no parameter for its input {edge.label!r}. Give it one for "
                f"all its inputs, or one named after each: {inputs}."
            )
        fed.setdefault(edge.label, []).append(edge)
    return fed


def _bound(f: Callable[..., Any], inputs: dict[str, Any]) -> Callable[[], Any]:
    """Bind a step's inputs, by the names that `_feeds` gave, to its function."""
    positional = [p.name for p in _parameters_of(f) or () if p.kind is p.POSITIONAL_ONLY]
    by_name = dict(inputs)
    by_position = [by_name.pop(name) for name in (_MERGED, *positional) if name in by_name]
    return partial(f, *by_position, **by_name)
