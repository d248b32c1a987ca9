"""Steps, which are sources and nodes, and the plans that are made of them."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from datafun.engine.context import KnownFields, Scope, StepContext
from datafun.engine.demand import Everything, Needs
from datafun.engine.failures import OnError
from datafun.engine.tables import BlockTable
from datafun.engine.traits import NO_TRAITS, Traits
from datafun.values.origins import Origin
from datafun.values.pickling import PickledUncached
from datafun.values.reprs import shorten

if TYPE_CHECKING:
    from datafun.engine.delivery import Listener


#: A lazy iterator over some elements: what a `Stream` between built-in steps carries.
Block = Iterator[Any]

_WHOLE = Everything("works on whole records")
_open_groups: ContextVar[tuple["PipeGroup", ...]] = ContextVar("groups", default=())


@dataclass(frozen=True, eq=False)
class PipeGroup:
    """The steps that one call of `pipe` added."""

    name: str


def open_groups() -> tuple[PipeGroup, ...]:
    """Give the calls of `pipe` that are under way, the outermost first."""
    return _open_groups.get()


@contextmanager
def grouped(name: str) -> Iterator[None]:
    """Put the steps that are made inside the block into a new group."""
    token = _open_groups.set((*_open_groups.get(), PipeGroup(name)))
    try:
        yield
    finally:
        _open_groups.reset(token)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step(PickledUncached, ABC):
    """A source or a node. It holds nothing that a run changes."""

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
        """The step's type in checkpoints: a literal, which outlives any renaming of the class."""

    @property
    def traits(self) -> Traits:
        return NO_TRAITS

    @property
    def detail(self) -> str:
        """A few words that tell this step from others of its kind; never a secret.

        Where it names a function it may hold a lambda's source, and so must not be stored.
        """
        return ""

    @property
    def listener(self) -> "Listener | None":
        """The object that is told after each run whether the step's elements were delivered."""
        return None

    def needs(self, wanted: Needs) -> Needs:
        """Give the fields that the step needs of its inputs, given those wanted of its outputs."""
        return wanted if self.traits.passes_records else _WHOLE

    def own_input(self, element: Any) -> Any:
        """Unwrap an input, if the step's come wrapped, so that errors show the user's element."""
        return element

    def attributes(self) -> "Attributes | None":
        """Describe the user's own object that the step is made of, which has no `settings`."""
        return None

    def settings(self) -> dict[str, Any]:
        """Give the arguments that affect the result, in builtins. Checkpoints compare them.

        Leave an added option out while it has its default, so that stored checkpoints still fit.
        """
        return {}


@dataclass(frozen=True)
class Attributes:
    """The attributes of a user's object in a step, which a resumed run compares."""

    values: dict[str, Any]
    #: They are a dataclass's arguments, so not even `resume="anyway"` accepts a change.
    are_binding: bool = False


