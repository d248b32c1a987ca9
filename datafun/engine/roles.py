"""The kinds of step that the planner and the pass know by their class.

Few steps have any of these roles, so their hooks are no part of `Node` or `Source`.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import KnownFields, Scope, StepContext
from datafun.engine.demand import Recall
from datafun.engine.failures import Failure
from datafun.engine.steps import Block, Node, Plan, Source, Step
from datafun.engine.tables import ArrowTable
from datafun.values.origins import Locate


class Arranging(Node):
    """A node that can select or reorder its source's partitions, as `shuffle` does."""

    @property
    def can_arrange(self) -> bool:
        return True

    @abstractmethod
    def arrange(self, pieces: list[Any], scope: Scope) -> list[Any] | None:
        """Give the pieces as this node would have them read, or `None` if they are too few."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sharding(Arranging):
    """A node that only picks a share of its input. If it has arranged, no work is left for it."""

    count: int
    index: int


def shards_among(steps: list[Step]) -> tuple[tuple[int, int], ...]:
    """Give the count and index of each shard that leaves something out."""
    shards = (step for step in steps if isinstance(step, Sharding))
    return tuple((shard.count, shard.index) for shard in shards if shard.count > 1)


class HoldingFailures(Node):
    """A node that takes the failures of earlier steps, to report each in its turn."""

    @abstractmethod
    def hold(self, failure: Failure, state: Any, context: StepContext) -> None:
        """Take a failure, to report it after the outputs of the inputs that came before it."""

    @abstractmethod
    def locator(self, state: Any, before: Locate) -> Locate:
        """Make the function that says where the node's last output came from.

        `before` says that of its last input, which may be far ahead.
        """


@dataclass(frozen=True, eq=False, kw_only=True)
class Replayable(Node):
    """A node that may hold too much to save, and then resumes by running its input again."""

    def must_replay(self, state: Any) -> bool:
        """Whether the state is too large for `save`."""
        return True


class RemovingFields(Node):
    """A node that removes or renames fields of the records that it passes on."""

    @abstractmethod
    def recaller(self, before: Recall) -> Recall:
        """Make a function that makes the same change to the whole of a narrowed record."""


class OnBatches(Node):
    """A node that works on many elements at once. It can hand Arrow batches to a sink."""

    #: In workers, its batches end with each task.
    size: int

    @property
    @abstractmethod
    def takes_tables(self) -> bool:
        """Whether, straight after the source, it takes Arrow batches in place of records."""


def takes_tables(step: Step) -> bool:
    return isinstance(step, OnBatches) and step.takes_tables


class InWorkers(Source):
    """A source that runs the steps of its one input in workers."""

    @abstractmethod
    def can_reduce(self, saved: Any) -> bool:
        """Whether, from this position, its workers can send a reducer's partial results."""

    def known_fields(self, scope: Scope) -> KnownFields | None:
        return self.inputs[0].known_fields(scope)


class Caching(Source):
    """A source that keeps what its one input gave, for later passes."""

    @property
    def failures_reported(self) -> int:
        """How many of its input's failures have been reported, in any run."""
        return 0

    def known_fields(self, scope: Scope) -> KnownFields | None:
        return self.inputs[0].known_fields(scope)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reducing(Node):
    """A node that can do most of its work on each partition apart, where that is read."""

    #: Set by the planner: its input is its own `partials`, made in workers.
    takes_partials: bool = False

    @property
    def can_combine(self) -> bool:
        """Whether the node, with its options, can combine partial results."""
        return True

    @property
    def holds_elements(self) -> bool:
        """Whether the node keeps its inputs, and so needs copies of any that are reused."""
        return False

    @property
    def needs_whole_partitions(self) -> bool:
        """Whether the node cannot take a partition in pieces that the caller has read."""
        return False

    @property
    def takes_tables(self) -> bool:
        """Whether `partials_of_blocks` is to be called in place of `partials`."""
        return False

    @abstractmethod
    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        """Reduce one task's elements, in a worker, to partial results."""

    def partials_of_blocks(
        self, blocks: Iterator[Block | ArrowTable], context: StepContext, partition: int | None
    ) -> Block:
        """Do as `partials` does, where some of the elements come as Arrow batches."""
        raise NotImplementedError


def may_reuse_elements(plan: Plan) -> bool:
    """Whether an element may be changed after it has come out, so that a holder must copy it."""
    for node in reversed(plan.nodes):
        if node.traits.may_reuse_elements:
            return True
        if node.traits.delays:  # it has refused such elements
            return False
    if isinstance(plan.source, InWorkers | Caching):  # what they give is a copy
        return False
    return any(step.traits.may_reuse_elements for step in Plan(plan.source).walk())


def uses_up_input(plan: Plan) -> bool:
    """Whether a pass would use up a one-shot input, with no cache after that to keep it."""
    waiting = list(plan.steps)
    seen = set()
    while waiting:
        step = waiting.pop()
        if step.traits.one_shot:
            return True
        if step in seen or isinstance(step, Caching):
            continue
        seen.add(step)
        for inner in step.inputs:
            waiting += inner.steps
    return False
