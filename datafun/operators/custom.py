"""`then`: a step of the user's own, written as a `DatasetNode`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.fluent import KeepsState
from datafun.engine.messages import EndOfStream, PullStream, StartOfStream, Stream
from datafun.engine.steps import Attributes, Block, Node
from datafun.engine.traits import Traits
from datafun.values.attributes import plain_attributes
from datafun.values.reprs import shorten


class DatasetNode(ABC):
    """The base class for a step of your own that remembers things between elements.

    Define `compute`, and `start` or `finish` if you need them. Add an instance to a dataset with
    `Dataset.then`. Keep everything that changes in `state`, not on the node: each pass gets a fresh
    state, and a checkpoint saves it.

    Attributes:
        shardable: Set it to true in your class if the step may work on just a share of its input.
            `Dataset.to_torch` then divides the input among the workers before this step.

    Example:
        >>> class RunningTotal(dfn.DatasetNode):
        ...     def compute(self, stream, state):
        ...         state["total"] = state.get("total", 0) + stream.data
        ...         return dfn.Stream(state["total"])
        >>> dfn.load([1, 2, 3]).then(RunningTotal()).collect()
        [1, 3, 6]
    """

    #: Each of a loader's workers may run it on its own share of the input.
    shardable: bool = False

    def start(self, message: StartOfStream) -> Any:
        """Make the state for a new pass over the data.

        Args:
            message: The start of the pass, with its `epoch`.

        Returns:
            A mutable object, which `compute` and `finish` get as `state`. By default, an empty
            dict. For checkpoints, it must be picklable.

        Example:
            >>> class SoFar(dfn.DatasetNode):
            ...     def start(self, message):
            ...         return []
            ...
            ...     def compute(self, stream, state):
            ...         state.append(stream.data)
            ...         return dfn.Stream("".join(state))
            >>> dfn.load(["a", "b"]).then(SoFar()).collect()
            ['a', 'ab']
        """
        return {}

    @abstractmethod
    def compute(self, stream: Stream, state: Any) -> Stream | PullStream | EndOfStream:
        """Handle one element. Every subclass must define this.

        Args:
            stream: A message whose `data` is the element.
            state: What `start` returned. Change it in place.

        Returns:
            `Stream(value)` to pass a value on, `PullStream()` to pass nothing on, or
            `EndOfStream()` to take no more input.

        Example:
            >>> class Words(dfn.DatasetNode):
            ...     def compute(self, stream, state):
            ...         if stream.data == "END":
            ...             return dfn.EndOfStream()
            ...         return stream if stream.data else dfn.PullStream()
            >>> dfn.load(["a", "", "b", "END", "c"]).then(Words()).collect()
            ['a', 'b']
        """

    def finish(self, state: Any) -> Iterable[Any]:
        """Give any last elements, once the input has ended or `compute` has ended it.

        Args:
            state: What `start` returned, as `compute` left it.

        Returns:
            An iterable of elements, not of messages. By default, an empty one.

        Example:
            >>> class Last(dfn.DatasetNode):
            ...     def compute(self, stream, state):
            ...         state["last"] = stream.data
            ...         return dfn.PullStream()
            ...
            ...     def finish(self, state):
            ...         return state.values()
            >>> dfn.load([1, 2, 3]).then(Last()).collect()
            [3]
        """
        return ()


@dataclass
class _NodeState:
    state: Any
    done: bool = False
    last: Iterator[Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class UserNode(Node, KeepsState):
    """The step that runs a user's `DatasetNode` on blocks."""

    node: DatasetNode
    #: As they were when it was added, since a run may change a counter among them.
    node_attributes: Attributes

    @classmethod
    def of(cls, node: DatasetNode, name: str | None) -> Self:
        if not isinstance(node, DatasetNode):
            raise TypeError(
                f"node must be an instance of a DatasetNode subclass, not {shorten(node)}. "
                "For a function, use map or pipe."
            )
        attributes = Attributes(plain_attributes(node), are_binding=is_dataclass(node))
        return cls(node=node, node_attributes=attributes, name=name or type(node).__name__)

    @property
    def traits(self) -> Traits:
        shardable = self.node.shardable is True
        return Traits(
            buffers=True,
            may_reuse_elements=True,  # it may, for all we know
            shardable=shardable,
        )

    def attributes(self) -> Attributes:
        return self.node_attributes

    def pickled_state(self) -> dict[str, Any]:
        return {"attributes": self.node_attributes.values}

    def with_state(self, state: dict[str, Any]) -> Self:
        attributes = replace(self.node_attributes, values=state["attributes"])
        return replace(self, node_attributes=attributes)

    @property
    def kind(self) -> str:
        return type(self.node).__name__

    def start(self, context: StepContext, saved: Any) -> _NodeState:
        if saved:
            last = saved["last"]
            return _NodeState(saved["state"], saved["done"], None if last is None else iter(last))
        try:
            return _NodeState(self.node.start(StartOfStream(context.scope.epoch)))
        except Exception as error:
            context.annotate(error, ", in start")
            raise

    def process(self, elements: Block, state: _NodeState, context: StepContext) -> Block:
        if state.done:
            return
        for element in elements:
            try:
                answer = self.node.compute(Stream(element), state.state)
                if not isinstance(answer, Stream | PullStream | EndOfStream):
                    raise TypeError(
                        f"{self.kind}.compute must return Stream(element), PullStream() or "
                        f"EndOfStream(), not {shorten(answer)}"
                    )
            except Exception as error:
                context.blame(error, element)
                raise
            if isinstance(answer, Stream):
                yield answer.data
            elif isinstance(answer, EndOfStream):
                state.done = True
                return

    def done(self, state: _NodeState) -> bool:
        return state.done

    def finish(self, state: _NodeState, context: StepContext) -> Block:
        end = object()
        try:
            if state.last is None:
                state.last = iter(self.node.finish(state.state) or ())
            # Read through `state` each time, as `save` swaps the iterator.
            while (element := next(state.last, end)) is not end:
                yield element
        except Exception as error:
            context.annotate(error, ", in finish")
            raise

    def save(self, state: _NodeState, context: StepContext) -> Any:
        if state.last is None:
            return {"state": state.state, "done": state.done, "last": None}
        # A user's generator cannot be stored, but what it has left to give can.
        last = list(state.last)
        state.last = iter(last)
        return {"state": None, "done": state.done, "last": last}
