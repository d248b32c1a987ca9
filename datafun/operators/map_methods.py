"""The methods `map`, `tap`, `filter` and `flat_map`."""

from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, Unpack, overload

from datafun.engine.fluent import Fluent, T
from datafun.operators.map import Filter, FlatMap, Map, Tap
from datafun.runtime.concurrent.options import CallOptions
from datafun.util import arguments
from datafun.util.keys import identity

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")


class MapMethods(Fluent[T]):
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
        return self._then(Map.checked(f, name, options))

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
        return self._then(Tap(f=arguments.function("f", f), name=name))

    @overload
    def filter(
        self, f: Callable[[T], TypeGuard[U]], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @overload
    def filter(
        self, f: Callable[[T], object], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[T]": ...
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
        return self._then(Filter.checked(f, name, options))

    @overload
    def flat_map(
        self: Fluent[Iterable[U]], *, name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @overload
    def flat_map(
        self, f: Callable[[T], Iterable[U]], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    def flat_map(
        self, f: Any = identity, name: str = "flat_map", **options: Unpack[CallOptions]
    ) -> "Dataset[Any]":
        """Replace each element with any number of elements.

        If you set any option other than `name`, an input gives all of its outputs or none of them,
        so its outputs are held in memory together.

        Args:
            f: A function that takes one element and returns an iterable, or yields items. It may be
                an `async def`. By default, each element is itself the iterable. A DataFrame or an
                Arrow table gives its rows. A dict is refused, as its values would be lost.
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
        return self._then(FlatMap.checked(f, name, options))
