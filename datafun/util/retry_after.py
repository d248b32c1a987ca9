"""How long a server asks to be left alone."""

from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any

#: A server that asks for a longer wait is not waited for.
LONGEST_RETRY_AFTER = 3600


def wait_in_headers(headers: Any) -> float:
    from email.utils import parsedate_to_datetime

    lowered = {str(name).lower(): str(value) for name, value in headers.items()}
    asked, wait = lowered.get("retry-after", ""), _until_reset(lowered)
    try:
        wait = float(asked)
    except ValueError:
        with suppress(ValueError, OverflowError):
            wait = parsedate_to_datetime(asked).timestamp() - time()
    return wait if wait > 0 else 0


def _until_reset(headers: Mapping[str, str]) -> float:
    """It is a moment in seconds since 1970 or, with some servers, a number of seconds."""
    with suppress(ValueError):
        if headers.get("x-ratelimit-remaining") == "0":
            reset = float(headers.get("x-ratelimit-reset", ""))
            return reset - time() if reset > 10**9 else reset
    return 0


def wait_in_error(error: BaseException) -> float:
    """From its `response`, as with requests and httpx, or its own `headers`, as with aiohttp."""
    with suppress(Exception):  # whatever else has those names asks for nothing
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            return wait_in_headers(response["ResponseMetadata"]["HTTPHeaders"])
        holder: Any = error if response is None else response
        return wait_in_headers(holder.headers)
    return 0
