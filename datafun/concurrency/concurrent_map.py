"""`map`, `filter` and `flat_map` with several calls under way at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from datafun.concurrency.call_options import Calls
from datafun.concurrency.read_ahead import (
    Failed,
    Finished,
    Inputs,
    Outputs,
    Pending,
    Raised,
    ReadAhead,
    outputs_between,
    restore_held,
    save_held,
)
from datafun.concurrency.workers import CallResult, FutureLike, Pool, error_of
from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.roles import HoldingFailures
from datafun.engine.steps import Block
from datafun.engine.traits import Traits, Urgency
from datafun.errors import RunError
from datafun.values.origins import Locate, Origin

#: A source gives this in place of an input that it lacks yet, so that results are not held back.
IDLE = object()
_END = object()
#: With fewer calls in waiting, one slow call would leave the other workers idle.
_CALLS_PER_THREAD = 16
_CHUNKS_PER_PROCESS = 4

#: Gives a step's outputs for an input and the function's result.
OutputsOf = Callable[[Any, Any], Iterable[Any]]


@dataclass
class _Quota:
    """Limits the calls of a step of whose outputs only the first few will be taken."""

    #: How many more outputs are needed.
    outputs: int
    #: How many calls beyond those may be made, in case some give nothing.
    spare: int
    under_way: int = 0

    @property
    def room(self) -> int:
        return max(self.outputs, 1) + self.spare - self.under_way

    def settle(self, calls: int, outputs: int) -> None:
        self.under_way -= calls
        self.outputs -= outputs
        self.spare += max(calls - outputs, 0)  # or a rare match would be sought a few at a time


class _ChunkOfCalls(Pending):
    """Some inputs that a worker calls the function on."""

    def __init__(
        self, inputs: Inputs, future: FutureLike, outputs_of: OutputsOf, context: StepContext
    ) -> None:
        super().__init__(inputs, future)
        self._outputs_of = outputs_of
        self._context = context
        self.quota: _Quota | None = None
        #: How many of its outputs a serial `flat_map` gave before a checkpoint.
        self.skip = 0

    def unpack(self, result: list[CallResult]) -> list[Finished]:
        inputs = self.inputs
        outputs_of = self._outputs_of
        values: list[Any] = []
        origins: list[Origin | None] = []
        parts: list[Finished] = [Outputs(values, origins)]
        for at, (error, made) in enumerate(result):
            element = inputs.values[at]
            origin = inputs.origins[at] if inputs.origins else None
            if error is None:
                for output in outputs_of(element, made):
                    values.append(output)
                    origins.append(origin)
            else:
                parts.append(self._failed(error_of(error), element, origin))
                values = []
                origins = []
                parts.append(Outputs(values, origins))
        if self.skip and isinstance(parts[0], Outputs):
            parts[0] = outputs_between(parts[0], self.skip)
        if self.quota:
            outputs = sum(len(part.values) for part in parts if isinstance(part, Outputs))
            self.quota.settle(len(result), outputs)
        return parts

    def _failed(self, error: Exception, element: Any, origin: Origin | None) -> Failed | Raised:
        context = self._context
        failure = context.failure(error, element, origin)
        place = (failure.path, failure.line, None) if failure.path else None
        call = Inputs([element], [place])
        if not context.must_raise(error):
            return Failed(failure, call)
        try:
            context.blame(error, element, origin)
        except RunError as in_its_place:
            error = in_its_place
        return Raised(error, call)


@dataclass
class _ConcurrentState:
    pool: Pool
    queue: ReadAhead
    quota: _Quota | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Concurrent(HoldingFailures):
    """Runs in place of a `map`, `filter` or `flat_map`, and shares their checkpoints."""

    kind = "Concurrent"
    traits = Traits(holds_records=True, delays=True, urgency=Urgency.RESULTS)
    f: Callable[[Any], Any]
    calls: Calls
    outputs_of: OutputsOf
    #: Each input gives one output, in order.
    is_one_to_one: bool = False

    def takes_at_most(self, most_taken: int | None) -> int | None:
        return most_taken if self.is_one_to_one else None

    def start(self, context: StepContext, saved: Any) -> _ConcurrentState:
        from datafun.concurrency.pools import LocalPool, StepPool

        step_pool = StepPool(context.step, self.f, self.calls, context.label)
        pool = step_pool.pool
        quota = None
        if context.demand.most_taken is not None:
            spare = 0 if self.is_one_to_one else pool.width - 1
            quota = _Quota(context.demand.most_taken, spare)

        def submit(inputs: Inputs) -> _ChunkOfCalls:
            chunk = _ChunkOfCalls(inputs, pool.submit(inputs.values), self.outputs_of, context)
            if quota:
                chunk.quota = quota
                quota.under_way += len(inputs.values)
            return chunk

        per_worker = _CALLS_PER_THREAD if isinstance(pool, LocalPool) else _CHUNKS_PER_PROCESS
        queue = ReadAhead(
            context.scope.report,
            most=pool.width * per_worker,
            least=pool.width,
            submit=submit,
            ordered=self.calls.ordered,
        )
        context.resources.callback(lambda: step_pool.end(is_idle=not queue))
        context.show_outputs(lambda: queue.is_ready)
        match saved:
            case {"held": held}:
                restore_held(queue, held, context.scope)
            # A serial flat_map's states are taken up too.
            case {"rest": rest}:
                queue.put(Outputs(rest))
            case {"element": element, "sent": sent}:
                begun = submit(Inputs([element]))
                begun.skip = sent
                queue.put(begun)
        return _ConcurrentState(pool, queue, quota)

    def hold(self, failure: Failure, state: _ConcurrentState, context: StepContext) -> None:
        state.queue.hold(failure)

    def locator(self, state: _ConcurrentState, before: Locate) -> Locate:
        return state.queue.locate

    def process(self, elements: Block, state: _ConcurrentState, context: StepContext) -> Block:
        pool, queue, quota = state.pool, state.queue, state.quota
        locate = context.locate
        is_empty = True
        while True:
            while queue.is_full or queue.is_ready or (quota and queue and quota.room <= 0):
                for block in queue.deliver():
                    yield from block
            try:
                element = next(elements, _END)
            except Exception as error:
                queue.send()
                queue.put(Raised(error))
                break
            if element is _END:
                if is_empty:  # the source is idle
                    queue.send()
                return
            is_empty = False
            if element is IDLE:
                queue.send()
                continue
            queue.gather(element, locate())
            size = min(pool.chunk_size, quota.room) if quota else pool.chunk_size
            if len(queue.gathered) >= size or queue.chunks < pool.width:
                queue.send()
        yield from self.finish(state, context)

    def finish(self, state: _ConcurrentState, context: StepContext) -> Block:
        for block in state.queue.deliver_all():
            yield from block

    def save(self, state: _ConcurrentState, context: StepContext) -> Any:
        held = save_held(state.queue, context.scope)
        return {"held": held} if held else None
