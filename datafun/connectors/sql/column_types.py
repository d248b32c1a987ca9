"""What a column can hold, in terms that every database shares, and how that widens."""

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

#: Up to here, a float holds every integer.
_EXACT_IN_FLOAT = 2**53
KINDS: dict[type, str] = {
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    str: "text",
    bytes: "bytes",
    date: "date",
    datetime: "timestamp",
    time: "time",
    timedelta: "interval",
    UUID: "uuid",
    dict: "json",
    list: "json",
}


@dataclass(frozen=True)
class ColumnType:
    """Checkpoints store its fields. A limit of `None` is no limit."""

    #: One of `KINDS`; "array", "range", "enum", "set", "bits" or SQLite's "number"; "unknown"
    #: before a first value; "other" if the database must judge.
    kind: str
    low: int = -(2**63)
    high: int = 2**63 - 1
    #: The digits before the point, and after it. A time's scale is that of its seconds.
    digits: int | None = None
    scale: int | None = None
    length: int | None = None
    most_bytes: int | None = None
    #: An interval is a whole number of these seconds. With 0, it is one of months.
    unit: int | None = None
    #: The members of an enum or a set.
    members: tuple[str, ...] = ()
    #: Shorter values are padded, or lose their own padding.
    is_padded: bool = False
    is_single_precision: bool = False
    #: `None` leaves it to the first value.
    is_aware: bool | None = False
    item: "ColumnType | None" = None
    #: SQLite's rule for converting what is stored.
    affinity: str | None = None


UNKNOWN = ColumnType("unknown")


def digits_of(number: Decimal) -> tuple[int, int] | tuple[None, None]:
    """How many digits a finite number needs before the point, and how many it has after it."""
    exponent = number.as_tuple().exponent
    if not isinstance(exponent, int):
        return None, None
    before = max(number.adjusted() + 1, 0) if number else 0
    after = max(-exponent, 0)
    return before, after


def as_decimal(number: int | float | Decimal) -> Decimal:
    """A float has the digits that it prints with."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def _decimal_for(number: Any) -> ColumnType:
    digits, scale = digits_of(as_decimal(number))
    return ColumnType("decimal", digits=digits, scale=scale)


def type_of(value: Any) -> ColumnType | None:
    """The narrowest type that holds the value, if there is one."""
    kind = KINDS.get(type(value))
    if kind == "int" and abs(value) <= _EXACT_IN_FLOAT:
        return ColumnType("int", low=-_EXACT_IN_FLOAT, high=_EXACT_IN_FLOAT)
    if kind == "decimal" or (kind == "int" and not UNKNOWN.low <= value <= UNKNOWN.high):
        return _decimal_for(value)
    if kind in ("timestamp", "time"):
        return ColumnType(kind, is_aware=value.utcoffset() is not None)
    return ColumnType(kind) if kind else None


def widened(old: ColumnType, value: Any) -> ColumnType | None:
    """A type for all that `old` holds, and for this value too."""
    new = type_of(value)
    if new is None:
        return None
    if old.kind == "date" and new == ColumnType("timestamp"):
        return new
    if not {old.kind, new.kind} <= {"int", "float", "decimal"}:
        return None
    if old.kind == "int" and new.kind == "int":
        return new
    if old.kind == "int" and new.kind == "float" and old.high <= _EXACT_IN_FLOAT:
        return new
    if old.kind == "int":
        old = _decimal_for(old.high)
    new = _decimal_for(value)
    if old.digits is None or old.scale is None or new.digits is None or new.scale is None:
        return ColumnType("decimal")
    return replace(new, digits=max(old.digits, new.digits), scale=max(old.scale, new.scale))
