"""Steps, which are sources and nodes, and the plans that are made of them."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from datafun.engine.context import KnownFields, Scope, StepContext, nowhere
from datafun.engine.failures import OnError
from datafun.engine.tables import Offer
from datafun.engine.traits import NO_TRAITS, Traits
from datafun.engine.wanted import Everything, Needs
from datafun.values.origins import Locate, Origin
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
    return _open_groups.get()


@contextmanager
def grouped(name: str) -> Iterator[None]:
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
        """Checkpoints store it, so it is a literal that outlives any renaming of the class."""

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
        """It is told, after each run, whether the step's elements were all delivered."""
        return None

    def needs(self, wanted: Needs) -> Needs:
        """The fields that it needs of its input records, given those wanted of its outputs."""
        return wanted if self.traits.passes_records else _WHOLE

    def own_input(self, element: Any) -> Any:
        """The user's element, for a step whose inputs come wrapped. Errors show that."""
        return element

    def attributes(self) -> "Attributes | None":
        """For a step that is made of a user's own object, which has no `settings`."""
        return None

    def settings(self) -> dict[str, Any]:
        """The arguments that affect the result, in builtins. Checkpoints store and compare them.

        Leave an added option out while it has its default, so that stored checkpoints still fit.
        """
        return {}


@dataclass(frozen=True)
class Attributes:
    values: dict[str, Any]
    #: They are a dataclass's arguments, so a resume refuses a change. Otherwise it only warns.
    are_binding: bool = False


class Cursor(ABC):
    """A source's place in one pass."""

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The rest of the source. Each block is used up before the next is asked for."""

    @abstractmethod
    def save(self) -> Any:
        """The position after the last element given, in builtins."""

    def locate(self) -> Origin | None:
        """Where the last element given came from."""
        return None

    def recall(self) -> dict[str, Any] | None:
        """The last element given, whole, if it was narrowed."""
        return None

    def take_offer(self) -> Offer | None:
        """The table that stands for the latest block, if there is one. It is given once."""
        return None

    def fraction(self) -> float | None:
        """How much of the source has been read. Called from another thread."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(Step):
    @abstractmethod
    def open(self, context: StepContext, saved: Any) -> Cursor:
        """A cursor at the start or, if `saved` is not `None`, at that position."""

    def length(self) -> int | None:
        """The number of elements, if it is known without reading."""
        return None

    def known_fields(self, scope: Scope) -> KnownFields | None:
        """Those of its records, if it can tell without them. Asked during or after its pass."""
        if not self.traits.passes_records:
            return None
        first, *others = (plan.known_fields(scope) for plan in self.inputs)
        inputs_agree = all(each == first for each in others)
        if first is None or inputs_agree:
            return first
        return dict.fromkeys(first)  # the names, without their types

    def recipe(self) -> Any:
        """For a cache on disk: the code and options, beside `settings`, that make its elements."""
        return self.detail

    @property
    def has_data_versions(self) -> bool:
        """Whether `data_versions` shows every change of its data."""
        return False

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        """Each input's name, and a value that changes when it does, or `None` if none would."""
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class Node(Step):
    """A step with explicit state. Nothing that outlives a yield may hide in a generator."""

    def implementation(self, saved: Any) -> "Node":
        """The node that runs for this one, from this state."""
        return self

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

    def locator(self, state: Any, before: Locate) -> Locate:
        """What tells later steps where the last output came from."""
        return nowhere if self.traits.buffers else before

    def takes_at_most(self, most_taken: int | None) -> int | None:
        """How many inputs, if no more than so many of its outputs are taken."""
        return None

    def fields_after(self, before: KnownFields) -> KnownFields | None:
        """The fields of its outputs, if it can tell from its input's."""
        return before if self.traits.passes_records else None

    def on_table(self, batch: Any) -> Any:
        """If it `keeps_values`: an Arrow batch with the columns of its outputs, and every row.

        `None` if the batch must go as records, as when the step would raise.
        """
        return batch

    def length(self, before: int | None) -> int | None:
        """The number of its outputs, if that follows from the number of its inputs."""
        return None

    @property
    def keeps_count(self) -> bool:
        """Whether it gives one output for each input."""
        return all(self.length(count) == count for count in (1, 2, sys.maxsize))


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
        """Every step once, those of inner plans too, inputs first."""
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
        """A distinct name for each step: a second `map` is `map#2`."""
        seen: Counter[str] = Counter()
        labels = {}
        for step in self.walk():
            seen[step.name] += 1
            number = seen[step.name]
            labels[step] = step.name if number == 1 else f"{step.name}#{number}"
        return labels
