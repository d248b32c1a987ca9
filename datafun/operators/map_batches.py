"""`map_batches`: a function of many elements at once."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from types import CoroutineType
from typing import Any, Self

from datafun.concurrency.call_options import CallOptions, Calls
from datafun.concurrency.read_ahead import (
    Failed,
    Finished,
    Inputs,
    Outputs,
    Pending,
    Raised,
    ReadAhead,
    restore_held,
    save_held,
    saved_origins,
)
from datafun.concurrency.workers import FunctionWorker, FutureLike, Pool, error_of
from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.roles import HoldingFailures, OnBatches
from datafun.engine.steps import Block
from datafun.engine.tables import ArrowTable, BlockTable
from datafun.engine.traits import CALLS_SERIALLY, Traits, Urgency
from datafun.errors import DataError, RunError
from datafun.formats.batch_kinds import KINDS, arrow_of, as_kind, result_rows, settled_result
from datafun.operators.map import FunctionNode
from datafun.values import arguments
from datafun.values.coroutines import is_async, refuse
from datafun.values.origins import Locate, Origin, Place
from datafun.values.snapshots import snapshot


@dataclass
class _InputSlice:
    """Some neighbouring inputs of `map_batches`, with a way to find their origins."""

    #: A list, or an Arrow record batch.
    data: Any
    origin_of: Callable[[int], Origin | None]
    #: The number by which `origin_of` knows the first input.
    first: int = 0

    @classmethod
    def of_rows(cls, rows: list[Any], origins: Sequence[Origin | None]) -> Self:
        return cls(rows, partial(_listed, origins))

    def origins(self) -> list[Origin | None]:
        return [self.origin_of(self.first + at) for at in range(len(self.data))]

    def between(self, begin: int, end: int | None = None) -> "_InputSlice":
        return _InputSlice(self.data[begin:end], self.origin_of, self.first + begin)


def _listed(origins: Sequence[Origin | None], at: int) -> Origin | None:
    return origins[at] if at < len(origins) else None


@dataclass
class _InputBatch:
    parts: list[_InputSlice]

    def __len__(self) -> int:
        return sum(len(part.data) for part in self.parts)

    @property
    def origin(self) -> Origin | None:
        """The origin of the batch's first element."""
        return self.parts[0].origin_of(self.parts[0].first)

    def origins(self) -> list[Origin | None]:
        return [origin for part in self.parts for origin in part.origins()]

    def rows(self) -> list[Any]:
        return list(chain.from_iterable(result_rows(each.data) for each in self.parts))

    def singles(self) -> list["_InputBatch"]:
        return [
            _InputBatch([part.between(at, at + 1)])
            for part in self.parts
            for at in range(len(part.data))
        ]

    def data(self, must_travel: bool) -> Any:
        """Give a table if some of the batch came as one and the rest fits it, or else a list."""
        if all(type(part.data) is list for part in self.parts):
            return self.rows()
        import pyarrow

        try:
            tables = [_table(part.data, must_travel) for part in self.parts]
            if all(table.schema == tables[0].schema for table in tables[1:]):
                return pyarrow.concat_tables(tables) if len(tables) > 1 else tables[0]
        except (DataError, TypeError):  # raised again in the call, where `on_error` applies
            pass
        return self.rows()


def _table(data: Any, must_travel: bool) -> Any:
    import pyarrow

    if type(data) is list:
        return arrow_of(data)
    if must_travel:  # pickled as it is, a slice would take along all that it was cut from
        data = _from_bytes(_as_bytes(data))
    return pyarrow.Table.from_batches([data])


def _as_bytes(batch: Any) -> bytes:
    from pyarrow import BufferOutputStream, ipc

    stream = BufferOutputStream()
    with ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(stream.getvalue())


def _from_bytes(data: bytes) -> Any:
    from pyarrow import ipc

    return ipc.open_stream(data).read_next_batch()


class _Gatherer:
    def __init__(self, size: int, saved: Sequence[Any], locates_each: bool) -> None:
        self._size = size
        self._locates_each = locates_each
        self._held: deque[_InputSlice] = deque(
            _InputSlice.of_rows(data if type(data) is list else _from_bytes(data), origins)
            for data, origins in saved
        )
        self.count = sum(len(part.data) for part in self._held)

    @property
    def is_full(self) -> bool:
        return self.count >= self._size

    def add_table(self, block_table: BlockTable) -> None:
        self._add(_InputSlice(block_table.table.batch, block_table.origin_of))

    def fill(self, elements: Block, locate: Locate) -> None:
        """Take elements until a batch is full, or they end."""
        rows: list[Any] = []
        origins = []
        taken = islice(elements, self._size - self.count)
        located = taken if self._locates_each else islice(taken, 1)
        try:
            for element in located:
                rows.append(element)
                origins.append(locate())
            rows += taken
        finally:
            self._add(_InputSlice.of_rows(rows, origins))

    def _add(self, part: _InputSlice) -> None:
        if len(part.data):
            self._held.append(part)
            self.count += len(part.data)

    def take(self) -> _InputBatch:
        """Take out a full batch, or else all that is held."""
        parts = []
        room = min(self._size, self.count)
        self.count -= room
        while room:
            part = self._held.popleft()
            if len(part.data) > room:
                self._held.appendleft(part.between(room))
                part = part.between(0, room)
            parts.append(part)
            room -= len(part.data)
        return _InputBatch(parts)

    def save(self) -> list[Any]:
        return [
            (
                each.data if type(each.data) is list else _as_bytes(each.data),
                saved_origins(each.origins()),
            )
            for each in self._held
        ]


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


