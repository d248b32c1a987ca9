"""pandas, Polars and Arrow tables as sources of records."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from types import WrapperDescriptorType
from typing import Any

from datafun.connectors.python.source import IterableSource
from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatches
from datafun.engine.steps import Source
from datafun.errors import DataError, DatafunWarning
from datafun.formats.arrow_batches import RangeIndex, slice_rows, to_records
from datafun.values.arrays import is_row_numbers
from datafun.values.reprs import listing, shorten


@lru_cache(maxsize=1024)
def _is_map_style(kind: type) -> bool:
    bases = [vars(base) for base in kind.__mro__]
    if any("__iter__" in base or "__aiter__" in base for base in bases):
        return False
    getter = next((base["__getitem__"] for base in bases if "__getitem__" in base), None)
    # One in C keeps to its length, and may give a loop other items than an index, as mmap does.
    return getter is not None and not isinstance(getter, WrapperDescriptorType)


def map_style_length(data: Any) -> int | None:
    """`None` if it is not one, or has no length."""
    kind: type = type(data)
    if _is_map_style(kind):
        with suppress(TypeError, NotImplementedError):
            return len(data)
    return None


def within_length(data: Any) -> Any:
    """A map-style dataset's elements. Anything else is given back."""
    length = map_style_length(data)
    # No generator: it would hide the dataset from the check for what is bound to a thread.
    return data if length is None else map(data.__getitem__, range(length))


_SLICE = 1024
_TABLE, _REMEDY = "The table", "Drop it, or cast it, first."


def table_source(data: object, **step: Any) -> Source | None:
    """`None` if it is no table."""
    refuse_lazy_frame(data)
    if rows := _reader_of(data):
        source = _PandasSource if rows is _pandas_rows else _TableSource
        return source(data=partial(rows, data), table=data, **step)
    if not _is_arrow_stream(data):
        return None
    is_one_shot = hasattr(data, "read_next_batch")
    rows_of_stream = _streamed_rows(data) if is_one_shot else partial(_streamed_rows, data)
    return IterableSource(data=rows_of_stream, **step)


def table_rows(data: object) -> Iterator[Any] | None:
    rows = _reader_of(data)
    return rows(data) if rows else None


def _warn_once_in_process(message: str) -> None:
    """For a function that is called for each element, perhaps in a worker."""
    warnings.warn(message, DatafunWarning, stacklevel=1)


def elements_of(made: Any, warn: Callable[[str], None] = _warn_once_in_process) -> Any:
    """What a user's function has returned, fit for a loop, which would give a table's columns."""
    rows = _reader_of(made)
    if rows is None:
        refuse_lazy_frame(made)
        return within_length(made)
    if rows is _pandas_rows:
        _check_distinct(list(made.columns))
        if len(made) and _lost_index(made):
            warn(
                "A frame's index is left out of the records, as it has no name, or a column has "
                "its name. To keep it, return frame.reset_index(), with names= if a column has its "
                "name; to leave it out, frame.reset_index(drop=True)."
            )
    return rows(made)


def _reader_of(data: object) -> Callable[[Any], Iterator[Any]] | None:
    return next(filter(None, map(_TABLES.get, _kinds(data))), None)


def _is_arrow_stream(data: object) -> bool:
    """A column or a dataset has that protocol too, but gives its own elements."""
    is_reader = ("pyarrow", "RecordBatchReader") in _kinds(data)
    return is_reader or (hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__iter__"))


def _streamed_rows(stream: Any) -> Iterator[Any]:
    from pyarrow import RecordBatchReader

    with RecordBatchReader.from_stream(stream) as batches:
        for batch in batches:
            yield from _arrow_rows(batch)


def refuse_lazy_frame(data: object) -> None:
    if ("polars", "LazyFrame") in _kinds(data):
        raise TypeError("A Polars LazyFrame has no rows yet. Give the frame's .collect().")


def _kinds(data: object) -> tuple[tuple[str, str], ...]:
    """The package and name of its class, and of each base."""
    kind: type = type(data)
    return _lineage(kind)


@lru_cache(maxsize=1024)
def _lineage(kind: type) -> tuple[tuple[str, str], ...]:
    return tuple((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)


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
class _PandasSource(_TableSource):
    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        _check_distinct(list(self.table.columns))
        if len(self.table) and (lost := _lost_index(self.table)):
            context.warn_once(
                f"The frame's index is left out of the records where {lost}. To keep it, load "
                "frame.reset_index(), with names= if a column has its name; to leave it out, "
                "frame.reset_index(drop=True)."
            )
        if context.scope.revision == 1:  # a run goes on with the values that it began with
            return self._batch(partial(_pandas_rows, self.table, keeps_nan=True), context)
        return super().read(partition, start, context)


def _lost_index(frame: Any) -> str | None:
    """Why a level of the index that holds data is no field."""
    for number, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            continue
        level = frame.index.get_level_values(number)
        if name is None and not is_row_numbers(level):
            return f"it has no name (it begins with {shorten(level[0])})"
        if name is not None and not _has_same_values(level, frame[name]):
            return f"a column has its name, {name!r}, and other values"
    return None


def _has_same_values(level: Any, column: Any) -> bool:
    return bool(column.ndim == 1 and level.equals(import_module("pandas").Index(column)))


def _check_distinct(names: list[Any]) -> None:
    if twice := {name for name in names if names.count(name) > 1}:
        raise DataError(f"The table has {listing(twice)} twice, and a dict holds one. Rename it.")


def _pandas_rows(frame: Any, keeps_nan: bool = False) -> Iterator[Any]:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for at in range(0, len(frame), _SLICE):
        rows = frame.iloc[at : at + _SLICE]
        if named:
            rows = rows.reset_index(named)
        records = rows.to_dict("records")
        if not keeps_nan:
            _put_none_for_missing(records, rows)
        yield from records


def _put_none_for_missing(records: list[dict[Any, Any]], frame: Any) -> None:
    names = list(frame.columns)
    for row, column in zip(*frame.isna().to_numpy(dtype=bool).nonzero(), strict=True):
        records[row][names[column]] = None


def _arrow_rows(table: Any) -> Iterator[Any]:
    _check_distinct(table.schema.names)
    index = RangeIndex.of(table.schema)
    if index and len(index.values) == len(table):
        table = index.add_to(table, 0)
    step = slice_rows(table)
    for at in range(0, len(table), step):
        yield from to_records(table.slice(at, step), _TABLE, _REMEDY)


def _polars_rows(frame: Any) -> Iterator[Any]:
    # Polars cuts nanoseconds off its rows, and Arrow keeps them.
    fine = [name for name, kind in frame.schema.items() if re.search(r"'ns'|\bTime\b", str(kind))]
    if not fine:
        yield from frame.iter_rows(named=True)
        return
    for rows in frame.iter_slices(_SLICE):
        exact_rows = to_records(rows[fine].to_arrow(), _TABLE, _REMEDY)
        for record, exact in zip(rows.iter_rows(named=True), exact_rows, strict=True):
            yield record | {name: value for name, value in exact.items() if value != record[name]}


_TABLES = {
    ("pandas", "DataFrame"): _pandas_rows,
    ("polars", "DataFrame"): _polars_rows,
    ("pyarrow", "Table"): _arrow_rows,
    ("pyarrow", "RecordBatch"): _arrow_rows,
}
