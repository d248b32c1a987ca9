"""Python's values to an Arrow column that reads back equal, and the type for several columns.

This imports pyarrow, so it is itself imported on first use.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from math import inf
from typing import Any

import pyarrow as arrow
from pyarrow import types

from datafun.values.arrays import as_numpy, has_labels, is_numpy_time, is_tensor, unpacked
from datafun.values.plain_json import all_plain
from datafun.values.records import as_record
from datafun.values.shapes import MAX_NESTING, is_too_nested

#: By Arrow's name: the types that hold each value of one Python type just as it is.
SIMPLE = {"string": str, "int64": int, "double": float, "bool": bool, "binary": bytes}
_SIMPLE_TYPES = {kind: arrow.type_for_alias(name) for name, kind in SIMPLE.items()}
_CONVERSION_ERRORS = (arrow.ArrowException, ValueError, TypeError, OverflowError)


def simple_column(values: list[Any]) -> Any:
    """An array, if the values are all of one `SIMPLE` type or `None`. This is the quick way."""
    kinds = set(map(type, values))
    kinds.discard(type(None))
    kind = _SIMPLE_TYPES.get(kinds.pop()) if len(kinds) == 1 else None
    if kind is None:
        return None
    try:
        return arrow.array(values, kind)
    except _CONVERSION_ERRORS:
        return None


def exact_column(
    values: list[Any], kind: Any = None, may_round: bool = False, nesting: int = MAX_NESTING
) -> Any:
    """An array of the type `kind`, or else of one that is inferred. `None` if a value changes."""
    if is_too_nested(values, nesting):
        return None
    with suppress(*_CONVERSION_ERRORS):
        return _verified_array(values, kind, may_round)
    if kind is None and any(map(is_tensor, values)):
        with suppress(
            *_CONVERSION_ERRORS, RuntimeError
        ):  # torch raises that if NumPy is not installed
            arrays = [as_numpy(each) if is_tensor(each) else each for each in values]
            return _verified_array(arrays, None)
    with suppress(*_CONVERSION_ERRORS):
        values = list(map(_to_builtins, values))
        kind = kind or _infer_type(values)
        return _verified_array([_with_pairs(value, kind) for value in values], kind, may_round)
    return None


def converted(column: Any, kind: Any, nesting: int = MAX_NESTING) -> Any:
    """The column with the same values in that type, or `None` if one would change."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return arrow.nulls(len(column), kind)
    if types.is_integer(column.type) and (types.is_integer(kind) or types.is_float64(kind)):
        with suppress(*_CONVERSION_ERRORS):
            return column.cast(kind)
    # Not `cast` for the rest: it rounds a decimal to a float without a word.
    return exact_column(column.to_pylist(), kind, nesting=nesting)


def _verified_array(values: list[Any], kind: Any, may_round: bool = False) -> Any:
    """Arrow cuts 1.5 to an integer, and drops a struct's unknown fields, in silence."""
    column = arrow.array(values, kind)
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {SIMPLE.get(str(column.type))}:
        return column
    read = column.to_pylist()
    if all_plain(values) and values == read:  # the usual case, told at the speed of C
        return column
    is_rounded = may_round and kind == arrow.float32()
    is_kept = _stay_finite if is_rounded else _reads_back_equal
    if not is_kept(values, read):
        raise ValueError("a value would change")
    return column


def _stay_finite(written: list[Any], read: list[Any]) -> bool:
    """Who asks for float32 asks for rounding, but not to infinity."""
    pairs = zip(written, read, strict=True)
    return all(before == after for before, after in pairs if after in (inf, -inf))


def _reads_back_equal(written: Any, read: Any) -> bool:
    """Arrow cannot tell a missing field from `None`, or a list from a tuple, so those are equal."""
    if hasattr(written, "tolist"):
        written = unpacked(written)
    if isinstance(written, dict) and isinstance(read, list):  # a map column
        read = dict(read)
    if isinstance(written, dict) and isinstance(read, dict):
        return all(
            key in read and _reads_back_equal(value, read[key]) for key, value in written.items()
        )
    if isinstance(written, list | tuple) and isinstance(read, list | tuple):
        return len(written) == len(read) and all(map(_reads_back_equal, written, read))
    if written == read or written != written:
        return True
    # A time in an hour that the clocks repeat or skip equals none in another zone.
    are_aware = all(isinstance(each, datetime) and each.tzinfo for each in (written, read))
    return are_aware and bool(written.astimezone(UTC) == read.astimezone(UTC))


