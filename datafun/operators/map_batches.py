"""`map_batches`: a function of many elements at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from types import CoroutineType
from typing import Any

from datafun.concurrency.concurrent.options import Calls
from datafun.concurrency.concurrent.workers import FunctionWorker, error_of
from datafun.concurrency.held_failures import restore_held, save_held
from datafun.concurrency.read_ahead import (
    Failed,
    Finished,
    Inputs,
    Outputs,
    Pending,
    Raised,
    ReadAhead,
)
from datafun.concurrency.worker import Pool, Ticket
from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.roles import HoldingFailures, OnBatches
from datafun.engine.steps import Block
from datafun.engine.tables import Table
from datafun.engine.traits import CALLS_SERIALLY, Traits, Urgency
from datafun.errors import RunError
from datafun.formats.batch_kinds import as_kind, result_rows, settled_result
from datafun.operators.function_node import FunctionNode
from datafun.operators.gathering import Gatherer, InputBatch, InputSlice
from datafun.values.coroutines import is_async, refuse
from datafun.values.origins import Locate, Place
from datafun.values.snapshots import snapshot

_BATCHES_PER_WORKER = 2


@dataclass(frozen=True)
class _OnBatch:
    func: Callable[[Any], Any]
    kind: str
    #: A failed call is made again, so what it has changed in its rows must not last.
    copies: bool

    def _argument(self, batch: Any) -> Any:
        return as_kind(self.kind, snapshot(batch) if self.copies else batch)

    def __call__(self, batch: Any) -> Any:
        if type(result := self.func(self._argument(batch))) is CoroutineType:
            refuse(result)
        return settled_result(result, len(batch))


class _AsyncOnBatch(_OnBatch):
    async def __call__(self, batch: Any) -> Any:
        made = self.func(self._argument(batch))
        if hasattr(made, "__anext__"):
            return [snapshot(row) async for row in made]
        return settled_result(await made, len(batch))


class _Serial(Pool):
    width = 1

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self._worker = FunctionWorker(f, packs_errors=False)

    def submit(self, inputs: list[Any]) -> Ticket:
        done: Future[Any] = Future()
        done.set_result(self._worker(inputs))
        return done

    def close(self) -> None:
        pass


class _Call(Pending):
    def __init__(self, batch: InputBatch, pool: Pool, context: StepContext, travels: bool) -> None:
        data = batch.data(travels)
        super().__init__(Inputs([data]), pool.submit([data]))
        self._batch, self._pool, self._context, self._travels = batch, pool, context, travels

    def unpack(self, result: Any) -> list[Finished]:
        [(packed, made)] = result
        batch, context = self._batch, self._context
        try:
            if packed is None:
                return [self._outputs(made)]
            error = error_of(packed)
        except Exception as unfit:  # a table that Python's values cannot hold
            error = unfit
        if context.must_raise(error):
            return [Raised(self._blamed(error), Inputs(batch.rows(), batch.origins()))]
        if len(batch) == 1:
            rows, origins = batch.rows(), batch.origins()
            return [Failed(context.failure(error, rows[0], origins[0]), Inputs(rows, origins))]
        alone = [_Call(each, self._pool, context, self._travels) for each in batch.singles()]
        return [part for call in alone for part in call.wait()]

    def _outputs(self, made: Any) -> Outputs:
        if not self._context.demand.takes_tables:
            return Outputs(result_rows(made))
        if type(made) is list:
            return Outputs([made])
        batches = made.to_batches() if hasattr(made, "to_batches") else [made]
        return Outputs([Table(batch, has_declared_types=True) for batch in batches])

    def _blamed(self, error: Exception) -> Exception:
        origin, context = self._batch.origin, self._context
        place = f" that begins at {Place(*origin)}" if origin else ""
        where = f" ({context.step.detail}), on a batch of {len(self._batch):,}{place}"
        try:
            context.annotate(error, f"{where}. With on_error=, each would be tried alone")
        except RunError as in_its_place:
            return in_its_place
        return error


@dataclass
class _UnderWay:
    gatherer: Gatherer
    queue: ReadAhead
    call: Callable[[InputBatch], _Call]


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(FunctionNode, OnBatches, HoldingFailures):
    kind = "MapBatches"
    f: Callable[[Any], Any]
    calls: Calls
    size: int
    format: str

    @cached_property
    def traits(self) -> Traits:
        calls = self.calls
        return replace(
            CALLS_SERIALLY,
            calls_serially=not self._is_concurrent,
            stays_in_caller=calls.stays_in_caller,
            why_not_resumable=calls.why_not_resumable,
            buffers=True,
            delays=True,
            holds_records=True,
            urgency=Urgency.RESULTS if self._is_concurrent else Urgency.NONE,
        )

    @property
    def takes_tables(self) -> bool:
        return self.format == "arrow"

    @property
    def _is_concurrent(self) -> bool:
        return self.calls.is_concurrent or is_async(self.f)

    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "format": self.format}

    @cached_property
    def _on_batch(self) -> _OnBatch:
        may_call_again = self.on_error != "raise" or self.calls.retries > 0
        copies = may_call_again and self.format in ("rows", "columns")
        return (_AsyncOnBatch if is_async(self.f) else _OnBatch)(self.f, self.format, copies)

    def _open_pool(self, context: StepContext, is_idle: Callable[[], bool]) -> Pool:
        from datafun.concurrency.concurrent.pools import Lease

        if not self._is_concurrent:
            return _Serial(self.calls.guarded(self._on_batch))
        lease = Lease(context.step, self._on_batch, self.calls, context.label)
        context.resources.callback(lambda: lease.end(is_idle()))
        return lease.pool

    def start(self, context: StepContext, saved: Any) -> _UnderWay:
        saved = saved or {"gathered": [], "held": []}
        pool = self._open_pool(context, is_idle=lambda: not queue)

        def call(batch: InputBatch) -> _Call:
            return _Call(batch, pool, context, travels=self.calls.is_elsewhere)

        def call_again(inputs: Inputs) -> _Call:
            return call(InputBatch([InputSlice.of_rows(inputs.values, list(inputs.origins or ()))]))

        most = pool.width * _BATCHES_PER_WORKER if self._is_concurrent else 1
        queue: ReadAhead = ReadAhead(
            context.scope.report, most, pool.width, call_again, self.calls.ordered
        )
        context.show_outputs(lambda: queue.is_ready)
        restore_held(queue, saved["held"], context.scope)
        gatherer = Gatherer(self.size, saved["gathered"], locates_each=self.on_error != "raise")
        return _UnderWay(gatherer, queue, call)

    def hold(self, failure: Failure, state: _UnderWay, context: StepContext) -> None:
        state.queue.hold(failure)

    def locator(self, state: _UnderWay, before: Locate) -> Locate:
        return state.queue.locate

    def process(self, elements: Block, state: _UnderWay, context: StepContext) -> Block:
        if offer := context.take_offer():  # now, so that no checkpoint misses it
            state.gatherer.add_table(offer)
        return chain.from_iterable(self._blocks(elements, state, context))

    def _blocks(self, elements: Block, state: _UnderWay, context: StepContext) -> Iterator[Block]:
        gatherer, queue = state.gatherer, state.queue
        while True:
            while queue.is_full or queue.is_ready:
                yield from queue.deliver()
            try:
                if not gatherer.is_full:
                    gatherer.fill(elements, context.locate)
            except Exception as error:
                queue.put(Raised(error))
                yield from queue.deliver_all()
            if not gatherer.is_full:
                return
            queue.put_call(state.call(gatherer.take()))

    def finish(self, state: _UnderWay, context: StepContext) -> Block:
        while state.gatherer.count:
            state.queue.put_call(state.call(state.gatherer.take()))
        for block in state.queue.deliver_all():
            yield from block

    def save(self, state: _UnderWay, context: StepContext) -> Any:
        return {"gathered": state.gatherer.save(), "held": save_held(state.queue, context.scope)}
