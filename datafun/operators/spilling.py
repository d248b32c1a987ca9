"""What the steps that may outgrow memory share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import TypeVar

from datafun.concurrency.read_ahead import MOST_FAILURES, Outputs, Raised, ReadAhead
from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.roles import HoldingFailures, Replayable
from datafun.engine.steps import Block
from datafun.operators.spill.external_sort import Spill
from datafun.values.origins import Locate, Origin, Trail

T = TypeVar("T")
_TRAIL_LENGTH = 8192
USE_TYPES = 'Convert it when loading, as in types={"amount": float}, or with map.'


@dataclass(frozen=True, eq=False, kw_only=True)
class Spilling(Replayable):
    memory: int

    def spill(self, context: StepContext) -> Spill:
        return Spill(self.memory, context.resources)


class WaitingInput:
    """The input that a streaming step takes once it has spilled, before it gives any output.

    The failures among that input, and an error that ends it, wait too. They come in their turn
    among the outputs, as they would have if the step had stayed in memory.
    """

    def __init__(self, spill: Spill, context: StepContext) -> None:
        self._context = context
        #: Its outputs are the numbers of the inputs.
        self._queue = ReadAhead(context.scope.report, most=1)
        self._taken = self._queued = self._failures = 0
        self._trail = Trail()
        self._trails = spill.tape()
        self._origin: Origin | None = None
        self.has_failed = False

    def taking(self, elements: Block) -> Block:
        locates = self._context.demand.origins
        locate = self._context.locate
        try:
            for element in elements:
                self._taken += 1
                if locates:
                    self._note(locate())
                yield element
        except Exception as error:
            self._mark()
            self._queue.put(Raised(error))
            self.has_failed = True

    def _note(self, origin: Origin | None) -> None:
        self._trail.append(origin)
        if len(self._trail) == _TRAIL_LENGTH:
            self._trails.write([self._trail])
            self._trail = Trail()

    def _mark(self) -> None:
        if self._taken > self._queued:
            self._queue.put(Outputs(range(self._queued, self._taken)))
            self._queued = self._taken

    def hold(self, failure: Failure) -> None:
        self._failures += 1
        if self._failures < MOST_FAILURES:
            self._mark()
            self._queue.hold(failure)
            return
        if self._queue.failures:
            self._queue.report_held()
        self._context.scope.report(failure)

    def in_turn(self, items: Iterable[T]) -> Iterator[T]:
        """Yield an item for each waiting input, and report the failures between them."""
        self._mark()
        turns = chain.from_iterable(self._queue.deliver_all())
        origins = chain(chain.from_iterable(self._trails), self._trail, repeat(None))
        for _, self._origin, item in zip(turns, origins, items, strict=False):
            yield item

    def locate(self) -> Origin | None:
        return self._origin


class StreamingState:
    #: Set once the step has spilled.
    waiting: WaitingInput | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Streaming(Spilling, HoldingFailures):
    """A step that gives outputs as inputs come, until it spills."""

    def hold(self, failure: Failure, state: StreamingState, context: StepContext) -> None:
        if state.waiting:
            state.waiting.hold(failure)
        else:
            context.scope.report(failure)

    def done(self, state: StreamingState) -> bool:
        return state.waiting is not None and state.waiting.has_failed

    def locator(self, state: StreamingState, before: Locate) -> Locate:
        return lambda: state.waiting.locate() if state.waiting else before()
