"""`Dataset`, and what a source of your own builds on."""

import os
from abc import ABC
from collections.abc import (
    AsyncGenerator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import closing
from functools import cached_property
from inspect import signature
from itertools import islice
from types import FunctionType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeGuard,
    TypeVar,
    Unpack,
    overload,
)

from datafun.calls import Pipe, Recorded, configs_as_given, open_pipe, recorded
from datafun.concurrency.call_options import CallOptions
from datafun.connectors.python.source import GeneratedSource, IterableSource
from datafun.connectors.python.tables import table_source
from datafun.connectors.sink import Written
from datafun.engine.config import Config
from datafun.engine.demand import Demand
from datafun.engine.failures import OnError
from datafun.engine.fluent import Fluent
from datafun.engine.messages import EndOfStream, Message, PullStream, StartOfStream, Stream
from datafun.engine.observers import trace
from datafun.engine.roles import uses_up_input
from datafun.engine.runs import Checkpointed, Run, iterate, running
from datafun.engine.steps import Node, PipeGroup, Plan, Source, grouped, open_groups
from datafun.errors import CheckpointError, RunError, require
from datafun.formats.frames import elements_of, refuse_unreadable
from datafun.operators.custom import DatasetNode, UserNode
from datafun.operators.spill.memory import DEFAULT_MEMORY, in_bytes
from datafun.pickled import describe, describe_arguments, load_described, pickled_as
from datafun.storage.routing import Path
from datafun.values import arguments
from datafun.values.keys import Key, identity, key_function, key_names
from datafun.values.records import Record
from datafun.values.reprs import FunctionName, clip, function_text, shorten

if TYPE_CHECKING:
    from datafun.display.diagrams import Diagram
    from datafun.grouped import Grouped


__all__ = [
    "Config",
    "Dataset",
    "DatasetNode",
    "DatasetSource",
    "EndOfStream",
    "PullStream",
    "StartOfStream",
    "Stream",
]

T = TypeVar("T", covariant=True)
U = TypeVar("U")
S = TypeVar("S")
R = TypeVar("R")
V = TypeVar("V")
P = ParamSpec("P")
#: The name of a measure of `agg`, or a function of a group's values.
Measure = str | Callable[[list[Any]], Any]


