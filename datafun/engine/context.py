"""What a run lends to its steps."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from datafun.engine.failures import Failure, Place
from datafun.errors import CheckpointError, DataError, RunError, warn
from datafun.util.reprs import describe_error, shorten

if TYPE_CHECKING:
    from datafun.engine.meter import Meter
    from datafun.engine.partitions import Layout
    from datafun.engine.steps import Step


@dataclass(frozen=True)
class Scope:
    """What a pass shares with the passes that its steps start."""

    labels: Mapping["Step", str]
    report: Callable[[Failure], None]
    epoch: int = 0
    #: Closed when the whole run ends.
    resources: ExitStack = field(default_factory=ExitStack)
    #: The steps that have given their warning.
    warned: set["Step"] = field(default_factory=set)
    #: What identifies the partitions of each source, as they were last listed.
    inputs: dict["Step", list[Any]] = field(default_factory=dict)
    #: The pass's elements are paired with another's, by position.
    is_zipped: bool = False
    meter: "Meter | None" = None


def nowhere() -> None:
    """For a step that cannot tell where its input came from."""


@dataclass
class StepContext:
    """One step's view of one pass."""

    step: "Step"
    scope: Scope
    locate: Callable[[], Place | None] = nowhere
    #: The source's partitions, while no order-dependent step has come between.
    layout: "Layout | None" = None
    #: How much of the source has been read.
    fraction: Callable[[], float | None] = nowhere
    #: Closed when the step can get no more pulls, however the pass ends.
    resources: ExitStack = field(default_factory=ExitStack)

    @property
    def label(self) -> str:
        return self.scope.labels[self.step]

    def warn_once(self, message: str) -> None:
        if self.step not in self.scope.warned:
            self.scope.warned.add(self.step)
            warn(message)

    def blame(self, error: Exception, element: Any, place: Place | None = None) -> None:
        """Note on an error from user code where it happened. The caller then raises it."""
        place = place or self.locate()
        detail = f" ({self.step.detail})" if self.step.detail else ""
        origin = f", from {place}" if place else ""
        self.annotate(error, f"{detail}, on element {shorten(element)}{origin}")

    def annotate(self, error: Exception, where: str = "") -> None:
        note = f"datafun: in step {self.label!r}{where}"
        if isinstance(error, StopIteration):
            # Left as it is, it could pass for the end of the data.
            stopped = RunError(f"The function of step {self.label!r} raised StopIteration")
            stopped.add_note(note)
            raise stopped from error
        error.add_note(note)

    def absorbs(self, error: Exception, element: Any, place: Place | None = None) -> bool:
        """Hand an error to the step's `on_error`. If that is "raise", note it and say no."""
        if self.step.on_error == "raise":
            self.blame(error, element, place)
            return False
        self.scope.report(self.failure(error, element, place or self.locate()))
        return True

    def reject(self, problem: str, raw: Any, place: Place | None) -> None:
        """Raise about a record that a source cannot read, or hand it to `on_error`."""
        error = DataError(f"{place}: {problem}" if place else problem)
        if self.step.on_error == "raise":
            error.add_note('datafun: on_error="skip" or a DeadLetters file would read on past it')
            raise error from None
        self.scope.report(self.failure(error, raw, place))

    def failure(self, error: Exception, element: Any, place: Place | None) -> Failure:
        path, line = (place.path, place.line) if place else (None, None)
        return Failure(error, element, self.label, path, line)

    def snapshot(self, state: Any) -> Any:
        """A copy for a checkpoint, which the run's later work does not change."""
        try:
            return None if state is None else pickle.loads(pickle.dumps(state, 5))
        except Exception as error:
            raise CheckpointError(
                f"Step {self.label!r} holds something that cannot be pickled "
                f"({describe_error(error)}). Keep its state and its elements to plain values."
            ) from error
