"""How `map`, `filter` and `flat_map` call their function: the options that they share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from time import sleep
from typing import Any, Literal, TypedDict

from datafun.concurrency.retry import RateLimit, Retry, RetryOn
from datafun.engine.failures import OnError
from datafun.values import arguments
from datafun.values.changes import Contents, take_over, undoing
from datafun.values.coroutines import awaited, is_async
from datafun.values.reprs import shorten
from datafun.values.snapshots import snapshot

#: Timers take no infinity.
_LONGEST_TIMEOUT = 10**6


class CallOptions(TypedDict, total=False):
    on_error: OnError
    retries: int
    retry_on: RetryOn
    timeout: float | None
    rate: float | None
    workers: int | None
    using: Literal["threads", "processes"]
    executor: Any
    ordered: bool


@dataclass(frozen=True)
class Guarded:
    """A function with its retries. Each try waits for its turn, and then has `timeout` seconds."""

    func: Callable[[Any], Any]
    retry: Retry
    rate_limit: RateLimit | None
    timeout: float | None = None
    #: A try that fails must leave the element as it came.
    undoes: bool = False

    def __call__(self, element: Any) -> Any:
        is_plain = self.rate_limit is None and self.timeout is None and not self.undoes
        return self.retry.call(self.func if is_plain else self._try, element)

    def _try(self, element: Any) -> Any:
        if self.rate_limit:
            sleep(self.rate_limit.delay())
        if self.timeout is None:
            return undoing(self.func, element) if self.undoes else self.func(element)
        from datafun.concurrency.timeouts import call_within

        if not self.undoes:
            return call_within(self.timeout, self.func, element)
        # A try that has timed out may go on changing what it was given.
        own = snapshot(element)
        before = Contents(own)
        # The copy shares the objects that are no records, so their changes are undone too.
        result = undoing(partial(call_within, self.timeout, self.func), own)
        if before.changed():
            take_over(element, own)
        return result

    async def call_async(self, element: Any) -> Any:
        if self.retry.retries:
            return await self.retry.call_async(self._try_async, element)
        return await self._try_async(element)

    async def _try_async(self, element: Any) -> Any:
        if self.rate_limit:
            import asyncio

            await asyncio.sleep(self.rate_limit.delay())
        if self.timeout is None:
            return await self._awaited(element)
        from datafun.concurrency.timeouts import await_within

        return await await_within(self.timeout, self._awaited, element)

    async def _awaited(self, element: Any) -> Any:
        if not self.undoes:
            return await awaited(self.func(element))
        before = Contents(element)
        try:
            return await awaited(self.func(element))
        except BaseException:  # a timeout comes as a cancellation
            before.restore()
            raise


def _check_retry_on(retry_on: object) -> None:
    if callable(retry_on) and not isinstance(retry_on, type) and not is_async(retry_on):
        return
    for kind in retry_on if isinstance(retry_on, tuple) else (retry_on,):
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise TypeError(
                "retry_on must be an exception class, a tuple of them, or a plain function that "
                f"takes the error, not {shorten(kind)}"
            )


@dataclass(frozen=True)
class Calls:
    """How a step calls its function: each option but `on_error`, which stays in the caller."""

    retries: int = 0
    retry_on: RetryOn = Exception
    rate: float | None = None
    workers: int | None = None
    using: str = "threads"
    executor: Any = None
    ordered: bool = True
    #: All the step's passes share it, so that the rate holds through the rounds of `repeat`.
    rate_limit: RateLimit | None = field(default=None, compare=False)
    timeout: float | None = None
    #: It follows from the other options and the function, and is set as a pass is planned.
    undoes: bool = field(default=False, compare=False)

    @classmethod
    def checked(cls, f: object, options: CallOptions) -> "Calls":
        arguments.function("f", f)
        if not options:
            return PLAIN_CALLS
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
            from datafun.concurrency.executors import check_executor

            check_executor(calls.executor)
        if calls.is_elsewhere and is_async(f):
            raise ValueError("An async function runs on an event loop. Drop using= and executor=.")
        _check_retry_on(calls.retry_on)
        if calls.timeout is not None:
            seconds = min(arguments.positive("timeout", calls.timeout), _LONGEST_TIMEOUT)
            calls = replace(calls, timeout=seconds)
        return calls

    @property
    def is_elsewhere(self) -> bool:
        return self.using == "processes" or self.executor is not None

    @property
    def is_concurrent(self) -> bool:
        return self.workers is not None or self.is_elsewhere

    @property
    def stays_in_caller(self) -> bool:
        """Whether `parallel` must leave the step out of its workers."""
        return self.is_elsewhere or self.rate is not None

    @property
    def why_not_resumable(self) -> str | None:
        return None if self.ordered else "its order differs on each pass. Drop ordered=False."

    @property
    def has_guards(self) -> bool:
        """Whether a serial step must call its function through `guarded`."""
        return bool(self.retries or self.rate or self.timeout)

    def guarded(self, f: Callable[[Any], Any]) -> Guarded:
        retry = Retry(self.retries, self.retry_on)
        return Guarded(f, retry, self.rate_limit, self.timeout, self.undoes)


PLAIN_CALLS = Calls()