class Dataset(Fluent, Recorded, ABC, Generic[T]):
    """A source of elements, and the steps to apply to them.

    Make one with `load`. Methods such as `map` and `filter` return a new dataset, and neither read
    data nor change this one. The work is done when you loop over the dataset, with `for` or
    `async for`, or call a method such as `collect` or `write`. Each such pass starts again from the
    source.

    The operators `+`, `-`, `*` and `/` work on each element, with a single value or with another
    dataset of the same length. `len()` works only if the length is known without a run, and raises
    `TypeError` otherwise; `count` always works.

    Example:
        >>> evens = dfn.load(range(6)).filter(lambda n: n % 2 == 0)
        >>> evens.collect()
        [0, 2, 4]
        >>> for n in evens * 10:
        ...     print(n)
        0
        20
        40
    """

    # Makes a NumPy scalar on the left defer to the arithmetic methods.
    __array_ufunc__ = None

    # What a dataset says of itself

    @property
    def name(self) -> str:
        """The name of the last step.

        Example:
            >>> dfn.load([1]).map(str, name="as text").name
            'as text'
        """
        return self._plan.steps[-1].name

    def info(self) -> dict[str, Any]:
        """Return what the dataset's source says about itself, without reading any data.

        Returns:
            A dict that prints as a table. By default it holds a "description". A source of your own
            can override this method to say more.

        Example:
            >>> class Digits(dfn.DatasetSource):
            ...     def _generate_examples(self):
            ...         yield from range(10)
            ...
            ...     def info(self):
            ...         return {"description": "The ten digits", "licence": "CC0"}
            >>> Digits().map(str).info()
            {'description': 'The ten digits', 'licence': 'CC0'}
        """
        from datafun.display.results import Info

        if self._origin is not None:
            return Info(self._origin.info())
        return Info(description=(type(self).__doc__ or self.name).strip().partition("\n")[0])

    def clone(self) -> Self:
        """Return a copy of the dataset, with the same source and steps.

        You rarely need one: adding a step never changes a dataset, so several chains can start from
        the same one.

        Example:
            >>> dfn.load([1, 2]).clone().collect()
            [1, 2]
        """
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __len__(self) -> int:
        length = self._plan.length()
        if length is None:
            raise TypeError("This dataset's length is not known without running it. Use count().")
        return length

    def __bool__(self) -> bool:
        return self._plan.length() != 0

    # Calling a function

    @overload
    def map(
        self,
        f: Callable[[T], Coroutine[Any, Any, U]],
        name: str = ...,
        **options: Unpack[CallOptions],
    ) -> "Dataset[U]": ...
    @overload
    def map(
        self, f: Callable[[T], U], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @recorded()
    def map(
        self, f: Callable[[T], Any], name: str = "map", **options: Unpack[CallOptions]
    ) -> "Dataset[Any]":
        """Replace each element with the result of a function.

        Args:
            f: A function that takes one element. It may be an `async def`.
            name: The step's name in errors, summaries and diagrams.
            on_error: What to do with an element that fails: "raise" (the default), "skip" it and
                warn at the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            retries: How many more times to call `f` after an error, with growing waits. Default 0.
            retry_on: Which errors to retry: an exception class, a tuple of them, or a function that
                takes the error and returns true to retry. By default, all.
            timeout: The seconds that one try may take before it counts as a `TimeoutError`. A call
                on a thread cannot be stopped, and goes on in the background.
            rate: The most calls per second, over all workers and counting retries.
            workers: How many calls to make at once. An `async def` runs on an event loop.
            using: Where the workers run: "threads" (the default), for functions that wait, or
                "processes", for functions that keep the CPU busy.
            executor: A `concurrent.futures.Executor` or Dask `Client` to make the calls on.
            ordered: Whether workers' results keep the input's order (the default). If false, they
                come as they finish, and the run cannot be resumed.

        Example:
            >>> dfn.load([1, 2]).map(str).collect()
            ['1', '2']

            Make four calls at once, and set aside the elements that fail:

            >>> failures = []
            >>> dfn.load(["1", "x", "3"]).map(int, workers=4, on_error=failures.append).collect()
            [1, 3]
            >>> failures[0].element
            'x'
        """
        from datafun.operators.map import Map

        return self._then(Map.checked(f, name, options))

    @recorded()
    def tap(self, f: Callable[[T], object], name: str = "tap") -> "Dataset[T]":
        """Call a function on each element, and pass the element on.

        Args:
            f: A function that takes one element, for example to log it. Its result is ignored.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(["a", "b"]).tap(print).collect()
            a
            b
            ['a', 'b']
        """
        from datafun.operators.map import Tap

        return self._then(Tap(f=arguments.function("f", f), name=name))

    @overload
    def filter(
        self, f: Callable[[T], TypeGuard[U]], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @overload
    def filter(
        self, f: Callable[[T], object], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[T]": ...
    @recorded()
    def filter(
        self, f: Callable[[T], object], name: str = "filter", **options: Unpack[CallOptions]
    ) -> "Dataset[Any]":
        """Keep the elements for which a function returns a true value.

        Args:
            f: A function that takes one element. It may be an `async def`.
            name: The step's name in errors, summaries and diagrams.
            on_error: What to do with an element that fails: "raise" (the default), "skip" it and
                warn at the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            retries: How many more times to call `f` after an error, with growing waits. Default 0.
            retry_on: Which errors to retry: an exception class, a tuple of them, or a function that
                takes the error and returns true to retry. By default, all.
            timeout: The seconds that one try may take before it counts as a `TimeoutError`. A call
                on a thread cannot be stopped, and goes on in the background.
            rate: The most calls per second, over all workers and counting retries.
            workers: How many calls to make at once. An `async def` runs on an event loop.
            using: Where the workers run: "threads" (the default), for functions that wait, or
                "processes", for functions that keep the CPU busy.
            executor: A `concurrent.futures.Executor` or Dask `Client` to make the calls on.
            ordered: Whether workers' results keep the input's order (the default). If false, they
                come as they finish, and the run cannot be resumed.

        Example:
            >>> dfn.load(range(5)).filter(lambda n: n % 2 == 1).collect()
            [1, 3]
        """
        from datafun.operators.map import Filter

        return self._then(Filter.checked(f, name, options))

    @overload
    def flat_map(
        self: "Dataset[Iterable[U]]", *, name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @overload
    def flat_map(
        self, f: Callable[[T], Iterable[U]], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @recorded()
    def flat_map(
        self, f: Any = identity, name: str = "flat_map", **options: Unpack[CallOptions]
    ) -> "Dataset[Any]":
        """Replace each element with any number of elements.

        If you set any option other than `name`, an input gives all of its outputs or none of them,
        so its outputs are held in memory together.

        Args:
            f: A function that takes one element and returns an iterable, or yields items. It may be
                an `async def`. By default, each element is itself the iterable. A DataFrame or an
                Arrow table gives its rows. A dict is refused, as its values would be lost, and so
                are text and bytes.
            name: The step's name in errors, summaries and diagrams.
            on_error: What to do with an element that fails: "raise" (the default), "skip" it and
                warn at the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            retries: How many more times to call `f` after an error, with growing waits. Default 0.
            retry_on: Which errors to retry: an exception class, a tuple of them, or a function that
                takes the error and returns true to retry. By default, all.
            timeout: The seconds that one try may take before it counts as a `TimeoutError`. A call
                on a thread cannot be stopped, and goes on in the background.
            rate: The most calls per second, over all workers and counting retries.
            workers: How many calls to make at once. An `async def` runs on an event loop.
            using: Where the workers run: "threads" (the default), for functions that wait, or
                "processes", for functions that keep the CPU busy.
            executor: A `concurrent.futures.Executor` or Dask `Client` to make the calls on.
            ordered: Whether workers' results keep the input's order (the default). If false, they
                come as they finish, and the run cannot be resumed.

        Example:
            >>> dfn.load(["a b", "c"]).flat_map(str.split).collect()
            ['a', 'b', 'c']
            >>> dfn.load([[1, 2], [], [3]]).flat_map().collect()
            [1, 2, 3]
        """
        from datafun.operators.map import FlatMap

        return self._then(FlatMap.checked(f, name, options))

    @recorded()
    def map_batches(
        self,
        f: Callable[[Any], Any],
        size: int = 1024,
        *,
        format: Literal["rows", "columns", "numpy", "arrow", "pandas"] = "rows",
        name: str = "map_batches",
        **options: Unpack[CallOptions],
    ) -> "Dataset[Any]":
        """Call a function on many elements at once, and pass on the rows that it returns.

        Use it for a model, a tokenizer or vectorised code. `retries`, `timeout` and `rate` count
        calls, each of which takes a whole batch.

        Args:
            f: A function that takes a batch. It may return a batch in any of the formats, with any
                number of rows. It may be an `async def`.
            size: The most elements in a batch.
            format: What `f` takes: "rows" (a list of the elements), "columns" (a dict of lists),
                "numpy" (a dict of arrays, or one array if the elements are not records), "arrow" (a
                `pyarrow.Table`) or "pandas" (a DataFrame).
            name: The step's name in errors, summaries and diagrams.
            on_error: "raise" (the default), "skip", or a function that takes a `Failure`. With the
                last two, a failed batch is tried again one element at a time, and only those that
                fail alone are left out.
            retries: How many more times to call `f` after an error, with growing waits. Default 0.
            retry_on: Which errors to retry: an exception class, a tuple of them, or a function that
                takes the error and returns true to retry. By default, all.
            timeout: The seconds that one try may take before it counts as a `TimeoutError`. A call
                on a thread cannot be stopped, and goes on in the background.
            rate: The most calls per second, over all workers and counting retries.
            workers: How many calls to make at once. An `async def` runs on an event loop.
            using: Where the workers run: "threads" (the default), for functions that wait, or
                "processes", for functions that keep the CPU busy.
            executor: A `concurrent.futures.Executor` or Dask `Client` to make the calls on.
            ordered: Whether workers' results keep the input's order (the default). If false, they
                come as they finish, and the run cannot be resumed.

        Example:
            >>> rows = dfn.load([{"n": 1}, {"n": 2}])
            >>> rows.map_batches(lambda batch: {"m": batch["n"] * 10}, format="numpy").collect()
            [{'m': 10}, {'m': 20}]
        """
        from datafun.operators.map_batches import MapBatches

        return self._then(MapBatches.checked(f, size, format, name, options))

    @overload
    def random_map(
        self,
        f: Callable[[T, Any], Coroutine[Any, Any, U]],
        seed: int = ...,
        name: str = ...,
        **options: Unpack[CallOptions],
    ) -> "Dataset[U]": ...
    @overload
    def random_map(
        self,
        f: Callable[[T, Any], U],
        seed: int = ...,
        name: str = ...,
        **options: Unpack[CallOptions],
    ) -> "Dataset[U]": ...
    @recorded()
    def random_map(
        self,
        f: Callable[[T, Any], Any],
        seed: int = 0,
        name: str = "random_map",
        **options: Unpack[CallOptions],
    ) -> "Dataset[Any]":
        """Replace each element with the result of a function that uses random numbers.

        Each element gets its own NumPy generator, which depends only on the seed, the epoch or
        round of `repeat`, and the element's place in its shard. So the results are the same with
        any number of workers, in a retry and after a resume. It needs NumPy.

        Args:
            f: A function that takes an element and a `numpy.random.Generator`. It may be an
                `async def`.
            seed: Another seed gives other random numbers.
            name: The step's name in errors, summaries and diagrams.
            on_error: What to do with an element that fails: "raise" (the default), "skip" it and
                warn at the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            retries: How many more times to call `f` after an error, with growing waits. Default 0.
            retry_on: Which errors to retry: an exception class, a tuple of them, or a function that
                takes the error and returns true to retry. By default, all.
            timeout: The seconds that one try may take before it counts as a `TimeoutError`. A call
                on a thread cannot be stopped, and goes on in the background.
            rate: The most calls per second, over all workers and counting retries.
            workers: How many calls to make at once. An `async def` runs on an event loop.
            using: Where the workers run: "threads" (the default), for functions that wait, or
                "processes", for functions that keep the CPU busy.
            executor: A `concurrent.futures.Executor` or Dask `Client` to make the calls on.
            ordered: Whether workers' results keep the input's order (the default). If false, they
                come as they finish, and the run cannot be resumed.

        Example:
            >>> noisy = dfn.load([10, 20]).random_map(lambda n, rng: n + rng.random())
            >>> [int(n) for n in noisy]
            [10, 20]
            >>> noisy.collect() == noisy.collect()
            True
        """
        from datafun.operators.random_map import with_random_map

        return self._derive(with_random_map(self._plan, f, seed, name, options))

    # Reshaping records

    @recorded(iterable="fields")
    def select(
        self, *fields: str, name: str = "select", missing_ok: bool = False
    ) -> "Dataset[Record]":
        """Keep only the given fields of each record, in the given order.

        Args:
            *fields: Names of fields, or nested paths such as "buyer.name". A nested value is named
                by its path in the result.
            name: The step's name in errors, summaries and diagrams.
            missing_ok: Whether a field that a record lacks becomes `None`. By default it raises a
                `MissingFieldError`.

        Example:
            >>> dfn.load([{"a": 1, "b": {"c": 2}, "d": 3}]).select("b.c", "a").collect()
            [{'b.c': 2, 'a': 1}]
        """
        from datafun.operators.fields import Select

        return self._then(Select.of(fields, missing_ok, name))

    @recorded(iterable="fields")
    def drop(self, *fields: str, name: str = "drop", missing_ok: bool = False) -> "Dataset[Record]":
        """Remove the given fields from each record.

        Args:
            *fields: Names of fields, or nested paths such as "buyer.email".
            name: The step's name in errors, summaries and diagrams.
            missing_ok: Whether to pass over a field that a record lacks. By default it raises a
                `MissingFieldError`.

        Example:
            >>> dfn.load([{"a": 1, "b": 2}]).drop("b").collect()
            [{'a': 1}]
        """
        from datafun.operators.fields import Drop

        return self._then(Drop.of(fields, missing_ok, name))

    @recorded()
    def rename(
        self, mapping: Mapping[str, str], name: str = "rename", *, missing_ok: bool = False
    ) -> "Dataset[Record]":
        """Give fields new names.

        A field keeps its place in the record. A nested one moves to the end of the record.

        Args:
            mapping: The new name for each old name or nested path.
            name: The step's name in errors, summaries and diagrams.
            missing_ok: Whether to pass over a field that a record lacks. By default it raises a
                `MissingFieldError`.

        Example:
            >>> dfn.load([{"a": 1, "b": 2}]).rename({"a": "c"}).collect()
            [{'c': 1, 'b': 2}]
        """
        from datafun.operators.fields import Rename

        return self._then(Rename.of(mapping, missing_ok, name))

    @recorded(data="functions")
    def assign(self, /, **functions: Callable[[Any], Any] | object) -> "Dataset[Record]":
        """Add fields to each record, or replace them.

        The result is a new dict, so the input record is not changed.

        Args:
            **functions: For each field, a constant or a function that takes the record. A function
                sees the fields that were assigned before it. There are no options, so a keyword
                such as `on_error` or `workers` beside a function raises a `TypeError`.

        Example:
            >>> dfn.load([{"a": 1}]).assign(b=lambda row: row["a"] + 1, source="api").collect()
            [{'a': 1, 'b': 2, 'source': 'api'}]
        """
        from datafun.operators.fields import Assign

        return self._then(Assign.of(functions))

    @recorded()
    def cast(
        self,
        types: Mapping[str, object],
        name: str = "cast",
        *,
        decimal: str = ".",
        thousands: str | None = None,
        date_format: str | Mapping[str, str] | None = None,
        null_values: Collection[str] = (),
        missing_ok: bool = False,
        on_error: OnError = "raise",
    ) -> "Dataset[Record]":
        """Convert fields to other types.

        Text is read as by the `types` option for CSV files. Other values convert only if nothing is
        lost: `3.0` becomes an `int`, but `2.5` is an error. `None` stays `None`.

        Args:
            types: For each field or nested path, one of `int`, `float`, `Decimal`, `bool`, `str`,
                `date` and `datetime`, or any function that takes the value.
            name: The step's name in errors, summaries and diagrams.
            decimal: The decimal mark in numbers that are written as text.
            thousands: The mark between their thousands, if they have one.
            date_format: A `strptime` format, or a dict with one for each field. By default, dates
                must be in ISO format.
            null_values: Texts that mean `None` in these fields, such as `["n/a"]`.
            missing_ok: Whether to pass over a field that a record lacks, and not raise.
            on_error: What to do with an element that fails: "raise" (the default), "skip" it and
                warn at the end, or a function that takes a `Failure`, such as a `DeadLetters`.

        Example:
            >>> from datetime import date
            >>> dfn.load([{"day": "2024-01-15", "n": 3.0}]).cast({"day": date, "n": int}).collect()
            [{'day': datetime.date(2024, 1, 15), 'n': 3}]
            >>> rents = dfn.load([{"rent": "1.250,50"}])
            >>> rents.cast({"rent": float}, decimal=",", thousands=".").collect()
            [{'rent': 1250.5}]
        """
        from datafun.operators.cast import Cast

        node = Cast.of(
            types,
            missing_ok,
            on_error,
            name,
            decimal=decimal,
            thousands=thousands,
            date_format=date_format,
            null_values=null_values,
        )
        return self._then(node)

    @recorded()
    def flatten(
        self, sep: str = ".", depth: int | None = None, name: str = "flatten"
    ) -> "Dataset[Record]":
        """Turn the values in nested dicts into top-level fields.

        Lists and empty dicts stay as they are. It is an error if two values would get the same
        name. To flatten a dataset of lists, use `flat_map`.

        Args:
            sep: The text between the parts of a new field's name.
            depth: How many levels of nesting to remove. By default, all.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([{"actor": {"login": "ann"}, "tags": ["a"]}]).flatten().collect()
            [{'actor.login': 'ann', 'tags': ['a']}]
        """
        from datafun.operators.flatten import Flatten

        return self._then(Flatten.of(sep, depth, name))

    @recorded()
    def explode(
        self, field: str, keep_empty: bool = False, name: str = "explode"
    ) -> "Dataset[Record]":
        """Turn a record that holds a list into one record for each item of the list.

        Args:
            field: The field or nested path that holds a list, a tuple or an array. In each new
                record it holds one item.
            keep_empty: Whether an empty list or `None` gives one record with `None` in that field.
                By default it gives no record.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([{"id": 1, "tags": ["a", "b"]}]).explode("tags").collect()
            [{'id': 1, 'tags': 'a'}, {'id': 1, 'tags': 'b'}]
        """
        from datafun.operators.explode import Explode

        return self._then(Explode.of(field, keep_empty, name))

    @recorded(iterable="fields")
    def unpivot(
        self,
        fields: Sequence[str],
        name_to: str = "name",
        value_to: str = "value",
        name: str = "unpivot",
    ) -> "Dataset[Record]":
        """Turn a wide record into several long ones, one for each of the given fields.

        Args:
            fields: The fields to turn into records. The other fields are repeated in each.
            name_to: The new field that holds the old field's name.
            value_to: The new field that holds its value.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([{"shop": "a", "q1": 5, "q2": 7}]).unpivot(["q1", "q2"]).collect()
            [{'shop': 'a', 'name': 'q1', 'value': 5}, {'shop': 'a', 'name': 'q2', 'value': 7}]
        """
        from datafun.operators.explode import Unpivot

        return self._then(Unpivot.of(fields, name_to, value_to, name))

    # Choosing elements

    @recorded()
    def limit(self, n: int, name: str = "limit") -> "Dataset[T]":
        """Keep the first elements, and read no further.

        It returns a dataset, where `take` returns a list.

        Args:
            n: How many elements to keep.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(100)).limit(2).collect()
            [0, 1]
        """
        from datafun.operators.slice import Limit

        return self._then(Limit(n=arguments.integer("n", n), name=name))

    @recorded()
    def skip(self, n: int, name: str = "skip") -> "Dataset[T]":
        """Leave out the first elements.

        Args:
            n: How many elements to leave out.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(4)).skip(2).collect()
            [2, 3]
        """
        from datafun.operators.slice import SkipFirst

        return self._then(SkipFirst(n=arguments.integer("n", n), name=name))

    @recorded()
    def enumerate(self, start: int = 0, name: str = "enumerate") -> "Dataset[tuple[int, T]]":
        """Number the elements, giving `(number, element)` pairs.

        Args:
            start: The first element's number.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(["a", "b"]).enumerate(1).collect()
            [(1, 'a'), (2, 'b')]
        """
        from datafun.operators.slice import Enumerate

        return self._then(Enumerate(first=arguments.integer("start", start, -(2**63)), name=name))

    @recorded()
    def sampling(self, p: float, seed: int | None = 42, name: str = "sampling") -> "Dataset[T]":
        """Keep a random share of the elements.

        For an exact number of elements, use `sample`.

        Args:
            p: The probability of keeping each element, from 0 to 1.
            seed: With a seed, each pass keeps the same elements. With `None`, each pass differs.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(10_000)).sampling(0.5, seed=1).count()
            5023
        """
        from datafun.operators.sampling import Sampling

        return self._then(Sampling.of(p, seed, name))

    @recorded()
    def sample(
        self,
        n: int,
        seed: int | None = 0,
        name: str = "sample",
        *,
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Dataset[T]":
        """Pick a number of elements at random, and keep them in their order.

        It reads the whole input once, and every element has the same chance. For a share of the
        elements, use `sampling`.

        Args:
            n: How many to pick. If there are fewer, all are kept.
            seed: With a seed, each pass picks the same elements. With `None`, each pass differs.
            name: The step's name in errors, summaries and diagrams.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Example:
            >>> dfn.load(range(1000)).sample(3).count()
            3
        """
        from datafun.operators.sampling import Sample

        return self._then(Sample.of(n, seed, memory, name))

    @recorded()
    def shard(
        self, count: int, index: int, name: str = "shard", *, by_element: bool = False
    ) -> "Dataset[T]":
        """Keep one of several shares of the data, so that machines or processes can divide it.

        Each element is in exactly one shard. If the source has enough partitions (files, or pieces
        of files), and the earlier steps work on one element at a time, each shard reads only its
        own partitions. Otherwise each reads everything and keeps `[index::count]`.

        Args:
            count: The number of shards.
            index: Which shard to keep, counted from 0.
            name: The step's name in errors, summaries and diagrams.
            by_element: Whether to always keep `[index::count]`, and never divide by partition.

        Example:
            >>> dfn.load(range(7)).shard(3, 1).collect()
            [1, 4]
        """
        from datafun.operators.shard import Shard

        count = arguments.integer("count", count, 1)
        index = arguments.integer("index", index)
        if index >= count:
            raise ValueError(f"index counts from 0, so it must be below {count}, not {index}")
        return self._then(Shard(count=count, index=index, by_element=bool(by_element), name=name))

    @recorded()
    def split(
        self,
        fractions: Mapping[str, float],
        by: Key[T] | None = None,
        seed: int = 0,
        name: str = "split",
    ) -> "dict[str, Dataset[T]]":
        """Divide the elements into named parts, such as a training set and a test set.

        A hash of each element's key picks its part. So equal keys stay together, an element stays
        in its part when the data grows, and the parts' sizes are only close to the fractions.

        Args:
            fractions: The share of each part, by name. They must add up to 1.
            by: A field, a nested path, a tuple of them, or a function of the element. By default,
                the element itself.
            seed: Another seed gives another division.
            name: The step's name in errors, summaries and diagrams.

        Returns:
            A dict with a dataset for each name. Each of them reads the whole input when it runs.

        Example:
            >>> parts = dfn.load(range(1000)).split({"train": 0.9, "test": 0.1})
            >>> parts["train"].count(), parts["test"].count()
            (899, 101)
        """
        from datafun.operators.split import split_nodes

        nodes = split_nodes(self._plan, fractions, by, seed, name)
        return {part: self._then(node) for part, node in nodes.items()}

    # Order and duplicates

    @recorded()
    def shuffle(
        self,
        buffer: int | None = 10_000,
        seed: int = 0,
        name: str = "shuffle",
        *,
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Dataset[T]":
        """Put the elements in a random order.

        By default it reorders the source's partitions, such as its files, and then mixes the
        elements in a buffer. That streams, but is not a full shuffle of a large dataset.

        Args:
            buffer: How many elements to mix at a time. `None` makes a full, uniform shuffle, which
                reads the whole input first.
            seed: The same seed gives the same order. Each epoch and each round of `repeat` has an
                order of its own.
            name: The step's name in errors, summaries and diagrams.
            memory: With `buffer=None`, how much to hold in memory before using temporary files,
                such as "2GB" or a number of bytes.

        Example:
            >>> dfn.load(range(5)).shuffle(seed=1).collect()
            [3, 1, 4, 2, 0]
        """
        from datafun.operators.shuffle import FullShuffle, Shuffle

        seed = arguments.seed(seed)
        memory = in_bytes(memory)
        if buffer is None:
            return self._then(FullShuffle(seed=seed, memory=memory, name=name))
        buffer = arguments.integer("buffer", buffer, 1)
        return self._then(Shuffle(buffer=buffer, seed=seed, name=name))

    @recorded()
    def sort(
        self,
        by: Key[T] | None = None,
        reverse: bool | Sequence[bool] = False,
        name: str = "sort",
        *,
        nulls: Literal["first", "last"] | None = None,
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Dataset[T]":
        """Sort the elements, even if they do not fit in memory.

        Elements with equal keys keep their order. A field that holds numbers or dates as text
        raises a `DataError` if their order as text is not that of their values.

        Args:
            by: A field, a nested path, a tuple of them, or a function of the element. By default,
                the element itself.
            reverse: Whether the largest comes first. Give a tuple, such as `(False, True)`, for a
                direction for each part of the key.
            name: The step's name in errors, summaries and diagrams.
            nulls: Whether `None` and NaN go "first" or "last", whatever the direction. By default
                they are an error.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Example:
            >>> dfn.load([1, 3, 2]).sort(reverse=True).collect()
            [3, 2, 1]
            >>> dfn.load([{"n": None}, {"n": 2}, {"n": 1}]).sort("n", nulls="last").collect()
            [{'n': 1}, {'n': 2}, {'n': None}]
        """
        from datafun.operators.sort import Order, Sort

        key = key_function("by", by)
        order = Order.checked(key, reverse, nulls)
        return self._then(Sort(by=key, order=order, memory=in_bytes(memory), name=name))

    @recorded()
    def unique(
        self,
        by: Key[T] | None = None,
        *after_key: str,
        name: str = "unique",
        keep: Literal["first", "last"] = "first",
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Dataset[T]":
        """Remove duplicates, keeping one element for each key.

        The elements that are kept stay in their order. With `keep="last"`, or once the keys outgrow
        `memory`, they come only after the whole input is read.

        Args:
            by: A field, a nested path, a tuple of them, or a function of the element. By default,
                the element itself, which may be a dict or a list.
            *after_key: The step's name, by position. If the records have such a field, that is an
                error, as a key of several fields must be a tuple.
            name: The step's name in errors, summaries and diagrams.
            keep: Whether to keep the "first" or the "last" element with each key.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Example:
            >>> dfn.load([3, 1, 3, 2]).unique().collect()
            [3, 1, 2]
            >>> changes = dfn.load([{"id": 1, "state": "open"}, {"id": 1, "state": "paid"}])
            >>> changes.unique("id", keep="last").collect()
            [{'id': 1, 'state': 'paid'}]
        """
        from datafun.operators.stray_field import name_and_stray_field
        from datafun.operators.unique import Unique, UniqueLast

        arguments.one_of("keep", keep, ("first", "last"))
        kind = Unique if keep == "first" else UniqueLast
        key = key_function("by", by)
        name, stray = name_and_stray_field(key, after_key, name, "unique")
        return self._then(kind(by=key, memory=in_bytes(memory), name=name, stray_field=stray))

    # Gathering neighbours

    @recorded()
    def batch(
        self,
        size: int,
        drop_last: bool = False,
        name: str = "batch",
        *,
        max_weight: float | None = None,
        weight: Callable[[Any], float] = len,
        timeout: float | None = None,
    ) -> "Dataset[list[T]]":
        """Gather the elements into lists.

        Args:
            size: The most elements in a list.
            drop_last: Whether to leave out the last list if it is not full.
            name: The step's name in errors, summaries and diagrams.
            max_weight: End a list before its elements' weights add up to more than this. A heavier
                element gets a list of its own.
            weight: A function that gives an element's weight, for `max_weight`.
            timeout: End a list this many seconds after its first element came. An iterator that you
                loaded is then read on another thread.

        Example:
            >>> dfn.load(range(5)).batch(2).collect()
            [[0, 1], [2, 3], [4]]
            >>> dfn.load(["a", "bc", "de", "f"]).batch(10, max_weight=3).collect()
            [['a', 'bc'], ['de', 'f']]
        """
        from datafun.operators.batch import batch_node

        return self._then(batch_node(size, drop_last, max_weight, weight, timeout, name))

    @recorded()
    def window(self, size: int, step: int = 1, name: str = "window") -> "Dataset[tuple[T, ...]]":
        """Slide a window over the elements, and give each full window as a tuple.

        Args:
            size: The number of elements in a window.
            step: How many elements the window moves each time.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(4)).window(3).collect()
            [(0, 1, 2), (1, 2, 3)]
            >>> dfn.load(range(5)).window(2, step=2).collect()
            [(0, 1), (2, 3)]
        """
        from datafun.operators.batch import Window

        size = arguments.integer("size", size, 1)
        step = arguments.integer("step", step, 1)
        return self._then(Window(size=size, step=step, name=name))

    @recorded()
    def pack(
        self, length: int, field: str | None = None, *, drop_last: bool = True, name: str = "pack"
    ) -> "Dataset[list[Any]]":
        """Join sequences of tokens end to end, and cut them into lists of one length.

        No separator is added between the sequences.

        Args:
            length: The number of tokens in each list.
            field: The field that holds each record's tokens. By default, each element is itself a
                list or a one-dimensional array of tokens.
            drop_last: Whether to leave out the tokens at the end that do not fill a list.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([[1, 2, 3], [4], [5]]).pack(2).collect()
            [[1, 2], [3, 4]]
            >>> dfn.load([{"ids": [1, 2, 3]}]).pack(2, "ids", drop_last=False).collect()
            [[1, 2], [3]]
        """
        from datafun.operators.pack import Pack

        size = arguments.integer("length", length, 1)
        if not isinstance(field, str | None):
            raise TypeError(f"field must be a field's name, not {shorten(field)}")
        drop_last = arguments.flag("drop_last", drop_last)
        return self._then(Pack(size=size, field=field, drop_last=drop_last, name=name))

    # Measuring and grouping

    @overload
    def aggregate(
        self,
        init: Callable[[], S],
        agg: Callable[[T, S], S],
        *,
        name: str = ...,
        combine: Callable[[S, S], S] | None = ...,
    ) -> "Dataset[S]": ...
    @overload
    def aggregate(
        self,
        init: Callable[[], S],
        agg: Callable[[T, S], S],
        reduce: Callable[[S], R],
        name: str = ...,
        *,
        combine: Callable[[S, S], S] | None = ...,
    ) -> "Dataset[R]": ...
    @recorded()
    def aggregate(
        self,
        init: Callable[[], Any],
        agg: Callable[[T, Any], Any],
        reduce: Callable[[Any], Any] | None = None,
        name: str = "aggregate",
        *,
        combine: Callable[[Any, Any], Any] | None = None,
    ) -> "Dataset[Any]":
        """Fold all the elements into one value.

        For counts, sums and other common measures, `agg` is simpler.

        Args:
            init: A function of no arguments that returns the first accumulator, such as `int` or
                `list`.
            agg: A function `agg(element, accumulator)` that returns the next accumulator.
            reduce: A function that turns the last accumulator into the result.
            name: The step's name in errors, summaries and diagrams.
            combine: A function `combine(earlier, later)` that merges two accumulators, so that each
                worker of `parallel` can fold its own part. Combining an accumulator with `init()`
                must leave it as it is.

        Returns:
            A dataset whose only element is the result.

        Example:
            >>> dfn.load([1, 2, 3]).aggregate(int, lambda n, total: total + n).collect()
            [6]
        """
        from datafun.operators.aggregate import Aggregate, fold_functions

        return self._then(Aggregate(**fold_functions(init, agg, reduce, combine), name=name))

    @recorded()
    def group_by(
        self,
        key: Key[T],
        *after_key: str,
        name: str = "group_by",
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Grouped[T]":
        """Group the elements that have the same key.

        Args:
            key: A field, a nested path, a tuple of them, or a function of the element.
            *after_key: The step's name, by position. If the records have such a field, that is an
                error, as a key of several fields must be a tuple.
            name: The step's name in errors, summaries and diagrams.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Returns:
            The groups. Call their `agg`, `aggregate`, `map_groups` or `pivot` to get a dataset.

        Example:
            >>> sales = dfn.load([{"shop": "a", "amount": 2}, {"shop": "a", "amount": 3}])
            >>> sales.group_by("shop").agg(n="count", total=("amount", "sum")).collect()
            [{'shop': 'a', 'n': 2, 'total': 5}]
        """
        from datafun.grouped import Grouped
        from datafun.operators.stray_field import name_and_stray_field

        by = key_function("key", key)
        name, stray = name_and_stray_field(by, after_key, name, "group_by")
        return Grouped(self, by, in_bytes(memory), name, stray)

    @recorded()
    def agg(self, /, **results: str | tuple[Key[T], Measure]) -> "Dataset[Record]":
        """Compute counts, sums and other measures over all the elements.

        The measures are "count", "sum", "mean", "min", "max", "first", "last", "list", "nunique",
        "median", "std", a percentile such as "p95", or a function that takes a list of the values.
        All of them leave out `None`. To measure each group, call `group_by` first.

        Args:
            **results: For each field of the result, either "count", for the number of elements, or
                a pair of a field and a measure. A nested path or a function of the element can
                stand in for the field.

        Returns:
            A dataset whose only element is a dict of the results.

        Example:
            >>> dfn.load([{"n": 2}, {"n": 3}]).agg(rows="count", middle=("n", "median")).collect()
            [{'rows': 2, 'middle': 2.5}]
        """
        from datafun.grouped import Grouped
        from datafun.operators.group_by_measures import no_key

        return Grouped(self, no_key, in_bytes(DEFAULT_MEMORY), "agg").agg(**results)

    @recorded()
    def value_counts(
        self,
        key: Key[T] | None = None,
        *after_key: str,
        name: str = "value_counts",
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Dataset[Record]":
        """Count how often each value occurs, and give the most common first.

        Args:
            key: A field, a nested path, a tuple of them, or a function of the element. By default,
                the element itself. `None` is counted like any other value.
            *after_key: The step's name, by position. If the records have such a field, that is an
                error, as a key of several fields must be a tuple.
            name: The step's name in errors, summaries and diagrams.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Returns:
            A dataset with a dict for each value, which holds the key's fields and "count". If the
            key is not a field, the value is under "key".

        Example:
            >>> visits = dfn.load([{"town": "Ely"}, {"town": "Hull"}, {"town": "Hull"}])
            >>> visits.value_counts("town").collect()
            [{'town': 'Hull', 'count': 2}, {'town': 'Ely', 'count': 1}]
            >>> dfn.load(["a", "b", "b"]).value_counts().take(1)
            [{'key': 'b', 'count': 2}]
        """
        from datafun.grouped import Grouped
        from datafun.operators.stray_field import name_and_stray_field

        by = key_function("key", key)
        name, stray = name_and_stray_field(by, after_key, name, "value_counts")
        if "count" in (key_names(by) or ()):
            raise ValueError("The key cannot be 'count', as the result has that field. Rename it.")
        half = max(in_bytes(memory) // 2, 1)  # for each of the two steps
        counts = Grouped(self, by, half, name, stray).agg(count="count")
        return counts.sort("count", reverse=True, name=name, memory=half)

    # Combining datasets

    @recorded(data="others")
    def concat(self, *others: Iterable[U], name: str = "concat") -> "Dataset[T | U]":
        """Give this dataset's elements, and then those of each other one.

        Args:
            *others: Datasets or other iterables.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([1, 2]).concat(dfn.load([3]), [4, 5]).collect()
            [1, 2, 3, 4, 5]
        """
        from datafun.operators.concat import Concat

        plans = [_plan_of("Each argument of concat", other) for other in others]
        return self._from(Concat.of(self._plan, plans, name))

    @recorded(data="others", iterable="weights")
    def interleave(
        self,
        *others: Iterable[U],
        weights: Sequence[float] | None = None,
        seed: int = 0,
        name: str = "interleave",
        stop: Literal["all", "first"] = "all",
    ) -> "Dataset[T | U]":
        """Mix this dataset with others, taking elements in turn or at random.

        Args:
            *others: Datasets or other iterables.
            weights: A positive number for each input, this dataset's first. Each next input is then
                drawn at random, in proportion to its weight. By default they take turns.
            seed: The seed for those draws.
            name: The step's name in errors, summaries and diagrams.
            stop: "all" goes on until every input is used up. "first" ends as soon as an input has
                no element for its turn.

        Example:
            >>> dfn.load([1, 2, 3]).interleave(["a"]).collect()
            [1, 'a', 2, 3]
            >>> dfn.load([1, 2, 3]).interleave(["a"], stop="first").collect()
            [1, 'a', 2]
        """
        from datafun.operators.interleave import Interleave

        plans = [_plan_of("Each argument of interleave", other) for other in others]
        return self._from(Interleave.of((self._plan, *plans), weights, seed, stop, name))

    @recorded()
    def repeat(self, times: int | None = None, name: str = "repeat") -> "Dataset[T]":
        """Go through the dataset several times, or without end.

        The earlier steps run again in each round, and a `shuffle` among them gives a new order. An
        empty dataset stays empty.

        Args:
            times: The number of rounds. By default, there is no end.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([1, 2]).repeat(2).collect()
            [1, 2, 1, 2]
            >>> dfn.load([1, 2]).repeat().take(5)
            [1, 2, 1, 2, 1]
        """
        from datafun.operators.repeat import Repeat

        times = None if times is None else arguments.integer("times", times)
        return self._from(Repeat(inputs=(self._plan,), times=times, name=name))

    @overload
    def zip(self, a: Iterable[U], /, *, name: str = ...) -> "Dataset[tuple[T, U]]": ...
    @overload
    def zip(
        self, a: Iterable[U], b: Iterable[V], /, *, name: str = ...
    ) -> "Dataset[tuple[T, U, V]]": ...
    @overload
    def zip(self, *iterables: Iterable[Any], name: str = ...) -> "Dataset[tuple[Any, ...]]": ...
    @recorded(data="iterables")
    def zip(self, *iterables: Iterable[Any], name: str = "zip") -> "Dataset[Any]":
        """Make tuples of one element from each input, until the shortest input ends.

        Args:
            *iterables: Datasets or other iterables. This dataset's element is first in each tuple.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load([1, 2, 3]).zip(["a", "b"]).collect()
            [(1, 'a'), (2, 'b')]
        """
        from datafun.operators.zip import Zip

        plans = [_plan_of("Each argument of zip", other) for other in iterables]
        return self._from(Zip(inputs=(self._plan, *plans), name=name))

    @recorded(data="other")
    def join(
        self,
        other: Iterable[U],
        key_left: Key[T] | None = None,
        key_right: Key[U] | None = None,
        key: Key[Any] | None = None,
        type: Literal["inner", "left", "right", "outer", "full"] = "outer",
        name: str = "join",
    ) -> "Dataset[dict[Any, list[T | U]]]":
        """Gather the rows of two datasets by key, into one dict in memory.

        For a join as in SQL or pandas, which gives a stream of combined rows, use `merge`.

        Args:
            other: The right side: a dataset or another iterable.
            key_left: The key of this dataset's rows, if the sides differ. Give `key_right` too.
            key_right: The key of the rows of `other`.
            key: The key of both sides: a field, a tuple of fields, or a function of the row.
            type: Which keys to keep: those on both sides ("inner"), on the "left", on the "right",
                or on either side ("outer" or "full").
            name: The step's name in errors, summaries and diagrams.

        Returns:
            A dataset whose only element is a dict, with a list of rows for each key. The left rows
            come first in each list, except in a right join.

        Example:
            >>> dfn.load(["ab", "cd"]).join(["ax"], key=lambda word: word[0]).collect()
            [{'a': ['ab', 'ax'], 'c': ['cd']}]
        """
        from datafun.operators.join import Join, join_keys

        arguments.one_of("type", type, ("inner", "left", "right", "outer", "full"))
        keys = join_keys(key, key_left, key_right)
        inputs = self._plan, _plan_of("other", other)
        return self._from(Join(inputs=inputs, keys=keys, type=type, name=name))

    @recorded(data="other")
    def merge(
        self,
        other: Iterable[Any],
        on: Key[Any] | None = None,
        how: Literal["inner", "left", "right", "outer", "semi", "anti"] = "inner",
        left_on: Key[T] | None = None,
        right_on: Key[Any] | None = None,
        suffix: str = "_right",
        name: str = "merge",
        *,
        validate: Literal["1:1", "1:m", "m:1", "m:m"] | None = None,
        memory: str | int = DEFAULT_MEMORY,
    ) -> "Dataset[dict[str, Any]]":
        """Join records with those of another dataset that have the same key, as in SQL.

        Rows come in this dataset's order, followed by any unmatched right rows. This dataset
        streams as long as `other` fits in `memory`, so put the smaller one on the right. A key of
        `None`, NaN or "" matches nothing.

        Args:
            other: The right side: a dataset, another iterable of records, or a table such as a
                DataFrame.
            on: The key of both sides: a field, a nested path, a tuple of them, or a function.
            how: "inner" keeps only the matches. "left", "right" and "outer" also keep the unmatched
                rows of that side or of both, with `None` in the other side's fields. "semi" and
                "anti" give just the left rows that have a match, or have none.
            left_on: The key of this dataset, if the sides differ. Give `right_on` too.
            right_on: The key of `other`.
            suffix: Added to the name of a right field that the left row has too.
            name: The step's name in errors, summaries and diagrams.
            validate: "1:1", "1:m" or "m:1" makes it an error if a key repeats on a side that is
                marked 1. By default, and with "m:m", keys may repeat on both sides.
            memory: How much to hold in memory before using temporary files, such as "2GB" or a
                number of bytes.

        Raises:
            DataError: During the run, if `validate` fails, or if the two sides' keys are of kinds
                that can never be equal, such as text and numbers.

        Example:
            >>> orders = dfn.load([{"shop": 1, "amount": 5}, {"shop": 2, "amount": 7}])
            >>> orders.merge([{"shop": 1, "town": "Ely"}], on="shop", how="left").collect()
            [{'shop': 1, 'amount': 5, 'town': 'Ely'}, {'shop': 2, 'amount': 7, 'town': None}]
        """
        from datafun.operators.merge import Merge, merge_keys

        keys = merge_keys(on, left_on, right_on)
        right = _plan_of("other", other)
        return self._then(Merge.of(right, keys, how, suffix, validate, memory, name))

    # Arithmetic

    @recorded(data="other")
    def __add__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("+", other)

    @recorded(data="other")
    def __radd__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("+", other, is_reflected=True)

    @recorded(data="other")
    def __sub__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("-", other)

    @recorded(data="other")
    def __rsub__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("-", other, is_reflected=True)

    @recorded(data="other")
    def __mul__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("*", other)

    @recorded(data="other")
    def __rmul__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("*", other, is_reflected=True)

    @recorded(data="other")
    def __truediv__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("/", other)

    @recorded(data="other")
    def __rtruediv__(self, other: Any) -> "Dataset[Any]":
        return self._arithmetic("/", other, is_reflected=True)

    def _arithmetic(self, symbol: str, other: Any, is_reflected: bool = False) -> "Dataset[Any]":
        from datafun.operators.arithmetic import with_dataset, with_scalar

        if isinstance(other, Dataset):
            return self._derive(with_dataset(self._plan, symbol, other._plan))
        return self._then(with_scalar(symbol, other, is_reflected))

    # Steps of your own

    @recorded(has_state=True)
    def then(self, node: DatasetNode, name: str | None = None) -> "Dataset[Any]":
        """Add a step of your own, written as a `DatasetNode`.

        Args:
            node: An instance of a subclass of `DatasetNode`.
            name: The step's name in errors, summaries and diagrams. By default, the node's class
                name.

        Example:
            >>> class Double(dfn.DatasetNode):
            ...     def compute(self, stream, state):
            ...         return dfn.Stream(stream.data * 2)
            >>> dfn.load([1, 2]).then(Double()).collect()
            [2, 4]
        """
        return self._then(UserNode.of(node, name))

    def pipe(
        self,
        f: "Callable[Concatenate[Dataset[T], P], Dataset[U]]",
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> "Dataset[U]":
        """Apply a function that takes a dataset and returns one, to reuse a series of steps.

        Summaries and diagrams group the steps that it adds under the function's name.

        Args:
            f: The function. It is called at once, as `f(dataset, *args, **kwargs)`.
            *args: More arguments for `f`.
            **kwargs: Keyword arguments for `f`.

        Example:
            >>> def scaled(ds, by):
            ...     return ds.filter(bool).map(lambda n: n * by)
            >>> dfn.load([0, 1, 2]).pipe(scaled, by=10).collect()
            [10, 20]
        """
        with grouped(FunctionName(arguments.function("f", f))):
            result = f(self, *args, **kwargs)
        if not isinstance(result, Fluent):
            raise TypeError(
                f"pipe needs {function_text(f)} to return a dataset, not {shorten(result)}"
            )
        return result

    # Caching, and working at the same time

    @recorded(has_state=True)
    def cache(
        self,
        name: str = "cache",
        *,
        path: str | os.PathLike[str] | None = None,
        version: str | int | None = None,
    ) -> "Dataset[T]":
        """Keep the elements, in memory or on disk, so that the earlier steps run only once.

        Each pass gets its own copies of dicts, lists and arrays, and may change them. A cache on
        disk also serves other processes and later runs. It is made again when the earlier steps,
        their input files, their functions' code or `version` change.

        Args:
            name: The step's name in errors, summaries and diagrams.
            path: A local folder to keep the elements in, in place of memory. They are pickled, so
                use only a folder that you trust.
            version: With `path`, a text or number that you change when the data changes. It is
                required after a source whose changes cannot be seen, such as a query, an API or a
                generator, and if a function names an object that does not pickle.

        Example:
            >>> once = dfn.load(iter([1, 2])).cache()
            >>> once.collect(), once.collect()
            ([1, 2], [1, 2])
            >>> dfn.load(range(3)).map(str).cache(path="texts").collect()
            ['0', '1', '2']
        """
        if path is not None:
            from datafun.operators.cache.disk import disk_cache

            return self._from(disk_cache(self._plan, path, version, name))

        from datafun.operators.cache.memory import Cache

        if version is not None:
            raise ValueError("version= is for a cache on disk. Give path= too.")
        return self._from(Cache.of(self._plan, name))

    @recorded()
    def prefetch(self, n: int, name: str = "prefetch") -> "Dataset[T]":
        """Run the earlier steps on a background thread, so that elements are ready when needed.

        Args:
            n: The most elements to read ahead.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(3)).prefetch(2).collect()
            [0, 1, 2]
        """
        from datafun.operators.prefetch import Prefetch

        return self._from(Prefetch(inputs=(self._plan,), n=arguments.integer("n", n, 1), name=name))

    @recorded()
    def parallel(
        self, workers: int | None = None, executor: Any = None, name: str = "parallel"
    ) -> "Dataset[T]":
        """Run the earlier steps in worker processes, with the same results in the same order.

        A step that depends on order, such as `limit` or `sort`, runs in the calling process, and so
        do the steps after it. Results are pickled on their way back, so it helps most when the
        steps do heavy work or make the data smaller.

        Args:
            workers: The number of processes. By default, one for each core.
            executor: A `concurrent.futures.Executor` or Dask `Client` to run the steps on.
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> dfn.load(range(4)).map(lambda n: n * n).parallel(2).collect()
            [0, 1, 4, 9]
        """
        from datafun.concurrency.executors import check_executor
        from datafun.operators.parallel import in_parallel

        check_executor(executor)
        workers = None if workers is None else arguments.integer("workers", workers, 1)
        return self._derive(in_parallel(self._plan, workers, executor, name))

    @recorded()
    def progress(self, name: str = "progress") -> "Dataset[T]":
        """Show a progress bar while the elements are read, as in a `for` loop.

        `collect`, `count` and `write` have a bar of their own, and do not need this step.

        Args:
            name: The step's name in errors, summaries and diagrams.

        Example:
            >>> for n in dfn.load(range(2)).progress():
            ...     print(n)
            0
            1
        """
        from datafun.operators.progress import Progress

        return self._then(Progress(total=self._plan.length(), name=name))

    # Running

    def __iter__(self) -> Iterator[T]:
        return iterate(self._plan)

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
        from datafun.operators.map import Map

        f = arguments.plain_function("f", f)
        taken = []
        # As a step, `f` fails with the same note as any other function.
        test = Map(f=lambda element: (element, bool(f(element))), name="take_while")
        with running(self._plan.then(test)) as current:
            for element, holds in current.held_by("take_while").elements():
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
        from datafun.concurrency.progress import watched_pass

        elements: list[T] = []
        with watched_pass(self._plan, "collect", progress, elements.__len__) as current:
            for block in current.held_by("collect").blocks():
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
        from datafun.operators.count import count

        return count(self._plan, progress)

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
        from datafun.concurrency.progress import watched_pass
        from datafun.formats.frames import frame_of

        require("pandas", "pandas")
        rows: list[Any] = []
        with watched_pass(self._plan, "collect", progress, rows.__len__) as current:
            for block in current.blocks_to_hold():
                rows.extend(block)
        return frame_of(rows)

    def open(
        self,
        state: dict[str, Any] | None = None,
        *,
        epoch: int | None = None,
        resume: Literal[True, "anyway"] = True,
    ) -> Run[T]:
        """Start a run that you can stop, and resume later from a checkpoint.

        Args:
            state: A checkpoint from `Run.state_dict`. The run then gives exactly the elements that
                had not been given yet. By default, it starts from the beginning.
            epoch: A number that reseeds `shuffle`, `interleave` and `random_map`. By default 0, or
                the epoch of `state`.
            resume: "anyway" goes on from the checkpoint's position though the input has changed.

        Returns:
            A `Run`, which is an iterator over the elements. Use it in a `with` block.

        Raises:
            CheckpointError: If `state` was made with other steps, other input or another epoch.

        Example:
            >>> ds = dfn.load(range(4))
            >>> with ds.open() as run:
            ...     first = next(run)
            ...     state = run.state_dict()
            >>> with ds.open(state) as run:
            ...     list(run)
            [1, 2, 3]
        """
        if isinstance(state, dict) and epoch not in (None, state.get("epoch")):
            raise CheckpointError(f"The checkpoint is of epoch {state.get('epoch')}, not {epoch}")
        if not arguments.resume(resume):
            raise ValueError("resume=False has no meaning here. To start again, leave out state.")
        epoch = arguments.integer("epoch", epoch or 0)
        return Run._of(Checkpointed(self._plan, state, epoch, trusts_input=resume == "anyway"))

    def to_torch(
        self,
        *,
        by_rank: bool = True,
        even: Literal["drop", "pad"] | None = None,
        divides_itself: bool | None = None,
    ) -> Any:
        """Make a PyTorch `IterableDataset`, to give to a `DataLoader`.

        It divides the elements among the distributed ranks and the loader's workers, so that each
        element comes once. It needs the `torch` extra.

        Args:
            by_rank: Whether to divide the elements among the ranks. If false, every rank gets them
                all. Use that if you call `shard` yourself.
            even: Give every rank the same number of elements, so that none waits for the others:
                "drop" leaves out a few, and "pad" repeats a few. By default the numbers may differ.
            divides_itself: For a PyTorch `IterableDataset` that you loaded: whether it gives each
                rank and worker its own share. It is needed if there are several of either, but not
                for Hugging Face's or WebDataset's datasets.

        Returns:
            An `IterableDataset` that also has `set_epoch`, `state_dict` and `load_state_dict`.

        Example:
            >>> from torch.utils.data import DataLoader  # doctest: +SKIP
            >>> dataset = dfn.load(range(4)).to_torch()  # doctest: +SKIP
            >>> list(DataLoader(dataset, batch_size=2))  # doctest: +SKIP
            [tensor([0, 1]), tensor([2, 3])]
        """
        from datafun.integrations.torch.checks import to_torch

        return to_torch(self, by_rank, even, divides_itself)

    def __aiter__(self) -> AsyncGenerator[T, None]:
        from datafun.concurrency.async_iteration import iterate_async

        return iterate_async(self._plan)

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
        from datafun.concurrency.branches.supervisor import fork
        from datafun.connectors.branches import branching

        with branching([self._plan]):
            return fork(self, functions, self._derive)

    def to_arrow(self, progress: bool | None = None, *, schema: Any = None) -> Any:
        """Run the dataset and return its records as a `pyarrow.Table`.

        The columns get the types that `write` would give them. A field that a record lacks is null.

        Args:
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.
            schema: Types for some fields, as in `{"price": float}`, or a pyarrow schema. By
                default, the types are inferred.

        Example:
            >>> dfn.load([{"n": 1}, {"n": 2.5, "late": "a"}]).to_arrow().to_pydict()
            {'n': [1.0, 2.5], 'late': [None, 'a']}
        """
        from datafun.integrations.arrow import to_arrow

        return to_arrow(self._plan, schema, progress)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A stream's schema comes first, so the records wait in a temporary file for the last."""
        from datafun.integrations.arrow import arrow_c_stream

        return arrow_c_stream(self._plan, requested_schema)

    def to_dask(self) -> Any:
        """Make a lazy Dask bag of the elements.

        The bag is divided along the source's partitions. If a step depends on the order of the
        elements, the bag has one partition. It needs the `dask` extra.

        Example:
            >>> bag = dfn.load(range(4)).map(lambda n: n * n).to_dask()
            >>> bag.sum().compute(scheduler="synchronous")
            14
        """
        from datafun.integrations.dask import to_dask

        return to_dask(self._plan)

    # Writing

    def write(
        self,
        path: Path,
        format: str | None = None,
        rows_per_file: int | None = None,
        *,
        resume: bool | Literal["anyway"] = False,
        checkpoint_every: float = 10,
        columns: Sequence[str] | None = None,
        schema: Any = None,
        spreadsheet: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        compression: str | None = None,
        progress: bool | None = None,
    ) -> Written:
        """Run the dataset and write its elements to one file or several.

        The files get their final names only once all of them are written, so an error in the run
        leaves earlier output as it was. Parts of an earlier write to the same path are replaced or
        removed.

        Args:
            path: A local path or a URL. Its extension names the format and any compression, as in
                "out.jsonl.gz". `{part}` in the file's name numbers the files. A field's name in
                braces divides the records by that field's value, as in
                "out/day={day}/part-{part}.parquet". After `shard`, a part's name has the shard too.
            format: The format, in place of the one that the extension names: "jsonl", "json",
                "csv", "text", "parquet", "arrow", "avro", "xlsx" or "tar".
            rows_per_file: The most rows in one file. The path must have `{part}`.
            resume: Whether to save checkpoints, so that the same call carries on after a crash.
                Parquet, Arrow, xlsx, tar and remote outputs then need `{part}` in the path.
                "anyway" carries on even though the input has changed.
            checkpoint_every: The seconds between checkpoints, with `resume=True`.
            columns: The fields to write, in order. By default, all. A name that no record has is an
                error. Not for text or tar.
            schema: For Parquet, Arrow and Avro: types for some fields, as in `{"price": float}`, or
                a pyarrow or Avro schema. By default, the types are inferred.
            spreadsheet: For CSV: by default a cell that could run as a formula gets an apostrophe,
                which `load` removes. `False` writes it raw. `True` writes for Excel, with a byte
                order mark, and also escapes text such as `+44 20`.
            delimiter: For CSV: the character between cells. By default a comma, a tab for ".tsv",
                or a semicolon with `decimal=","`.
            encoding: For CSV and text: the encoding. By default, UTF-8.
            decimal: For CSV: the decimal mark in numbers. By default, a point.
            storage_options: Settings for a remote storage, such as its credentials or endpoint.
            compression: For Parquet: "snappy" (the default), "zstd", "gzip", "brotli", "lz4" or
                "none". Other formats are compressed by their extension.
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Returns:
            A `Written`, with the number of rows and the files' paths.

        Example:
            >>> rows = dfn.load([{"day": "mon", "n": 1}, {"day": "tue", "n": 2}])
            >>> rows.write("all.csv")
            Written(rows=2, paths=['all.csv'])
            >>> rows.write("out/part-{part}.jsonl.gz", rows_per_file=1).paths
            ['out/part-000000.jsonl.gz', 'out/part-000001.jsonl.gz']
            >>> rows.write("lake/day={day}/{part}.jsonl").paths
            ['lake/day=mon/000000.jsonl', 'lake/day=tue/000000.jsonl']
        """
        from datafun.connectors.files.sink import write_files

        return write_files(
            self._plan,
            path,
            format,
            rows_per_file,
            resume=resume,
            checkpoint_every=checkpoint_every,
            columns=columns,
            schema=schema,
            spreadsheet=spreadsheet,
            delimiter=delimiter,
            encoding=encoding,
            decimal=decimal,
            storage_options=storage_options,
            compression=compression,
            progress=progress,
        )

    def write_sql(
        self,
        url: str | os.PathLike[str],
        table: str,
        *,
        mode: Literal["append", "replace", "upsert"] = "append",
        key: str | Sequence[str] | None = None,
        schema: Any = None,
        resume: bool | Literal["anyway"] = False,
        checkpoint_every: float = 10,
        on_error: OnError = "raise",
        progress: bool | None = None,
    ) -> Written:
        """Run the dataset and write each record as a row of a database table.

        A missing table is made, and a new field becomes a new column. No value is cut or rounded to
        fit. After an error the table is as it was, apart from the rows that `resume=True` has
        already committed.

        Args:
            url: A SQLAlchemy URL, such as "postgresql://user:password@host/shop", or the path of a
                SQLite file. The path of a new file must end in ".db", ".sqlite" or ".sqlite3".
            table: The table's name, or "schema.name".
            mode: "append" adds rows. "replace" leaves only the new rows. "upsert" updates the row
                that has the record's `key`, or else adds one; the last record with a key wins, and
                fields that it lacks keep their values.
            key: For an upsert, the field or fields that identify a row.
            schema: Types for new columns, as in `{"price": Decimal}`, or a pyarrow schema. By
                default, the types are inferred.
            resume: Whether to commit checkpoints with the rows, so that the same call carries on
                after a crash. "anyway" carries on even though the input has changed.
            checkpoint_every: The seconds between checkpoints, with `resume=True`.
            on_error: What to do with a row that the table refuses: "raise", "skip" it and warn at
                the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Returns:
            A `Written`, whose `rows` is the number of records written.

        Example:
            >>> dfn.load([{"id": 1, "state": "open"}]).write_sql("shop.db", "orders").rows
            1
            >>> changes = dfn.load([{"id": 1, "state": "paid"}])
            >>> changes.write_sql("shop.db", "orders", mode="upsert", key="id").rows
            1
            >>> dfn.load("sql", url="sqlite:///shop.db", query="select * from orders").collect()
            [{'id': 1, 'state': 'paid'}]
        """
        from datafun.connectors.sql.sink import write_sql

        return write_sql(
            self._plan,
            url,
            table,
            mode=mode,
            key=key,
            schema=schema,
            resume=resume,
            checkpoint_every=checkpoint_every,
            on_error=on_error,
            progress=progress,
        )

    def write_elk(
        self,
        index: str,
        *,
        id: str | Callable[[T], Any] | None = None,
        resume: bool | Literal["anyway"] = False,
        on_error: OnError = "raise",
        host: str | None = None,
        port: int | str | None = None,
        username: str | None = None,
        password: str | None = None,
        api_key: str | tuple[str, str] | None = None,
        cloud_id: str | None = None,
        ca_certs: str | os.PathLike[str] | None = None,
        auth: Callable[[Any], Any] | None = None,
        timeout: float = 60,
        retries: int = 5,
        checkpoint_every: float = 10,
        progress: bool | None = None,
    ) -> Written:
        """Run the dataset and write each record as a document to Elasticsearch or OpenSearch.

        A hit from the `elk` source is written as its `_source`, under its `_id`. The documents are
        searchable when the call returns. After an error, those already written stay.

        Args:
            index: An index, an alias or a data stream. The server makes a missing index.
            id: The field that holds the document's id, or a function of the element. Of records
                with the same id, the last stays. By default, each record is a new document.
            resume: Whether to save checkpoints, so that the same call carries on after a crash.
                "anyway" carries on even though the input has changed.
            on_error: What to do with a record that is refused: "raise", "skip" it and warn at the
                end, or a function that takes a `Failure`, such as a `DeadLetters`.
            host: The server's URL, or its name, which is then reached by HTTPS on port 9200.
            port: The server's port, if `host` does not include it.
            username: The user to log in as, with `password`.
            password: That user's password.
            api_key: An API key in place of a user: its encoded text, or a pair of id and secret.
            cloud_id: The id of an Elastic Cloud deployment, in place of `host`.
            ca_certs: The path of a file with the certificates to trust.
            auth: A function that signs each request, as for `requests`, in place of a user or an
                API key.
            timeout: The seconds to wait for the answer to a request.
            retries: How many more times to send a request after a fault that may pass.
            checkpoint_every: The seconds between checkpoints, with `resume=True`.
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Returns:
            A `Written`, whose `rows` is the number of records written.

        Raises:
            ServiceError: If the server cannot be reached or refuses the write as a whole, whatever
                `on_error` is.

        Example:
            >>> books = dfn.load([{"isbn": "0441", "title": "Dune"}])
            >>> host = "http://search.example.com"
            >>> books.write_elk("library", id="isbn", host=host).rows  # doctest: +SKIP
            1
        """
        from datafun.connectors.elk.sink import write_elk

        return write_elk(
            self._plan,
            index,
            id=id,
            resume=resume,
            on_error=on_error,
            host=host,
            port=port,
            username=username,
            password=password,
            api_key=api_key,
            cloud_id=cloud_id,
            ca_certs=ca_certs,
            auth=auth,
            timeout=timeout,
            retries=retries,
            checkpoint_every=checkpoint_every,
            progress=progress,
        )

    # Looking at a dataset

    def show(self, n: int = 5, sep: str = ", ") -> str:
        """Return the first elements as one string, which a notebook displays as a table.

        Args:
            n: How many elements to show.
            sep: The text between them.

        Example:
            >>> dfn.load(range(100)).show(3)
            '0, 1, 2'
        """
        from datafun.display.results import Shown

        return Shown.of(self._first(n), sep)

    def summary(self) -> list[tuple[Any, ...]]:
        """List the dataset's steps, without reading any data.

        Returns:
            A list with each step's name and kind. It prints as a table.

        Example:
            >>> dfn.load([1]).map(str).summary()
            [('iterable', 'IterableDataset'), ('map', 'Map')]
        """
        from datafun.display.results import Summary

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
        from datafun.display.results import Schema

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
        from datafun.display.results import Trace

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
        from datafun.display.results import Summary

        return Summary(self._plan)._repr_html_()

    # Copying and pickling

    def __copy__(self) -> Self:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled_as("dataset")

    def __setstate__(self, state: dict[str, Any]) -> None:
        from datafun.stored.pickles import restore_dataset

        restore_dataset(self, state)

    # What the methods above build on

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        """A dataset from a pickle makes its steps on first use. Any other is given its plan."""
        made: Dataset[Any] = self._calls[-1].result()
        return made._plan

    @cached_property
    def _origin(self) -> "Dataset[Any] | None":
        """The dataset that the chain began with, whose `info` it gives, unless that is this one."""
        if not self._calls:
            return None
        made: Dataset[Any] = self._calls[-1].result()
        return made if made._origin is None else made._origin

    def _derive(self, plan: Plan) -> "Dataset[Any]":
        derived: Dataset[Any] = Dataset()
        derived._plan = plan
        derived._origin = self if self._origin is None else self._origin
        return derived

    def _then(self, node: Node) -> "Dataset[Any]":
        return self._derive(self._plan.then(node))

    def _from(self, source: Source) -> "Dataset[Any]":
        return self._derive(Plan(source))

    def _first(self, n: int) -> list[T]:
        demand = Demand(origins=False, most_taken=arguments.integer("n", n))
        with running(self._plan, demand) as current:
            return list(islice(current.held_by("take").elements(), demand.most_taken))

    # A disk cache's key holds this function's name and code, as `map_groups` keeps it.
    @staticmethod
    def _one_shot(take: Callable[[], Iterator[Any]]) -> "Dataset[Any]":
        return _OneShot(take)


def _plan_of(parameter: str, other: Iterable[Any]) -> Plan:
    """Give the plan of an argument that is a dataset, a table or any other iterable."""
    if isinstance(other, Dataset):
        return other._plan
    step: dict[str, Any] = {"name": "iterable", "class_name": "IterableDataset"}
    if table := table_source(other, **step):
        return Plan(table)
    refuse_unreadable(other)
    if not isinstance(other, Iterable):
        raise TypeError(f"{parameter} must be a dataset or an iterable, not {shorten(other)}")
    return Plan(IterableSource(data=other, **step))


class _OneShot(Dataset[T]):
    """A group's records in `map_groups`. Reading them straight saves starting a pass for each."""

    def __init__(self, take: Callable[[], Iterator[T]]) -> None:
        self._take = take

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        return Plan(IterableSource(data=self._take, name="group", class_name="IterableDataset"))

    def __iter__(self) -> Iterator[T]:
        return self._take()

    def __len__(self) -> int:
        raise TypeError("A group's length is not known without reading it. Use collect().")

    def _first(self, n: int) -> list[T]:
        return list(islice(self._take(), arguments.integer("n", n)))

    def collect(self, progress: bool | None = None) -> list[T]:
        return list(self._take())

    def count(self, progress: bool | None = None) -> int:
        return sum(1 for _ in self._take())


class DatasetSource(Dataset[T]):
    """The base class for a source of your own.

    Define `_generate_examples` to yield the elements. If the data has parts that can be read on
    their own, define `partitions` and `read_partition` instead: `shard`, `shuffle`, `parallel` and
    resuming then work part by part. Another process builds the source again from its arguments.

    Args:
        config: The source's options, which it keeps as `self.config`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Attributes:
        config_class: The class that `load` builds the config with, usually a subclass of `Config`.
            Without it, `load` uses `CONFIGS[id]`, else `<ClassName>Config` in the source's module,
            else a plain namespace.

    Example:
        >>> @dfn.register("countdown")
        ... class Countdown(dfn.DatasetSource):
        ...     def _generate_examples(self):
        ...         yield from range(self.config.start, 0, -1)
        >>> dfn.load("countdown", start=3).collect()
        [3, 2, 1]
    """

    config_class: ClassVar[type | None] = None
    config: Any = None
    _name: str | None = None
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    #: The same, with a built-in source's config as it was when it was given.
    _pickled_arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _groups: tuple[PipeGroup, ...]
    _pipe: Pipe | None
    _origin = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        named = cls.__dict__.get("dataset_name")
        if isinstance(named, FunctionType) and not signature(named).parameters:
            cls.dataset_name = staticmethod(named)  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        source = super().__new__(cls)
        source._arguments = source._pickled_arguments = (args, kwargs)
        if cls._source is not DatasetSource._source:
            source._pickled_arguments = configs_as_given(args, kwargs)
        source._groups = open_groups()
        source._pipe = open_pipe()
        return source

    def __init__(self, config: Any = None, **kwargs: Any) -> None:
        arguments.known_options(type(self).__name__, kwargs, ["name"])
        self.config, self._name = config, kwargs.get("name")

    def __reduce__(self) -> tuple[Any, ...]:
        if self._calls:  # a method of another public object has made it
            return super().__reduce__()
        # It is built again from its arguments, since clients and connections do not pickle.
        args, kwargs = describe_arguments(*self._pickled_arguments)
        return pickled_as("source", describe(type(self)), args, kwargs, self._pipe, self._name)

    @property
    def name(self) -> str:
        """The name of the source's step: the `name=` it was given, or else `dataset_name()`."""
        return self._name or self.dataset_name()

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    def dataset_name(self) -> str:
        """Give the default name of the source's step in errors and reports.

        It is the class's name unless you override it. A built-in source gives its id.

        Example:
            >>> class Orders(dfn.DatasetSource):
            ...     def dataset_name(self):
            ...         return "orders"
            >>> Orders().name
            'orders'
        """
        return type(self).__name__

    def partitions(self) -> Sequence[Any]:
        """List the parts that can be read on their own, in order.

        Override it together with `read_partition`. Each part is described by a value that can be
        pickled, such as a file name or a day. By default there is one part, `None`.

        Example:
            >>> class Sales(dfn.DatasetSource):
            ...     def partitions(self):
            ...         return ["May", "June"]
            ...     def read_partition(self, month):
            ...         yield {"month": month}
            >>> Sales().collect()
            [{'month': 'May'}, {'month': 'June'}]
        """
        return [None]

    def read_partition(self, partition: Any) -> Iterable[T]:
        """Return or yield the elements of one part.

        Args:
            partition: One of the values that `partitions` listed.

        Example:
            >>> class Numbers(dfn.DatasetSource):
            ...     def partitions(self):
            ...         return [0, 10]
            ...     def read_partition(self, first):
            ...         return range(first, first + 2)
            >>> Numbers().collect()
            [0, 1, 10, 11]
        """
        return self._generate_examples()

    def _generate_examples(self) -> Iterator[T]:
        """Yield all the elements, from the start.

        Override it in a source that has no parts. It is called anew for each pass.

        Example:
            >>> class Letters(dfn.DatasetSource):
            ...     def _generate_examples(self):
            ...         yield from "ab"
            >>> Letters().collect()
            ['a', 'b']
        """
        return iterate(Plan(self._source(**self._step_options())))

    def _source(self, **step: Any) -> Source:
        """Make the step of a built-in source."""
        raise NotImplementedError(
            f"{type(self).__name__} must define _generate_examples(), "
            "or partitions() and read_partition(partition)"
        )

    def _step_options(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "class_name": type(self).__name__,
            "groups": self._groups,
            "on_error": arguments.error_policy(getattr(self.config, "on_error", "raise")),
        }

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        kind = type(self)
        if kind._source is DatasetSource._source or any(
            getattr(kind, method) is not getattr(DatasetSource, method)
            for method in ("_generate_examples", "read_partition")
        ):
            divided = kind.partitions is not DatasetSource.partitions
            step = {"elements_of": elements_of, **self._step_options()}
            return Plan(GeneratedSource(owner=self, has_partitions=divided, **step))
        return Plan(self._source(**self._step_options()))


def load_pickled(format: int, what: str, *parts: Any) -> Any:
    """Make a part of a pickled dataset. Pickles name this function, so it can never move."""
    return load_described(format, what, parts)


def _rebuild(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a source again. Stored pickles of a source alone name this function."""
    from datafun.stored.pickled_plans import rebuilt_source

    return rebuilt_source(kind, args, kwargs)
