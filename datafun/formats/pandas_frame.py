"""Elements as a pandas DataFrame, with no integer rounded."""

from collections.abc import Mapping
from itertools import chain
from numbers import Integral
from typing import Any

from datafun.errors import require
from datafun.values.records import plain_records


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
