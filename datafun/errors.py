"""The library's errors. Most also derive from the builtin that a caller would expect."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from types import FrameType
from typing import Any

from datafun.masking import masked


class DatafunError(Exception):
    """The base of every error that datafun raises about data, a source or a run.

    A bad argument is a plain `TypeError` or `ValueError`. An exception in your own function reaches
    you as itself.

    Example:
        >>> try:
        ...     dfn.load("missing.csv").count()
        ... except dfn.DatafunError as error:
        ...     print(type(error).__name__)
        NoFilesError
    """

    def __str__(self) -> str:
        return masked(super().__str__())


class DatafunWarning(UserWarning):
    """The category of every warning that datafun gives.

    Use it with Python's `warnings` filters, to silence these warnings or to make them errors.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=dfn.DatafunWarning):
        ...     dfn.load(["1", "two"]).map(int, on_error="skip").collect()
        [1]
    """


class UnrecognizedDatasetError(DatafunError, ValueError):
    """`load` was given an id that no source has, or a path whose format it cannot tell.

    It is also a `ValueError`.

    Example:
        >>> try:
        ...     dfn.load("cvs", path="sales.csv")
        ... except dfn.UnrecognizedDatasetError:
        ...     print("no such id")
        no such id
    """


class NoFilesError(DatafunError, FileNotFoundError):
    """A path or glob matches nothing.

    It is also a `FileNotFoundError`. With `missing_ok=True`, a file source is empty instead.

    Example:
        >>> try:
        ...     dfn.load("inbox/*.csv").count()
        ... except dfn.NoFilesError:
        ...     print("nothing has arrived")
        nothing has arrived
    """


class DataError(DatafunError, ValueError):
    """A file or record cannot be read, combined or written as it is.

    It is also a `ValueError`. To read on past single bad records, give the source `on_error=`.

    Example:
        >>> _ = dfn.load([{"sold": "many"}]).write("sales.csv")
        >>> try:
        ...     dfn.load("sales.csv", types={"sold": int}).collect()
        ... except dfn.DataError:
        ...     print("a bad record")
        a bad record
    """


class MissingFieldError(DatafunError, KeyError):
    """A record lacks a field that a step names.

    It is also a `KeyError`.

    Example:
        >>> try:
        ...     dfn.load([{"id": 1}]).sort("day").collect()
        ... except dfn.MissingFieldError:
        ...     print("no such field")
        no such field
    """

    def __str__(self) -> str:
        return masked(Exception.__str__(self))  # KeyError would show the message in quotes


class MissingExtraError(DatafunError, ImportError):
    """An optional package is not installed.

    The message says what to install. It is also an `ImportError`.

    Example:
        >>> report = dfn.load([{"sold": 3}])
        >>> try:
        ...     written = report.write("report.xlsx")
        ... except dfn.MissingExtraError:
        ...     written = report.write("report.csv")
        >>> written.rows
        1
    """


class ServiceError(DatafunError, OSError):
    """A server cannot be reached, refuses a request, or gives an incomplete answer.

    Credentials that cannot be used raise it too. It is also an `OSError`.

    Example:
        >>> try:
        ...     dfn.load("gs://data/sales.csv", service_account="missing.json").count()
        ... except dfn.ServiceError as error:
        ...     print(error)
        Cannot use service_account='missing.json': No such file or directory.
    """


class RunError(DatafunError, RuntimeError):
    """A run cannot start or go on.

    It is also a `RuntimeError`.

    Example:
        >>> once = dfn.load(iter([1, 2]))
        >>> once.collect()
        [1, 2]
        >>> try:
        ...     once.collect()
        ... except dfn.RunError:
        ...     print("the iterator is used up")
        the iterator is used up
    """


class FlowError(DatafunError, ValueError):
    """A flow's text or steps do not make a graph that can run.

    It is also a `ValueError`.

    Example:
        >>> try:
        ...     dfn.Flow("A --> B --> A")
        ... except dfn.FlowError:
        ...     print("a cycle")
        a cycle
    """


class CheckpointError(DatafunError):
    """A checkpoint cannot be made, or does not fit the dataset.

    The state file of an `Incremental` counts as a checkpoint.

    Example:
        >>> with dfn.Incremental("orders.state", by="id") as new:
        ...     dfn.load([{"id": 1}]).pipe(new).count()
        1
        >>> try:
        ...     dfn.Incremental("orders.state", by="day").since
        ... except dfn.CheckpointError:
        ...     print("the state is for another field")
        the state is for another field
    """


_collected: ContextVar[list[tuple[str, str]] | None] = ContextVar("warnings", default=None)


@contextmanager
def collecting_warnings(messages: list[tuple[str, str]]) -> Iterator[None]:
    """Add each warning and its topic to a list, as the user would not see those of a worker."""
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)


def warn(message: str, topic: str = "") -> None:
    """Warn at the user's line, every time: `warnings.warn` would hide a second run's warning."""
    message = masked(message)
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
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("datafun", "contextlib")


def require(module: str, extra: str, also: Iterable[str] = ()) -> Any:
    """Import an optional module, or raise with a command that installs it and those in `also`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        packages = " ".join(dict.fromkeys([package, *also]))
        raise MissingExtraError(
            f"This needs {package}, which is not installed. Run `pip install {packages}`, "
            f'or `pip install ".[{extra}]"` in a clone of datafun.'
        ) from error


@dataclass(frozen=True)
class Extra:
    """One of datafun's extras, and the modules that it installs."""

    name: str
    modules: tuple[str, ...]

    def require(self) -> None:
        for module in self.modules:
            require(module, self.name, self.modules)
