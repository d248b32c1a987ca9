"""What runs on a thread, process or event loop, and the pools that run it there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol


class Worker(ABC):
    """Called with lists of inputs, by any number of threads.

    It holds no state. What is costly to make is kept by the `Workplace` that it is called in.
    """

    @abstractmethod
    def __call__(self, inputs: list[Any]) -> Any: ...


class Ticket(Protocol):
    """One call of a worker. A `Future` is one."""

    def done(self) -> bool: ...
    def result(self) -> Any: ...
    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...


class Pool(ABC):
    #: How many calls run at once.
    width: int

    @property
    def chunk_size(self) -> int:
        """How many inputs to send in one call."""
        return 1

    @property
    def is_used(self) -> bool:
        """Whether its workers keep something that was costly to make."""
        return False

    @abstractmethod
    def submit(self, inputs: list[Any]) -> Ticket: ...

    @abstractmethod
    def close(self) -> None:
        """Give up the calls under way."""
