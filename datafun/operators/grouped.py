"""`group_by` and what can follow it, and the reports on a whole dataset that are made of those."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from datafun.engine.fluent import Fluent, T
from datafun.operators.group_by import GroupBy
from datafun.operators.group_by_measures import Folded, Measure, Named, no_key
from datafun.operators.map_groups import MapGroups
from datafun.operators.pivot import pivot_nodes
from datafun.spill import memory as sizes
from datafun.util import arguments
from datafun.util.keys import Key, identity, key_function, key_names
from datafun.util.records import Record
from datafun.util.reprs import function_text

if TYPE_CHECKING:
    from datafun.dataset import Dataset

S = TypeVar("S")
U = TypeVar("U")


class Grouped(Generic[T]):
    """What `group_by` gives. Each of its methods makes a dataset of it."""

    def __init__(
        self, dataset: Fluent[T], key: Callable[[Any], Any], memory: int, name: str
    ) -> None:
        self._dataset, self._key, self._memory, self._name = dataset, key, memory, name

    def __repr__(self) -> str:
        return f"<{self._dataset!r} grouped by {function_text(self._key)}: call agg or aggregate>"

    def agg(self, /, **results: str | tuple[Key[T], Measure]) -> "Dataset[dict[str, Any]]":
        """A dict for each group. Each result is "count", or a field and a measure.

        The measures are count, sum, mean, min, max, first, last, list, nunique, median, std, a
        percentile such as "p95", or a function that takes a list of the values. They leave out
        `None`; with no other value, count and nunique give 0, and those of numbers `None`.
        """
        measures = Named.checked(self._key, results)
        return self._dataset._then(GroupBy(measures=measures, memory=self._memory, name=self._name))

    def aggregate(
        self,
        init: Callable[[], S],
        agg: Callable[[T, S], S],
        reduce: Callable[[S], Any] | None = None,
        name: str | None = None,
        *,
        combine: Callable[[S, S], S] | None = None,
    ) -> "Dataset[tuple[Any, Any]]":
        """`(key, result)` for each group, folded as `Dataset.aggregate` does."""
        measures = Folded(
            self._key,
            arguments.plain_function("init", init),
            arguments.plain_function("agg", agg),
            arguments.plain_function("reduce", identity if reduce is None else reduce),
            combine and arguments.plain_function("combine", combine),
        )
        node = GroupBy(measures=measures, memory=self._memory, name=name or self._name)
        return self._dataset._then(node)

    def map_groups(
        self,
        f: "Callable[[Any, Dataset[T]], Iterable[U]]",
        order_by: Key[T] | None = None,
        name: str | None = None,
    ) -> "Dataset[U]":
        """The items of `f(key, records)` for each group, in order of first appearance.

        `records` is a dataset that can be read once, before the next group's turn. It is in the
        input's order, or sorted by `order_by`, and may be larger than memory.

        >>> sales = dfn.load([{"shop": "a", "n": 3}, {"shop": "b", "n": 1}, {"shop": "a", "n": 2}])
        >>> sales.group_by("shop").map_groups(lambda shop, rows: rows.take(1), "n").collect()
        [{'shop': 'a', 'n': 2}, {'shop': 'b', 'n': 1}]
        """
        node = MapGroups(
            key=self._key,
            f=arguments.plain_function("f", f),
            order_by=None if order_by is None else key_function("order_by", order_by),
            as_dataset=self._dataset._one_shot,
            memory=self._memory,
            name=name or self._name,
        )
        return self._dataset._then(node)

    def pivot(
        self, column: Key[T], value: Key[T], measure: Measure = "sum", name: str = "pivot"
    ) -> "Dataset[Record]":
        """Long to wide: a dict for each group, with a field for each value of `column`.

        That field holds the measure of `value`, or `None` where the group has no such record.

        >>> sales = dfn.load([{"shop": "a", "q": "q1", "n": 5}, {"shop": "b", "q": "q2", "n": 7}])
        >>> sales.group_by("shop").pivot("q", "n").collect()
        [{'shop': 'a', 'q1': 5, 'q2': None}, {'shop': 'b', 'q1': None, 'q2': 7}]
        """
        cells, rows = pivot_nodes(
            self._key, column, value, measure, self._memory, names=(self._name, name)
        )
        return self._dataset._then(cells)._then(rows)


class GroupByMethods(Fluent[T]):
    def group_by(
        self, key: Key[T], name: str = "group_by", *, memory: str | int = sizes.DEFAULT
    ) -> Grouped[T]:
        """Group by a field, several fields or a function; on disk past `memory`.

        >>> sales = dfn.load([{"shop": "a", "amount": 2}, {"shop": "a", "amount": 3}])
        >>> sales.group_by("shop").agg(n="count", total=("amount", "sum")).collect()
        [{'shop': 'a', 'n': 2, 'total': 5}]
        """
        return Grouped(self, key_function("key", key), sizes.in_bytes(memory), name)

    def agg(self, /, **results: str | tuple[Key[T], Measure]) -> "Dataset[Record]":
        """A dataset of one dict, which has these results of `Grouped.agg` for all the elements.

        >>> dfn.load([{"n": 2}, {"n": 3}]).agg(rows="count", middle=("n", "median")).collect()
        [{'rows': 2, 'middle': 2.5}]
        """
        return Grouped(self, no_key, sizes.in_bytes(sizes.DEFAULT), "agg").agg(**results)

    def value_counts(
        self,
        key: Key[T] | None = None,
        name: str = "value_counts",
        *,
        memory: str | int = sizes.DEFAULT,
    ) -> "Dataset[Record]":
        """A dict for each value with its "count", the commonest first. `None` is counted too.

        >>> visits = dfn.load([{"town": "Ely"}, {"town": "Hull"}, {"town": "Hull"}])
        >>> visits.value_counts("town").collect()
        [{'town': 'Hull', 'count': 2}, {'town': 'Ely', 'count': 1}]
        """
        by, half = key_function("key", key), sizes.in_bytes(memory) // 2 or 1
        if "count" in (key_names(by) or ()):
            raise ValueError("The key cannot be 'count', as the result has that field. Rename it.")
        counts = Grouped(self, by, half, name).agg(count="count")
        return counts.sort("count", True, name, memory=half)
