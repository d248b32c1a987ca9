"""Arrow batches that go from a source to a sink beside the steps, which only pick their rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from datafun.values.origins import Origin

if TYPE_CHECKING:
    from datafun.engine.steps import Block, Node


@dataclass(frozen=True)
class ArrowTable:
    """Some records, as an Arrow record batch."""

    batch: Any
    #: Its types are a file's own, not inferred from the values.
    has_declared_types: bool

    def __len__(self) -> int:
        return int(self.batch.num_rows)

    def slice(self, begin: int, rows: int | None = None) -> "ArrowTable":
        return replace(self, batch=self.batch.slice(begin, rows))


@dataclass(frozen=True)
class TableSteps:
    """The nodes between a source that gives tables and whatever takes them."""

    nodes: tuple["Node", ...]
    #: Some of them leave rows out, and so must see each.
    picks_rows: bool
    #: A node takes the tables, not a sink.
    is_for_a_node: bool = False

    def columns_of(self, batch: Any) -> Any:
        """Give the batch with the columns that the nodes leave, or `None` if they need records."""
        for node in self.nodes:
            batch = node.on_table(batch)
            if batch is None:
                return None
        return batch if batch.num_columns else None


@dataclass(frozen=True)
class BlockTable:
    """The table that stands for a source's latest block."""

    table: ArrowTable
    #: A list's iterator, from which the steps take its rows. It is `None` if they need not.
    rows: Iterator[Any] | None
    #: Says where the row with a given number came from.
    origin_of: Callable[[int], Origin | None] = lambda row: None

    def filtered_by(self, outputs: "Block") -> ArrowTable:
        """Give the rows of the table that come out of the steps."""
        import pyarrow

        if self.rows is None:
            return self.table
        marks = bytearray(len(self.table))
        last_row = len(marks) - 1
        rows_left = self.rows.__length_hint__  # type: ignore[attr-defined]
        for _ in outputs:
            # No step holds a record, so each output is of the row that was taken last.
            last_taken = last_row - rows_left()
            marks[last_taken] = 1
        buffers = [None, pyarrow.py_buffer(marks)]
        mask = pyarrow.Array.from_buffers(pyarrow.uint8(), len(marks), buffers).cast("bool")
        return replace(self.table, batch=self.table.batch.filter(mask))
