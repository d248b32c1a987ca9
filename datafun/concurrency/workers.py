"""Workers, which are the work that runs on a thread, process or event loop, and their pools."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import CoroutineType
from typing import Any, Protocol, TypeAlias

from datafun.concurrency.call_options import Guarded
from datafun.values.coroutines import refuse
from datafun.values.exceptions import pack_error, unpack_error
from datafun.values.snapshots import snapshot


class Worker(ABC):
    """The work that a pool runs. Any number of threads may call it, each with a list of inputs.

    It holds no state. What is costly to make is kept by the `Workplace` that it is called in.
    """

    @abstractmethod
    def __call__(self, inputs: list[Any]) -> Any: ...


class FutureLike(Protocol):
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
    def submit(self, inputs: list[Any]) -> FutureLike: ...

    @abstractmethod
    def close(self) -> None:
        """Give up the calls under way."""


#: One call's error or `None`, and its result. An error from another process is packed.
CallResult: TypeAlias = tuple[Exception | dict[str, Any] | None, Any]


def error_of(error: Exception | dict[str, Any]) -> Exception:
    return unpack_error(error) if isinstance(error, dict) else error


class FunctionWorker(Worker):
    """Calls a function on each input. It `packs_errors` if they must go to another process."""

    def __init__(self, f: Callable[[Any], Any], packs_errors: bool) -> None:
        self._f = f
        self._packs_errors = packs_errors

    def __call__(self, inputs: list[Any]) -> list[CallResult]:
        results: list[CallResult] = []
        for element in inputs:
            try:
                made = self._f(element)
                if type(made) is CoroutineType:
                    refuse(made)
                if len(inputs) > 1:  # the next call may change the same object
                    made = snapshot(made)
                results.append((None, made))
            except Exception as error:
                results.append((pack_error(error) if self._packs_errors else error, None))
        return results


class AsyncFunctionWorker(Worker):
    """Awaits a function on each input."""

    def __init__(self, f: Guarded) -> None:
        self._f = f

    async def __call__(self, inputs: list[Any]) -> list[CallResult]:
        results: list[CallResult] = []
        for element in inputs:
            try:
                made = await self._f.call_async(element)
                if type(made) is CoroutineType:
                    refuse(made)
                results.append((None, made))
            except Exception as error:
                results.append((error, None))
        return results
