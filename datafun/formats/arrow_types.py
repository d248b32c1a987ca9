"""What an Arrow type says of its values: whether Python can hold them all, and Parquet."""

from functools import lru_cache
from typing import Any


def _is_plain(kind: Any) -> bool:
    from pyarrow import types

    tests = (
        *(types.is_null, types.is_boolean, types.is_integer, types.is_decimal),
        *(types.is_float32, types.is_float64, types.is_string, types.is_large_string),
        *(types.is_binary, types.is_large_binary, types.is_fixed_size_binary),
    )
    return any(test(kind) for test in tests)


def is_time(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_temporal(kind) and not types.is_interval(kind))


def _children(kind: Any) -> list[Any] | None:
    """`None` unless it is a list, a map, or a struct that a dict can stand for."""
    from pyarrow import types

    fields = [kind.field(number) for number in range(kind.num_fields)]
    if types.is_struct(kind):
        has_keys = 0 < len(fields) == len({field.name for field in fields})
        return [field.type for field in fields] if has_keys else None
    tests = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_map
    return [field.type for field in fields] if any(test(kind) for test in tests) else None


@lru_cache(maxsize=256)
def _always_converts(kind: Any) -> bool:
    from pyarrow import types

    if types.is_dictionary(kind):
        return always_converts(kind.value_type)
    if children := _children(kind):
        return all(map(always_converts, children))
    return _is_plain(kind) or str(kind) in ("string_view", "binary_view")


def always_converts(kind: Any) -> bool:
    """Whether Python can hold each valid value of the type."""
    return kind.__hash__ is not None and _always_converts(kind)  # an extension may have no hash


def for_parquet(batch: Any) -> Any:
    """With the values that its records have, in types that Parquet keeps. Else `None`."""
    from pyarrow import RecordBatch

    schema = batch.schema
    kinds = [_unshared(kind) for kind in schema.types]
    if not all(kind.__hash__ and _parquet_keeps(kind) for kind in kinds):
        return None
    columns = [
        column if column.type == kind else column.cast(kind)
        for column, kind in zip(batch.columns, kinds, strict=True)
    ]
    return RecordBatch.from_arrays(columns, schema.names) if columns else None


def has_empty_struct(kind: Any) -> bool:
    from pyarrow import types

    children = [kind.field(number).type for number in range(kind.num_fields)]
    return any(map(has_empty_struct, children)) if children else bool(types.is_struct(kind))


def storable(kind: Any) -> Any:
    """The type in which to write a column that was read as this one; `None` if there is none."""
    kind = None if kind is None else _unshared(kind)
    return kind if kind is not None and kind.__hash__ and _parquet_keeps(kind) else None


def _unshared(kind: Any) -> Any:
    """A dictionary or a view would take along the values of rows that are left out."""
    import pyarrow

    if pyarrow.types.is_dictionary(kind):
        return kind.value_type
    if kind.id == pyarrow.string_view().id:
        return pyarrow.string()
    return pyarrow.binary() if kind.id == pyarrow.binary_view().id else kind


@lru_cache(maxsize=256)
def _parquet_keeps(kind: Any) -> bool:
    """Whether each value of the type reads back from Parquet as it was."""
    from pyarrow import types

    if children := _children(kind):
        return all(child.__hash__ and _parquet_keeps(child) for child in children)
    if types.is_decimal(kind):
        return bool(0 <= kind.scale <= kind.precision)
    if types.is_fixed_size_binary(kind):
        return bool(kind.byte_width)
    return _is_plain(kind) or is_time(kind)
