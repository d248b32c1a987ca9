"""Running a dataset into a list, a number or a table."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Demand
from datafun.engine.fluent import Fluent, T
from datafun.engine.passes import iterate
from datafun.engine.steps import Block, Reducing
from datafun.engine.wanted import NO_FIELDS, Needs
from datafun.formats.pandas_frame import frame_of
from datafun.operators.map import Map
from datafun.runtime.progress import watched_pass
from datafun.util import arguments
from datafun.util.counting import Counted
from datafun.util.extras import require


class _Count(Reducing):
    kind = "Count"

    def needs(self, wanted: Needs) -> Needs:
        return NO_FIELDS

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        counted = Counted(elements)
        deque(counted.iterator, maxlen=0)
        yield counted.count


class CollectMethods(Fluent[T]):
    def take(self, n: int = 5) -> list[T]:
        """Run the dataset just far enough to return its first elements as a list.

        Args:
            n: How many elements to return. If there are fewer, all are returned.

        Example:
            >>> dfn.load(range(100)).take(3)
            [0, 1, 2]
        """
        return self._first(n)

    def take_while(self, f: Callable[[T], object]) -> list[T]:
        """Return the first elements as a list, for as long as they pass a test.

        Args:
            f: A function that takes one element. The run stops at the first element for which it
                returns a false value, and that element is left out.

        Example:
            >>> dfn.load([1, 2, 9, 3]).take_while(lambda n: n < 5)
            [1, 2]
        """
        f = arguments.plain_function("f", f)
        taken = []
        # As a step, `f` fails with the same note as any other function.
        test = Map(f=lambda element: (element, bool(f(element))), name="take_while")
        with closing(iterate(self._plan.then(test))) as pairs:
            for element, holds in pairs:
                if not holds:
                    break
                taken.append(element)
        return taken

    def collect(self, progress: bool | None = None) -> list[T]:
        """Run the dataset and return all its elements as a list.

        Args:
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Example:
            >>> dfn.load(range(3)).collect()
            [0, 1, 2]
        """
        elements: list[T] = []
        with watched_pass(self._plan, "collect", progress, elements.__len__) as current:
            for block in current.blocks():
                elements.extend(block)
        return elements

    def count(self, progress: bool | None = None) -> int:
        """Run the dataset and return the number of its elements.

        Args:
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Example:
            >>> dfn.load(range(10)).filter(lambda n: n > 6).count()
            3
        """
        in_workers, in_caller = 0, Counted[Any](())

        def so_far() -> int:
            return in_workers + in_caller.count

        counting = Demand(origins=False, reducer=_Count(name="count"))
        with watched_pass(self._plan, "count", progress, so_far, counting) as current:
            if current.is_reduced:
                for partial_count in current.elements():
                    in_workers += partial_count
            else:
                in_caller = Counted(current.elements())
                deque(in_caller.iterator, maxlen=0)
        return so_far()

    def to_pandas(self, progress: bool | None = None) -> Any:
        """Run the dataset and return a pandas DataFrame with a row for each element.

        No integer is rounded: a column that mixes integers with `None` or floats has the type
        `Int64` or `object` where needed. It needs the `pandas` extra.

        Args:
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Example:
            >>> dfn.load([{"town": "Ely", "n": 1}, {"town": "Hull", "n": 2}]).to_pandas()
               town  n
            0   Ely  1
            1  Hull  2
        """
        require("pandas", "pandas")
        rows: list[Any] = []
        with watched_pass(self._plan, "collect", progress, rows.__len__) as current:
            for block in current.blocks_to_hold():
                rows.extend(block)
        return frame_of(rows)
