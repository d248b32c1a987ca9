"""`concat`: one pass after another, as one stream."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.passes import Pass
from datafun.engine.steps import Block, Cursor, Plan, Source
from datafun.engine.traits import Traits
from datafun.values.chunks import Counted
from datafun.values.origins import Origin


@dataclass(frozen=True, eq=False, kw_only=True)
class InSequence(Source):
    """A source that runs one pass after another."""

    #: An endless sequence ends after so many empty rounds in a row.
    most_empty_rounds: int = 1

    @property
    @abstractmethod
    def rounds(self) -> int | None: ...

    @abstractmethod
    def open_round(self, number: int, context: StepContext, saved: Any) -> Pass: ...

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _SequenceCursor(self, context, saved)


def total_length(plans: Iterable[Plan]) -> int | None:
    lengths = [plan.length() for plan in plans]
    return None if None in lengths else sum(filter(None, lengths))


class Concat(InSequence):
    kind = "ConcatDatasetSource"
    traits = Traits(passes_records=True, shardable=True)

    @classmethod
    def of(cls, first: Plan, others: Iterable[Plan], name: str) -> Self:
        # A concat that follows another takes over its inputs, so that a loop may add thousands.
        if isinstance(first.source, Concat) and first.source.name == name and not first.nodes:
            return cls(inputs=(*first.source.inputs, *others), name=name)
        return cls(inputs=(first, *others), name=name)

    @property
    def rounds(self) -> int:
        return len(self.inputs)

    def open_round(self, number: int, context: StepContext, saved: Any) -> Pass:
        return Pass(self.inputs[number], context.scope, saved, context.demand.of_input())

    def length(self) -> int | None:
        return total_length(self.inputs)


class _SequenceCursor(Cursor):
    _round: int

    def __init__(self, source: InSequence, context: StepContext, saved: Any) -> None:
        self._source = source
        self._context = context
        self._rounds = source.rounds
        self._round, inner = saved or (0, None)
        self._pass = source.open_round(self._round, self._context, inner) if inner else None
        context.resources.callback(lambda: self._pass.close() if self._pass else None)

    def blocks(self) -> Iterator[Block]:
        empty_rounds = 0
        while self._rounds is None or self._round < self._rounds:
            # Only an endless sequence looks for empty rounds, and a restored round was not empty.
            gave_any = self._pass is not None or self._rounds is not None
            if self._pass is None:
                self._pass = self._source.open_round(self._round, self._context, None)
            for block in self._pass.blocks():
                if gave_any:
                    yield block
                else:
                    counted = Counted(block)
                    yield counted.iterator
                    gave_any = counted.count > 0
            self._round += 1
            self._pass = None
            empty_rounds = 0 if gave_any else empty_rounds + 1
            if empty_rounds == self._source.most_empty_rounds:
                return

    def save(self) -> Any:
        return self._round, self._pass.save() if self._pass else None

    def locate(self) -> Origin | None:
        return self._pass.locate() if self._pass else None

    def recall(self) -> dict[str, Any] | None:
        return self._pass.recall() if self._pass else None

    def fraction(self) -> float | None:
        if not self._rounds:
            return None
        current = self._pass
        within = current.fraction() if current else None
        return (self._round + (within or 0)) / self._rounds
