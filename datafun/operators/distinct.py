"""`unique`: the first element with each key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from datafun.engine.context import Context
from datafun.engine.plan import Block, Node
from datafun.operators.base import Base, T
from datafun.support.keys import Key, hashable, key_function

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Unique(Node):
    by: Callable[[Any], Any]

    def start(self, context: Context, saved: Any) -> set[Any]:
        return saved or set()

    def process(self, elements: Block, state: set[Any], context: Context) -> Block:
        for element in elements:
            try:
                key = hashable(self.by(element))
            except Exception as error:
                context.blame(error, element)
                raise
            if key not in state:
                state.add(key)
                yield element


class Distinct(Base[T]):
    def unique(self, by: Key[T] | None = None, name: str = "unique") -> "Dataset[T]":
        """Keep the first element with each key. Dicts and lists are keys too.

        >>> dfn.load([{"a": 1}, {"a": 1}, {"a": 2}]).unique().collect()
        [{'a': 1}, {'a': 2}]
        """
        return self._then(Unique(by=key_function("by", by), name=name))
