"""Python's own iterables, and pandas, Polars and Arrow tables."""

from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from datafun.connectors.python.source import IterableSource
from datafun.connectors.python.tables import table_source
from datafun.dataset import DatasetSource
from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatches
from datafun.engine.steps import Source
from datafun.formats.frames import elements_of, refuse_lazy_frame
from datafun.values.reprs import shorten

T = TypeVar("T", covariant=True)


class IterableDataset(DatasetSource[T]):
    """Streams an iterable, a generator function's elements, or a table's rows.

    `load` makes one when it is given any of these.

    Args:
        data: An iterable, plain or async; a function that returns one, which is called anew for
            each pass; or a pandas, Polars or Arrow table, whose rows become dicts. An iterator can
            be read only once, unless `cache()` follows it.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.IterableDataset(["a", "b"], name="letters").collect()
        ['a', 'b']
    """

    def __init__(
        self,
        data: Iterable[T] | AsyncIterable[T] | Callable[[], Iterable[T] | AsyncIterable[T]],
        **kwargs: Any,
    ) -> None:
        ways_to_read = "__call__", "__iter__", "__getitem__", "__aiter__", "__arrow_c_stream__"
        if not any(hasattr(data, way) for way in ways_to_read):
            raise TypeError(
                "load needs a dataset's id, a path, an iterable or a generator function, "
                f"not {shorten(data)}"
            )
        refuse_lazy_frame(data)
        super().__init__(**kwargs)
        self.data = data

    def dataset_name(self) -> str:
        return "iterable"

    def _source(self, **step: Any) -> Source:
        if table := table_source(self.data, **step):
            return table
        if isinstance(self.data, dict):
            return _KeysSource(data=self.data, **step)
        return IterableSource(data=self.data, elements_of=elements_of, **step)


@dataclass(frozen=True, eq=False, kw_only=True)
class _KeysSource(IterableSource):
    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        if self.data:
            context.warn_once(
                f"load was given a dict, {shorten(self.data)}, so it streams only its keys. "
                "Give it [data] for one record, data.items() for pairs, pyarrow.table(data) for "
                "the rows of columns, or data.keys() if the keys are meant."
            )
        return super().read(partition, start, context)
