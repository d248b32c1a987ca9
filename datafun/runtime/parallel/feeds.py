"""Where the tasks of `parallel` come from. Each feed also knows how to resume at one of them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from time import monotonic
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.held_failures import pack_failure, unpack_failure
from datafun.engine.partitions import OpenBatch, PartitionCursor, PartitionedSource, RawBatch
from datafun.engine.passes import Pass
from datafun.engine.plan import Plan
from datafun.runtime.parallel.task import Work

#: A slow source's elements are not held back for longer than this to fill a task.
_GATHER_SECONDS = 0.05


@dataclass
class Order:
    """A task. It may be no more than failures that the caller's own steps had."""

    work: Work
    position: Any = None
    items: int = 0
    failures: list[Failure] = field(default_factory=list)
    task: Any = None
    #: How much of the source came before it.
    fraction: float | None = None


class PartitionFeed(PartitionCursor):
    """Gives partitions that workers read, and reads the others itself, leaving them undecoded."""

    def __init__(
        self,
        source: PartitionedSource[Any],
        context: StepContext,
        saved: Any,
        sends: Callable[[Any, int], bool],
    ) -> None:
        super().__init__(source, context, saved)
        self._sends = sends

    def _list(self) -> Sequence[Any]:
        return self._source.list_pieces(self._context)

    def _read(self, partition: Any) -> Iterator[Any]:
        if self._sends(partition, len(self._partitions)):
            yield Order(Work(partition, self._index), (self._index, None, 0))
        else:
            yield from self._batches(partition)

    def orders(self, size: Callable[[], int]) -> Iterator[Order]:
        order, deadline = Order(Work()), 0.0
        self._context.resources.callback((found := self.blocks()).close)
        try:
            for each in found:
                if isinstance(each, Order):
                    yield from [order, each] if order.items else [each]
                    order = Order(Work())
                    continue
                assert isinstance(each, OpenBatch)
                while True:
                    if not order.items:
                        order.position, deadline = self.save(), monotonic() + _GATHER_SECONDS
                    if not self._add(each, order, max(size() - order.items, 1), deadline):
                        break
                    if order.items >= size() or monotonic() > deadline:
                        yield order
                        order = Order(Work())
        except Exception:
            yield order  # what was read before the error is still delivered
            raise
        if order.items:
            yield order

    @staticmethod
    def _add(opened: OpenBatch, order: Order, most: int, deadline: float) -> bool:
        first, batch = opened.items.count, opened.batch
        items: list[Any] = []
        try:
            while not items or (len(items) < most and monotonic() < deadline):
                before = len(items)
                items += islice(opened.items.iterator, min(most - before, before or 1))
                if len(items) == before:
                    break
        finally:
            if items:
                lines = batch.lines and (batch.lines[first:] if first else batch.lines)
                order.work.batches.append(
                    replace(batch, items=items, lines=lines, start=None, after=None)
                )
                order.items += len(items)
        return bool(items)

    def resuming_at(self, pending: Sequence[Order]) -> Any:
        return pending[0].position if pending else self.save()


class ElementFeed:
    """Runs a plan in the caller, and hands out its elements."""

    def __init__(self, plan: Plan, context: StepContext, saved: Any) -> None:
        self._context = context
        inner, held = saved or (None, [])
        self._waiting = deque(
            self._order([unpack_failure(each, context.scope) for each in failures], elements)
            for failures, elements in held
        )
        self._gathered: list[Any] = []
        self._failures: list[Failure] = []
        scope = replace(context.scope, report=self._note)
        self._pass = context.resources.enter_context(
            Pass(plan, scope, inner, context.demand.of_input())
        )
        self.fraction = self._pass.fraction

    @staticmethod
    def _order(failures: list[Failure], elements: list[Any]) -> Order:
        return Order(Work(batches=[RawBatch(elements)]), None, len(elements), failures)

    def _note(self, failure: Failure) -> None:
        if self._gathered:
            self._cut()
        self._failures.append(failure)

    def _cut(self) -> None:
        self._waiting.append(self._order(self._failures, self._gathered))
        self._failures, self._gathered = [], []

    def _handed_out(self) -> Iterator[Order]:
        while self._waiting:
            yield self._waiting.popleft()

    def orders(self, size: Callable[[], int]) -> Iterator[Order]:
        yield from self._handed_out()
        most, deadline = size(), monotonic() + _GATHER_SECONDS
        try:
            for element in self._pass.elements():
                self._gathered.append(element)
                if len(self._gathered) >= most or self._waiting or monotonic() > deadline:
                    self._cut()
                    yield from self._handed_out()
                    most, deadline = size(), monotonic() + _GATHER_SECONDS
        except Exception:
            self._cut()
            yield from self._handed_out()
            raise
        self._cut()
        yield from self._handed_out()

    def resuming_at(self, pending: Sequence[Order]) -> Any:
        scope = self._context.scope
        held = [
            ([pack_failure(each, scope) for each in order.failures], order.work.batches[0].items)
            for order in (*pending, *self._waiting)
        ]
        return self._pass.save(), self._context.snapshot(held)
