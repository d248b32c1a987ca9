"""What runs on a thread, process or event loop, and the pools that run it there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol


class Worker(ABC):
    """The work that a pool runs. Any number of threads may call it, each with a list of inputs.

    It holds no state. What is costly to make is kept by the `Workplace` that it is called in.
    """

    @abstractmethod
    def __call__(self, inputs: list[Any]) -> Any: ...


class Ticket(Protocol):
    """What stands for a call that is under way: the part of a `Future` that its reader uses."""

    def done(self) -> bool: ...
    def result(self) -> Any: ...
    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...


class Pool(ABC):
    """Runs the calls of one worker: on threads, processes or an event loop."""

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
