"""A lock that lasts exactly as long as its holder does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from datafun.errors import RunError


@contextmanager
def exclusively(path: str, refusal: str, timeout: float = 0) -> Iterator[None]:
    """Hold the lock file at `path`, or raise a `RunError` with `refusal` as its message."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(timeout=timeout)
    except Timeout:
        raise RunError(refusal) from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held: filelock does not accept a removed file
            os.remove(path)
        lock.release()
