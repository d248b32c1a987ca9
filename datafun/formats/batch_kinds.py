"""A batch as a function of `map_batches` takes it, and the rows of what that gives."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sized
from contextlib import suppress
from itertools import chain
from typing import Any

from datafun.errors import DataError, require
from datafun.formats.arrow.records import to_records
from datafun.formats.frames import frame_of, table_rows
from datafun.values.arrays import is_numpy_time
from datafun.values.arrow_rows import rows_of
from datafun.values.field_paths import missing_field
from datafun.values.records import is_record, plain_records
from datafun.values.reprs import listing, shorten
from datafun.values.shapes import TOO_NESTED, Keys, is_too_nested
from datafun.values.snapshots import snapshots

_PLAIN_ARRAYS = {int: "int64", float: "float64", bool: "bool"}


def is_arrow(value: Any) -> bool:
    kind = type(value)
    return kind.__module__.startswith("pyarrow") and kind.__name__ in ("Table", "RecordBatch")


def _columns(rows: list[Any]) -> dict[str, list[Any]]:
    """A list for each field, with `None` where a record lacks it."""
    records = plain_records(rows)
    for record in records:
        if not isinstance(record, dict):
            raise missing_field(record, ())
    names = dict.fromkeys(chain.from_iterable(records))
    return {name: [record.get(name) for record in records] for name in names}


def _numpy(rows: list[Any]) -> Any:
    if not is_record(rows[0]):
        return _array(rows)
    return {name: _array(values) for name, values in _columns(rows).items()}


def _array(values: list[Any]) -> Any:
    """A NumPy array of numbers if that holds the values as they are, and else of objects."""
    numpy = require("numpy", "pandas")
    kinds = set(map(type, values))
    with suppress(ValueError, OverflowError):  # ragged, or too large
        if len(kinds) == 1 and (dtype := _PLAIN_ARRAYS.get(type(values[0]))):
            return numpy.array(values, dtype)
        if all(issubclass(kind, numpy.ndarray | numpy.generic) for kind in kinds):
            if len({value.dtype for value in values}) == 1:
                return numpy.stack(values)
        elif kinds <= {int, float, list} and not is_too_nested(values):
            array = numpy.array(values)
            if array.size and array.dtype.kind in "biuf" and array.tolist() == values:
                return array
    return numpy.fromiter(values, object, len(values))


def _check_shape(name: str, values: list[Any]) -> None:
    if is_too_nested(values):
        raise DataError(f"Arrow cannot hold the batch: field {name!r} {TOO_NESTED}")
    if keys := Keys().ever_new_in(values):
        raise DataError(
            f"The dicts in field {name!r} have {keys.problem()}. Map them to text with "
            'json.dumps, or give format="columns".'
        )


def arrow_of(rows: list[Any]) -> Any:
    import pyarrow

    from datafun.formats.arrow.columns import exact_column, simple_column

    columns = {}
    for name, values in _columns(rows).items():
        column = simple_column(values)
        if column is None:
            _check_shape(name, values)
            column = exact_column(values)
        columns[name] = column
    if misfits := [name for name, column in columns.items() if column is None]:
        raise DataError(
            f"The values of {listing(misfits)} fit no one Arrow type. Convert them with cast, or "
            'give format="columns".'
        )
    return pyarrow.table(columns)


#: Each makes something new, so that a function which changes it leaves the batch for a next try.
KINDS: dict[str, Callable[[list[Any]], Any]] = {
    "rows": list,
    "columns": _columns,
    "numpy": _numpy,
    "arrow": arrow_of,
    "pandas": frame_of,
}


def as_kind(kind: str, batch: Any) -> Any:
    """Converts a list of rows for the function. An Arrow table is passed as it is."""
    return KINDS[kind](batch) if type(batch) is list else batch


def settled_result(result: Any, given: int) -> Any:
    """Makes a list of rows of a function's result. An Arrow table stays, as it may need no rows.

    The function was `given` so many elements.
    """
    if type(result) is list:
        return result.copy()
    if isinstance(result, tuple) and _are_columns(result, given):
        raise TypeError(
            f"The function's result is a tuple of {len(result)} columns, which would be taken as "
            "that many rows. Return a dict of the columns, or list(zip(*columns)) for a tuple in "
            "each row. If they are rows, return them in a list."
        )
    if is_arrow(result):
        names = result.schema.names
        if len(set(names)) < len(names):
            raise DataError(f"The function's table has a name twice: {listing(names)}. Rename one.")
        return result
    if isinstance(result, Mapping):
        return _rows_of_columns(result)
    if (rows := table_rows(result)) is not None:
        return list(rows)
    return _values("The function's result", result)


def _are_columns(parts: tuple[Any, ...], given: int) -> bool:
    """A part for each element is taken as its row, unless they are just a pair or a triple."""
    if not parts or (len(parts) == given and given not in (2, 3)):
        return False
    return all(_is_column(part) and len(part) == given for part in parts)


def _is_column(part: Any) -> bool:
    is_row = isinstance(part, str | bytes | tuple | Mapping)
    return isinstance(part, Sized) and not is_row and getattr(part, "ndim", 1) > 0


def result_rows(result: Any) -> list[Any]:
    """The rows of what `settled_result` gave."""
    if type(result) is list:
        return result
    return to_records(result, "The function's table", "Cast it.")


def _rows_of_columns(result: Mapping[Any, Any]) -> list[Any]:
    columns = {name: _values(f"The column {name!r}", column) for name, column in result.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The function's columns differ in length: {shorten(lengths)}.")
    return list(rows_of(tuple(columns), list(columns.values()), 0))


def _values(what: str, column: Any) -> list[Any]:
    if type(column) is list:
        return column
    if hasattr(column, "to_pylist"):  # Arrow
        return list(column.to_pylist())
    dimensions = getattr(column, "ndim", None)
    if dimensions == 1 and not is_numpy_time(column):
        return list(column.tolist())
    if dimensions:  # a copy, as the function may fill the same array again
        return list(column.clone() if hasattr(column, "clone") else column.copy())
    is_one_value = dimensions == 0 or isinstance(column, str | bytes | Mapping)
    if is_one_value or not isinstance(column, Iterable):
        raise TypeError(
            f"{what} must hold a value for each row, but is {shorten(column)}. A function of "
            "map_batches gives a list, a dict of columns, an array or a table."
        )
    return list(snapshots(column) if isinstance(column, Generator) else column)
