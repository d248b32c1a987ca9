"""How `map`, `filter` and `flat_map` call their function: the options that they share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, isasyncgenfunction, iscoroutinefunction
from time import sleep
from types import FunctionType
from typing import Any, Literal, Self, TypedDict

from datafun.engine.failures import OnError
from datafun.util import arguments
from datafun.util.rate_limit import RateLimit
from datafun.util.reprs import shorten
from datafun.util.retry import Errors, Retry
from datafun.util.snapshots import snapshot


class CallOptions(TypedDict, total=False):
    on_error: OnError
    retries: int
    retry_on: Errors
    rate: float | None
    workers: int | None
    using: Literal["threads", "processes"]
    executor: Any
    ordered: bool


def is_async(f: Any) -> bool:
    if type(f) is FunctionType and not f.__dict__:  # the usual case; an attribute may mark one
        return bool(f.__code__.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR))
    either = f, type(f).__call__
    return any(iscoroutinefunction(each) or isasyncgenfunction(each) for each in either)


@dataclass(frozen=True)
class Guarded:
    """A function with its retries. Each try waits for its turn."""

    func: Callable[[Any], Any]
    retry: Retry
    rate_limit: RateLimit | None

    def __call__(self, element: Any) -> Any:
        return self.retry.call(self._paced if self.rate_limit else self.func, element)

    def _paced(self, element: Any) -> Any:
        sleep(self.rate_limit.delay() if self.rate_limit else 0)
        return self.func(element)

    async def call_async(self, element: Any) -> Any:
        if self.retry.retries:
            return await self.retry.call_async(self._paced_async, element)
        return await self._paced_async(element)

    async def _paced_async(self, element: Any) -> Any:
        import asyncio

        if self.rate_limit:
            await asyncio.sleep(self.rate_limit.delay())
        made = self.func(element)
        return [snapshot(item) async for item in made] if hasattr(made, "__anext__") else await made


@dataclass(frozen=True)
class Calls:
    """The options but for `on_error`, whose function stays in the caller."""

    retries: int = 0
    retry_on: Errors = Exception
    rate: float | None = None
    workers: int | None = None
    using: str = "threads"
    executor: Any = None
    ordered: bool = True
    #: One for the step, so that it holds from one pass to the next, as in the rounds of `repeat`.
    rate_limit: RateLimit | None = field(default=None, compare=False)

    @classmethod
    def checked(cls, f: object, options: CallOptions) -> Self:
        arguments.function("f", f)
        if not options:
            return cls()
        arguments.known_options("This step", options, ["name", *CallOptions.__annotations__])
        given: dict[str, Any] = dict(options)
        arguments.error_policy(given.pop("on_error", "raise"))
        calls = cls(**given)
        arguments.integer("retries", calls.retries)
        arguments.one_of("using", calls.using, ("threads", "processes"))
        if calls.rate is not None:
            calls = replace(calls, rate_limit=RateLimit(arguments.positive("rate", calls.rate)))
        if calls.workers is not None:
            arguments.integer("workers", calls.workers, 1)
        if calls.executor is not None:
            from datafun.workers.process_calls import check_executor

            check_executor(calls.executor)
        if calls.is_elsewhere and is_async(f):
            raise ValueError("An async function runs on an event loop. Drop using= and executor=.")
        kinds = calls.retry_on if isinstance(calls.retry_on, tuple) else (calls.retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise TypeError(
                f"retry_on must be an exception class or a tuple of them, not {shorten(kinds[0])}"
            )
        return calls

    @property
    def is_elsewhere(self) -> bool:
        return self.using == "processes" or self.executor is not None

    @property
    def is_concurrent(self) -> bool:
        return self.workers is not None or self.is_elsewhere

    def guarded(self, f: Callable[[Any], Any]) -> Guarded:
        return Guarded(f, Retry(self.retries, self.retry_on), self.rate_limit)
