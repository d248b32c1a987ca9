"""`aggregate`: a whole dataset folded into one element."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from datafun.engine.context import StepContext
from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Reducing
from datafun.engine.traits import Traits
from datafun.engine.wanted import Needs
from datafun.util import arguments
from datafun.util.keys import identity
from datafun.util.reprs import function_text

if TYPE_CHECKING:
    from datafun.dataset import Dataset

S = TypeVar("S")
R = TypeVar("R")


@dataclass
class _Fold:
    accumulator: Any
    is_sent: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Aggregate(Reducing):
    kind = "Aggregate"
    traits = Traits(buffers=True)
    init: Callable[[], Any]
    agg: Callable[[Any, Any], Any]
    reduce: Callable[[Any], Any]
    combine: Callable[[Any, Any], Any] | None

    @property
    def can_combine(self) -> bool:
        return self.combine is not None

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        state = self.start(context, None)
        yield from self.process(elements, state, context)
        yield state.accumulator

    @property
    def detail(self) -> str:
        return function_text(self.agg)

    def needs(self, wanted: Needs) -> Needs:
        return fields_used(self.agg)

    def start(self, context: StepContext, saved: Any) -> _Fold:
        if saved is not None:
            return _Fold(saved[0]) if saved else _Fold(None, is_sent=True)
        try:
            return _Fold(self.init())
        except Exception as error:
            context.annotate(error, ", in init")
            raise

    def process(self, elements: Block, state: _Fold, context: StepContext) -> Block:
        agg = self._combine if self.takes_partials else self.agg
        accumulator = state.accumulator
        for element in elements:
            try:
                accumulator = agg(element, accumulator)
            except Exception as error:
                context.blame(error, element)
                raise
        state.accumulator = accumulator
        yield from ()

    def _combine(self, partial: Any, accumulator: Any) -> Any:
        return self.combine(accumulator, partial)  # type: ignore[misc]

    def finish(self, state: _Fold, context: StepContext) -> Block:
        if not state.is_sent:
            accumulator = state.accumulator
            state.accumulator, state.is_sent = None, True
            try:
                result = self.reduce(accumulator)
            except Exception as error:
                context.blame(error, accumulator)
                raise
            yield result

    def save(self, state: _Fold, context: StepContext) -> list[Any]:
        return [] if state.is_sent else [state.accumulator]

    def length(self, before: int | None) -> int:
        return 1


class AggregateMethods(Fluent[T]):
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
        return self._then(
            Aggregate(
                init=arguments.plain_function("init", init),
                agg=arguments.plain_function("agg", agg),
                reduce=arguments.plain_function("reduce", identity if reduce is None else reduce),
                combine=combine and arguments.plain_function("combine", combine),
                name=name,
            )
        )
