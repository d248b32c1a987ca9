"""pandas, Polars and Arrow tables as sources."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from datafun.connectors.python.source import IterableSource
from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatches
from datafun.engine.steps import Source
from datafun.formats.frames import check_pandas_frame, pandas_rows, row_reader_of, streamed_reader


def table_source(data: object, **step: Any) -> Source | None:
    """Make the source of a table's rows, or give `None` if `data` is no table."""
    if rows := row_reader_of(data):
        source = PandasSource if rows is pandas_rows else _TableSource
        return source(data=partial(rows, data), table=data, **step)
    read = streamed_reader(data)
    if read is None:
        return None
    is_one_shot = hasattr(type(data), "read_next_batch")
    return IterableSource(data=read() if is_one_shot else read, **step)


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
        check_pandas_frame(self.table)
        return super().read(partition, start, context)