def _to_builtins(value: Any) -> Any:
    """Converts arrays and tensors to lists, as Arrow takes only NumPy's with one dimension."""
    if isinstance(value, dict):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_builtins, value))
    if isinstance(value, tuple):
        return tuple(map(_to_builtins, value))
    if is_numpy_time(value) and not has_labels(value):
        # `tolist` would turn nanoseconds into a bare number.
        if value.ndim:
            return list(map(_to_builtins, value))
        return arrow.array(value.reshape(1))[0].as_py()
    if hasattr(value, "tolist") and (items := unpacked(value)) is not value:
        return _to_builtins(items)
    fields = as_record(value)
    return value if fields is None else _to_builtins(fields)


def _infer_type(values: list[Any]) -> Any:
    """Infers as Arrow does, and also finds maps, unsigned integers and nanoseconds."""
    values = [value for value in values if value is not None]
    if not values:
        return arrow.null()
    if all(isinstance(value, dict) for value in values):
        names = dict.fromkeys(chain.from_iterable(values))
        if not all(isinstance(name, str) for name in names):
            raise TypeError("a struct's fields need text for their names")
        return arrow.struct(
            {name: _infer_type([each.get(name) for each in values]) for name in names}
        )
    if all(isinstance(value, list | tuple) for value in values):
        return _infer_list_type(list(chain.from_iterable(values)))
    if all(type(value) is int for value in values) and max(values) >= 2**63:
        return arrow.uint64()
    kind = arrow.array(values).type
    if types.is_timestamp(kind) and any(getattr(each, "nanosecond", 0) for each in values):
        return arrow.timestamp("ns", kind.tz)
    if isinstance(values[0], timedelta) and any(getattr(each, "nanoseconds", 0) for each in values):
        return arrow.duration("ns")
    return kind


def _infer_list_type(items: list[Any]) -> Any:
    """Pairs are a map only where they cannot be lists: points, say, are no keys and values."""
    if not items or not all(isinstance(item, tuple) and len(item) == 2 for item in items):
        return arrow.list_(_infer_type(items))
    with suppress(*_CONVERSION_ERRORS):
        return _verified_array([items], arrow.list_(_infer_type(items))).type
    return arrow.map_(
        _infer_type([key for key, _ in items]), _infer_type([item for _, item in items])
    )


def _with_pairs(value: Any, kind: Any) -> Any:
    """Arrow takes a map's entries only as tuples."""
    if isinstance(value, dict) and isinstance(kind, arrow.StructType):
        fields = {field.name: field.type for field in kind}
        return {name: _with_pairs(item, fields.get(name)) for name, item in value.items()}
    if isinstance(value, list | tuple) and isinstance(kind, arrow.MapType):
        if all(isinstance(pair, list | tuple) for pair in value):
            return [(key, _with_pairs(item, kind.item_type)) for key, item in value]
    elif isinstance(value, list | tuple) and isinstance(kind, arrow.ListType):
        return [_with_pairs(item, kind.value_type) for item in value]
    return value


def can_share_type(first: Any, second: Any) -> bool:
    try:
        common_type(first, second)
    except arrow.ArrowException:
        return False
    return True


def common_type(first: Any, second: Any) -> Any:
    """The type that may hold the values of both. Only `exact_column` tells whether it does."""
    if first == second:
        return first
    if types.is_struct(first) and types.is_struct(second):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = common_type(fields.get(field.name, field.type), field.type)
        return arrow.struct(fields)
    if types.is_map(first) and types.is_map(second):
        keys = common_type(first.key_type, second.key_type)
        return arrow.map_(keys, common_type(first.item_type, second.item_type))
    if types.is_map(first) and types.is_list(second):  # empty maps, or pairs that fitted lists
        return first
    if types.is_list(first) and types.is_map(second):
        return second
    if types.is_list(first) and types.is_list(second):
        return arrow.list_(common_type(first.value_type, second.value_type))
    are_decimals = types.is_decimal128(first) and types.is_decimal128(second)
    if are_decimals and 38 in (first.precision, second.precision):  # few readers take more
        return arrow.decimal128(38, max(first.scale, second.scale))
    if {first, second} == {arrow.int64(), arrow.uint64()}:
        return arrow.uint64()
    if types.is_timestamp(first) and types.is_timestamp(second) and first.tz and second.tz:
        second = arrow.timestamp(second.unit, first.tz)  # as Arrow does within one column
    if {first, second} == {arrow.string(), arrow.binary()}:
        raise arrow.ArrowInvalid("it holds both text and bytes")
    schemas = [arrow.schema({"it": first}), arrow.schema({"it": second})]
    return arrow.unify_schemas(schemas, promote_options="permissive").field(0).type
