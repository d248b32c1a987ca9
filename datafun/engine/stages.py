"""Stages: steps at work in one pass. Each answers a message with a message."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any

from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import StepContext
from datafun.engine.fusion import Inline, fuse
from datafun.engine.messages import EndOfStream, Message, PullStream, Stream
from datafun.engine.steps import Node, Source


class Stage(ABC):
    """Making a stage is its handling of `StartOfStream`."""

    def __init__(self, contexts: Sequence[StepContext]) -> None:
        self.contexts = contexts
        self.ended = False

    @property
    def recomputed(self) -> bool:
        """Whether resuming it runs the steps before it from their start."""
        return False

    @abstractmethod
    def receive(self, message: Message) -> Message:
        """A `PullStream` in answer goes backward; any other message goes forward."""

    @abstractmethod
    def save(self) -> list[Any]:
        """One state for each declared step."""


class SourceStage(Stage):
    def __init__(self, source: Source, context: StepContext, saved: Any) -> None:
        super().__init__([context])
        self.cursor = source.open(context, saved)
        self._blocks = self.cursor.blocks()
        self._cancellation = None if source.stops_itself else current_cancellation.get()
        if isinstance(self._blocks, Generator):
            context.resources.callback(self._blocks.close)

    def receive(self, message: Message) -> Message:
        block = next(self._blocks, None) if isinstance(message, PullStream) else None
        if block is not None:
            return Stream(self._cancellation.guarding(block) if self._cancellation else block)
        self.ended = True
        return EndOfStream()

    def save(self) -> list[Any]:
        context, state = self.contexts[0], None if self.ended else self.cursor.save()
        return [
            state if context.step.inputs else context.snapshot(state)
        ]  # inner passes copy theirs


class FusedStage(Stage):
    def __init__(self, steps: Sequence[tuple[Inline, StepContext]]) -> None:
        super().__init__([context for _, context in steps])
        self._process = fuse(steps)

    def receive(self, message: Message) -> Message:
        if isinstance(message, Stream):
            return Stream(self._process(message.data))
        if isinstance(message, EndOfStream):
            self.ended = True
        return message

    def save(self) -> list[Any]:
        return [None] * len(self.contexts)


class NodeStage(Stage):
    def __init__(
        self, node: Node, context: StepContext, saved: Any, close_upstream: Callable[[], None]
    ) -> None:
        super().__init__([context])
        self._node, self._context, self._close_upstream = node, context, close_upstream
        self.state = node.start(context, saved)

    def receive(self, message: Message) -> Message:
        if isinstance(message, Stream):
            return Stream(self._node.process(message.data, self.state, self._context))
        if self.ended:
            return EndOfStream()
        if isinstance(message, PullStream) and not self._node.done(self.state):
            return message
        self.ended = True
        self._close_upstream()
        held = self._node.finish(self.state, self._context)
        return EndOfStream() if held is None else Stream(held)

    def save(self) -> list[Any]:
        return [self._context.snapshot(self._node.save(self.state, self._context))]
