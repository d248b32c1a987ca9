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
from datafun.values.records import as_record

SIMPLE = {"string": str, "int64": int, "double": float, "bool": bool, "binary": bytes}
_MISFITS = (arrow.ArrowException, ValueError, TypeError, OverflowError)


def exact_column(values: list[Any], kind: Any = None, may_round: bool = False) -> Any:
    """Of that type, or else of one that is inferred. `None` if a value would change."""
    with suppress(*_MISFITS):
        return _checked(values, kind, may_round)
    if kind is None and any(map(is_tensor, values)):
        with suppress(*_MISFITS, RuntimeError):  # torch raises that if NumPy is not installed
            return _checked([as_numpy(each) if is_tensor(each) else each for each in values], None)
    with suppress(*_MISFITS):
        values = list(map(_plain, values))
        kind = kind or _infer(values)
        return _checked([_with_pairs(value, kind) for value in values], kind, may_round)
    return None


def converted(column: Any, kind: Any) -> Any:
    """The same values in that type, or `None`."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return arrow.nulls(len(column), kind)
    if types.is_integer(column.type) and (types.is_integer(kind) or types.is_float64(kind)):
        with suppress(*_MISFITS):
            return column.cast(kind)
    # Not `cast` for the rest: it rounds a decimal to a float without a word.
    return exact_column(column.to_pylist(), kind)


def _checked(values: list[Any], kind: Any, may_round: bool = False) -> Any:
    """Arrow cuts 1.5 to an integer, and drops a struct's unknown fields, in silence."""
    column = arrow.array(values, kind)
    kinds = set(map(type, values)) - {type(None)}
    is_simple = len(kinds) < 2 and SIMPLE.get(str(column.type)) in kinds
    is_same = _stay_finite if may_round and kind == arrow.float32() else _same
    if is_simple or is_same(values, column.to_pylist()):
        return column
    raise ValueError("a value would change")


def _stay_finite(written: list[Any], read: list[Any]) -> bool:
    """Who asks for float32 asks for rounding, but not to infinity."""
    pairs = zip(written, read, strict=True)
    return all(before == after for before, after in pairs if after in (inf, -inf))


def _same(written: Any, read: Any) -> bool:
    """Equal, but for what Arrow cannot tell apart: a missing field and `None`, list and tuple."""
    if hasattr(written, "tolist"):
        written = unpacked(written)
    if isinstance(written, dict) and isinstance(read, list):  # a map column
        read = dict(read)
    if isinstance(written, dict) and isinstance(read, dict):
        return all(key in read and _same(value, read[key]) for key, value in written.items())
    if isinstance(written, list | tuple) and isinstance(read, list | tuple):
        return len(written) == len(read) and all(map(_same, written, read))
    if written == read or written != written:
        return True
    # A time in an hour that the clocks repeat or skip equals none in another zone.
    are_aware = all(isinstance(each, datetime) and each.tzinfo for each in (written, read))
    return are_aware and bool(written.astimezone(UTC) == read.astimezone(UTC))


def _plain(value: Any) -> Any:
    """With lists for arrays and tensors, of which Arrow takes only NumPy's with one dimension."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if is_numpy_time(value) and not has_labels(value):
        # `tolist` would turn nanoseconds into a bare number.
        return list(map(_plain, value)) if value.ndim else arrow.array(value.reshape(1))[0].as_py()
    if hasattr(value, "tolist") and (items := unpacked(value)) is not value:
        return _plain(items)
    return value if (fields := as_record(value)) is None else _plain(fields)


def _infer(values: list[Any]) -> Any:
    """The types that Arrow does not infer: maps, unsigned integers and nanoseconds."""
    values = [value for value in values if value is not None]
    if not values:
        return arrow.null()
    if all(isinstance(value, dict) for value in values):
        names = dict.fromkeys(chain.from_iterable(values))
        if not all(isinstance(name, str) for name in names):
            raise TypeError("a struct's fields need text for their names")
        return arrow.struct({name: _infer([each.get(name) for each in values]) for name in names})
    if all(isinstance(value, list | tuple) for value in values):
        return _infer_list(list(chain.from_iterable(values)))
    if all(type(value) is int for value in values) and max(values) >= 2**63:
        return arrow.uint64()
    kind = arrow.array(values).type
    if types.is_timestamp(kind) and any(getattr(each, "nanosecond", 0) for each in values):
        return arrow.timestamp("ns", kind.tz)
    if isinstance(values[0], timedelta) and any(getattr(each, "nanoseconds", 0) for each in values):
        return arrow.duration("ns")
    return kind


def _infer_list(items: list[Any]) -> Any:
    """Pairs are a map only where they cannot be lists: points, say, are no keys and values."""
    if not items or not all(isinstance(item, tuple) and len(item) == 2 for item in items):
        return arrow.list_(_infer(items))
    with suppress(*_MISFITS):
        return _checked([items], arrow.list_(_infer(items))).type
    return arrow.map_(_infer([key for key, _ in items]), _infer([item for _, item in items]))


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
    with suppress(arrow.ArrowException):
        return common_type(first, second) is not None
    return False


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
