"""`Grouped`: what `Dataset.group_by` gives, and the methods that make a dataset of it."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from datafun.calls import Recorded, recorded
from datafun.dataset import Dataset, Measure
from datafun.values import arguments
from datafun.values.keys import Key, key_function
from datafun.values.records import Record
from datafun.values.reprs import function_text

T = TypeVar("T", covariant=True)
S = TypeVar("S")
U = TypeVar("U")


class Grouped(Recorded, Generic[T]):
    """The groups that `Dataset.group_by` makes.

    Call `agg`, `aggregate`, `map_groups` or `pivot` to get a dataset. In each, the groups come in
    the order in which their keys first appear.

    Example:
        >>> by_shop = dfn.load([{"shop": "b"}, {"shop": "a"}, {"shop": "b"}]).group_by("shop")
        >>> by_shop.agg(n="count").collect()
        [{'shop': 'b', 'n': 2}, {'shop': 'a', 'n': 1}]
    """

    def __init__(
        self,
        dataset: Dataset[T],
        key: Callable[[Any], Any],
        memory: int,
        name: str,
        stray_field: str | None = None,
    ) -> None:
        self._dataset = dataset
        self._key = key
        self._memory = memory
        self._name = name
        self._stray_field = stray_field

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled_as("groups")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Groups from a pickle get their attributes on first use."""
            if name in ("_dataset", "_key", "_memory", "_name", "_stray_field") and self._calls:
                return getattr(self._calls[-1].result(), name)
            raise AttributeError(f"'Grouped' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self._dataset!r} grouped by {function_text(self._key)}: call agg or aggregate>"

    @recorded()
    def agg(self, /, **results: str | tuple[Key[T], Measure]) -> Dataset[dict[str, Any]]:
        """Compute counts, sums and other measures for each group.

        The measures are "count", "sum", "mean", "min", "max", "first", "last", "list", "nunique",
        "median", "std", a percentile such as "p95", or a function that takes a list of the values.
        All of them leave out `None`. If no value is left, "count" and "nunique" give 0, "list"
        gives an empty list, and the other named ones give `None`.

        Args:
            **results: For each field of the result, either "count", for the number of elements, or
                a pair of a field and a measure. A nested path or a function of the element can
                stand in for the field.

        Returns:
            A dataset with a dict for each group, which holds the key's fields and the results. If
            the key is a function, its field is called "key".

        Example:
            >>> sales = dfn.load([{"shop": "a", "amount": 2}, {"shop": "a", "amount": 3}])
            >>> sales.group_by("shop").agg(n="count", total=("amount", "sum")).collect()
            [{'shop': 'a', 'n': 2, 'total': 5}]
        """
        from datafun.operators.group_by import GroupBy
        from datafun.operators.group_by_measures import Named

        measures = Named.checked(self._key, results)
        node = GroupBy(
            measures=measures, memory=self._memory, name=self._name, stray_field=self._stray_field
        )
        return self._dataset._then(node)

    @recorded()
    def aggregate(
        self,
        init: Callable[[], S],
        agg: Callable[[T, S], S],
        reduce: Callable[[S], Any] | None = None,
        name: str | None = None,
        *,
        combine: Callable[[S, S], S] | None = None,
    ) -> Dataset[tuple[Any, Any]]:
        """Fold each group's elements into one value, with functions of your own.

        Args:
            init: A function of no arguments that returns a group's first accumulator, such as `int`
                or `list`.
            agg: A function `agg(element, accumulator)` that returns the next accumulator.
            reduce: A function that turns a group's last accumulator into its result.
            name: The step's name. By default, the name that `group_by` was given.
            combine: A function `combine(earlier, later)` that merges two accumulators, so that each
                worker of `parallel` can fold its own part. Combining an accumulator with `init()`
                must leave it as it is.

        Returns:
            A dataset with a `(key, result)` pair for each group.

        Example:
            >>> by_parity = dfn.load(range(5)).group_by(lambda n: n % 2)
            >>> by_parity.aggregate(int, lambda n, total: total + n).collect()
            [(0, 6), (1, 4)]
        """
        from datafun.operators.aggregate import fold_functions
        from datafun.operators.group_by import GroupBy
        from datafun.operators.group_by_measures import Folded

        measures = Folded(self._key, **fold_functions(init, agg, reduce, combine))
        node = GroupBy(
            measures=measures,
            memory=self._memory,
            name=name or self._name,
            stray_field=self._stray_field,
        )
        return self._dataset._then(node)

    @recorded()
    def map_groups(
        self,
        f: Callable[[Any, Dataset[T]], Iterable[U]],
        order_by: Key[T] | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Call a function on each group's records, and pass on the items that it returns.

        Use it for sessions, running totals or the top few of each group.

        Args:
            f: A function `f(key, records)` that returns an iterable or a DataFrame, or yields
                items. `records` is a dataset that may be larger than memory. It can be read once,
                before the next group's turn.
            order_by: A field, a tuple of fields or a function to sort each group by. By default,
                the records are in the input's order.
            name: The step's name. By default, the name that `group_by` was given.

        Example:
            >>> def smallest(shop, records):
            ...     return records.take(1)
            >>> sales = [{"shop": "a", "n": 3}, {"shop": "b", "n": 1}, {"shop": "a", "n": 2}]
            >>> dfn.load(sales).group_by("shop").map_groups(smallest, order_by="n").collect()
            [{'shop': 'a', 'n': 2}, {'shop': 'b', 'n': 1}]
        """
        from datafun.operators.map_groups import MapGroups

        node = MapGroups(
            key=self._key,
            f=arguments.plain_function("f", f),
            order_by=None if order_by is None else key_function("order_by", order_by),
            as_dataset=self._dataset._one_shot,
            memory=self._memory,
            name=name or self._name,
            stray_field=self._stray_field,
        )
        return self._dataset._then(node)

    @recorded()
    def pivot(
        self, column: Key[T], value: Key[T], measure: Measure = "sum", name: str = "pivot"
    ) -> Dataset[Record]:
        """Make a wide table: a dict for each group, with a field for each value of a column.

        A cell is `None` where the group has no record with that value.

        Args:
            column: The field or function whose values, as text, name the new fields.
            value: The field or function whose values fill the cells.
            measure: How to combine the values in one cell: any measure that `agg` takes.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> sales = [{"shop": "a", "q": "q1", "n": 5}, {"shop": "b", "q": "q2", "n": 7}]
            >>> dfn.load(sales).group_by("shop").pivot("q", "n").collect()
            [{'shop': 'a', 'q1': 5, 'q2': None}, {'shop': 'b', 'q1': None, 'q2': 7}]
        """
        from datafun.operators.pivot import pivot_nodes

        cells, rows = pivot_nodes(
            self._key, column, value, measure, self._memory, (self._name, name), self._stray_field
        )
        return self._dataset._then(cells)._then(rows)
