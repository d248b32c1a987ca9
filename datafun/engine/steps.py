"""Steps: the sources and nodes that a plan is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from datafun.engine.context import Scope, StepContext, nowhere
from datafun.engine.failures import Failure, OnError, Place
from datafun.util.reprs import shorten

if TYPE_CHECKING:
    from datafun.engine.partitions import Layout
    from datafun.engine.plan import Plan


#: A lazy iterator over some elements: what a `Stream` between built-in steps carries.
Block = Iterator[Any]


_open_groups: ContextVar[tuple["PipeGroup", ...]] = ContextVar("groups", default=())


@dataclass(frozen=True, eq=False)
class PipeGroup:
    """The steps that one call of `pipe` added."""

    name: str


def open_groups() -> tuple[PipeGroup, ...]:
    return _open_groups.get()


@contextmanager
def grouped(name: str) -> Iterator[None]:
    token = _open_groups.set((*_open_groups.get(), PipeGroup(name)))
    try:
        yield
    finally:
        _open_groups.reset(token)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step(ABC):
    """A source or a node. It holds nothing that a run changes."""

    #: Run on each shard of its input, it gives what a user would take for shards of its output.
    divisible: ClassVar[bool] = False
    name: str
    on_error: OnError = "raise"
    #: Other plans that this step runs.
    inputs: tuple["Plan", ...] = ()
    groups: tuple[PipeGroup, ...] = field(default_factory=open_groups)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"name must be text, not {shorten(self.name)}")

    @property
    @abstractmethod
    def kind(self) -> str:
        """Checkpoints store it, so it is a literal that outlives any renaming of the class."""

    @property
    def detail(self) -> str:
        """A few words that tell this step from others of its kind; never a secret."""
        return ""

    @property
    def why_not_resumable(self) -> str | None:
        """Why a pass through this step cannot be resumed, and the remedy."""
        return None

    @property
    def is_random(self) -> bool:
        """Whether it gives other elements on each pass."""
        return False

    def settings(self) -> dict[str, Any]:
        """The arguments that affect the result, in builtins. Checkpoints store and compare them."""
        return {}


class Cursor(ABC):
    """A source's place in one pass."""

    layout: "Layout | None" = None

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The rest of the source. Each block is used up before the next is asked for."""

    @abstractmethod
    def save(self) -> Any:
        """The position after the last element given, in builtins."""

    def locate(self) -> Place | None:
        """Where the last element given came from."""
        return None

    def fraction(self) -> float | None:
        """How much of the source has been read. Called from another thread."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(Step):
    #: Its blocks end when its flow is stopped, with no guard around them.
    stops_itself: ClassVar[bool] = False

    @abstractmethod
    def open(self, context: StepContext, saved: Any) -> Cursor:
        """A cursor at the start or, if `saved` is not `None`, at that position."""

    def length(self) -> int | None:
        """The number of elements, if it is known without reading."""
        return None

    def reduced_by(self, node: "Reducing") -> "Source | None":
        """A source that gives the node's `partials`, if this one reads partitions elsewhere."""
        return None

    @property
    def one_shot(self) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class Node(Step):
    """A step with explicit state. Nothing that outlives a yield may hide in a generator."""

    #: Each output depends on one input alone, so partitions may be divided and reordered.
    per_element: ClassVar[bool] = False
    #: Outputs lag behind inputs, so the source's place is not theirs.
    buffers: ClassVar[bool] = False

    def start(self, context: StepContext, saved: Any) -> Any:
        """The state for one pass: fresh or, if `saved` is not `None`, restored."""
        return saved

    def process(self, elements: Block, state: Any, context: StepContext) -> Block:
        """Lazily give what was under way, then the outputs for `elements`."""
        return elements

    def done(self, state: Any) -> bool:
        """Whether no more input is needed."""
        return False

    def finish(self, state: Any, context: StepContext) -> Block | None:
        """What is still held at the end of the input."""
        return None

    def save(self, state: Any, context: StepContext) -> Any:
        """The state in builtins and the user's values."""
        return state

    def listener(self, scope: Scope, saved: Any) -> Callable[[Failure], None]:
        """Who takes the failures of this step and those before it."""
        return scope.report

    def locator(self, state: Any, before: Callable[[], Place | None]) -> Callable[[], Place | None]:
        """What tells later steps where the last output came from."""
        return nowhere if self.buffers else before

    def restoring(self, saved: Any) -> "Node":
        """The node that runs in this one's place, from this state."""
        return self

    @property
    def stays_in_caller(self) -> bool:
        """Though it is per element, it would not do the same in several workers."""
        return False

    def passes_layout(self, state: Any) -> bool:
        """Whether a later node may still divide and reorder the source's partitions."""
        return self.per_element

    def length(self, before: int | None) -> int | None:
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Reducing(Node):
    """A node that can do most of its work on each partition apart, where that is read."""

    #: It cannot take a partition in pieces that the caller has read.
    needs_whole_partitions: ClassVar[bool] = False
    #: The node whose `partials` are this one's input, if they are.
    origin: "Reducing | None" = None

    @property
    def can_combine(self) -> bool:
        return True

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        raise NotImplementedError