class Cursor(ABC):
    """A source's place in one pass."""

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Give the rest of the source. Each block is used up before the next is asked for."""

    @abstractmethod
    def save(self) -> Any:
        """Give the position after the last element given, in builtins."""

    def locate(self) -> Origin | None:
        """Say where the last element given came from."""
        return None

    def recall(self) -> dict[str, Any] | None:
        """Give the last element again, whole, if it was narrowed."""
        return None

    def take_table(self) -> BlockTable | None:
        """Give the table that stands for the latest block, once, if there is one."""
        return None

    def fraction(self) -> float | None:
        """Say how much of the source has been read. Another thread calls this."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(Step):
    """The first step of a plan. It reads data, or runs passes of its own over its `inputs`."""

    @abstractmethod
    def open(self, context: StepContext, saved: Any) -> Cursor:
        """Make a cursor at the start or, if `saved` is not `None`, at that position."""

    def length(self) -> int | None:
        """Give the number of elements, if it is known without reading."""
        return None

    def known_fields(self, scope: Scope) -> KnownFields | None:
        """Give the fields that the source declares, if any. Ask during or after its pass."""
        if not self.traits.passes_records:
            return None
        first, *others = (plan.known_fields(scope) for plan in self.inputs)
        inputs_agree = all(each == first for each in others)
        if first is None or inputs_agree:
            return first
        return dict.fromkeys(first)  # the names, without their types

    # --- What a cache on disk is named after

    def recipe(self) -> Any:
        """Give the code and options, beside `settings`, that make the source's elements."""
        return self.detail

    @property
    def has_data_versions(self) -> bool:
        """Whether `data_versions` shows every change of its data."""
        return False

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        """List each input's name, with a value that changes when it does, or else `None`."""
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class Node(Step):
    """A step that turns the elements of the step before it into others.

    Its state is an explicit object. Nothing that outlives a yield may hide in a generator.
    """

    # --- Running a pass

    def start(self, context: StepContext, saved: Any) -> Any:
        """Make the state for one pass: afresh or, if `saved` is not `None`, from that."""
        return saved

    def process(self, elements: Block, state: Any, context: StepContext) -> Block:
        """Lazily give any outputs that were under way, and then those for `elements`."""
        return elements

    def done(self, state: Any) -> bool:
        """Whether the node needs no more input."""
        return False

    @property
    def may_end_early(self) -> bool:
        """Whether the node may be `done` before its input has ended."""
        return type(self).done is not Node.done

    def finish(self, state: Any, context: StepContext) -> Block | None:
        """Give the outputs that the node still holds at the end of its input."""
        return None

    def save(self, state: Any, context: StepContext) -> Any:
        """Give the state for a checkpoint, in builtins and the user's values."""
        return state

    # --- What can be known without running. Each default is safe.

    def length(self, before: int | None) -> int | None:
        """Give the number of outputs, if that follows from the number of inputs."""
        return None

    @property
    def keeps_count(self) -> bool:
        """Whether the node gives one output for each input."""
        return all(self.length(count) == count for count in (1, 2, sys.maxsize))

    def takes_at_most(self, most_taken: int | None) -> int | None:
        """Give the most inputs that the node takes, if only so many outputs are taken of it."""
        return None

    def fields_after(self, before: KnownFields) -> KnownFields | None:
        """Give the fields of the outputs, if they follow from those of the inputs."""
        return before if self.traits.passes_records else None

    # --- Faster or other ways to do the same work

    def implementation(self, saved: Any) -> "Node":
        """Choose the node that runs in this one's place, from the given state."""
        return self

    def on_table(self, batch: Any) -> Any:
        """Give an Arrow batch the columns of the outputs, if the node `keeps_values`.

        Every row stays. `None` means that the batch must go as records, as the step may raise.
        """
        return batch


@dataclass(frozen=True, eq=False)
class Plan:
    """A source and the nodes after it, as the user declared them."""

    source: Source
    nodes: tuple[Node, ...] = ()

    def then(self, node: Node) -> "Plan":
        return Plan(self.source, (*self.nodes, node))

    @property
    def steps(self) -> tuple[Step, ...]:
        return (self.source, *self.nodes)

    @property
    def shown_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.traits.is_hidden]

    def length(self) -> int | None:
        length = self.source.length()
        for node in self.nodes:
            length = node.length(length)
        return length

    def known_fields(self, scope: Scope) -> KnownFields | None:
        fields = self.source.known_fields(scope)
        for node in self.nodes:
            if fields is not None:
                fields = node.fields_after(fields)
        return fields

    def walk(self) -> list[Step]:
        """List every step once, those of inner plans too, each after its inputs."""
        found: dict[Step, None] = {}
        self._add_steps_to(found)
        return list(found)

    def _add_steps_to(self, found: dict[Step, None]) -> None:
        for step in self.steps:
            if step not in found:
                for inner in step.inputs:
                    inner._add_steps_to(found)
                found[step] = None

    def labels(self) -> dict[Step, str]:
        """Give each step a distinct name: a second `map` is `map#2`."""
        seen: Counter[str] = Counter()
        labels = {}
        for step in self.walk():
            seen[step.name] += 1
            number = seen[step.name]
            labels[step] = step.name if number == 1 else f"{step.name}#{number}"
        return labels
