"""`aggregate`: a whole dataset folded into one element."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from datafun.engine.context import Context
from datafun.engine.plan import Block, Node
from datafun.operators.base import Base, T
from datafun.support import arguments
from datafun.support.keys import identity
from datafun.support.text import function_name

if TYPE_CHECKING:
    from datafun.dataset import Dataset

S = TypeVar("S")
R = TypeVar("R")


@dataclass(frozen=True, eq=False, kw_only=True)
class Aggregate(Node):
    buffers = True
    init: Callable[[], Any]
    agg: Callable[[Any, Any], Any]
    reduce: Callable[[Any], Any]

    @property
    def detail(self) -> str:
        return function_name(self.agg)

    def start(self, context: Context, saved: Any) -> list[Any]:
        """A list that holds the accumulator until the result has been sent."""
        if saved is not None:
            return list(saved)
        try:
            return [self.init()]
        except Exception as error:
            context.annotate(error, ", in init")
            raise

    def process(self, elements: Block, state: list[Any], context: Context) -> Block:
        agg, accumulator = self.agg, state[0]
        for element in elements:
            try:
                accumulator = agg(element, accumulator)
            except Exception as error:
                context.blame(error, element)
                raise
        state[0] = accumulator
        yield from ()

    def finish(self, state: list[Any], context: Context) -> Block:
        if state:
            accumulator = state.pop()
            try:
                result = self.reduce(accumulator)
            except Exception as error:
                context.blame(error, accumulator)
                raise
            yield result

    def length(self, before: int | None) -> int:
        return 1


class Folding(Base[T]):
    @overload
    def aggregate(
        self, init: Callable[[], S], agg: Callable[[T, S], S], *, name: str = ...
    ) -> "Dataset[S]": ...
    @overload
    def aggregate(
        self,
        init: Callable[[], S],
        agg: Callable[[T, S], S],
        reduce: Callable[[S], R],
        name: str = ...,
    ) -> "Dataset[R]": ...
    def aggregate(
        self,
        init: Callable[[], Any],
        agg: Callable[[T, Any], Any],
        reduce: Callable[[Any], Any] | None = None,
        name: str = "aggregate",
    ) -> "Dataset[Any]":
        """A dataset of one element: `init()`, folded by `agg(value, accumulator)`, then `reduce`d.

        >>> dfn.load([1, 2, 3]).aggregate(int, lambda value, total: total + value).collect()
        [6]
        """
        return self._then(
            Aggregate(
                init=arguments.function("init", init),
                agg=arguments.function("agg", agg),
                reduce=arguments.function("reduce", identity if reduce is None else reduce),
                name=name,
            )
        )
