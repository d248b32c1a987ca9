"""Steps that call a function on each element: `map`, `filter`, `tap` and `flat_map`."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, Unpack, overload

from datafun.engine.context import Context
from datafun.engine.fusion import Inline
from datafun.engine.plan import Block, Node
from datafun.errors import CheckpointError
from datafun.operators.base import Base, T
from datafun.operators.calling import CallOptions, Calls
from datafun.support import arguments
from datafun.support.counting import Counted
from datafun.support.keys import identity
from datafun.support.text import function_name, shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")


class Map(Inline):
    statement = ("x = {f}(x)",)

    def length(self, before: int | None) -> int | None:
        return before if self.on_error == "raise" else None


class Filter(Inline):
    statement = ("if not {f}(x): continue",)


class Tap(Inline):
    statement = ("{f}(x)",)

    def length(self, before: int | None) -> int | None:
        return before


def outputs_of(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping):
        raise TypeError(
            "flat_map was given a mapping, whose values would be lost. Return its .items() or "
            ".values(), or use map."
        )
    if not hasattr(result, "__iter__") and not hasattr(result, "__getitem__"):
        raise TypeError(f"flat_map needs an iterable for each element, but got {shorten(result)}")
    outputs: Iterator[Any] = iter(result)
    return outputs


class _Expansion:
    """The input that a `flat_map` is in the middle of."""

    def __init__(self, saved: Any) -> None:
        self.saved = saved
        self.rest: Iterator[Any] | None = None  # of a list or tuple
        self.element: Any = None  # with `outputs` and `sent`, of any other iterable
        self.outputs: Iterator[Any] | None = None
        self.sent: Counted[Any] | None = None

    def close(self) -> None:
        if isinstance(self.outputs, Generator):
            self.outputs.close()


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatMap(Node):
    per_element = True
    f: Callable[[Any], Any]

    @property
    def detail(self) -> str:
        return function_name(self.f)

    def start(self, context: Context, saved: Any) -> _Expansion:
        state = _Expansion(saved)
        context.resources.callback(state.close)
        return state

    def process(self, elements: Block, state: _Expansion, context: Context) -> Block:
        saved, state.saved = state.saved, None
        if saved and "rest" in saved:
            state.rest = iter(saved["rest"])
            yield from state.rest
        elif saved:
            element = saved["element"]
            yield from self._lazily(element, self.f(element), saved["sent"], state, context)
        f = self.f
        for element in elements:
            try:
                result = f(element)
            except Exception as error:
                if context.absorbs(error, element):
                    continue
                raise
            if type(result) is list or type(result) is tuple:
                state.rest = iter(result)
                yield from state.rest
            else:
                yield from self._lazily(element, result, 0, state, context)

    def _lazily(
        self, element: Any, result: Any, skip: int, state: _Expansion, context: Context
    ) -> Block:
        try:
            state.element, state.rest, state.outputs = element, None, outputs_of(result)
            state.sent = Counted(state.outputs)
            state.sent.skip(skip)
            yield from state.sent.iterator
        except Exception as error:
            context.blame(error, element)
            raise
        state.element = state.outputs = state.sent = None

    def save(self, state: _Expansion, context: Context) -> Any:
        if state.rest is not None:
            return {"rest": list(copy(state.rest))}
        if state.sent is None:
            return state.saved
        if isinstance(state.element, Iterator):
            raise CheckpointError(
                f"Step {context.label!r} is in the middle of an element that is a one-shot "
                "iterator. Make its elements lists."
            )
        return {"element": state.element, "sent": state.sent.count}


class _AllOutputs:
    """Runs a `flat_map` function to its end, so that a failure leaves no outputs behind."""

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self.func = f

    def __call__(self, element: Any) -> list[Any]:
        return list(outputs_of(self.func(element)))


class Elementwise(Base[T]):
    def map(
        self, f: Callable[[T], U], name: str = "map", **options: Unpack[CallOptions]
    ) -> "Dataset[U]":
        """Replace each element with `f(element)`.

        `retries=` calls `f` again, with backoff, after the errors in `retry_on=`. Then
        `on_error=` applies: "raise", "skip", or a function that takes a `Failure`.

        >>> dfn.load([1, 2]).map(str).collect()
        ['1', '2']
        """
        return self._then(Calls.checked(f, options).node(Map, f, name))

    def tap(self, f: Callable[[T], object], name: str = "tap") -> "Dataset[T]":
        """Call `f` on each element, and pass the element on.

        >>> dfn.load([1]).tap(print).collect()
        1
        [1]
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
        """Keep the elements for which `f` gives a truthy value. Takes the options of `map`.

        >>> dfn.load(range(5)).filter(lambda n: n % 2).collect()
        [1, 3]
        """
        return self._then(Calls.checked(f, options).node(Filter, f, name))

    @overload
    def flat_map(
        self: Base[Iterable[U]], *, name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    @overload
    def flat_map(
        self, f: Callable[[T], Iterable[U]], name: str = ..., **options: Unpack[CallOptions]
    ) -> "Dataset[U]": ...
    def flat_map(
        self, f: Any = identity, name: str = "flat_map", **options: Unpack[CallOptions]
    ) -> "Dataset[Any]":
        """Replace each element with the items of `f(element)`, or with its own items.

        Takes the options of `map`; with any of them, an input gives all its outputs or none.

        >>> dfn.load(["a b", "c"]).flat_map(str.split).collect()
        ['a', 'b', 'c']
        """
        calls = Calls.checked(f, options)
        return self._then(calls.node(FlatMap, f if calls == Calls() else _AllOutputs(f), name))
