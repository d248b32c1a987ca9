"""What a run lends to its steps."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

from datafun.engine.demand import ANYTHING, POSITION, Demand, Recall, overlaid
from datafun.engine.failures import Failure, resumable_output
from datafun.engine.loader_processes import LoaderProcess
from datafun.engine.traits import Urgency
from datafun.engine.workplace import Workplace
from datafun.errors import CheckpointError, DataError, RunError, warn
from datafun.values.exceptions import is_fatal, restate
from datafun.values.origins import Locate, Origin, Place
from datafun.values.pickling import dumps_by_name
from datafun.values.reprs import describe_error, shorten

if TYPE_CHECKING:
    from datafun.engine.counters import StepCounter
    from datafun.engine.observers import Meter
    from datafun.engine.steps import Step
    from datafun.engine.tables import BlockTable


@dataclass
class Reading:
    """How much of its input a run has read, for the steps that remember that between runs."""

    #: What each step that has a listener, or is a cache on disk, has read, in builtins.
    progress: dict["Step", Any] = field(default_factory=dict)
    #: The nodes that ended before their input did.
    stopped: set["Step"] = field(default_factory=set)
    #: The last step of each pass that was closed before its end.
    abandoned: set["Step"] = field(default_factory=set)
    #: For each step that keeps its input: the run that read that.
    kept: dict["Step", "Reading"] = field(default_factory=dict)

    def whole(self) -> "Reading":
        """Make a copy that takes in the runs whose input was kept."""
        whole = Reading(dict(self.progress), set(self.stopped), set(self.abandoned))
        for inner in map(Reading.whole, list(self.kept.values())):
            whole.progress |= inner.progress
            whole.stopped |= inner.stopped
            whole.abandoned |= inner.abandoned
        return whole

    def save(self, steps: list["Step"]) -> dict[str, Any]:
        """Give it all for a checkpoint, whose pass keeps nothing of the steps that have ended."""
        whole = self.whole()
        return {
            "progress": {steps.index(step): each for step, each in whole.progress.items()},
            "stopped": sorted(map(steps.index, whole.stopped)),
            "abandoned": sorted(map(steps.index, whole.abandoned)),
        }

    def restore(self, state: dict[str, Any], steps: list["Step"]) -> None:
        """Take up what `save` gave, from the whole checkpoint that holds it."""
        if saved := state["reading"]:
            self.progress |= {steps[number]: each for number, each in saved["progress"].items()}
            self.stopped |= {steps[number] for number in saved["stopped"]}
            self.abandoned |= {steps[number] for number in saved["abandoned"]}


#: The fields that a source declares, in order, each with its Arrow type or `None`. They are only
#: hints: a record's own fields and values come first.
KnownFields: TypeAlias = dict[str, Any]


@dataclass(slots=True)
class Listed:
    """A source's whole partitions, and what a checkpoint knows them by."""

    partitions: Sequence[Any]
    identities: list[Any]
    #: By name, for those whose change an identity might miss: text that shows one, or `None`.
    fingerprints: dict[str, str | None] = field(default_factory=dict)
    #: The name of a partition whose data is gone once it has been read.
    pipe: str | None = None


@dataclass(slots=True)
class SourceNotes:
    """What a run has learnt of its sources."""

    #: Each source's latest listing.
    listed: dict["Step", Listed] = field(default_factory=dict)
    #: The `known_fields` of each source that learns them only as it is read.
    declared: dict["Step", KnownFields] = field(default_factory=dict)
    #: The fields that each source, by its label, has looked for in its records and found.
    fields_found: dict[str, set[str]] = field(default_factory=dict)
    #: By their numbers, how to read again the partitions whose records carry their positions.
    rereaders: dict[int, Callable[[Any, int], Any]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)  # never changed, but a frozen one is slow to make
