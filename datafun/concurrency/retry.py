"""When to call again: retries with backoff, the waits that servers ask for, and rate limits."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from threading import Lock
from time import monotonic, time
from typing import Any, TypeAlias, TypeVar

from datafun.values.exceptions import as_fatal, is_fatal

T = TypeVar("T")
Errors: TypeAlias = type[Exception] | tuple[type[Exception], ...]
RetryOn: TypeAlias = Errors | Callable[[Any], object]

#: The first wait in seconds, the factor by which each grows, and the longest.
FIRST_WAIT = 0.1
_GROWTH = 3
_LONGEST_WAIT = 30.0
_jitter = Random()  # not the global generator, which the user may have seeded
#: A server that asks for a longer wait is not waited for.
LONGEST_RETRY_AFTER = 3600


def wait_in_headers(headers: Any) -> float:
    """Give the seconds that a response's headers ask a client to wait, or 0."""
    from email.utils import parsedate_to_datetime

    lowered = {str(name).lower(): str(value) for name, value in headers.items()}
    asked = lowered.get("retry-after", "")
    wait = _until_reset(lowered)
    try:
        wait = float(asked)
    except ValueError:
        with suppress(ValueError, OverflowError):
            wait = parsedate_to_datetime(asked).timestamp() - time()
    return wait if wait > 0 else 0


def _until_reset(headers: Mapping[str, str]) -> float:
    """Read a rate limit's reset: a moment since 1970 or, with some servers, a count of seconds."""
    with suppress(ValueError):
        if headers.get("x-ratelimit-remaining") == "0":
            reset = float(headers.get("x-ratelimit-reset", ""))
            return reset - time() if reset > 10**9 else reset
    return 0


def wait_in_error(error: BaseException) -> float:
    """Find the asked wait in an error's `response` (requests, httpx) or `headers` (aiohttp)."""
    with suppress(Exception):  # whatever else has those names asks for nothing
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            return wait_in_headers(response["ResponseMetadata"]["HTTPHeaders"])
        holder: Any = error if response is None else response
        return wait_in_headers(holder.headers)
    return 0


class TransientError(Exception):
    """A fault that may pass. `retry_after` is how long the server asked to be left alone."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def _asked_wait(error: Exception) -> float:
    return error.retry_after if isinstance(error, TransientError) else wait_in_error(error)


def _wait(attempt: Any) -> float:
    error = attempt.outcome.exception()
    earlier_waits = min(attempt.attempt_number - 1, 10)
    backoff = min(FIRST_WAIT * _GROWTH**earlier_waits, _LONGEST_WAIT)
    return max(float(backoff) * _jitter.uniform(0.5, 1), _asked_wait(error))


@dataclass(frozen=True)
class Retry:
    """Calls a function again, at most `retries` times, and then lets its last error out."""

    retries: int
    on: RetryOn = TransientError

    def _is_worth_a_retry(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or is_fatal(error):
            return False
        if not self._matches(error):
            return False
        if _asked_wait(error) > LONGEST_RETRY_AFTER:
            error.add_note("datafun: not retried, as the server asks for a wait of over an hour")
            return False
        return True

    def _matches(self, error: Exception) -> bool:
        if isinstance(self.on, type | tuple):
            return isinstance(error, self.on)
        try:
            return bool(self.on(error))
        except Exception as mistake:  # else on_error would take it for the record's
            raise as_fatal(mistake, "a retry_on that takes every error") from error

    def call(self, f: Callable[..., T], *args: Any) -> T:
        # tenacity costs microseconds a call, so it takes over only after a first failure.
        try:
            return f(*args)
        except Exception as error:
            is_of_other_class = isinstance(self.on, type | tuple) and not isinstance(error, self.on)
            if not self.retries or is_of_other_class:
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
        from tenacity import retry_if_exception, stop_after_attempt

        return {
            "retry": retry_if_exception(self._is_worth_a_retry),
            "stop": stop_after_attempt(self.retries + 1),
            "wait": _wait,
            "reraise": True,
        }


class RateLimit:
    """Spaces the calls of any number of threads, to at most `rate` a second."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._next = 0.0
        self._lock = Lock()

    def delay(self) -> float:
        """Reserve the next turn, and say how long to wait for it."""
        with self._lock:
            now = monotonic()
            turn = max(now, self._next)
            self._next = turn + self._interval
        return turn - now

    def __reduce__(self) -> tuple[object, ...]:
        return RateLimit, (1 / self._interval,)
