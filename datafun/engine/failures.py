"""Records that fail, and how each reaches the `on_error` of its step."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from datafun.errors import warn
from datafun.masking import masked
from datafun.values.coroutines import refuse
from datafun.values.exceptions import pack_error, pack_error_to_store, unpack_error
from datafun.values.origins import Place
from datafun.values.reprs import describe_error

if TYPE_CHECKING:
    from datafun.engine.context import Scope
    from datafun.engine.steps import Step


@dataclass(frozen=True, repr=False)
class Failure:
    """A record that could not be read or processed, as an `on_error` function receives it.

    Args:
        error: The exception.
        element: The step's input or, for a source, the record's raw text.
        step: The name of the step, or of the job, in which it failed.
        path: The file that the record came from, or `None` if that is not known.
        line: The record's line in that file, or `None` if that is not known.

    Example:
        >>> failures = []
        >>> dfn.load(["1", "two"]).map(int, on_error=failures.append).collect()
        [1]
        >>> [(each.step, each.element, type(each.error).__name__) for each in failures]
        [('map', 'two', 'ValueError')]
    """

    error: Exception
    element: Any
    step: str
    path: str | None = None
    line: int | None = None

    def __repr__(self) -> str:
        return masked(
            f"Failure(error={self.error!r}, element={self.element!r}, step={self.step!r}, "
            f"path={self.path!r}, line={self.line!r})"
        )

    @property
    def traceback(self) -> str:
        """The error's traceback as text, with secrets masked, also from a worker or a store."""
        from traceback import format_exception

        return masked("".join(format_exception(self.error)))


@dataclass(eq=False)
class FailureLog:
    """Counts the failures that one filling of a cache has met, and how many were reported."""

    cache: "Step"
    met: int = 0
    reported: int = 0


@dataclass(frozen=True, kw_only=True)
class CachedFailure(Failure):
    """A failure met in filling a cache. Each reader sends it on, and it is reported only once."""

    log: FailureLog
    #: Its place in the log, from 1. Every reader sends them in this order.
    number: int

    @property
    def is_reported(self) -> bool:
        return self.number <= self.log.reported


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
        #: For each step, how many records it has skipped, and the first cause.
        self.skipped: dict[str, tuple[int, str]] = {}
        #: For each step, how many failures it has had, skipped or handled.
        self.failures: Counter[str] = Counter()
        #: For each cache, how many of its failures have been reported, in any of its fillings.
        self.cached: Counter[Step] = Counter()

    def __call__(self, failure: Failure) -> None:
        if isinstance(failure, CachedFailure):
            if not self._is_new(failure):
                return
            failure = Failure(
                failure.error, failure.element, failure.step, failure.path, failure.line
            )
        self.failures[failure.step] += 1
        policy = self._policies[failure.step]
        if callable(policy):
            if type(result := policy(failure)) is CoroutineType:
                refuse(result)
        else:
            self._count_skipped(failure)

    def _is_new(self, failure: CachedFailure) -> bool:
        log = failure.log
        before = max(log.reported, self.cached[log.cache])
        log.reported = self.cached[log.cache] = max(before, failure.number)
        return failure.number > before

    def _count_skipped(self, failure: Failure) -> None:
        if failure.step in self.skipped:
            count, cause = self.skipped[failure.step]
        else:
            count, cause = 0, describe_error(failure.error)
            if failure.path and failure.path not in cause:
                cause += f" ({Place(failure.path, failure.line)})"
        self.skipped[failure.step] = count + 1, cause

    def warn_of_skipped(self) -> None:
        for step, (count, cause) in self.skipped.items():
            records = "1 record" if count == 1 else f"{count:,} records"
            warn(f"Step {step!r} skipped {records}. The first cause: {cause}")


def pack_failure(failure: Failure, scope: "Scope", is_stored: bool = True) -> dict[str, Any]:
    """Put a failure in builtins. Its step goes by number, as names may change before a resume."""
    pack = pack_error_to_store if is_stored else pack_error
    packed = {
        "error": pack(failure.error),
        "element": failure.element,
        "step": scope.number_of(failure.step),
        "path": failure.path,
        "line": failure.line,
    }
    if isinstance(failure, CachedFailure):
        packed["cached"] = scope.steps.index(failure.log.cache), failure.number
    return packed


def unpack_failure(packed: dict[str, Any], scope: "Scope") -> Failure:
    label = scope.labels[scope.steps[packed["step"]]]
    fields = unpack_error(packed["error"]), packed["element"], label, packed["path"], packed["line"]
    if "cached" not in packed:
        return Failure(*fields)
    cache, number = packed["cached"]
    log = FailureLog(scope.steps[cache])
    return CachedFailure(*fields, log=log, number=number)
