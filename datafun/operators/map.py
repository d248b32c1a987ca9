"""Steps that call a function on each element: `map`, `filter`, `tap` and `flat_map`."""

from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, Unpack, overload

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.fusion import Inline
from datafun.engine.steps import Block, Node
from datafun.errors import CheckpointError
from datafun.runtime.concurrent.node import Concurrent
from datafun.runtime.concurrent.options import CallOptions, Calls, Guarded, is_async
from datafun.util import arguments
from datafun.util.counting import Counted
from datafun.util.keys import identity
from datafun.util.reprs import function_name, shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")


@dataclass(frozen=True, eq=False, kw_only=True)
class _Calling(Node):
    """A step that may also run with workers, and whose checkpoints then fit either way."""

    f: Callable[[Any], Any]

    @staticmethod
    def outputs(element: Any, result: Any) -> Iterable[Any]:
        raise NotImplementedError

    @classmethod
    def calling(cls, f: Callable[[Any], Any], calls: Calls, name: str) -> Node:
        common: dict[str, Any] = {"name": name, "on_error": calls.on_error}
        if calls.is_concurrent or is_async(f):
            return Concurrent(
                serial=cls(f=f, name=name).kind, f=f, calls=calls, outputs_of=cls.outputs, **common
            )
        return cls(f=calls.guarded(f) if calls.retries or calls.rate else f, **common)

    @property
    def stays_in_caller(self) -> bool:
        return isinstance(self.f, Guarded) and self.f.pace is not None

    def restoring(self, saved: Any) -> Node:
        if not (saved and "held" in saved):
            return self
        f = _Then(self.f, _all_outputs) if isinstance(self, FlatMap) else self.f
        return self.calling(f, Calls(self.on_error, workers=1), self.name)


class Map(_Calling, Inline):
    kind = "Map"
    statement = ("x = {f}(x)",)

    @staticmethod
    def outputs(element: Any, result: Any) -> Iterable[Any]:
        return (result,)

    def length(self, before: int | None) -> int | None:
        return before if self.on_error == "raise" else None


class Filter(_Calling, Inline):
    kind = "Filter"
    statement = ("if not {f}(x): continue",)

    @staticmethod
    def outputs(element: Any, result: Any) -> Iterable[Any]:
        return (element,) if result else ()


class Tap(Inline):
    kind = "Tap"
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
class FlatMap(_Calling):
    kind = "FlatMap"
    per_element = True

    @staticmethod
    def outputs(element: Any, result: Any) -> Iterable[Any]:
        return outputs_of(result)

    @property
    def detail(self) -> str:
        return function_name(self.f)

    def start(self, context: StepContext, saved: Any) -> _Expansion:
        state = _Expansion(saved)
        context.resources.callback(state.close)
        return state

    def process(self, elements: Block, state: _Expansion, context: StepContext) -> Block:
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
        self, element: Any, result: Any, skip: int, state: _Expansion, context: StepContext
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

    def save(self, state: _Expansion, context: StepContext) -> Any:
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


@dataclass(frozen=True)
class _Then:
    func: Callable[[Any], Any]
    after: Callable[[Any], Any]

    def __call__(self, element: Any) -> Any:
        return self.after(self.func(element))


def _all_outputs(result: Any) -> list[Any]:
    """Runs a `flat_map` function to its end, so that a failure leaves no outputs behind."""
    return list(outputs_of(result))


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
        """Replace each element with `f(element)`.

        `retries=` calls `f` again, with backoff, after the errors in `retry_on=`. Then
        `on_error=` applies: "raise", "skip", or a function that takes a `Failure`.

        `workers=` makes that many calls at once: on threads, `using="processes"`, on an
        `executor=`, or for an `async def` on an event loop. `ordered=False` gives results as
        they come. `rate=` caps calls a second.

        >>> dfn.load([1, 2]).map(str).collect()
        ['1', '2']
        """
        return self._then(Map.calling(f, Calls.checked(f, options), name))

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
        calls = Calls.checked(f, options)
        # Only the verdict need come back from a worker.
        test = _Then(f, bool) if calls.is_concurrent and not is_async(f) else f
        return self._then(Filter.calling(test, calls, name))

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
        """Replace each element with the items of `f(element)`, or with its own items.

        Takes the options of `map`; with any of them, an input gives all its outputs or none.

        >>> dfn.load(["a b", "c"]).flat_map(str.split).collect()
        ['a', 'b', 'c']
        """
        calls = Calls.checked(f, options)
        whole = f if calls == Calls() or is_async(f) else _Then(f, _all_outputs)
        return self._then(FlatMap.calling(whole, calls, name))
