"""Stages: physical steps at work in one pass. Each answers a message with a message."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NoReturn, TypeAlias

from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import Scope, StepContext, nowhere
from datafun.engine.failures import Failure
from datafun.engine.fusion import Fused
from datafun.engine.messages import EndOfStream, Message, PullStream, StartOfStream, Stream
from datafun.engine.planner.physical import PhysicalStep
from datafun.engine.roles import HoldingFailures
from datafun.engine.steps import Block, Cursor, Node, Source
from datafun.engine.tally import Gauge
from datafun.values.origins import Locate
from datafun.values.snapshots import ReuseWatch

#: A `PullStream` in answer goes backward; any other message goes forward.
Receive: TypeAlias = Callable[[Message], Message]


class Stage(ABC):
    """It holds no state until `StartOfStream` reaches it."""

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
        #: Counts its outputs, if the run has a tally.
        self.gauge, self.tally = Gauge(), scope.tally

    @abstractmethod
    def receive(self, message: Message) -> Message: ...

    @abstractmethod
    def save(self) -> list[Any]:
        """One state for each declared step."""

    def locator(self, before: Locate) -> Locate:
        """What tells later stages where the last output came from."""
        return before

    def given(self) -> list[int]:
        """How many outputs each of its declared steps has given."""
        return [self.gauge()]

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
        self._cancellation = None if source.traits.stops_itself else current_cancellation.get()

    def receive(self, message: Message) -> Message:
        if isinstance(message, StartOfStream):
            self._start()
            return message
        block = self._next_block() if isinstance(message, PullStream) else None
        if block is None:
            self.ended = True
            return EndOfStream()
        return Stream(self._cancellation.guarding(block) if self._cancellation else block)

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
        # In a block, it reaches a step that reads ahead, which first gives what it holds.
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
        self._left_out = [Gauge() for _ in self.contexts] if scope.tally else None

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
        counts = (gauge() for gauge in self._left_out or ())
        return [taken - left_out for left_out in accumulate(counts)]


class NodeStage(Stage):
    state: Any

    def __init__(self, node: Node, physical: PhysicalStep, scope: Scope) -> None:
        super().__init__(physical, scope)
        self._node = node
        [self._context] = self.contexts
        self._widens = self._context.demand.widens
        self._watch = ReuseWatch(self._context.warn_of_reuse) if node.traits.delays else None
        if isinstance(node, HoldingFailures):
            self.scope_before = replace(scope, report=partial(self._hold, node))
        if node.traits.urgency:
            self.scope_before = self.scope_before.hurried(node.traits.urgency, self._context)

    def _hold(self, node: HoldingFailures, failure: Failure) -> None:
        node.hold(failure, self.state, self._context)

    def receive(self, message: Message) -> Message:
        if isinstance(message, Stream):
            inputs = self._watch.first_few(message.data) if self._watch else message.data
            outputs = self._node.process(inputs, self.state, self._context)
            return Stream(map(self._context.whole, outputs) if self._widens else outputs)
        if isinstance(message, StartOfStream):
            self.state = self._node.start(self._context, self.saved)
            return message
        if self.ended:
            return EndOfStream()
        if isinstance(message, PullStream) and not self._node.done(self.state):
            return message
        if isinstance(message, PullStream):
            self._context.scope.reading.stopped.add(self._context.step)
        self.ended, self._context.recall = True, nowhere
        if self.before:
            self.before.close()
        held = self._node.finish(self.state, self._context)
        return EndOfStream() if held is None else Stream(held)

    def locator(self, before: Locate) -> Locate:
        return self._node.locator(self.state, before)

    def save(self) -> list[Any]:
        return [self._context.snapshot(self._node.save(self.state, self._context))]
