"""What every sink provides. The driver in `driver.py` does the rest.

The least sink has `open` and `publish`, and its writer has `write` and `finish`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from datafun.engine.context import StepContext
from datafun.engine.counters import Stats
from datafun.engine.steps import Step
from datafun.engine.tables import ArrowTable
from datafun.values import arguments
from datafun.values.field_paths import is_path, with_paths
from datafun.values.origins import Origin
from datafun.values.records import plain_records

if TYPE_CHECKING:
    from datafun.connectors.envelope import Envelope


@dataclass(frozen=True)
class Written:
    """The result of `Dataset.write`, `Dataset.write_sql` or `Dataset.write_elk`.

    Attributes:
        rows: The number of elements that were written.
        paths: The files that were written. It is empty for a table or an index.

    Example:
        >>> written = dfn.load([{"n": 1}, {"n": 2}]).write("out.jsonl")
        >>> written.rows, written.paths
        (2, ['out.jsonl'])
    """

    rows: int
    paths: list[str]

    @property
    def stats(self) -> Stats:
        """The run's counts: a dict for each step, with "step", "in", "out" and "failures".

        Example:
            >>> dfn.load([0, 1, 2]).filter(bool).write("out.jsonl").stats[1]
            {'step': 'filter', 'in': 3, 'out': 2, 'failures': 0}
        """
        return vars(self).get("_stats", Stats())  # type: ignore[no-any-return]

    def _with_stats(self, stats: Stats) -> Self:
        """The stats are no field, so that they take no part in comparing or unpacking a result."""
        vars(self)["_stats"] = stats
        return self


@dataclass(frozen=True)
class Receipt:
    """What one writer has finished, for its sink to publish."""

    rows: int
    #: What else the sink must know to publish them, in builtins, as a checkpoint stores it.
    staged: Any = None


class SinkWriter(ABC):
    """Takes the rows of one pass, or of one partition. Readers see none before `publish`."""

    #: How many rows it has taken, in earlier runs too.
    rows: int

    @property
    def room(self) -> int | None:
        """The most rows that the next `write` takes, if there is a limit."""
        return None

    def write(self, rows: list[Any]) -> int:
        """Take some rows, and give their size in bytes, or 0 if that is not known."""
        raise NotImplementedError

    def write_located(self, rows: list[Any], origins: list[Origin | None]) -> int:
        """This takes the place of `write` if the sink `refuses_rows`. See `StepContext.refuse`."""
        raise NotImplementedError

    def write_arrow(self, table: ArrowTable) -> None:
        """Take some rows as an Arrow batch. It is called only if the sink `takes_tables`."""
        raise NotImplementedError

    def save(self) -> dict[str, Any] | None:
        """Deliver or refuse each row so far, and give what `open` needs to go on from here.

        Only a `ResumableSink`'s writer is asked. In the middle of a write it may give `None`, to
        put the checkpoint off.
        """
        raise NotImplementedError

    @abstractmethod
    def finish(self) -> Receipt:
        """Complete the output, as there are no more rows."""

    def close(self) -> None:  # noqa: B027
        """Write no more, whether or not `finish` has been called."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sink(Step):
    """An output. The driver calls `lock`, `open`, and then `publish` or `discard`."""

    @property
    def refuses_rows(self) -> bool:
        """Whether it has an `on_error`, and so must know where each row came from."""
        return False

    @property
    def takes_tables(self) -> bool:
        """Whether its writers take Arrow batches, where the source has such."""
        return False

    @property
    def writes_partitions(self) -> bool:
        """Whether workers may each open it for a partition of their own."""
        return False

    def prepared(self, elements: list[Any]) -> list[Any]:
        """The rows that its writers get for these elements."""
        return plain_records(elements)

    def lock(self) -> AbstractContextManager[object]:
        """What the driver holds from before it loads a checkpoint until after `publish`."""
        return nullcontext()

    @abstractmethod
    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        """Make a writer. `saved` is what an earlier writer's `save` gave, or `None`."""

    @abstractmethod
    def publish(self, receipts: list[Receipt]) -> Written:
        """Let readers see the rows, and remove the checkpoint if there is one."""

    def discard(self) -> None:
        """Undo what can be undone of a write that has failed, and cannot be resumed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableSink(Sink):
    """A sink that keeps the driver's checkpoint, as bytes, together with its rows.

    A checkpoint is refused if the sink's `kind` or `settings()` have changed. `discard` removes the
    checkpoint, unless starting again would double the rows that have been committed.
    """

    #: The seconds between checkpoints.
    every: float

    @property
    @abstractmethod
    def address(self) -> str:
        """The output's name in dead letters, so that resuming it takes back only its own."""

    @property
    @abstractmethod
    def how_to_start_again(self) -> str:
        """A sentence for a user whose checkpoint is refused."""

    @abstractmethod
    def load(self) -> bytes | None:
        """Give the bytes of the latest `commit`, if there has been one."""

    @abstractmethod
    def commit(self, envelope: bytes) -> None:
        """Make these bytes survive a crash, together with the rows that the writer has saved."""

    def can_go_on(self, envelope: "Envelope") -> bool:
        """Whether the output is still as the checkpoint left it. If not, the write starts again.

        Where that would surprise the user, it raises `CheckpointError` in place of saying no.
        """
        return True


def checkpoint_interval(checkpoint_every: Any) -> float:
    return max(arguments.number("checkpoint_every", checkpoint_every), 0)


def with_path_fields(rows: list[Any], names: Iterable[str]) -> list[Any]:
    """The rows, each with a field of its own for each name that is a path, such as "user.id"."""
    paths = tuple(filter(is_path, names))
    if not paths:
        return rows
    return [with_paths(paths, row) for row in rows]
