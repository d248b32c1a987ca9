"""Where a value of `by` stands in order, exactly, whatever form it comes in."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

from datafun.errors import DataError
from datafun.values.nan import is_nan
from datafun.values.reprs import shorten

Kind: TypeAlias = Literal["time", "number", "text"]
#: A number, a time's nanoseconds since 1970, or text. Only those of one `Kind` are compared.
Position: TypeAlias = Any

#: Nanoseconds.
SECOND = 10**9
#: Its sums and differences are not rounded.
EXACT = Context(prec=MAX_PREC)
ISO_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)"
    r"(?:(?P<separator>[Tt ])(?P<clock>\d\d(?::\d\d){0,2})"
    r"(?:(?<=:\d\d:\d\d)(?P<point>[.,])(?P<digits>\d+))?"
    r"(?P<zone> ?(?:[Zz]|UTC|[+-]\d\d(?::?\d\d){0,2}))?)?",
    re.ASCII,
)
_NUMERAL = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
#: Times that may not sort as their text does.
_OTHER_TIME = re.compile(
    r"^(?:\d\d?|\d{4})[/.-]\w{1,3}[/.-]\d"  # 05/01/2024, 2024/5/1, 1-May-24
    r"|^(?!\d{4}).*\s.*\d"  # May 1, 2024
    r"|^\d{8}T.*[+-]"  # 20240501T1000+02
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
#: More than a time zone or a wrong clock explains.
_CLOCK_MARGIN = timedelta(days=1)


def plain(value: Any) -> Any:
    """Give a NumPy scalar as a builtin, and any other value as it is."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value)
    return str(value) if type(value).__name__ == "datetime64" else value


def position_of(value: Any) -> tuple[Kind, Position]:
    if type(value) is int:
        return "number", value
    if isinstance(value, str) and value:
        return _of_text(value)
    if value is None or isinstance(value, str) or is_nan(value):
        raise DataError(
            f"by is {shorten(value)}, so it cannot be told whether the record is new. Filter such "
            "records out, or give by= a function that falls back on another field."
        )
    if isinstance(value, datetime):
        return "time", _nanoseconds(value) + getattr(value, "nanosecond", 0)
    if isinstance(value, date):
        return "time", _nanoseconds(datetime(value.year, value.month, value.day))
    if type(builtin := plain(value)) is not type(value):
        return position_of(builtin)
    if isinstance(value, float | Decimal) and (number := Decimal(str(value))).is_finite():
        return "number", number
    raise DataError(f"by must be a time, a finite number or text, not {shorten(value)}")


def is_in_future(value: Any) -> bool:
    if value is None:
        return False
    kind, position = position_of(value)
    return kind == "time" and position > _nanoseconds(datetime.now(UTC) + _CLOCK_MARGIN)


def _nanoseconds(moment: datetime) -> int:
    """A time with no offset is taken as UTC, so that no machine's own zone matters."""
    epoch = _NAIVE_EPOCH if moment.utcoffset() is None else _EPOCH
    return (moment - epoch) // _MICROSECOND * 1000


def _of_text(text: str) -> tuple[Kind, Position]:
    if time := ISO_TIME.fullmatch(text):
        return "time", _of_iso_time(time)
    if numeral := _NUMERAL.fullmatch(text):
        return "number", Decimal(text) if numeral[1] else int(text)
    if _OTHER_TIME.search(text):
        raise DataError(
            f"{shorten(text)} is not an ISO 8601 time, and would not be in order as text. "
            "Give by= a function that parses it."
        )
    return "text", text


def _of_iso_time(time: re.Match[str]) -> Position:
    day, _, clock, _, digits, zone = time.groups("")
    offset = zone.lstrip() if zone[-1:].isdigit() else ""
    try:
        whole = _nanoseconds(datetime.fromisoformat(f"{day}T{clock or '00'}{offset}"))
    except ValueError as error:
        raise DataError(f"{time[0]!r} is not a time: {error}") from None
    if len(digits) <= 9:
        return whole + int(digits.ljust(9, "0"))
    return EXACT.add(whole, Decimal(f"{digits[:9]}.{digits[9:]}"))
