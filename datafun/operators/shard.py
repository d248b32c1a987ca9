"""`shard`: one of several disjoint parts, which together are complete."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.steps import Block, Node
from datafun.errors import RunError
from datafun.util import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Shard(Node):
    """Its state is whether it divides partitions, and how many elements it has seen if not."""

    kind = "Shard"
    count: int
    index: int
    by_element: bool

    @property
    def detail(self) -> str:
        return f"{self.count}, {self.index}"

    def settings(self) -> dict[str, Any]:
        return {"count": self.count, "index": self.index, "by_element": self.by_element}

    def start(self, context: StepContext, saved: Any) -> list[Any]:
        layout = None if self.by_element or self.count == 1 else context.layout
        if layout is None or len(layout.pieces) < self.count:
            return saved or [self.count == 1, 0]
        if context.scope.is_zipped:
            raise RunError(
                f"Step {context.label!r} divides its input by partition, so zip would pair "
                "unrelated elements. Give shard by_element=True, or shard after zipping."
            )
        layout.arrange(layout.pieces[self.index :: self.count])
        return [True, 0]

    def process(self, elements: Block, state: list[Any], context: StepContext) -> Block:
        return elements if state[0] else self._every_nth(elements, state)

    def _every_nth(self, elements: Block, state: list[Any]) -> Block:
        count, index = self.count, self.index
        for seen, element in enumerate(elements, state[1] + 1):
            state[1] = seen
            if (seen - 1) % count == index:
                yield element

    def passes_layout(self, state: list[Any]) -> bool:
        return bool(state[0])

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
