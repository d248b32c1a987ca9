"""The one retry policy: exponential backoff with jitter, carried out by tenacity."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Errors: TypeAlias = type[Exception] | tuple[type[Exception], ...]

FIRST_WAIT, GROWTH, LONGEST_WAIT = 0.1, 3, 30.0
_jitter = Random()  # not the global generator, which the user may have seeded


class TransientError(Exception):
    """A fault that may pass. `retry_after` is how long the server asked to be left alone."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def _wait(attempt: Any) -> float:
    error = attempt.outcome.exception()
    backoff = min(FIRST_WAIT * GROWTH ** min(attempt.attempt_number - 1, 10), LONGEST_WAIT)
    asked = error.retry_after if isinstance(error, TransientError) else 0
    return max(float(backoff) * _jitter.uniform(0.5, 1), asked)


@dataclass(frozen=True)
class Retry:
    """Calls a function again, at most `retries` times, and then lets its last error out."""

    retries: int
    on: Errors = TransientError

    def call(self, f: Callable[..., T], *args: Any) -> T:
        # tenacity costs microseconds a call, so it takes over only after a first failure.
        try:
            return f(*args)
        except self.on as error:
            if not self.retries:
                raise
            first = [error]

        def attempt() -> T:
            if first:
                raise first.pop()
            return f(*args)

        from tenacity import Retrying

        return Retrying(**self._policy())(attempt)

    async def call_async(self, f: Callable[..., Awaitable[T]], *args: Any) -> T:
        from tenacity import AsyncRetrying

        async def attempt() -> T:
            return await f(*args)

        return await AsyncRetrying(**self._policy())(attempt)

    def _policy(self) -> dict[str, Any]:
        from tenacity import retry_if_exception_type, stop_after_attempt

        return {
            "retry": retry_if_exception_type(self.on),
            "stop": stop_after_attempt(self.retries + 1),
            "wait": _wait,
            "reraise": True,
        }
