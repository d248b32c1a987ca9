"""What the later steps ask of a step: which fields, which partitions, and in what form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from datafun.engine.roles import Reducing
    from datafun.engine.steps import Node, Plan, Step
    from datafun.engine.tables import TableSteps


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Everything:
    """Stands for all the fields of a record, and says for `explain` why they are needed."""

    #: The end of a sentence about `function` or, without one, about `step`.
    reason: str = ""
    function: str | None = None
    step: "Step | None" = None

    def blamed_on(self, step: "Step") -> "Everything":
        return Everything(self.reason, self.function, step)


#: The fields that a step or a function can touch.
Needs: TypeAlias = frozenset[str] | Everything
NO_FIELDS: frozenset[str] = frozenset()


def union(*needs: Needs) -> Needs:
    """Give the fields that any of several steps or functions can touch."""
    fields = NO_FIELDS
    for each in needs:
        if isinstance(each, Everything):
            return each
        fields |= each
    return fields


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Wanted:
    """What is asked of the records at one point of a plan.

    A narrowed record is a dict of some fields. No user's code can tell, but for a `Failure` or an
    error's note: these get the whole record, which the source *recalls*.
    """

    fields: Needs
    #: The whole records are wanted too, of those that pass a later filter.
    is_late: bool = False
    #: A later step may recall many records, or reshapes them, so only the latest can be recalled.
    recalls_latest: bool = False
    #: A later step holds records, so each must carry its position, to be read again from there.
    carries_position: bool = False

    @property
    def is_narrow(self) -> bool:
        return not isinstance(self.fields, Everything)

    def with_fields(self, fields: Needs) -> "Wanted":
        return Wanted(fields, self.is_late, self.recalls_latest, self.carries_position)


WHOLE_RECORDS = Wanted(Everything())


#: Gives the latest record whole, or `None` if that was not narrowed.
Recall: TypeAlias = Callable[[], dict[str, Any] | None]
#: The key under which a record that is to be held carries its position.
POSITION = "\0datafun.position"


def overlaid(whole: Any, narrowed: dict[Any, Any]) -> dict[Any, Any]:
    """Lay a narrowed record over the whole one, as steps may have added or changed fields."""
    record = whole | narrowed if type(whole) is dict else narrowed.copy()
    record.pop(POSITION, None)
    return record


@dataclass(frozen=True)
class PartitionChoice:
    """The pieces of a source that a later `shard` or `shuffle` has picked and ordered."""

    #: What the source reads, in order. `None` means all its partitions, whole.
    pieces: list[Any] | None = None
    #: The steps whose work that choice has done.
    done: frozenset["Step"] = frozenset()


@dataclass(frozen=True)
class WorkerCut:
    """The input of a step that has workers, divided between them and the caller."""

    #: `None` if the workers take partitions, or their undecoded records, from the source.
    in_caller: "Plan | None"
    in_workers: tuple["Node", ...]


@dataclass(slots=True, eq=False)  # never changed, but a frozen one is slow to make
class Demand:
    """What is asked of one step in one pass. A pass's reader asks the same of the whole plan."""

    #: A later step may ask where an element came from.
    origins: bool = True
    #: Which partitions to read, if a later `shard` or `shuffle` has chosen.
    partitions: PartitionChoice | None = None
    #: For a step that has workers: what they run, and whose partial results they send.
    cut: WorkerCut | None = None
    reducer: "Reducing | None" = None
    #: The fields that are asked of its outputs, and those that it asks of its input.
    wanted: Wanted = WHOLE_RECORDS
    of_inputs: Wanted = WHOLE_RECORDS
    #: The run's reader will ask for its `stats`.
    stats: bool = False
    #: The pass's reader can take Arrow batches in place of records. For a node: it is to give them.
    takes_tables: bool = False
    #: For a source that is to give them: the steps that they pass.
    tables: "TableSteps | None" = None
    #: No more than so many of its outputs will be taken.
    most_taken: int | None = None

    def of_input(self) -> "Demand":
        """Give the demand that the step makes of an inner plan whose elements it passes on."""
        return Demand(origins=self.origins, partitions=self.partitions, wanted=self.of_inputs)

    @property
    def widens(self) -> bool:
        """Whether the node takes narrowed records, and must pass them on whole."""
        return self.of_inputs.is_late and not self.wanted.is_narrow


ANYTHING = Demand()