class Scope:
    """What a pass shares with the passes that its steps start.

    A step changes something for the steps before it by giving them a `replace`d copy.
    """

    labels: Mapping["Step", str]
    #: Takes each failure. A step that reads ahead puts its own function here.
    report: Callable[[Failure], None]
    epoch: int = 0

    # --- What the whole run owns

    #: Closed when the run ends.
    resources: ExitStack = field(default_factory=ExitStack)
    workplace: Workplace = field(default_factory=Workplace)
    sources: SourceNotes = field(default_factory=SourceNotes)
    reading: Reading = field(default_factory=Reading)
    #: The step and topic of each warning that has been given.
    warned: set[tuple["Step", str]] = field(default_factory=set)

    # --- What the run is for

    #: If false, every record is decoded whole, one by one, which defines the right result.
    optimizes: bool = True
    #: The run may be asked for a checkpoint, so records that steps hold must be whole.
    takes_checkpoints: bool = False
    #: The user said `resume="anyway"`, so a resumed run goes on though its input has changed.
    trusts_input: bool = False
    #: A source that goes by a count keeps a checksum of the elements that it makes.
    proves_elements: bool = False
    #: A later step may end, or make a checkpoint, without meeting the error after a short batch.
    needs_whole_batches: bool = False
    #: The plan is only shown, so listing a source must run no step.
    only_explains: bool = False
    #: Set by `profile`.
    meter: "Meter | None" = None
    #: Set where the run has `stats`.
    counter: "StepCounter | None" = None

    # --- Giving control to later steps while no element comes

    #: Blocks end every so often, with or without elements, so that a checkpoint can go by time.
    pauses: bool = False
    #: The highest among the later steps. Unless it is `NONE`, an idle source gives empty blocks.
    urgency: Urgency = Urgency.NONE
    #: The later steps that have an urgency, and so may hold finished results.
    later_steps: tuple["StepContext", ...] = ()

    # --- Shards

    #: The labels of the shards that have divided partitions.
    partition_shards: set[str] = field(default_factory=set)
    #: The pass's elements are paired with another's, by position.
    is_zipped: bool = False
    #: The loader process whose share this pass reads, if that is not the plan's own.
    reads_for: LoaderProcess | None = None

    @property
    def steps(self) -> list["Step"]:
        """All the run's steps. Checkpoints know each by its index, since names may change."""
        return list(self.labels)

    @property
    def allows_short_batches(self) -> bool:
        """Whether an error may cut a batch short. A resumed write would cut it otherwise."""
        return not (self.needs_whole_batches or self.is_zipped or resumable_output.get())

    def with_urgency(self, urgency: Urgency, later: "StepContext") -> "Scope":
        """Make the scope of the steps before one that must get control though no element comes."""
        return replace(
            self,
            pauses=True,
            urgency=max(self.urgency, urgency),
            later_steps=(*self.later_steps, later),
        )

    def step_labelled(self, label: str) -> "Step":
        return next(step for step, own in self.labels.items() if own == label)

    def number_of(self, label: str) -> int:
        return self.steps.index(self.step_labelled(label))


def nowhere() -> None:
    """Give `None`, in place of a function such as `locate` where no answer is known."""


