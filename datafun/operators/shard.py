"""`shard`: one of several disjoint parts, which together are complete."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass
class _ShardState:
    by_partition: bool
    #: How many elements it has taken, if it goes by element.
    seen: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Shard(Node):
    kind = "Shard"
    count: int
    index: int
    by_element: bool

    @property
    def traits(self) -> Traits:
        shard = Traits(is_shard=True, passes_records=True)
        if self.count == 1:
            return replace(shard, does_nothing=True, passes_partitions=True)
        if self.by_element:
            return replace(shard, drops_records=True)
        return replace(shard, arranges_partitions=True, passes_partitions=True)

    @property
    def detail(self) -> str:
        return f"{self.count}, {self.index}"

    def settings(self) -> dict[str, Any]:
        return {"count": self.count, "index": self.index, "by_element": self.by_element}

    def arrange(self, pieces: list[Any], epoch: int) -> list[Any] | None:
        return pieces[self.index :: self.count] if len(pieces) >= self.count else None

    def start(self, context: StepContext, saved: Any) -> _ShardState:
        if saved:
            return _ShardState(*saved)
        chosen = context.demand.partitions
        is_done = chosen is not None and self in chosen.done
        return _ShardState(by_partition=is_done or self.count == 1)

    def process(self, elements: Block, state: _ShardState, context: StepContext) -> Block:
        return elements if state.by_partition else self._every_nth(elements, state)

    def _every_nth(self, elements: Block, state: _ShardState) -> Block:
        count, index = self.count, self.index
        for at, element in enumerate(elements, state.seen):
            state.seen = at + 1
            if at % count == index:
                yield element

    def save(self, state: _ShardState, context: StepContext) -> list[Any]:
        return [state.by_partition, state.seen]

    def length(self, before: int | None) -> int | None:
        # A source whose length is known has one partition.
        return None if before is None else len(range(self.index, before, self.count))


class ShardMethods(Fluent[T]):
    def shard(
        self, count: int, index: int, name: str = "shard", *, by_element: bool = False
    ) -> "Dataset[T]":
        """One of `count` shards: a share of the partitions if it can be, else `[index::count]`.

        >>> dfn.load(range(7)).shard(3, 1).collect()
        [1, 4]
        """
        count, index = arguments.integer("count", count, 1), arguments.integer("index", index)
        if index >= count:
            raise ValueError(f"index counts from 0, so it must be below {count}, not {index}")
        return self._then(Shard(count=count, index=index, by_element=bool(by_element), name=name))
