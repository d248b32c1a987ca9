"""`aggregate`: a whole dataset folded into one element."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.demand import Needs
from datafun.engine.field_use import fields_used
from datafun.engine.roles import Reducing
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.values import arguments
from datafun.values.keys import identity
from datafun.values.reprs import function_text


def fold_functions(init: Any, agg: Any, reduce: Any, combine: Any) -> dict[str, Any]:
    """Check the functions that `aggregate` was given, of a dataset or of groups."""
    return {
        "init": arguments.plain_function("init", init),
        "agg": arguments.plain_function("agg", agg),
        "reduce": arguments.plain_function("reduce", identity if reduce is None else reduce),
        "combine": arguments.plain_function("combine", combine) if combine else None,
    }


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
            # It is a list of the accumulator, and is empty once the result has been sent.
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
            state.accumulator = None
            state.is_sent = True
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
