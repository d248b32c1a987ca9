"""Running a dataset into a list, a number or a table."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import chain
from numbers import Integral
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Demand
from datafun.engine.fluent import Fluent, T
from datafun.engine.passes import iterate
from datafun.engine.steps import Block, Reducing
from datafun.engine.wanted import NO_FIELDS, Needs
from datafun.operators.map import Map
from datafun.runtime.progress import watched_pass
from datafun.util import arguments
from datafun.util.counting import Counted
from datafun.util.extras import require
from datafun.util.records import plain_records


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
        """The first `n` elements. Nothing beyond them is computed.

        >>> dfn.load(range(100)).take(3)
        [0, 1, 2]
        """
        return self._first(n)

    def take_while(self, f: Callable[[T], object]) -> list[T]:
        """The elements before the first for which `f` is false.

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
        """All the elements. A long run shows progress in a terminal or a notebook.

        >>> dfn.load(range(3)).collect()
        [0, 1, 2]
        """
        elements: list[T] = []
        with watched_pass(self._plan, "collect", progress, elements.__len__) as current:
            for block in current.blocks():
                elements.extend(block)
        return elements

    def count(self, progress: bool | None = None) -> int:
        """Run the dataset and count its elements.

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
        """A DataFrame with a row for each element. No integer is rounded."""
        pandas = require("pandas", "pandas")
        rows: list[Any] = []
        with watched_pass(self._plan, "collect", progress, rows.__len__) as current:
            for block in current.blocks_to_hold():
                rows.extend(block)
        rows = plain_records(rows)
        if not all(isinstance(row, Mapping) for row in rows):
            return _frame_of_values(pandas, rows)
        names = dict.fromkeys(chain.from_iterable(rows))
        columns = {name: _series(pandas, [row.get(name) for row in rows]) for name in names}
        return pandas.DataFrame(columns, index=range(len(rows)))


def _series(pandas: Any, values: list[Any]) -> Any:
    """pandas makes floats of integers that are beside a `None` or a float, whatever their size."""
    kinds = set(map(type, values))
    if kinds == {int, type(None)}:
        fits = all(-(2**63) <= value < 2**63 for value in filter(None, values))
        return pandas.Series(values, dtype="Int64" if fits else "O")
    series = pandas.Series(values)
    has_integers = any(issubclass(kind, Integral) for kind in kinds)
    if has_integers and series.dtype.kind == "f" and _rounds(values):
        return pandas.Series(values, dtype="O")
    return series


def _rounds(values: list[Any]) -> bool:
    return any(isinstance(value, Integral) and int(value) != float(value) for value in values)


def _frame_of_values(pandas: Any, rows: list[Any]) -> Any:
    """For elements that are not all records: single values, or tuples."""
    frame = pandas.DataFrame(rows)
    floats = frame.select_dtypes("float")
    if (floats.abs() >= 2**53).any(axis=None):
        if pandas.api.types.is_scalar(rows[0]):  # pandas converts these before it looks at dtype
            rows = [(row,) for row in rows]
        given = pandas.DataFrame(rows, dtype="O")
        for name in floats:
            if _rounds(values := given[name].tolist()):
                frame[name] = _series(pandas, values)
    return frame