@dataclass(slots=True)
class StepContext:
    """One declared step's view of one pass."""

    step: "Step"
    scope: Scope
    demand: Demand = ANYTHING
    #: Says where the step's latest input came from.
    locate: Locate = nowhere
    #: Gives the latest input again, whole, if it was narrowed.
    recall: Recall = nowhere
    #: Says how much of the source has been read.
    fraction: Callable[[], float | None] = nowhere
    #: Gives a node that `takes_tables` the table that stands for its latest block, if one does.
    take_table: Callable[[], "BlockTable | None"] = nowhere
    #: Gives a sink the fields that its input is declared to have.
    known_fields: Callable[[], KnownFields | None] = nowhere
    #: Closed when the step can get no more pulls, however the pass ends.
    resources: ExitStack = field(default_factory=ExitStack)
    #: Tells another thread whether the step would give an output now, if it had control.
    has_output: Callable[[], bool | None] = nowhere

    @property
    def label(self) -> str:
        return self.scope.labels[self.step]

    def show_outputs(self, has_output: Callable[[], bool]) -> None:
        """Let the source see whether this step holds finished results, until the step closes."""
        self.has_output = has_output
        self.resources.callback(self._hide_outputs)

    def _hide_outputs(self) -> None:
        self.has_output = nowhere

    def whole(self, element: Any) -> Any:
        """Give the step's input with the fields that narrowing left out."""
        element = self.step.own_input(element)
        record = self.recall()
        if record is not None:
            return overlaid(record, element)
        if self.demand.of_inputs.is_narrow and type(element) is dict and POSITION in element:
            return overlaid(self._read_again(*element[POSITION]), element)
        return element

    def _read_again(self, partition: int, start: Any, count: int) -> Any:
        with suppress(Exception):  # the error that is being described matters more
            return self.scope.sources.rereaders[partition](start, count)

    def warn_once(self, message: str, topic: str = "") -> None:
        if (self.step, topic) not in self.scope.warned:
            self.scope.warned.add((self.step, topic))
            warn(message, topic)

    def blame(
        self,
        error: Exception,
        element: Any,
        origin: Origin | EllipsisType | None = ...,
        detail: str | None = None,
    ) -> None:
        """Note on an error from user code where it happened. The caller then raises it.

        Unless its `origin` is given, the element is the step's latest input. A step with several
        functions gives the one that raised as the `detail`.
        """
        if origin is ...:
            origin = self.locate()
        restate(error, self.whole)
        where = f", on element {shorten(self.whole(element))}"
        if detail := detail or self.step.detail:
            where = f" ({detail}){where}"
        if origin:
            where += f", from {Place(*origin)}"
        self.annotate(error, where)

    def annotate(self, error: Exception, where: str = "") -> None:
        """Add a note with the step's name to an error from user code."""
        note = f"datafun: in step {self.label!r}{where}"
        if isinstance(error, StopIteration):
            # Left as it is, it could pass for the end of the data.
            stopped = RunError(f"The function of step {self.label!r} raised StopIteration")
            stopped.add_note(note)
            raise stopped from error
        error.add_note(note)

    def may_end_short(self, error: Exception) -> bool:
        """Whether the step may give its unfinished batch before it raises this error."""
        return self.scope.allows_short_batches and not is_fatal(error)

    def must_raise(self, error: Exception) -> bool:
        return self.step.on_error == "raise" or is_fatal(error)

    def absorbs(self, error: Exception, element: Any) -> bool:
        """Hand an error to the step's `on_error`. Return false if the caller must raise it."""
        if self.must_raise(error):
            self.blame(error, element)
            return False
        restate(error, self.whole)
        self.scope.report(self.failure(error, self.whole(element), self.locate()))
        return True

    def refuse(self, error: Exception, element: Any, origin: Origin | None) -> None:
        """Raise about an element that a sink cannot take, or hand it to `on_error`."""
        if self.must_raise(error):
            self.blame(error, element, origin)
            raise error from None
        self.scope.report(self.failure(error, element, origin))

    def reject(self, problem: str, raw: Any, origin: Origin | None) -> None:
        """Raise about a record that a source cannot read, or hand it to `on_error`."""
        error = DataError(f"{Place(*origin)}: {problem}" if origin else problem)
        if self.step.on_error == "raise":
            error.add_note('datafun: on_error="skip" or a DeadLetters file would read on past it')
            raise error from None
        self.scope.report(self.failure(error, raw, origin))

    def failure(self, error: Exception, element: Any, origin: Origin | None) -> Failure:
        element = self.step.own_input(element)
        if origin is None:
            return Failure(error, element, self.label)
        place = Place(*origin)
        return Failure(error, element, self.label, place.path, place.line)

    def snapshot(self, state: Any) -> Any:
        """Copy a state for a checkpoint, so that the run's later work does not change it."""
        if state is None:
            return None
        try:
            return pickle.loads(dumps_by_name(state))
        except Exception as error:
            raise CheckpointError(
                f"Step {self.label!r} holds something that cannot be pickled "
                f"({describe_error(error)}). Keep its state and its elements to plain values."
            ) from error
