"""`cache`: the one step whose memory outlives a run."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from threading import RLock
from typing import TYPE_CHECKING, Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.failures import Failure
from datafun.engine.fluent import Fluent, T
from datafun.engine.passes import Pass, run_scope
from datafun.engine.plan import Plan
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.errors import RunError
from datafun.util.counting import Counted
from datafun.util.origins import Origin

if TYPE_CHECKING:
    from datafun.dataset import Dataset


class _Fill:
    """One pass over the input, shared by all who read it while it lasts."""

    #: Of the run that is asking for an element, which hears of any failures before it.
    _reader: Scope

    def __init__(self, plan: Plan, reported: float) -> None:
        #: The failures among this many first elements were reported before a checkpoint.
        self.reported = reported
        self.elements: list[Any] = []
        self.complete = self.broken = False
        self.readers = 0
        self.upstream: Pass | None = None
        self._lock = RLock()
        self._rest = self._run(plan)

    def _run(self, plan: Plan) -> Generator[Any, None, None]:
        def report(failure: Failure) -> None:
            if len(self.elements) >= self.reported:
                step = next(step for step, label in scope.labels.items() if label == failure.step)
                self._reader.report(replace(failure, step=self._reader.labels[step]))

        with run_scope(plan) as scope, Pass(plan, replace(scope, report=report)) as self.upstream:
            yield from self.upstream.elements()

    def has(self, index: int, reader: Scope) -> bool:
        with self._lock:
            if index < len(self.elements):
                return True
            if self.broken:
                raise RunError("The pass that was filling this cache failed. Run it again.")
            self._reader = reader
            try:
                self.elements.append(next(self._rest))
            except StopIteration:
                self.complete, self.upstream = True, None
            except BaseException:
                self.broken = True
                raise
            return not self.complete

    def abandon(self) -> None:
        self._rest.close()


class _Store:
    def __init__(self, elements: list[Any] | None = None) -> None:
        self._lock = RLock()
        self._fill: _Fill | None = None
        self._elements = elements

    @property
    def filled(self) -> list[Any] | None:
        fill = self._fill
        return fill.elements if fill and fill.complete else self._elements

    @property
    def reported(self) -> float:
        fill = self._fill
        return (
            inf
            if self.filled is not None
            else max(len(fill.elements), fill.reported)
            if fill
            else 0
        )

    def join(self, plan: Plan, reported: float) -> _Fill:
        with self._lock:
            if self._fill is None or self._fill.broken:
                self._fill = _Fill(plan, reported)
            self._fill.readers += 1
            return self._fill

    def leave(self, fill: _Fill, plan: Plan) -> None:
        with self._lock:
            fill.readers -= 1
            if fill.readers or fill.complete or fill is not self._fill:
                return
            # A one-shot input cannot start again, so its pass waits for the next reader.
            if not any(step.traits.one_shot for step in plan.walk()):
                self._fill = None
                fill.abandon()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self.filled,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cache(Source):
    kind = "CacheDatasetSource"
    store: _Store = field(default_factory=_Store)

    @property
    def traits(self) -> Traits:
        if any(step.traits.is_random for step in self.inputs[0].walk()):
            why = "what it holds differs on each pass. Give sampling a seed."
            return Traits(keeps_input=True, why_not_resumable=why)
        return Traits(keeps_input=True)

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _CacheCursor(self.store, context, *saved or (0, 0))

    def length(self) -> int | None:
        filled = self.store.filled
        return self.inputs[0].length() if filled is None else len(filled)


class _CacheCursor(Cursor):
    def __init__(self, store: _Store, context: StepContext, skip: int, reported: float) -> None:
        self._store, self._skip, self._reported = store, skip, reported
        self._plan, self._scope = context.step.inputs[0], context.scope
        self._fill: _Fill | None = None
        self._sent: Counted[Any] | None = None

    def blocks(self) -> Iterator[Block]:
        filled = self._store.filled
        if filled is not None:
            yield self._counted(filled)
            return
        self._fill = self._store.join(self._plan, self._reported)
        try:
            yield self._counted(self._filling(self._fill))
        finally:
            self._store.leave(self._fill, self._plan)

    def _counted(self, elements: Any) -> Block:
        self._sent = Counted(elements)
        self._sent.skip(self._skip)
        return self._sent.iterator

    def _filling(self, fill: _Fill) -> Block:
        index = 0
        while fill.has(index, self._scope):
            yield fill.elements[index]
            index += 1

    @property
    def _count(self) -> int:
        return self._sent.count if self._sent else self._skip

    def save(self) -> Any:
        return self._count, max(self._store.reported, self._reported)

    def locate(self) -> Origin | None:
        fill = self._fill
        if fill and fill.upstream and self._count == len(fill.elements):
            return fill.upstream.locate()
        return None

    def fraction(self) -> float | None:
        if filled := self._store.filled:
            return self._count / len(filled)
        upstream = self._fill.upstream if self._fill else None
        return upstream.fraction() if upstream else None


class CacheMethods(Fluent[T]):
    def cache(self, name: str = "cache") -> "Dataset[T]":
        """Keep the elements in memory, for later passes and for every branch after this step.

        >>> once = dfn.load(iter([1, 2])).cache()
        >>> once.collect(), once.collect()
        ([1, 2], [1, 2])
        """
        return self._from(Cache(inputs=(self._plan,), name=name))
