"""What every family of methods builds on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from datafun.engine.demand import Demand
from datafun.engine.passes import iterate
from datafun.engine.steps import Node, Plan, Source
from datafun.values import arguments

if TYPE_CHECKING:
    from datafun.dataset import Dataset

T = TypeVar("T", covariant=True)


class Fluent(ABC, Generic[T]):
    _plan: Plan

    @abstractmethod
    def _derive(self, plan: Plan) -> "Dataset[Any]":
        """A dataset of another plan."""

    @abstractmethod
    def _plan_of(self, name: str, other: Iterable[Any]) -> Plan:
        """The plan of an argument that is a dataset or any other iterable."""

    @staticmethod
    @abstractmethod
    def _one_shot(take: Callable[[], Iterator[Any]]) -> "Dataset[Any]":
        """A dataset of the elements that a function gives, and refuses to give again."""

    def _then(self, node: Node) -> "Dataset[Any]":
        return self._derive(self._plan.then(node))

    def _from(self, source: Source) -> "Dataset[Any]":
        return self._derive(Plan(source))

    def _first(self, n: int) -> list[T]:
        demand = Demand(origins=False, most_taken=arguments.integer("n", n))
        with closing(iterate(self._plan, demand=demand)) as elements:
            return list(islice(elements, demand.most_taken))

    def __iter__(self) -> Iterator[T]:
        return iterate(self._plan)


class KeepsState:
    """A step that holds more than the arguments of its method, which its dataset's pickle keeps."""

    def pickled_state(self) -> dict[str, Any]:
        """Give that state, in builtins and the user's values. Its keys are a stored format."""
        raise NotImplementedError

    def with_state(self, state: dict[str, Any]) -> Self:
        raise NotImplementedError
