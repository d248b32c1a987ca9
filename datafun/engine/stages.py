"""Stages: physical steps at work in one pass. Each answers a message with a message."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from time import monotonic
from typing import Any, NoReturn, TypeAlias

from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import Scope, StepContext, nowhere
from datafun.engine.counters import ElementCounter, StepCounter
from datafun.engine.failures import CachedFailure, Failure
from datafun.engine.fusion import Fused
from datafun.engine.messages import EndOfStream, Message, PullStream, StartOfStream, Stream
from datafun.engine.planner.physical import PhysicalStep
from datafun.engine.roles import HoldingFailures, Replayable
from datafun.engine.steps import Block, Cursor, Node, Source
from datafun.values.changes import ReuseGuard
from datafun.values.chunks import ChunkSize, Counted
from datafun.values.origins import Locate

#: This stands in place of an element, where a block has ended.
PAUSE = object()
#: A block that pauses is cut after about this time, or this many elements.
PAUSE_SECONDS = 0.05
_MOST_ELEMENTS = 4096
#: The saved form of a replayable node that has not begun.
_AT_START: dict[str, Any] = {
    "recomputed": False,
    "sent": 0,
    "failures": {},
    "state": None,
    "counts": [],
}
#: A `PullStream` in answer goes backward; any other message goes forward.
Receive: TypeAlias = Callable[[Message], Message]


class Stage(ABC):
    """One physical step in one pass. It holds no state until `StartOfStream` reaches it."""

    def __init__(self, physical: PhysicalStep, scope: Scope) -> None:
        self.resources = ExitStack()
        self.contexts = [
            StepContext(step, scope, demand, resources=self.resources)
            for step, demand in zip(physical.covers, physical.demands, strict=True)
        ]
        self.saved = physical.saved
        #: The scope of the stages before this one.
        self.scope_before = scope
        self.before: Stage | None = None
        self.ended = False
        #: If the run has `stats`, the stage's outputs are counted, and reported there.
        self.outputs = ElementCounter()
        self.counter = scope.counter

    @abstractmethod
    def receive(self, message: Message) -> Message: ...

    @abstractmethod
    def save(self) -> list[Any]:
        """Give one state for each declared step."""

    def locator(self, before: Locate) -> Locate:
        """Give the function that says where the last output came from, given that of inputs."""
        return before

    def given(self) -> list[int]:
        """Say how many outputs each of its declared steps has given."""
        return [self.outputs.count]

    @property
    def is_replayed(self) -> bool:
        """Whether resuming it runs the stages before it from their start."""
        return False

    def close(self) -> None:
        """Release this stage and all before it, the last first."""
        stages: list[Stage] = [self]
        while before := stages[-1].before:
            stages.append(before)
        with ExitStack() as closing:  # one failing clean-up must not stop the others
            for stage in reversed(stages):
                closing.callback(stage.resources.close)


class SourceStage(Stage):
    cursor: Cursor

    def __init__(self, source: Source, physical: PhysicalStep, scope: Scope) -> None:
        super().__init__(physical, scope)
        self._source = source
        self._error: Exception | None = None
        self._cancellation = None
        if not source.traits.stops_itself:
            self._cancellation = current_cancellation.get()

    def receive(self, message: Message) -> Message:
        if isinstance(message, StartOfStream):
            self._start()
            return message
        block = self._next_block() if isinstance(message, PullStream) else None
        if block is None:
            self.ended = True
            return EndOfStream()
        if self._cancellation:
            block = self._cancellation.guarding(block)
        return Stream(block)

    def _start(self) -> None:
        [context] = self.contexts
        self.cursor = self._source.open(context, self.saved)
        self._blocks = self.cursor.blocks()
        if isinstance(self._blocks, Generator):
            context.resources.callback(self._blocks.close)

    def _next_block(self) -> Block | None:
        if self._error is None:
            try:
                return next(self._blocks, None)
            except Exception as error:
                self._error = error
        # Raised from a block, the error reaches a step that reads ahead, which gives what it holds.
        return map(_raise, [self._error])

    def locator(self, before: Locate) -> Locate:
        return self.cursor.locate

    def save(self) -> list[Any]:
        if self._error is not None:
            raise self._error
        [context] = self.contexts
        state = None if self.ended else self.cursor.save()
        if context.step.inputs:  # inner passes copy their own states
            return [state]
        return [context.snapshot(state)]


def _raise(error: Exception) -> NoReturn:
    raise error


class FusedStage(Stage):
    _process: Callable[[Block], Block]

    def __init__(self, fused: Fused, physical: PhysicalStep, scope: Scope) -> None:
        super().__init__(physical, scope)
        self._fused = fused
        self._left_out = [ElementCounter() for _ in self.contexts] if scope.counter else None

    def receive(self, message: Message) -> Message:
        if isinstance(message, Stream):
            return Stream(self._process(message.data))
        if isinstance(message, StartOfStream):
            self._process = self._fused.compile(self.contexts, self._left_out)
        elif isinstance(message, EndOfStream):
            self.ended = True
        return message

    def save(self) -> list[Any]:
        return [None] * len(self.contexts)

    def given(self) -> list[int]:
        taken = self.before.given()[-1] if self.before else 0
        counts = (each.count for each in self._left_out or ())
        return [taken - left_out for left_out in accumulate(counts)]


class NodeStage(Stage):
    state: Any

    def __init__(self, node: Node, physical: PhysicalStep, scope: Scope) -> None:
        super().__init__(physical, scope)
        self._node = node
        [self._context] = self.contexts
        self._widens = self._context.demand.widens
        self._guard = ReuseGuard(self._context.label) if physical.guards_input else None
        #: The error that has cut its last output short.
        self._error: Exception | None = None
        if isinstance(node, HoldingFailures):
            self.scope_before = replace(scope, report=partial(self._hold, node))
        if node.traits.urgency:
            self.scope_before = self.scope_before.with_urgency(node.traits.urgency, self._context)
        if node.may_end_early or isinstance(node, Replayable):
            self.scope_before = replace(self.scope_before, needs_whole_batches=True)

    def _hold(self, node: HoldingFailures, failure: Failure) -> None:
        node.hold(failure, self.state, self._context)

    def receive(self, message: Message) -> Message:
        if isinstance(message, Stream):
            return Stream(self._process(message.data))
        if isinstance(message, StartOfStream):
            self.state = self._node.start(self._context, self.saved)
            return message
        if self.ended:
            return EndOfStream()
        if isinstance(message, PullStream):
            if not self._node.done(self.state):
                return message
            self._context.scope.reading.stopped.add(self._context.step)
        return self._finish()

    def _process(self, inputs: Block) -> Block:
        if self._guard:
            inputs = self._guard.checking(inputs)
        outputs = self._node.process(inputs, self.state, self._context)
        if self._node.traits.ends_short:
            outputs = self._with_rest_before_error(outputs)
        return map(self._context.whole, outputs) if self._widens else outputs

    def _with_rest_before_error(self, outputs: Block) -> Block:
        try:
            yield from outputs
            return
        except Exception as error:
            if not self._context.may_end_short(error):
                raise
            self._error = error
        yield from self._node.finish(self.state, self._context) or ()
        raise self._error

    def _finish(self) -> Message:
        """Release the earlier stages, and send what the node still holds."""
        self.ended = True
        self._context.recall = nowhere
        if self.before:
            self.before.close()
        held = self._node.finish(self.state, self._context)
        return EndOfStream() if held is None else Stream(held)

    def locator(self, before: Locate) -> Locate:
        if isinstance(self._node, HoldingFailures):
            return self._node.locator(self.state, before)
        return nowhere if self._node.traits.buffers else before

    def save(self) -> list[Any]:
        if self._error is not None:  # a run that went on from here would cut its batches otherwise
            raise self._error
        return [self._context.snapshot(self._node.save(self.state, self._context))]


class _NewFailures:
    """Hands failures on to a scope, except those that the run before a replay has reported."""

    def __init__(self, scope: Scope, reported: dict[int, int], replays: bool) -> None:
        self._scope = scope
        #: How many have been reported, by each step's number.
        self.reported = Counter(reported)
        self._to_pass_over = Counter(reported if replays else {})

    def __call__(self, failure: Failure) -> None:
        if isinstance(failure, CachedFailure):
            self._scope.report(failure)  # the reporter counts these
            return
        step = self._scope.number_of(failure.step)
        if self._to_pass_over[step]:
            self._to_pass_over[step] -= 1
        else:
            self.reported[step] += 1
            self._scope.report(failure)


class ReplayStage(NodeStage):
    """Runs a `Replayable` node, and counts the elements and failures that have passed it.

    Those counts can stand for the node's state. A replay then passes over as many of each.
    """

    _node: Replayable

    def __init__(self, node: Replayable, physical: PhysicalStep, scope: Scope) -> None:
        saved = physical.saved or _AT_START
        self._replays: bool = saved["recomputed"]
        self._failures = _NewFailures(scope, saved["failures"], self._replays)
        #: Counts the work of the earlier stages apart, as a replay does it again.
        self._counts: StepCounter | None = None
        if scope.counter:
            self._counts = StepCounter(scope.counter)
            if self._replays:
                scope.counter.take_back(saved["counts"], scope.steps)
            else:
                self._counts.restore(saved["counts"], scope.steps)
        super().__init__(
            node, physical, replace(scope, report=self._failures, counter=self._counts)
        )
        self.counter = scope.counter
        self.saved = saved["state"]
        #: How many outputs came before the current block, and how many a replay passes over.
        self._sent = 0
        self._to_skip = 0
        if self._replays:
            self._to_skip = saved["sent"]
        else:
            self._sent = saved["sent"]
        self._block = Counted[Any](())

    @property
    def is_replayed(self) -> bool:
        return self._replays or self._node.must_replay(self.state)

    def fall_back_on_replay(self) -> None:
        self._replays = True

    def receive(self, message: Message) -> Message:
        answer = super().receive(message)
        if not isinstance(answer, Stream):
            return answer
        self._sent += self._block.count
        self._block = Counted(answer.data)
        if self._sent < self._to_skip:
            return Stream(self._skipping())
        return Stream(self._block.iterator)

    def _skipping(self) -> Block:
        self._block.skip(self._to_skip - self._sent)
        yield from self._block.iterator

    def save(self) -> list[Any]:
        state = None
        if not self.is_replayed:
            [state] = super().save()
        sent = max(self._sent + self._block.count, self._to_skip)
        saved = {
            "recomputed": self.is_replayed,
            "sent": sent,
            "failures": dict(self._failures.reported),
            "state": state,
            "counts": self._counts.save(self.scope_before.steps) if self._counts else [],
        }
        return [saved]


class Pausing:
    """Makes a stage send each block in slices that take about `PAUSE_SECONDS`.

    The pass's reader so gets control though no element comes out. Between two blocks every step's
    state is whole, so that is where a checkpoint can be taken.
    """

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._size = ChunkSize(most_items=_MOST_ELEMENTS, most_seconds=PAUSE_SECONDS)
        self._block: Block = iter(())
        self._slice = Counted[Any](())
        self._slice_size = 1
        self._began = 0.0

    def __call__(self, message: Message) -> Message:
        if isinstance(message, PullStream) and (given := self._slice.count):
            self._size.learn(given, seconds=monotonic() - self._began)
            if given == self._slice_size:  # the block may have more
                return self._next_slice()
        answer = self._receive(message)
        if not isinstance(answer, Stream):
            return answer
        self._block = answer.data
        return self._next_slice()

    def _next_slice(self) -> Stream:
        self._slice_size = self._size.items
        self._began = monotonic()
        self._slice = Counted(islice(self._block, self._slice_size))
        return Stream(self._slice.iterator)
