"""Tables of pandas, Polars and Arrow as rows, rows as a pandas frame, and map-style datasets."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from itertools import chain
from numbers import Integral
from types import WrapperDescriptorType
from typing import Any

from datafun.errors import DataError, require
from datafun.formats.arrow.records import RangeIndex, slice_rows, to_records
from datafun.values.arrays import is_row_numbers
from datafun.values.records import plain_records
from datafun.values.reprs import listing, shorten

#: So many rows of a frame become dicts at a time.
_SLICE = 1024
_TABLE = "The table"
_REMEDY = "Drop it, or cast it, first."


@lru_cache(maxsize=1024)
def _is_map_style(kind: type) -> bool:
    """Whether a class is read by index, as PyTorch's datasets are, and has no loop of its own."""
    bases = [vars(base) for base in kind.__mro__]
    if any("__iter__" in base or "__aiter__" in base for base in bases):
        return False
    getter = next((base["__getitem__"] for base in bases if "__getitem__" in base), None)
    # One in C keeps to its length, and may give a loop other items than an index, as mmap does.
    return getter is not None and not isinstance(getter, WrapperDescriptorType)


def map_style_length(data: Any) -> int | None:
    """The length of a map-style dataset. `None` for anything else, or if it has no length."""
    kind: type = type(data)
    if _is_map_style(kind):
        with suppress(TypeError, NotImplementedError):
            return len(data)
    return None


def within_length(data: Any) -> Any:
    """A map-style dataset's elements. Anything else is given back."""
    length = map_style_length(data)
    return data if length is None else map(data.__getitem__, range(length))


def table_rows(data: object) -> Iterator[Any] | None:
    """The rows of a table as dicts, or `None` if `data` is no table."""
    rows = row_reader_of(data)
    return rows(data) if rows else None


def elements_of(made: Any) -> Any:
    """What a user's function has returned, fit for a loop, which would give a table's columns."""
    if rows := row_reader_of(made):
        if rows is pandas_rows:
            check_pandas_frame(made)
        return rows(made)
    if read := streamed_reader(made):
        return read()
    refuse_unreadable(made)
    return within_length(made)


def streamed_reader(data: object) -> Callable[[], Iterator[Any]] | None:
    """A function that yields the rows of an Arrow stream or a Dask frame. `None` for other data."""
    lineage = lineage_of(data)
    if ("dask", "DataFrame") in lineage or ("dask_expr", "DataFrame") in lineage:
        return partial(_dask_rows, data)
    # A column or a dataset has Arrow's protocol too, but a loop gives its own elements.
    is_only_a_stream = hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__iter__")
    if is_only_a_stream or ("pyarrow", "RecordBatchReader") in lineage:
        return partial(_streamed_rows, data)
    return None


def _streamed_rows(stream: Any) -> Iterator[Any]:
    from pyarrow import RecordBatchReader

    with RecordBatchReader.from_stream(stream) as batches:
        for batch in batches:
            yield from _arrow_rows(batch)


def _dask_rows(frame: Any) -> Iterator[Any]:
    for partition in frame.to_delayed():
        yield from elements_of(partition.compute())


def row_reader_of(data: object) -> Callable[[Any], Iterator[Any]] | None:
    """The function that yields the rows of such a table, or `None` if `data` is no table."""
    for base in lineage_of(data):
        if base in _TABLES:
            return _TABLES[base]
    return None


def refuse_unreadable(data: object) -> None:
    """Raise for what a loop would give only the names of."""
    if isinstance(data, Mapping):
        raise TypeError(
            f"A loop over the mapping {shorten(data)} would give only its keys. Give [data] for "
            "one record, data.items() for pairs, pyarrow.table(data) for the rows of columns, or "
            "list(data) if the keys are meant."
        )
    if ("polars", "LazyFrame") in lineage_of(data):
        raise TypeError("A Polars LazyFrame has no rows yet. Give the frame's .collect().")


def lineage_of(data: object) -> tuple[tuple[str, str], ...]:
    """The package and the name of an object's class, and of each of its bases."""
    kind: type = type(data)
    return _lineage(kind)


