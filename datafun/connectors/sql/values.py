"""A value as a column of some type holds it. Databases cut and round in silence, so we check."""

import re
import struct
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any
from uuid import UUID

from datafun.connectors.sql.column_types import KINDS, ColumnType, as_decimal, digits_of
from datafun.formats.base import PAST_MICROSECONDS
from datafun.values.arrays import is_numpy_time, unpacked
from datafun.values.nan import is_missing
from datafun.values.records import as_record

_NUMBERS = (int, float, Decimal)
#: With no padding, plus sign or leading zero, which a number would not keep.
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,4})?")
_BETWEEN_BOUNDS = re.compile(r"[\[\](){},]")
_TIMES: dict[str, Any] = {"date": datetime, "timestamp": datetime, "time": time}


class MisfitError(Exception):
    """A column cannot hold a value as it is. The text says why, if there is more to say."""


def plain(value: Any) -> Any:
    """The value as one of Python's own types, if it stands for one."""
    if value is None or type(value) in KINDS:
        return value
    if is_missing(value):
        return None
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, datetime | timedelta):
        return _plain_time(value)
    if is_numpy_time(value) and not value.ndim:
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        if coarse != value:
            raise MisfitError("it would lose its nanoseconds")
        return coarse.item() if isinstance(value.item(), int) else value.item()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "tolist"):
        return list(value) if is_numpy_time(value) else unpacked(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | Set):
        return list(value)
    if (fields := as_record(value)) is not None:
        return fields
    for kind in str, int, float:
        if isinstance(value, kind):
            return kind(value)
    return value


def _plain_time(value: datetime | timedelta) -> datetime | timedelta:
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        raise MisfitError("it would lose its nanoseconds")
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    return timedelta(value.days, value.seconds, value.microseconds)


def coerced(value: Any, column: ColumnType) -> Any:
    """Convert a value for a column whose type someone chose: "12" becomes an integer, say."""
    kind = column.kind
    if type(value) is str:
        with suppress(ValueError):
            return _parsed(value, kind)
    elif kind == "text" and type(value) in (date, datetime, time, UUID, Decimal):
        return str(value)
    elif kind == "int" and type(value) is bool:
        return int(value)
    elif kind == "bool" and type(value) is int and value in (0, 1):
        return bool(value)
    if kind == "int" and type(value) in (float, Decimal):
        number = as_decimal(value)
        if number.is_finite() and number.adjusted() < 20 and value == int(value):
            return int(value)
    if kind == "date" and type(value) is datetime and value == datetime(*value.timetuple()[:3]):
        return value.date()
    return value


def _parsed(text: str, kind: str) -> Any:
    if kind == "bits":
        return _parsed(text, "int")
    if kind in ("int", "float", "decimal") and _NUMERAL.fullmatch(text):
        return coerced(Decimal(text), ColumnType(kind))
    if kind in _TIMES:
        if PAST_MICROSECONDS.search(text):
            raise MisfitError("it would lose its nanoseconds")
        return coerced(_TIMES[kind].fromisoformat(text), ColumnType(kind))
    if kind == "bool":
        return {"true": True, "false": False, "1": True, "0": False}.get(text.lower(), text)
    return UUID(text) if kind == "uuid" else text


def fitted(value: Any, column: ColumnType) -> Any:
    """The value for a column. Raises `MisfitError` unless the column would give back its equal."""
    kinds, fit = _RULES.get(column.kind, ((), None))
    if column.kind not in ("other", "range") and type(value) not in kinds:
        raise MisfitError
    return fit(value, column) if fit else value


def _int(value: int, column: ColumnType) -> int:
    if not column.low <= value <= column.high:
        raise MisfitError("it is out of range")
    return value


def _float(value: Any, column: ColumnType) -> float:
    try:
        number = float(value)
        is_finite = isfinite(number) or as_decimal(value).is_finite()
        if not is_finite:
            return number
        is_exact = number == value or (type(value) is Decimal and as_decimal(number) == value)
        if not is_exact or (column.is_single_precision and not _is_single(number)):
            raise MisfitError("it would be rounded")
    except (OverflowError, ValueError):
        raise MisfitError("it is out of range") from None
    if column.scale is not None:
        _decimal(number, column)
    return number


def _is_single(number: float) -> bool:
    """Whether it is a 32-bit float, or the shortest way to print one."""

    def rounded(each: float) -> float:
        return float(struct.unpack("<f", struct.pack("<f", each))[0])

    single = rounded(number)
    printed = (float(f"{single:.{digits}g}") for digits in range(1, 10))
    return number in (single, next(each for each in printed if rounded(each) == single))


def _decimal(value: Any, column: ColumnType) -> Decimal:
    number = as_decimal(value)
    if column.scale is None:
        return number
    digits, _ = digits_of(number)
    if digits is None or (column.digits is not None and digits > max(column.digits, 0)):
        raise MisfitError("it is out of range")
    _, figures, exponent = number.as_tuple()
    extra = -int(exponent) - column.scale
    if extra > 0 and any(figures[-extra:]):
        raise MisfitError("it would be rounded")
    return number