class _SerialPool(Pool):
    width = 1

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self._worker = FunctionWorker(f, packs_errors=False)

    def submit(self, inputs: list[Any]) -> FutureLike:
        done: Future[Any] = Future()
        done.set_result(self._worker(inputs))
        return done

    def close(self) -> None:
        pass


class _BatchCall(Pending):
    def __init__(self, batch: _InputBatch, pool: Pool, context: StepContext, travels: bool) -> None:
        data = batch.data(travels)
        super().__init__(Inputs([data]), pool.submit([data]))
        self._batch = batch
        self._pool = pool
        self._context = context
        self._travels = travels

    def unpack(self, result: Any) -> list[Finished]:
        [(packed, made)] = result
        batch = self._batch
        context = self._context
        try:
            if packed is None:
                return [self._outputs(made)]
            error = error_of(packed)
        except Exception as unfit:  # a table that Python's values cannot hold
            error = unfit
        if context.must_raise(error):
            return [Raised(self._blamed(error), Inputs(batch.rows(), batch.origins()))]
        if len(batch) == 1:
            rows = batch.rows()
            origins = batch.origins()
            return [Failed(context.failure(error, rows[0], origins[0]), Inputs(rows, origins))]
        alone = [_BatchCall(each, self._pool, context, self._travels) for each in batch.singles()]
        return [part for call in alone for part in call.wait()]

    def _outputs(self, made: Any) -> Outputs:
        if not self._context.demand.takes_tables:
            return Outputs(result_rows(made))
        if type(made) is list:
            return Outputs([made])
        batches = made.to_batches() if hasattr(made, "to_batches") else [made]
        return Outputs([ArrowTable(batch, has_declared_types=True) for batch in batches])

    def _blamed(self, error: Exception) -> Exception:
        origin = self._batch.origin
        context = self._context
        place = f" that begins at {Place(*origin)}" if origin else ""
        where = f" ({context.step.detail}), on a batch of {len(self._batch):,}{place}"
        try:
            context.annotate(error, f"{where}. With on_error=, each would be tried alone")
        except RunError as in_its_place:
            return in_its_place
        return error


@dataclass
class _UnderWay:
    gatherer: _Gatherer
    queue: ReadAhead
    call: Callable[[_InputBatch], _BatchCall]


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(FunctionNode, OnBatches, HoldingFailures):
    kind = "MapBatches"
    f: Callable[[Any], Any]
    calls: Calls
    size: int
    format: str

    @classmethod
    def checked(
        cls, f: Callable[[Any], Any], size: int, format: str, name: str, options: CallOptions
    ) -> Self:
        return cls(
            f=f,
            calls=Calls.checked(f, options),
            size=arguments.integer("size", size, 1),
            format=arguments.one_of("format", format, KINDS),
            on_error=options.get("on_error", "raise"),
            name=name,
        )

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
        copies = may_call_again and self.format != "arrow"
        wrapper = _AsyncOnBatch if is_async(self.f) else _OnBatch
        return wrapper(self.f, self.format, copies)

    def _open_pool(self, context: StepContext, is_idle: Callable[[], bool]) -> Pool:
        from datafun.concurrency.pools import StepPool

        if not self._is_concurrent:
            return _SerialPool(self.calls.guarded(self._on_batch))
        step_pool = StepPool(context.step, self._on_batch, self.calls, context.label)
        context.resources.callback(lambda: step_pool.end(is_idle()))
        return step_pool.pool

    def start(self, context: StepContext, saved: Any) -> _UnderWay:
        saved = saved or {"gathered": [], "held": []}
        pool = self._open_pool(context, is_idle=lambda: not queue)

        def call(batch: _InputBatch) -> _BatchCall:
            return _BatchCall(batch, pool, context, travels=self.calls.is_elsewhere)

        def call_again(inputs: Inputs) -> _BatchCall:
            return call(
                _InputBatch([_InputSlice.of_rows(inputs.values, list(inputs.origins or ()))])
            )

        most = pool.width * _BATCHES_PER_WORKER if self._is_concurrent else 1
        queue: ReadAhead = ReadAhead(
            context.scope.report, most, pool.width, call_again, self.calls.ordered
        )
        context.show_outputs(lambda: queue.is_ready)
        restore_held(queue, saved["held"], context.scope)
        gatherer = _Gatherer(self.size, saved["gathered"], locates_each=self.on_error != "raise")
        return _UnderWay(gatherer, queue, call)

    def hold(self, failure: Failure, state: _UnderWay, context: StepContext) -> None:
        state.queue.hold(failure)

    def locator(self, state: _UnderWay, before: Locate) -> Locate:
        return state.queue.locate

    def process(self, elements: Block, state: _UnderWay, context: StepContext) -> Block:
        if block_table := context.take_table():  # now, so that no checkpoint misses it
            state.gatherer.add_table(block_table)
        return chain.from_iterable(self._blocks(elements, state, context))

    def _blocks(self, elements: Block, state: _UnderWay, context: StepContext) -> Iterator[Block]:
        gatherer = state.gatherer
        queue = state.queue
        while True:
            while queue.is_full or queue.is_ready:
                yield from queue.deliver()
            try:
                if not gatherer.is_full:
                    gatherer.fill(elements, context.locate)
            except Exception as error:
                if gatherer.count and context.may_end_short(error):
                    queue.put_call(state.call(gatherer.take()))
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
