"""One pass of `parallel`: tasks go out, and their results come back in order."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.demand import WorkerCut
from datafun.engine.failures import Failure
from datafun.engine.partitions import PartitionedSource
from datafun.engine.steps import Block, Cursor
from datafun.runtime.parallel.feeds import ElementFeed, Order, PartitionFeed
from datafun.runtime.parallel.task import Assignment, Portion, Result, without_handler
from datafun.serialize.exceptions import unpack_error
from datafun.util.counting import Counted
from datafun.workers.process_calls import Remote, shipped, width_of

if TYPE_CHECKING:
    pass

_TASKS_PER_WORKER = 3
#: With a reducer, tasks grow by a fixed rule, so that sums of floats are the same on each pass.
_LARGEST_FIXED_TASK = 8192


class ParallelCursor(Cursor):
    """Its position is its feed's at a task, and the outputs and failures given since."""

    _outputs_to_skip: int
    _failures_to_skip: int

    def __init__(
        self, cut: WorkerCut, workers: int | None, executor: Any, context: StepContext, saved: Any
    ) -> None:
        self._step, self._context = context.step, context
        self._workers, self._executor, self._reducer = workers, executor, context.demand.reducer
        position, self._outputs_to_skip, self._failures_to_skip = saved or (None, 0, 0)
        self._nodes, source = cut.in_workers, self._step.inputs[0].source
        self._feed: ElementFeed | PartitionFeed
        if cut.in_caller:
            self._feed = ElementFeed(cut.in_caller, context, position)
        else:
            assert isinstance(source, PartitionedSource)
            own = replace(context, step=source)
            self._feed = PartitionFeed(source, own, position, self._sends)
        self._pending: deque[Order] = deque()
        self._outputs, self._failures_given = Counted[Any](()), 0
        self._error: Exception | None = None
        self._orders_sent = 0
        self._fraction: float | None = None

    def _sends(self, partition: Any, among: int) -> bool:
        source, reducer = self._step.inputs[0].source, self._reducer
        assert isinstance(source, PartitionedSource)
        if not source.traits.portable:
            return False
        # A lone partition would keep one worker busy and leave the others idle.
        worthwhile = among > 1 and (reducer is not None or source.is_bounded(partition))
        return worthwhile or bool(reducer and reducer.needs_whole_partitions)

    def _assignment(self) -> tuple[bytes, list[str]]:
        scope, source, reducer = (
            self._context.scope,
            self._step.inputs[0].source,
            self._reducer,
        )
        sent = isinstance(self._feed, PartitionFeed) and source.traits.portable
        whole = without_handler(source) if sent else None
        portion = Portion(whole=whole, name=source.name, on_error=source.on_error)
        steps = [source, *self._nodes]
        labels = [scope.labels[step] for step in steps]
        if reducer:
            labels.append(scope.labels.get(reducer, reducer.name))
        nodes = tuple(map(without_handler, self._nodes))
        assignment = Assignment(
            without_handler(portion), nodes, reducer, tuple(labels), scope.epoch
        )
        try:
            return shipped(assignment, "A step"), labels
        except Exception:
            for step, label in zip([whole, *nodes, reducer], labels, strict=False):
                shipped(step, f"Step {label!r}" + (f" ({step.detail})" if step else ""))
            raise

    def _size(self) -> int:
        if self._reducer:
            return min(1 + self._orders_sent**2 // 64, _LARGEST_FIXED_TASK)
        return self._remote.chunk

    def blocks(self) -> Iterator[Block]:
        pending = self._pending
        function, self._labels = self._assignment()
        width = width_of(self._workers, self._executor)
        self._remote = Remote(function, width, self._executor, self._context.label)
        with closing(self._remote):
            orders: Iterator[Order] | None = self._feed.orders(self._size)
            while orders or pending:
                is_full = len(pending) >= width * _TASKS_PER_WORKER
                if pending and (
                    not orders
                    or is_full
                    or (len(pending) > width and pending[0].task.future.done())
                ):
                    yield from self._deliver(pending[0])
                    pending.popleft()
                elif orders and not self._send(orders):
                    orders = None
        if self._error:
            raise self._error

    def _send(self, orders: Iterator[Order]) -> bool:
        try:
            order = next(orders, None)
        except Exception as error:  # raised after what came before it has been delivered
            self._error, order = error, None
        if order:
            order.task = self._remote.submit(order.work, order.items)
            order.fraction = self._feed.fraction()
            self._pending.append(order)
            self._orders_sent += 1
        return order is not None

    def _deliver(self, order: Order) -> Iterator[Block]:
        context, self._fraction = self._context, order.fraction
        failures, order.failures = order.failures, []
        for failure in failures:
            context.scope.report(failure)
        result: Result = self._remote.result(order.task)
        for message in result.warnings:
            context.warn_once(message)
        self._outputs = Counted(result.outputs)
        self._outputs.skip(self._outputs_to_skip)
        self._outputs_to_skip -= self._outputs.count
        yield self._with_failures(result) if result.failures else self._outputs.iterator
        if result.error:
            raise unpack_error(result.error)
        self._outputs, self._failures_given = Counted(()), 0

    def _with_failures(self, result: Result) -> Block:
        self._failures_given = min(self._failures_to_skip, len(result.failures))
        self._failures_to_skip -= self._failures_given
        for after, packed in result.failures[self._failures_given :]:
            for _ in range(after - self._outputs.count):
                yield next(self._outputs.iterator)
            self._failures_given += 1
            error, label = unpack_error(packed["error"]), self._labels[packed["step"]]
            self._context.scope.report(Failure(**{**packed, "error": error, "step": label}))
        yield from self._outputs.iterator

    def save(self) -> Any:
        if self._error and isinstance(self._feed, ElementFeed):
            raise self._error
        outputs = self._outputs.count + self._outputs_to_skip
        failures = self._failures_given + self._failures_to_skip
        return self._feed.resuming_at(self._pending), outputs, failures

    def fraction(self) -> float | None:
        return self._fraction