def _sized(value: str | bytes, column: ColumnType) -> str | bytes:
    if column.length is not None and len(value) > column.length:
        raise MisfitError("it is too long")
    if column.most_bytes and len(str(value).encode(errors="replace")) > column.most_bytes:
        raise MisfitError("it is too long")
    if column.is_padded and isinstance(value, str) and value.endswith(" "):
        raise MisfitError("it would lose the spaces at its end")
    if column.is_padded and isinstance(value, bytes) and len(value) != column.length:
        raise MisfitError("it would be padded")
    return value


def _time(value: Any, column: ColumnType) -> Any:
    if type(value) is date:
        value = datetime.combine(value, time())
    is_span = type(value) is timedelta
    if not is_span and (value.utcoffset() is not None) != column.is_aware:
        raise MisfitError("it has no time zone" if column.is_aware else "it would lose its offset")
    microseconds = value.microseconds if is_span else value.microsecond
    if column.scale is not None and microseconds % 10 ** max(6 - column.scale, 0):
        raise MisfitError("its seconds would be rounded")
    if column.unit is not None:
        # A unit of 0 stands for months, of which no span but an empty one is a whole number.
        remainder = value % timedelta(seconds=column.unit) if column.unit else value
        if remainder:
            raise MisfitError("it would be cut to the column's smallest unit")
    return value


def _array(values: list[Any], column: ColumnType) -> list[Any]:
    assert column.item
    items = []
    for value in map(plain, values):
        if type(value) is list:
            value = _array(value, column)
        elif value is not None:
            value = fitted(coerced(value, column.item), column.item)
        items.append(value)
    return items


def _range(value: Any, column: ColumnType) -> Any:
    """Check the bounds of a range or multirange, which is text or the driver's object."""
    assert column.item
    if type(value) is str:
        bounds = [bound.strip(' "') or None for bound in _BETWEEN_BOUNDS.split(value)]
    else:
        ranges = value if isinstance(value, Sequence) else [value]
        if type(value) is list or not all(hasattr(each, "lower_inc") for each in ranges):
            raise MisfitError
        bounds = [plain(bound) for each in ranges for bound in (each.lower, each.upper)]
    for bound in bounds:
        if bound not in (None, "empty", "infinity", "-infinity"):
            fitted(coerced(bound, column.item), column.item)
    return value


def _enum(value: str, column: ColumnType) -> str:
    """The database would ignore case, and take a numeral for a member's place."""
    if value not in column.members:
        raise MisfitError("it is not exactly one of the members")
    return value


def _set(value: str, column: ColumnType) -> str:
    chosen = value.split(",")
    if value != ",".join(member for member in column.members if member in chosen):
        raise MisfitError("it is not exactly some of the members, in their order")
    return value


def _bits(value: int | bytes, column: ColumnType) -> int:
    """A bit column takes bytes too, since it is read back as such."""
    if isinstance(value, bytes):
        if len(value) != (column.high.bit_length() + 7) // 8:
            raise MisfitError("it is of another length")
        value = int.from_bytes(value, "big")
    return _int(int(value), column)


_RULES: dict[str, tuple[tuple[type, ...], Callable[[Any, ColumnType], Any] | None]] = {
    "bool": ((bool,), None),
    "int": ((int,), _int),
    "float": (_NUMBERS, _float),
    "decimal": (_NUMBERS, _decimal),
    "text": ((str,), _sized),
    "bytes": ((bytes,), _sized),
    "date": ((date,), None),
    "timestamp": ((datetime, date), _time),
    "time": ((time, timedelta), _time),  # MariaDB's times are read as spans
    "interval": ((timedelta,), _time),
    "uuid": ((UUID,), None),
    "array": ((list,), _array),
    "range": ((), _range),
    "enum": ((str,), _enum),
    "set": ((str,), _set),
    "bits": ((bool, int, bytes), _bits),
}


def all_fit(values: list[Any], column: ColumnType) -> bool:
    """A quick test of the commonest values, which every driver takes as they are."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        kinds.remove(type(None))
        values = [value for value in values if value is not None]
    if not kinds:
        return True
    if column.kind == "enum" and kinds == {str}:
        return set(values) <= set(column.members)
    if len(kinds) > 1 or KINDS.get(kinds.pop()) != column.kind:
        return False
    if column.kind == "int":
        return bool(column.low <= min(values) and max(values) <= column.high)
    if column.kind == "float":
        return not column.is_single_precision and column.scale is None and isfinite(sum(values))
    if column.kind in ("text", "bytes") and not column.is_padded and not column.most_bytes:
        return column.length is None or max(map(len, values)) <= column.length
    return column.kind == "bool"
