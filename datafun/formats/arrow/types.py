"""What an Arrow type says of its values: whether Python, and Parquet, can hold them all."""

from functools import lru_cache
from typing import Any


def _is_scalar(kind: Any) -> bool:
    from pyarrow import types

    return bool(
        types.is_null(kind)
        or types.is_boolean(kind)
        or types.is_integer(kind)
        or types.is_decimal(kind)
        or types.is_float32(kind)
        or types.is_float64(kind)
        or types.is_string(kind)
        or types.is_large_string(kind)
        or types.is_binary(kind)
        or types.is_large_binary(kind)
        or types.is_fixed_size_binary(kind)
    )


def _is_hashable(kind: Any) -> bool:
    """An extension type may have no hash, which the caches here need."""
    return kind.__hash__ is not None


def is_time(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_temporal(kind) and not types.is_interval(kind))


def _children(kind: Any) -> list[Any] | None:
    """The types within a list, a map, or a struct that a dict can stand for. Else `None`."""
    from pyarrow import types

    fields = [kind.field(number) for number in range(kind.num_fields)]
    if types.is_struct(kind):
        has_keys = 0 < len(fields) == len({field.name for field in fields})
        return [field.type for field in fields] if has_keys else None
    tests = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_map
    return [field.type for field in fields] if any(test(kind) for test in tests) else None


@lru_cache(maxsize=256)
def _hashable_always_converts(kind: Any) -> bool:
    from pyarrow import types

    if types.is_dictionary(kind):
        return always_converts(kind.value_type)
    if children := _children(kind):
        return all(map(always_converts, children))
    return _is_scalar(kind) or str(kind) in ("string_view", "binary_view")


def always_converts(kind: Any) -> bool:
    """Whether Python can hold each valid value of the type."""
    return _is_hashable(kind) and _hashable_always_converts(kind)


def for_parquet(batch: Any) -> Any:
    """The batch with the same values in types that Parquet keeps, or `None` if there are none."""
    from pyarrow import RecordBatch

    schema = batch.schema
    kinds = [_unshared(kind) for kind in schema.types]
    if not kinds or not all(map(_parquet_keeps, kinds)):
        return None
    columns = [
        column if column.type == kind else column.cast(kind)
        for column, kind in zip(batch.columns, kinds, strict=True)
    ]
    return RecordBatch.from_arrays(columns, schema.names)


def nesting(kind: Any) -> int:
    """How many lists and structs lie in one another. A map is a list of structs."""
    inner = (nesting(kind.field(number).type) for number in range(kind.num_fields))
    return 1 + max(inner, default=-1)


def storable(kind: Any) -> Any:
    """The type in which to write a column that was read as this one; `None` if there is none."""
    if kind is None:
        return None
    kind = _unshared(kind)
    return kind if _parquet_keeps(kind) else None


def _unshared(kind: Any) -> Any:
    """The plain type for a dictionary or a view, which keep the values of rows left out."""
    import pyarrow

    if pyarrow.types.is_dictionary(kind):
        return kind.value_type
    if kind.id == pyarrow.string_view().id:
        return pyarrow.string()
    if kind.id == pyarrow.binary_view().id:
        return pyarrow.binary()
    return kind


def _parquet_keeps(kind: Any) -> bool:
    """Whether each value of the type reads back from Parquet as it was."""
    return _is_hashable(kind) and _parquet_keeps_hashable(kind)


@lru_cache(maxsize=256)
def _parquet_keeps_hashable(kind: Any) -> bool:
    from pyarrow import types

    if children := _children(kind):
        return all(map(_parquet_keeps, children))
    if types.is_decimal(kind):
        return bool(0 <= kind.scale <= kind.precision)
    if types.is_fixed_size_binary(kind):
        return bool(kind.byte_width)
    return _is_scalar(kind) or is_time(kind)
