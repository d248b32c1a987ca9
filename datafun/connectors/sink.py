"""What every sink provides. The driver in `driver.py` does the rest."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from datafun.engine.context import StepContext
from datafun.engine.steps import Step
from datafun.engine.tables import Table
from datafun.engine.tally import Stats
from datafun.values.field_paths import with_paths
from datafun.values.origins import Origin
from datafun.values.records import plain_records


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
        """No field holds them, so that they take no part in comparing or unpacking it."""
        vars(self)["_stats"] = stats
        return self


class StagedPart(NamedTuple):
    """A finished file. Checkpoints store it as a plain tuple."""

    number: int
    #: Its `Writer`'s, when it ended.
    fields: Any = None
    changes: tuple[int, ...] = ()
    #: The path of its partition, if the output has such.
    path: str | None = None


@dataclass(frozen=True)
class Receipt:
    """What one writer has finished, for its sink to publish."""

    rows: int
    parts: tuple[StagedPart, ...] = ()
    #: The names in `columns=` that none of them has.
    unseen_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunState:
    """The driver's half of a checkpoint, which the sink stores with its own."""

    run: dict[str, Any]
    #: The size of each `DeadLetters` file.
    dead_letters: dict[str, int]
    #: How many records the sink has skipped, and the first cause.
    skipped: tuple[int, str] | None = None


@dataclass(frozen=True)
class WriteCheckpoint:
    run_state: RunState
    #: What `Sink.open` needs to go on.
    writer: Any
    #: Set if all the rows were written, and only publishing is left.
    receipt: Receipt | None


class SinkWriter(ABC):
    """Takes the rows of one pass, or of one partition. Readers see none before `publish`."""

    #: How many it has taken, in earlier runs too.
    rows: int

    @property
    def room(self) -> int | None:
        """The most rows that the next `write` takes, if there is a limit."""
        return None

    def write(self, rows: list[Any]) -> int:
        """Gives their size in bytes, or 0 if that is not known."""
        return self.write_located(rows, [None] * len(rows))

    def write_located(self, rows: list[Any], origins: list[Origin | None]) -> int:
        """In place of `write`, if the sink `refuses_rows`. See `StepContext.refuse`."""
        raise NotImplementedError

    def write_arrow(self, table: Table) -> None:
        """As `write` for its records, if the sink `takes_tables`."""
        raise NotImplementedError

    def can_commit(self) -> bool:
        return False

    def settle(self) -> None:  # noqa: B027
        """Before a `commit`: refuse now any of the rows so far that will be refused."""

    def commit(self, run_state: RunState) -> None:
        """Make the rows so far and the state survive a crash, together."""
        raise NotImplementedError

    @abstractmethod
    def finish(self) -> Receipt:
        """There are no more rows. A `commit` after it records that."""

    @abstractmethod
    def close(self) -> None:
        """Write no more, whether or not `finish` has been called."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sink(Step):
    """An output. It owns the checkpoint, so that it can commit that with the rows."""

    @property
    def writes_partitions(self) -> bool:
        """Whether workers may each open it for a partition of their own."""
        return False

    @property
    def omits_empty_parts(self) -> bool:
        return False

    @property
    def refuses_rows(self) -> bool:
        """Whether it has an `on_error`, and so must know where each row came from."""
        return False

    @property
    def takes_tables(self) -> bool:
        return False

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths among the fields that it names. Its rows get a field for each."""
        return ()

    def prepared(self, elements: list[Any]) -> list[Any]:
        """As its writers take them."""
        rows, paths = plain_records(elements), self.paths
        return [with_paths(paths, row) for row in rows] if paths else rows

    @property
    def checkpoint_every(self) -> float | None:
        """In seconds; `None` unless the write is resumable."""
        return None

    @property
    def how_to_start_again(self) -> str:
        """A sentence for a user whose checkpoint is refused."""
        return ""

    @abstractmethod
    def lock(self) -> AbstractContextManager[object]:
        """Held from before `load_checkpoint` until after `publish`."""

    def load_checkpoint(self) -> WriteCheckpoint | None:
        return None

    def spoil_checkpoint(self) -> None:
        """Its rows may be wrong, so no later run may go on from it."""

    @abstractmethod
    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter: ...

    @abstractmethod
    def publish(self, receipts: list[Receipt]) -> Written:
        """Let readers see the rows."""

    @abstractmethod
    def discard(self) -> None:
        """After an error in a write that is not resumable: leave the output as it was."""
