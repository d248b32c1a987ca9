"""Python's own iterables, and pandas, Polars and Arrow tables."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from datafun.dataset import DatasetSource
from datafun.engine.steps import Source
from datafun.engine.user_sources import IterableSource
from datafun.errors import DataError
from datafun.util.reprs import listing, shorten

T = TypeVar("T", covariant=True)
_SLICE = 1024


class IterableDataset(DatasetSource[T]):
    """Streams an iterable, a generator function's elements, or a table's rows."""

    def __init__(self, data: Iterable[T] | Callable[[], Iterable[T]], **kwargs: Any) -> None:
        if not (callable(data) or hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
            raise TypeError(
                "load needs a dataset's id, a path, an iterable or a generator function, "
                f"not {shorten(data)}"
            )
        super().__init__(**kwargs)
        self.data = data

    def dataset_name(self) -> str:
        return "iterable"

    def _source(self, **step: Any) -> Source:
        for kind in type(self.data).__mro__:
            if rows := _TABLES.get((kind.__module__.partition(".")[0], kind.__name__)):
                return _TableSource(data=partial(rows, self.data), table=self.data, **step)
        return IterableSource(data=self.data, **step)


@dataclass(frozen=True, eq=False, kw_only=True)
class _TableSource(IterableSource):
    table: Any

    @property
    def detail(self) -> str:
        return type(self.table).__name__

    def length(self) -> int:
        return len(self.table)


def _check_distinct(names: list[Any]) -> None:
    if twice := {name for name in names if names.count(name) > 1}:
        raise DataError(f"The table has {listing(twice)} twice, and a dict holds one. Rename it.")


def _pandas_rows(frame: Any) -> Iterator[Any]:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    _check_distinct(list(frame.columns))
    for at in range(0, len(frame), _SLICE):
        rows = frame.iloc[at : at + _SLICE]
        yield from (rows.reset_index(named) if named else rows).to_dict("records")


def _arrow_rows(table: Any) -> Iterator[Any]:
    _check_distinct(table.schema.names)
    for at in range(0, len(table), _SLICE):
        yield from table.slice(at, _SLICE).to_pylist()


def _polars_rows(frame: Any) -> Iterator[Any]:
    yield from frame.iter_rows(named=True)


_TABLES = {
    ("pandas", "DataFrame"): _pandas_rows,
    ("polars", "DataFrame"): _polars_rows,
    ("pyarrow", "Table"): _arrow_rows,
    ("pyarrow", "RecordBatch"): _arrow_rows,
}
