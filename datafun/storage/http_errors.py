"""What every HTTP source makes of a failed request: try again, or say what happened."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from datafun.concurrency.retry import LONGEST_RETRY_AFTER, Retry, TransientError, wait_in_headers
from datafun.errors import ServiceError
from datafun.masking import masked
from datafun.values.reprs import clip, describe_error

T = TypeVar("T")


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def describe_answer(status: int, body: bytes, secrets: Iterable[str] = ()) -> str:
    text = masked(body[:4000].decode(errors="replace"), secrets)  # some servers quote the request
    return f"status {status}: {clip(' '.join(text.split()), 500) or 'no body'}"


def is_rate_limit(headers: Mapping[str, str]) -> bool:
    """Whether the headers tell of a rate limit, as GitHub's do under status 403."""
    return "Retry-After" in headers or headers.get("x-ratelimit-remaining") == "0"


def transient(problem: str, headers: Mapping[str, str]) -> Exception:
    """The error for a status that may pass, with the wait that the headers ask for."""
    wait = wait_in_headers(headers)
    if wait > LONGEST_RETRY_AFTER:
        return ServiceError(f"{problem}. It asks for a wait of over an hour. Run again later.")
    return TransientError(problem, wait)


def _causes(error: BaseException) -> Iterator[BaseException]:
    for _ in range(20):
        yield error
        wrapped = (*getattr(error, "errors", ()), *error.args, error.__cause__, error.__context__)
        inner = next((each for each in wrapped if isinstance(each, BaseException)), None)
        if inner is None:
            return
        error = inner


def root_cause(error: BaseException) -> str:
    """The text of the innermost error, as the outer ones only say which layers it came through."""
    *_, root = _causes(error)
    return clip(describe_error(root), 300)


def never_sent(error: BaseException) -> bool:
    """Whether a request failed before it reached the server."""
    from urllib3.exceptions import ConnectTimeoutError  # also the base of a refused connection

    return any(isinstance(cause, ConnectTimeoutError) for cause in _causes(error))


def persist(retries: int, f: Callable[..., T], *args: object) -> T:
    """Call `f` until it stops raising `TransientError`, or the retries run out."""
    try:
        return Retry(retries).call(f, *args)
    except TransientError as error:
        tries = "1 try" if not retries else f"{retries + 1} tries"
        raise ServiceError(
            f"{error}. Gave up after {tries}; check the server, or raise retries= or timeout=."
        ) from None
