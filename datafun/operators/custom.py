"""Users' own steps: `DatasetNode`, `then` and `pipe`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.messages import EndOfStream, PullStream, StartOfStream, Stream
from datafun.engine.steps import Attributes, Block, Node, grouped
from datafun.engine.traits import Traits
from datafun.serialize.attributes import plain_attributes
from datafun.util import arguments
from datafun.util.reprs import FunctionName, function_text, shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")
P = ParamSpec("P")


class DatasetNode(ABC):
    """A step of your own, added with `Dataset.then`. Keep all that changes in `state`.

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
        """The mutable state of one pass."""
        return {}

    @abstractmethod
    def compute(self, stream: Stream, state: Any) -> Stream | PullStream | EndOfStream:
        """Answer the element in `stream.data`: with an element, with nothing, or with the end."""

    def finish(self, state: Any) -> Iterable[Any]:
        """The last elements, after the input's end or this node's own `EndOfStream`."""
        return ()


@dataclass
class _NodeState:
    state: Any
    done: bool = False
    last: Iterator[Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class UserNode(Node):
    """Adapts a `DatasetNode` to blocks."""

    node: DatasetNode
    #: As they were when it was added, since a run may change a counter among them.
    node_attributes: Attributes

    @property
    def traits(self) -> Traits:
        shardable = self.node.shardable is True
        return Traits(
            buffers=True,
            may_reuse_elements=True,  # it may, for all we know
            shardable=shardable,
            became_shardable=shardable,
        )

    def attributes(self) -> Attributes:
        return self.node_attributes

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


class CustomMethods(Fluent[T]):
    def then(self, node: DatasetNode, name: str | None = None) -> "Dataset[Any]":
        """Append a `DatasetNode`."""
        if not isinstance(node, DatasetNode):
            raise TypeError(
                f"node must be an instance of a DatasetNode subclass, not {shorten(node)}. "
                "For a function, use map or pipe."
            )
        attributes = Attributes(plain_attributes(node), are_binding=is_dataclass(node))
        name = name or type(node).__name__
        return self._then(UserNode(node=node, node_attributes=attributes, name=name))

    def pipe(
        self,
        f: Callable[Concatenate["Dataset[T]", P], "Dataset[U]"],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> "Dataset[U]":
        """Apply a function from dataset to dataset. Its steps form a group under its name.

        >>> def scaled(ds, by):
        ...     return ds.filter(bool) * by
        >>> dfn.load([0, 1, 2]).pipe(scaled, by=10).collect()
        [10, 20]
        """
        with grouped(FunctionName(arguments.function("f", f))):
            result = f(self, *args, **kwargs)  # type: ignore[arg-type]
        if not isinstance(result, Fluent):
            raise TypeError(
                f"pipe needs {function_text(f)} to return a dataset, not {shorten(result)}"
            )
        return result
