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
from datafun.engine.tally import ElementCounter
from datafun.values.origins import Locate
from datafun.values.snapshots import ReuseWatch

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
        self.tally = scope.tally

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
        self._left_out = [ElementCounter() for _ in self.contexts] if scope.tally else None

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
        self._watch = ReuseWatch(self._context.warn_of_reuse) if node.traits.delays else None
        if isinstance(node, HoldingFailures):
            self.scope_before = replace(scope, report=partial(self._hold, node))
        if node.traits.urgency:
            self.scope_before = self.scope_before.with_urgency(node.traits.urgency, self._context)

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
        if self._watch:
            inputs = self._watch.first_few(inputs)
        outputs = self._node.process(inputs, self.state, self._context)
        return map(self._context.whole, outputs) if self._widens else outputs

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
        return [self._context.snapshot(self._node.save(self.state, self._context))]
