"""`zip`: datasets side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.passes import Pass
from datafun.engine.stages import PAUSE
from datafun.engine.steps import Block, Cursor, Source
from datafun.errors import DataError
from datafun.values.origins import Origin


def open_inputs(context: StepContext, saved: Any, scope: Scope) -> list[Pass]:
    """Start a pass over each of a step's inputs. They are closed with the step."""
    plans = context.step.inputs
    return [
        context.resources.enter_context(Pass(plan, scope, state, context.demand.of_input()))
        for plan, state in zip(plans, saved or [None] * len(plans), strict=True)
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Zip(Source):
    kind = "ZipDatasetSource"
    #: The arithmetic that the pairs are for, which needs equal lengths.
    symbol: str | None = None

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _ZipCursor(context, self.symbol, saved)

    def settings(self) -> dict[str, Any]:
        return {"operator": self.symbol}

    def length(self) -> int | None:
        lengths = [plan.length() for plan in self.inputs]
        known = [length for length in lengths if length is not None]
        if len(known) < len(lengths) or (self.symbol and len(set(known)) > 1):
            return None
        return min(known)


class _ZipCursor(Cursor):
    def __init__(self, context: StepContext, symbol: str | None, saved: Any) -> None:
        self._context = context
        self._symbol = symbol
        #: The beginning of a tuple, where a pause came before its end.
        self._begun: list[Any] = []
        if isinstance(saved, dict):
            self._begun = saved["begun"]
            saved = saved["sides"]
        self._passes = open_inputs(context, saved, replace(context.scope, is_zipped=True))
        self._has_ended = False

    def blocks(self) -> Iterator[Block]:
        sides = [side.elements_and_pauses() for side in self._passes]
        if not (self._begun or self._context.scope.pauses):
            yield self._equally_long(*sides) if self._symbol else zip(*sides, strict=False)
            return
        while not self._has_ended:
            yield self._until_pause(sides)

    def _equally_long(self, left: Block, right: Block) -> Block:
        end = object()
        for element in left:
            if (other := next(right, end)) is end:
                raise self._unequal("right")
            yield element, other
        self._check_ended(right)

    def _until_pause(self, sides: list[Block]) -> Block:
        begun = self._begun
        end = object()
        while (element := next(sides[len(begun)], end)) is not end:
            if element is PAUSE:
                return
            begun.append(element)
            if len(begun) == len(sides):
                whole = tuple(begun)
                begun.clear()
                yield whole
        self._has_ended = True
        if self._symbol and begun:
            raise self._unequal("right")
        if self._symbol:
            self._check_ended(sides[1])

    def _check_ended(self, right: Block) -> None:
        if any(element is not PAUSE for element in right):
            raise self._unequal("left")

    def _unequal(self, shorter: str) -> DataError:
        return DataError(
            f"The datasets on each side of {self._symbol} have unequal lengths: the {shorter} one "
            "ended first. To stop at the shorter, use zip and map."
        )

    def save(self) -> Any:
        sides = [side.save() for side in self._passes]
        if not self._begun:
            return sides
        return {"sides": sides, "begun": self._context.snapshot(self._begun)}

    def locate(self) -> Origin | None:
        return next(filter(None, (side.locate() for side in self._passes)), None)

    def fraction(self) -> float | None:
        return max(filter(None, (side.fraction() for side in self._passes)), default=None)
