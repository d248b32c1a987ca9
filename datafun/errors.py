"""The library's errors. Most also derive from the builtin that a caller would expect."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType


class DatafunError(Exception):
    """The base of every error that datafun raises about data, a source or a run."""


class DatafunWarning(UserWarning):
    """The category of every warning that datafun gives."""


class UnrecognizedDatasetError(DatafunError, ValueError):
    """`load` was given an id that no source has."""


class NoFilesError(DatafunError, FileNotFoundError):
    """A path or glob matches nothing."""


class DataError(DatafunError, ValueError):
    """A file or record cannot be read, combined or written as it is."""


class MissingFieldError(DatafunError, KeyError):
    """A record lacks a field that a step names."""

    __str__ = Exception.__str__  # KeyError would show the message in quotes


class MissingExtraError(DatafunError, ImportError):
    """An optional package is not installed."""


class ServiceError(DatafunError, OSError):
    """A server cannot be reached, refuses a request, or gives an incomplete answer."""


class RunError(DatafunError, RuntimeError):
    """A run cannot start or go on."""


class FlowError(DatafunError, ValueError):
    """A flow's text or steps do not make a graph that can run."""


class CheckpointError(DatafunError):
    """A checkpoint cannot be made, or does not fit the dataset."""


_collected: ContextVar[list[tuple[str, str]] | None] = ContextVar("warnings", default=None)


@contextmanager
def collecting_warnings(messages: list[tuple[str, str]]) -> Iterator[None]:
    """In a worker, whose own warnings the user would not see. Each comes with its topic."""
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)


def warn(message: str, topic: str = "") -> None:
    """Warn at the user's line, every time: `warnings.warn` would hide a second run's warning."""
    if (messages := _collected.get()) is not None:
        messages.append((message, topic))
        return
    frame: FrameType = sys._getframe()
    while frame.f_back and _is_plumbing(frame):
        frame = frame.f_back
    warnings.warn_explicit(
        message,
        DatafunWarning,
        frame.f_code.co_filename,
        frame.f_lineno,
        frame.f_globals.get("__name__"),
    )


def _is_plumbing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("datafun", "contextlib")
