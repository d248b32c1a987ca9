"""Passes one after another: `repeat`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from datafun.engine.context import Context
from datafun.engine.failures import Place
from datafun.engine.passes import Pass
from datafun.engine.plan import Block, Cursor, Source
from datafun.operators.base import Base, T
from datafun.support import arguments
from datafun.support.counting import Counted

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class RepeatDatasetSource(Source):
    times: int | None

    @property
    def detail(self) -> str:
        return "" if self.times is None else str(self.times)

    def open(self, context: Context, saved: Any) -> Cursor:
        return _RepeatCursor(self, context, saved)

    def length(self) -> int | None:
        once = self.inputs[0].length()
        return None if once is None or self.times is None else once * self.times


class _RepeatCursor(Cursor):
    _round: int

    def __init__(self, repeat: RepeatDatasetSource, context: Context, saved: Any) -> None:
        self._times, self._context = repeat.times, context
        self._round, inner = saved or (0, None)
        self._pass = self._open(inner) if inner else None
        context.resources.callback(lambda: self._pass.close() if self._pass else None)

    def _open(self, saved: Any = None) -> Pass:
        scope = self._context.scope
        # Rounds count 0, 1, 2..., and no two pairs of outer epoch and round meet.
        epoch = scope.epoch * (self._times or 2**32) + self._round
        return Pass(self._context.step.inputs[0], replace(scope, epoch=epoch), saved)

    def blocks(self) -> Iterator[Block]:
        while self._times is None or self._round < self._times:
            gave_any = self._pass is not None  # a restored round has
            self._pass = self._pass or self._open()
            for block in self._pass.blocks():
                if gave_any:
                    yield block
                else:
                    counted = Counted(block)
                    yield counted.iterator
                    gave_any = counted.count > 0
            self._round, self._pass = self._round + 1, None
            if not gave_any and self._times is None:
                return

    def save(self) -> Any:
        return self._round, self._pass.save() if self._pass else None

    def locate(self) -> Place | None:
        return self._pass.locate() if self._pass else None

    def fraction(self) -> float | None:
        current = self._pass
        within = current.fraction() if current else None
        return (self._round + (within or 0)) / self._times if self._times else None


class Sequencing(Base[T]):
    def repeat(self, times: int | None = None, name: str = "repeat") -> "Dataset[T]":
        """Pass over the dataset `times` times, or for ever. An empty dataset stays empty.

        >>> dfn.load([1, 2]).repeat().take(5)
        [1, 2, 1, 2, 1]
        """
        times = None if times is None else arguments.integer("times", times)
        return self._from(RepeatDatasetSource(inputs=(self._plan,), times=times, name=name))
