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
        """The first `n` elements as one string, which a notebook displays as a table.

        >>> dfn.load(range(100)).show(3)
        '0, 1, 2'
        """
        return Shown.of(self._first(n), sep)

    def summary(self) -> list[tuple[Any, ...]]:
        """Each step's name and kind. Reads nothing.

        >>> dfn.load([1]).map(str).summary()
        [('iterable', 'IterableDataset'), ('map', 'Map')]
        """
        return Summary(self._plan)

    def explain(self) -> str:
        """The steps that a loop would run, and the fields that they decode. Reads no records.

        >>> dfn.load([1]).map(str).filter(len).explain()
        iterable (list)
        map (str) + filter (len), in one loop
        """
        from datafun.display.explain import explain

        return explain(self._plan)

    def schema(self, n: int = 100) -> dict[str, Any]:
        """The type of each field in the first `n` elements. A missing field counts as `None`.

        It prints as a table, which adds nested paths, how often each occurs, and arrays' shapes.

        >>> dfn.load([{"a": 1, "b": "x"}, {"a": 2}]).schema()
        {'features': {'a': <class 'int'>, 'b': str | None}}
        """
        demand = Demand(origins=False, most_taken=arguments.integer("n", n))
        if uses_up_input(self._plan):
            raise RunError("schema() would use up a one-shot iterator. Call cache() first.")
        with closing(iterate(self._plan, demand=demand)) as elements:
            return Schema(islice(elements, n))

    def trace(self, n: int = 5) -> list[Message]:
        """The messages that a real run passes until `n` elements are out. Prints as a table."""
        return Trace(trace(self._plan, arguments.integer("n", n)))

    def profile(self, n: int | None = None) -> list[dict[str, Any]]:
        """Run until `n` elements are out, and report each step's counts and share of the time.

        >>> [(row["step"], row["out"]) for row in dfn.load(range(9)).filter(bool).profile()]
        [('iterable', 9), ('filter', 8)]
        """
        from datafun.display.profile import Profile

        return Profile(self._plan, None if n is None else arguments.integer("n", n))

    def describe(self, n: int | None = None) -> dict[Any, dict[str, Any]]:
        """For each field and nested path: types, counts, range, histogram and commonest values.

        >>> dfn.load([{"a": 1}, {"a": 2}, {}]).describe()["a"]["mean"]
        1.5
        >>> dfn.load([{"a": {"b": "x"}}, {"a": {"b": "y"}}]).describe()["a.b"]["distinct"]
        2
        """
        from datafun.display.describe import Description

        with closing(iterate(self._plan)) as elements:
            return Description(islice(elements, None if n is None else arguments.integer("n", n)))

    def visualize(self, path: Path | None = None, full: bool = False) -> "Diagram":
        """A drawing, also saved if `path` ends in .svg or .html. `full` opens `pipe`'s boxes."""
        from datafun.display.diagrams import Diagram, sketch_of

        return Diagram(sketch_of(self._plan, full), path)

    def __repr__(self) -> str:
        steps = (f"{step.name}({clip(step.detail, 60)})" for step in self._plan.steps)
        return clip(f"<Dataset {' -> '.join(steps)}", 1000) + ">"

    def _repr_html_(self) -> str:
        return Summary(self._plan)._repr_html_()
