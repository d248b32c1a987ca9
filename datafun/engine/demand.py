"""What the planner asks of a step, on behalf of the steps after it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from datafun.engine.wanted import WHOLE_RECORDS, Wanted

if TYPE_CHECKING:
    from datafun.engine.roles import Reducing
    from datafun.engine.steps import Node, Plan, Step
    from datafun.engine.tables import TableSteps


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