@lru_cache(maxsize=1024)
def _lineage(kind: type) -> tuple[tuple[str, str], ...]:
    return tuple((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)


def check_pandas_frame(frame: Any) -> None:
    """Raise if a frame's records would lack some of its data."""
    check_distinct(list(frame.columns))
    if len(frame) and (lost := _lost_index(frame)):
        raise DataError(
            f"The frame's index would be left out of the records, as {lost}. To keep it, give "
            "frame.reset_index(), with names= if a column has its name; to leave it out, "
            "frame.reset_index(drop=True)."
        )


def _lost_index(frame: Any) -> str | None:
    """If a level of a pandas index holds data and becomes no field, says why."""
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


def check_distinct(names: list[Any]) -> None:
    if twice := {name for name in names if names.count(name) > 1}:
        raise DataError(f"The table has {listing(twice)} twice, and a dict holds one. Rename it.")


def pandas_slices(frame: Any) -> Iterator[Any]:
    """Cuts a frame into short ones, in which the named levels of the index are columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for at in range(0, len(frame), _SLICE):
        rows = frame.iloc[at : at + _SLICE]
        yield rows.reset_index(named) if named else rows


def pandas_rows(frame: Any) -> Iterator[Any]:
    for rows in pandas_slices(frame):
        records = rows.to_dict("records")
        _put_none_for_missing(records, rows)
        yield from records


def _put_none_for_missing(records: list[dict[Any, Any]], frame: Any) -> None:
    names = list(frame.columns)
    for row, column in zip(*frame.isna().to_numpy(dtype=bool).nonzero(), strict=True):
        records[row][names[column]] = None


def arrow_rows(table: Any) -> Iterator[Any]:
    check_distinct(table.schema.names)
    index = RangeIndex.of(table.schema)
    if index and len(index.values) == len(table):
        table = index.add_to(table, 0)
    step = slice_rows(table)
    for at in range(0, len(table), step):
        yield from to_records(table.slice(at, step), _TABLE, _REMEDY)


#: A disk cache's key hashes the code of `_streamed_rows`, and so this name.
_arrow_rows = arrow_rows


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
    ("pandas", "DataFrame"): pandas_rows,
    ("polars", "DataFrame"): _polars_rows,
    ("pyarrow", "Table"): arrow_rows,
    ("pyarrow", "RecordBatch"): arrow_rows,
}


def frame_of(elements: list[Any]) -> Any:
    """A pandas DataFrame of the elements, with no integer rounded."""
    pandas = require("pandas", "pandas")
    rows = plain_records(elements)
    if not all(isinstance(row, Mapping) for row in rows):
        return _frame_of_values(pandas, rows)
    names = dict.fromkeys(chain.from_iterable(rows))
    columns = {name: _series(pandas, [row.get(name) for row in rows]) for name in names}
    return pandas.DataFrame(columns, index=range(len(rows)))


def _series(pandas: Any, values: list[Any]) -> Any:
    """pandas makes floats of integers that are beside a `None` or a float, whatever their size."""
    kinds = set(map(type, values))
    if kinds == {int, type(None)}:
        fits = all(-(2**63) <= value < 2**63 for value in filter(None, values))
        return pandas.Series(values, dtype="Int64" if fits else "O")
    series = pandas.Series(values)
    has_integers = any(issubclass(kind, Integral) for kind in kinds)
    if has_integers and series.dtype.kind == "f" and _float_would_round(values):
        return pandas.Series(values, dtype="O")
    return series


def _float_would_round(values: list[Any]) -> bool:
    return any(isinstance(value, Integral) and int(value) != float(value) for value in values)


def _frame_of_values(pandas: Any, rows: list[Any]) -> Any:
    """The frame of elements that are not all records, but single values or tuples."""
    frame = pandas.DataFrame(rows)
    floats = frame.select_dtypes("float")
    if (floats.abs() >= 2**53).any(axis=None):
        if pandas.api.types.is_scalar(rows[0]):  # pandas converts these before it looks at dtype
            rows = [(row,) for row in rows]
        given = pandas.DataFrame(rows, dtype="O")
        for name in floats:
            values = given[name].tolist()
            if _float_would_round(values):
                frame[name] = _series(pandas, values)
    return frame
