"""`shard`: one of several disjoint parts, which together are complete."""

from dataclasses import dataclass
from typing import Any

from datafun.engine.context import Scope, StepContext
from datafun.engine.loader_processes import ShardAssignment
from datafun.engine.roles import Sharding
from datafun.engine.steps import Block
from datafun.engine.traits import Traits


@dataclass
class _ShardState:
    by_partition: bool
    #: How many elements it has taken, if it goes by element.
    seen: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Shard(Sharding):
    kind = "Shard"
    by_element: bool

    @property
    def traits(self) -> Traits:
        if self.by_element and self.count > 1:
            return Traits(passes_records=True, drops_records=True)
        return Traits(passes_records=True, passes_partitions=True)

    @property
    def can_arrange(self) -> bool:
        return self.count > 1 and not self.by_element

    @property
    def detail(self) -> str:
        return f"{self.count}, {self.index}"

    def settings(self) -> dict[str, Any]:
        return {"count": self.count, "index": self.index, "by_element": self.by_element}

    def _index_in(self, scope: Scope) -> int:
        return self.index

    def arrange(self, pieces: list[Any], scope: Scope) -> list[Any] | None:
        if len(pieces) < self.count:
            return None
        return pieces[self._index_in(scope) :: self.count]

    def start(self, context: StepContext, saved: Any) -> _ShardState:
        if saved:
            return _ShardState(*saved)
        chosen = context.demand.partitions
        is_done = chosen is not None and self in chosen.done
        return _ShardState(by_partition=is_done or self.count == 1)

    def process(self, elements: Block, state: _ShardState, context: StepContext) -> Block:
        if state.by_partition:
            return elements
        return self._every_nth(elements, state, self._index_in(context.scope))

    def _every_nth(self, elements: Block, state: _ShardState, index: int) -> Block:
        count = self.count
        for at, element in enumerate(elements, state.seen):
            state.seen = at + 1
            if at % count == index:
                yield element

    def save(self, state: _ShardState, context: StepContext) -> list[Any]:
        return [state.by_partition, state.seen]

    def length(self, before: int | None) -> int | None:
        # A source whose length is known has one partition.
        return None if before is None else len(range(self.index, before, self.count))


@dataclass(frozen=True, eq=False, kw_only=True)
class LoaderShard(Shard):
    """The step that keeps a rank's share, or a loader worker's share of that."""

    kind = "LoaderShard"
    assignment: ShardAssignment
    is_of_ranks: bool
    #: The source has made the division. The step is then only there for checkpoints to compare.
    is_made: bool

    def _index_in(self, scope: Scope) -> int:
        owner = self.assignment.owner_in(scope)
        return owner.rank if self.is_of_ranks else owner.worker

    def arrange(self, pieces: list[Any], scope: Scope) -> list[Any] | None:
        return super().arrange(self.assignment.ordered(pieces, scope.epoch), scope)

    def start(self, context: StepContext, saved: Any) -> _ShardState:
        return _ShardState(by_partition=True) if self.is_made else super().start(context, saved)

    def length(self, before: int | None) -> int | None:
        return None if self.assignment.rotates else super().length(before)


def loader_shards(assignment: ShardAssignment, is_made: bool) -> tuple[LoaderShard, ...]:
    """Make a step for each level, so a rank with few partitions still reads only its own."""
    loader_process = assignment.loader_process
    levels = (
        (loader_process.ranks, loader_process.rank, True),
        (loader_process.workers, loader_process.worker, False),
    )
    return tuple(
        LoaderShard(
            count=count,
            index=index,
            by_element=False,
            assignment=assignment,
            is_of_ranks=is_of_ranks,
            is_made=is_made,
            name="to_torch",
        )
        for count, index, is_of_ranks in levels
        if count > 1
    )
