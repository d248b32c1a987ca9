"""pandas, Polars and Arrow tables as sources."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from datafun.connectors.python.source import IterableSource
from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatches
from datafun.engine.steps import Source
from datafun.formats.frames import (
    arrow_rows,
    check_distinct,
    lineage_of,
    lost_index,
    pandas_rows,
    refuse_lazy_frame,
    row_reader_of,
)


def table_source(data: object, **step: Any) -> Source | None:
    """Make the source of a table's rows, or give `None` if `data` is no table."""
    refuse_lazy_frame(data)
    if rows := row_reader_of(data):
        source = PandasSource if rows is pandas_rows else _TableSource
        return source(data=partial(rows, data), table=data, **step)
    if not _is_arrow_stream(data):
        return None
    is_one_shot = hasattr(data, "read_next_batch")
    rows_of_stream = _streamed_rows(data) if is_one_shot else partial(_streamed_rows, data)
    return IterableSource(data=rows_of_stream, **step)


def _is_arrow_stream(data: object) -> bool:
    """A column or a dataset has Arrow's protocol too, but a loop gives its own elements."""
    is_reader = ("pyarrow", "RecordBatchReader") in lineage_of(data)
    return is_reader or (hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__iter__"))


#: A disk cache's key hashes the code of `_streamed_rows`, and so this name.
_arrow_rows = arrow_rows


def _streamed_rows(stream: Any) -> Iterator[Any]:
    from pyarrow import RecordBatchReader

    with RecordBatchReader.from_stream(stream) as batches:
        for batch in batches:
            yield from _arrow_rows(batch)


@dataclass(frozen=True, eq=False, kw_only=True)
class _TableSource(IterableSource):
    table: Any

    @property
    def detail(self) -> str:
        return type(self.table).__name__

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        return [("its content", self.table)]

    def _held_length(self) -> int:
        return len(self.table)


@dataclass(frozen=True, eq=False, kw_only=True)
class PandasSource(_TableSource):
    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        check_distinct(list(self.table.columns))
        if len(self.table) and (lost := lost_index(self.table)):
            context.warn_once(
                f"The frame's index is left out of the records where {lost}. To keep it, load "
                "frame.reset_index(), with names= if a column has its name; to leave it out, "
                "frame.reset_index(drop=True)."
            )
        return super().read(partition, start, context)
