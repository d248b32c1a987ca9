"""The workers of a concurrent step: whatever they are, they take inputs and give outcomes."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

from datafun.runtime.concurrent.options import Calls, Guarded, is_async
from datafun.serialize.exceptions import pack_error, unpack_error
from datafun.util.reprs import function_name
from datafun.workers.executors import EventLoop, Threads
from datafun.workers.process_calls import Remote, Task, shipped, width_of

#: An error or `None`, and the result.
Outcome: TypeAlias = tuple[Any, Any]
#: With fewer calls in waiting, one slow call would leave the other workers idle.
_CALLS_PER_WORKER, _CHUNKS_PER_PROCESS = 16, 4


def _outcomes(f: Callable[[Any], Any], pack: bool, inputs: list[Any]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for element in inputs:
        try:
            outcomes.append((None, f(element)))
        except Exception as error:
            outcomes.append((pack_error(error) if pack else error, None))
    return outcomes


async def _async_outcomes(f: Guarded, inputs: list[Any]) -> list[Outcome]:
    try:
        return [(None, await f.call_async(inputs[0]))]
    except Exception as error:
        return [(error, None)]


class Crew:
    """Workers in this process, which take one input at a time."""

    def __init__(self, work: Callable[[list[Any]], Any], executor: Executor, width: int) -> None:
        self._work, self._executor = work, executor
        self._unread: set[Future[Any]] = set()
        self.width, self.window = width, width * _CALLS_PER_WORKER

    @property
    def chunk(self) -> int:
        return 1

    def submit(self, inputs: list[Any]) -> Any:
        self._unread.add(future := self._executor.submit(self._work, inputs))
        return future

    def future(self, ticket: Any) -> "Future[Any]":
        return ticket  # type: ignore[no-any-return]

    def outcomes(self, ticket: Any) -> list[Outcome]:
        outcomes: list[Outcome] = ticket.result()
        self._unread.discard(ticket)
        return outcomes

    def cancel(self) -> None:
        for future in list(self._unread):
            future.cancel()


class _ProcessCrew(Crew):
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self.width, self.window = remote.width, remote.width * _CHUNKS_PER_PROCESS

    @property
    def chunk(self) -> int:
        return self._remote.chunk

    def submit(self, inputs: list[Any]) -> Task:
        return self._remote.submit(inputs, len(inputs))

    def future(self, ticket: Task) -> "Future[Any]":
        return ticket.future

    def outcomes(self, ticket: Task) -> list[Outcome]:
        return [
            (error and unpack_error(error), made) for error, made in self._remote.result(ticket)
        ]

    def call(self, element: Any) -> Any:
        [(error, result)] = self.outcomes(self.submit([element]))
        if error:
            raise error
        return result


def hire(f: Callable[[Any], Any], calls: Calls, label: str, resources: ExitStack) -> Crew:
    executor = calls.executor
    width = width_of(calls.workers, executor) if calls.is_elsewhere else calls.workers or 1
    if calls.is_elsewhere and not isinstance(executor, ThreadPoolExecutor):
        work = partial(_outcomes, f if calls.rate else calls.guarded(f), True)
        function = shipped(work, f"The function {function_name(f)} of step {label!r}")
        remote = Remote(function, width, executor, label)
        if not calls.rate:
            resources.callback(remote.close)
            return _ProcessCrew(remote)
        # A rate is kept in one place: threads here wait their turn, then call a process.
        threads = Threads(width)
        resources.callback(threads.shutdown)
        resources.callback(remote.close)
        f, executor = _ProcessCrew(remote).call, threads
    elif executor is None:
        executor = (EventLoop if is_async(f) else Threads)(width)
        resources.callback(executor.shutdown)
    guarded = calls.guarded(f)
    local = partial(_async_outcomes, guarded) if is_async(f) else partial(_outcomes, guarded, False)
    crew = Crew(local, executor, width)
    resources.callback(crew.cancel)
    return crew
