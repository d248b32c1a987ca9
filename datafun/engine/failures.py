"""What happens to a record that fails: who is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from datafun.errors import warn
from datafun.util.origins import Place
from datafun.util.reprs import describe_error


@dataclass(frozen=True)
class Failure:
    """A record that could not be read or processed, as an `on_error` function receives it.

    `element` is the step's input; for a source, the record's raw text. `path` and `line`
    are `None` where they are not known.
    """

    error: Exception
    element: Any
    step: str
    path: str | None = None
    line: int | None = None

    @property
    def traceback(self) -> str:
        """As text, also for an error from a worker or a store."""
        from traceback import format_exception

        return "".join(format_exception(self.error))


OnError: TypeAlias = Literal["raise", "skip"] | Callable[[Failure], object]


#: The output of the `write(resume=True)` that is under way.
resumable_output: ContextVar[str | None] = ContextVar("output", default=None)


class Journal(ABC):
    """An `on_error` function with a file, which a resumed write takes back to its checkpoint."""

    path: str

    @abstractmethod
    def _mark(self) -> int:
        """Make the file survive a crash, and give its size."""

    @abstractmethod
    def _rewind(self, size: int) -> None:
        """Remove what the current `resumable_output` added after that size."""


class Reporter:
    """Applies each step's `on_error`, for a whole run."""

    def __init__(self, policies: Mapping[str, OnError]) -> None:
        self._policies = policies
        self.skipped: dict[str, tuple[int, str]] = {}

    def __call__(self, failure: Failure) -> None:
        policy = self._policies[failure.step]
        if callable(policy):
            policy(failure)
        else:
            count, cause = self.skipped.get(failure.step) or (0, describe_error(failure.error))
            if not count and failure.path and failure.path not in cause:
                cause += f" ({Place(failure.path, failure.line)})"
            self.skipped[failure.step] = count + 1, cause

    def warn_of_skipped(self) -> None:
        for step, (count, cause) in self.skipped.items():
            records = "1 record" if count == 1 else f"{count:,} records"
            warn(f"Step {step!r} skipped {records}. The first cause: {cause}")
