"""Arrow's record batches as records, a slice of bounded size at a time.

What pandas keeps only in a schema's metadata is restored: a range index, and periods.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple, cast

from datafun.errors import DataError

#: How much of a record batch becomes dicts at a time.
_SLICE_BYTES = 1024**2
_SLICE_ROWS = 4096
#: A slice may be longer if only a few fields of each row are decoded.
_NARROW_ROWS = 8192
#: A slice's size if each of its rows held the largest of the values that rows share.
_WORST_SLICE_BYTES = 8 * 1024**2
#: Arrow stores pandas' periods as counts from 1970, in a unit that only this extension type names.
_PERIOD = "pandas.period"


class RangeIndex(NamedTuple):
    """A named pandas index of evenly spaced integers, which is stored as its bounds alone."""

    name: str
    values: range

    @classmethod
    def of(cls, schema: Any) -> "RangeIndex | None":
        """The caller must compare its length with the table's: metadata outlives a filter."""
        with suppress(ValueError, TypeError, LookupError):  # no such metadata, or not pandas' own
            [index] = schema.pandas_metadata["index_columns"]
            if index["name"] is not None and str(index["name"]) not in schema.names:
                return cls(str(index["name"]), range(index["start"], index["stop"], index["step"]))
        return None

    def add_to(self, rows: Any, first_row: int) -> Any:
        import pyarrow

        values = self.values[first_row : first_row + rows.num_rows]
        return rows.append_column(self.name, pyarrow.array(values, pyarrow.int64()))


def field_names(schema: Any, index: RangeIndex | None) -> list[str]:
    return [*schema.names, index.name] if index else list(schema.names)


def leaves(array: Any) -> Iterator[Any]:
    """Yields the arrays of single values that a column is made of."""
    import pyarrow

    if isinstance(array, pyarrow.ChunkedArray):
        children = array.chunks
    elif isinstance(array, pyarrow.ExtensionArray):
        children = [array.storage]
    elif isinstance(array, pyarrow.StructArray | pyarrow.UnionArray):
        children = [array.field(number) for number in range(array.type.num_fields)]
    elif isinstance(array, pyarrow.MapArray):
        children = [array.values]
    elif hasattr(array, "flatten"):  # every kind of list
        children = [array.flatten()]
    else:
        yield array
        return
    for child in children:
        yield from leaves(child)


def largest_value(array: Any) -> int:
    """The size in bytes of the largest value in an array that `leaves` gave."""
    import pyarrow

    if isinstance(array, pyarrow.DictionaryArray):
        return max(map(largest_value, leaves(array.dictionary)), default=0)
    if isinstance(array, pyarrow.RunEndEncodedArray):
        return max(map(largest_value, leaves(array.values)), default=0)
    if not len(array):
        return 0
    if str(array.type) in ("string_view", "binary_view"):
        # A view is four 32-bit integers, of which the first is its length.
        views = memoryview(array.buffers()[1])[16 * array.offset :][: 16 * len(array)]
        return max(views.cast("i")[::4])
    if str(array.type) in ("string", "binary", "large_string", "large_binary"):
        from pyarrow import compute

        return compute.max(compute.binary_length(array)).as_py() or 0
    return int(array.nbytes // len(array))


def _shares_values(array: Any) -> bool:
    return str(array.type).startswith(("dictionary", "run_end", "string_view", "binary_view"))


def rows_that_fit(rows: int, stored_bytes: int, shared_bytes: int, is_narrow: bool = False) -> int:
    """How many of so many rows to decode at a time.

    A value that is stored once is copied for each row that has it. `shared_bytes` is the most
    that such copies can come to.
    """
    by_stored = _SLICE_BYTES * rows // max(stored_bytes, 1)
    by_shared = _WORST_SLICE_BYTES * rows // max(shared_bytes, 1)
    most_rows = _NARROW_ROWS if is_narrow else _SLICE_ROWS
    return max(min(by_stored, by_shared, most_rows), 1)


def slice_rows(rows: Any) -> int:
    """How many rows of a table or record batch to make records of at a time."""
    arrays = [array for column in rows.columns for array in leaves(column)]
    stored = sum(array.nbytes for array in arrays if not _shares_values(array))
    shared = sum(len(array) * largest_value(array) for array in arrays if _shares_values(array))
    return rows_that_fit(rows.num_rows, stored, shared)


def _check_times_of_day(columns: Sequence[Any]) -> None:
    """Raises if a time of day has nanoseconds, which pyarrow would cut without a word."""
    from pyarrow import time64

    for column in columns:
        for array in leaves(column):
            if array.type == time64("ns"):
                array.cast(time64("us"))


def to_records(
    rows: Any, place: str, remedy: str = "Leave it out with columns=."
) -> list[dict[str, Any]]:
    """If Python cannot hold a value, the error names `place` and the column, and gives `remedy`."""
    types = rows.schema.to_string(show_schema_metadata=False)
    try:
        if "time64[ns]" in types:
            _check_times_of_day(rows.columns)
        records = cast(list[dict[str, Any]], rows.to_pylist())
    except (ValueError, OverflowError):
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            try:
                _check_times_of_day([column])
                column.to_pylist()
            except (ValueError, OverflowError) as error:
                raise DataError(
                    f"{place}: column {name!r} holds a value that Python cannot ({error}). {remedy}"
                ) from None
        raise
    if _PERIOD in types:
        _restore_periods(records, rows.schema, place, remedy)
    return records


def _period_frequency(field: Any) -> str | None:
    from pyarrow import types

    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    if getattr(kind, "extension_name", None) == _PERIOD:
        return str(kind.freq)
    # Until pandas has registered the type, it is in the field's metadata.
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == _PERIOD.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def has_periods(schema: Any) -> bool:
    return any(map(_period_frequency, schema))


def _restore_periods(records: list[dict[str, Any]], schema: Any, place: str, remedy: str) -> None:
    for field in schema:
        frequency = _period_frequency(field)
        if frequency is None:
            continue
        try:
            period = import_module("pandas").Period
            for record in records:
                if record[field.name] is not None:
                    record[field.name] = period(ordinal=record[field.name], freq=frequency)
        except (ImportError, ValueError) as error:
            raise DataError(
                f"{place}: column {field.name!r} holds periods of {frequency!r}, which need a "
                f"pandas that knows them ({error}). {remedy}"
            ) from None
