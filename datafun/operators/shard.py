"""Disjoint and complete parts of a dataset: `shard` and `split`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate
from math import inf, isclose
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Block, Node
from datafun.errors import RunError
from datafun.operators.map import Filter
from datafun.serialize.canonical_keys import canonical
from datafun.util import arguments
from datafun.util.keys import Key, key_function, key_names
from datafun.util.reprs import shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Shard(Node):
    """Its state is whether it divides partitions, and how many elements it has seen if not."""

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


@dataclass(frozen=True)
class _FallsWithin:
    by: Callable[[Any], Any]
    salt: str
    low: float
    high: float

    def __call__(self, element: Any) -> bool:
        digest = blake2b((self.salt + canonical(self.by(element))).encode(), digest_size=8).digest()
        return self.low <= int.from_bytes(digest) / 2**64 < self.high


@dataclass(frozen=True, eq=False, kw_only=True)
class Split(Filter):
    f: _FallsWithin
    part: str

    @property
    def detail(self) -> str:
        return self.part

    def settings(self) -> dict[str, Any]:
        return {**vars(self.f), "by": key_names(self.f.by)}


class Dividing(Fluent[T]):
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

    def split(
        self,
        fractions: Mapping[str, float],
        by: Key[T] | None = None,
        seed: int = 0,
        name: str = "split",
    ) -> "dict[str, Dataset[T]]":
        """A dataset for each name. A hash of the key picks the part, so equal keys stay together.

        >>> parts = dfn.load(range(1000)).split({"train": 0.9, "test": 0.1})
        >>> parts["train"].count(), parts["test"].count()
        (899, 101)
        """
        if not isinstance(fractions, Mapping):
            example = '{"train": 0.9, "test": 0.1}'
            raise TypeError(f"fractions must be like {example}, not {shorten(fractions)}")
        names = sorted(arguments.names("fractions", fractions))
        shares = [arguments.number(f"fractions[{part!r}]", fractions[part]) for part in names]
        if min(shares) < 0 or not isclose(sum(shares), 1):
            raise ValueError(f"fractions must be 0 or more and sum to 1, not {shorten(fractions)}")
        depth = sum(isinstance(step, Split) for step in self._plan.walk())
        key, salt = key_function("by", by), canonical([arguments.seed(seed), depth, names])
        edges = [0, *accumulate(shares)]
        edges = [inf if edge == edges[-1] else edge for edge in edges]
        tests = {part: _FallsWithin(key, salt, *edges[i : i + 2]) for i, part in enumerate(names)}
        return {part: self._then(Split(f=tests[part], part=part, name=name)) for part in fractions}
