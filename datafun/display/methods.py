"""Looking at a dataset: its steps, its elements, its messages and its speed."""

from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

from datafun.display.values import Schema, Shown, Summary, Trace
from datafun.engine.demand import Demand
from datafun.engine.fluent import Fluent, T
from datafun.engine.messages import Message
from datafun.engine.passes import iterate
from datafun.engine.planner.check import uses_up_input
from datafun.engine.trace import trace
from datafun.errors import RunError
from datafun.storage.routing import Path
from datafun.util import arguments
from datafun.util.reprs import clip

if TYPE_CHECKING:
    from datafun.display.diagrams import Diagram


class DisplayMethods(Fluent[T]):
    def show(self, n: int = 5, sep: str = ", ") -> str:
        """Return the first elements as one string, which a notebook displays as a table.

        Args:
            n: How many elements to show.
            sep: The text between them.

        Example:
            >>> dfn.load(range(100)).show(3)
            '0, 1, 2'
        """
        return Shown.of(self._first(n), sep)

    def summary(self) -> list[tuple[Any, ...]]:
        """List the dataset's steps, without reading any data.

        Returns:
            A list with each step's name and kind. It prints as a table.

        Example:
            >>> dfn.load([1]).map(str).summary()
            [('iterable', 'IterableDataset'), ('map', 'Map')]
        """
        return Summary(self._plan)

    def explain(self) -> str:
        """Describe how the dataset would run, without reading any records.

        Returns:
            A text that says which steps run together in one loop, and which fields are decoded.

        Example:
            >>> dfn.load([1]).map(str).filter(len).explain()
            iterable (list)
            map (str) + filter (len), in one loop
        """
        from datafun.display.explain import explain

        return explain(self._plan)

    def schema(self, n: int = 100) -> dict[str, Any]:
        """Find the type of each field, from the first elements.

        Args:
            n: How many elements to look at.

        Returns:
            A dict whose "features" holds the type of each top-level field. A missing field counts
            as `None`. It prints as a table, which adds nested paths, how often each occurs, and the
            shapes of arrays.

        Raises:
            RunError: If looking would use up a one-shot iterator. Call `cache` first.

        Example:
            >>> dfn.load([{"a": 1, "b": "x"}, {"a": 2}]).schema()
            {'features': {'a': <class 'int'>, 'b': str | None}}
        """
        demand = Demand(origins=False, most_taken=arguments.integer("n", n))
        if uses_up_input(self._plan):
            raise RunError("schema() would use up a one-shot iterator. Call cache() first.")
        with closing(iterate(self._plan, demand=demand)) as elements:
            return Schema(islice(elements, n))

    def trace(self, n: int = 5) -> list[Message]:
        """Run the dataset for a few elements, and list the messages that its steps exchange.

        Args:
            n: How many elements to run it for.

        Returns:
            A list of `StartOfStream`, `PullStream`, `Stream` and `EndOfStream` messages, each with
            its `sender` and `receiver`. It prints as a table.

        Example:
            >>> messages = dfn.load([1, 2]).map(str).trace(1)
            >>> [(each.sender, each.data) for each in messages if isinstance(each, dfn.Stream)]
            [('iterable', 1), ('map', '1')]
        """
        return Trace(trace(self._plan, arguments.integer("n", n)))

    def profile(self, n: int | None = None) -> list[dict[str, Any]]:
        """Run the dataset, and report each step's counts and its share of the time.

        Measuring adds some time to each element, and `parallel` steps run in one process.

        Args:
            n: Stop once this many elements have come out. By default, run to the end.

        Returns:
            A list with a dict for each step, which has the keys "step", "in", "out", "failures",
            "seconds" and "share". It prints as a table.

        Example:
            >>> report = dfn.load(range(9)).filter(bool).profile()
            >>> [(row["step"], row["out"]) for row in report]
            [('iterable', 9), ('filter', 8)]
        """
        from datafun.display.profile import Profile

        return Profile(self._plan, None if n is None else arguments.integer("n", n))

    def describe(self, n: int | None = None) -> dict[Any, dict[str, Any]]:
        """Run the dataset, and compute statistics for each field and nested path.

        It makes one pass, in a bounded amount of memory.

        Args:
            n: How many elements to look at. By default, all.

        Returns:
            A dict of statistics for each field, with keys such as "types", "count", "missing",
            "distinct", "min", "max", "mean", "histogram" and "most_common". It prints as a table.

        Example:
            >>> stats = dfn.load([{"a": 1}, {"a": 2}, {}]).describe()
            >>> stats["a"]["mean"], stats["a"]["missing"]
            (1.5, 1)
            >>> dfn.load([{"a": {"b": "x"}}, {"a": {"b": "y"}}]).describe()["a.b"]["distinct"]
            2
        """
        from datafun.display.describe import Description

        with closing(iterate(self._plan)) as elements:
            return Description(islice(elements, None if n is None else arguments.integer("n", n)))

    def visualize(self, path: Path | None = None, full: bool = False) -> "Diagram":
        """Draw the dataset's steps as a diagram, without reading any data.

        Args:
            path: A local file to save the drawing in. Its name must end in ".svg" or ".html".
            full: Whether to draw the steps inside each `pipe`. By default, a `pipe` is one box.

        Returns:
            A diagram, which a notebook displays. Its `mermaid` is the same graph as Mermaid text.

        Example:
            >>> diagram = dfn.load([1]).map(str).visualize("steps.svg")
            >>> diagram.mermaid.splitlines()[0]
            'flowchart TD'
        """
        from datafun.display.diagrams import Diagram, sketch_of

        return Diagram(sketch_of(self._plan, full), path)

    def __repr__(self) -> str:
        steps = (f"{step.name}({clip(step.detail, 60)})" for step in self._plan.shown_steps)
        return clip(f"<Dataset {' -> '.join(steps)}", 1000) + ">"

    def _repr_html_(self) -> str:
        return Summary(self._plan)._repr_html_()
