"""Values as the cells that Excel can hold them in. One that it would change is a `ValueError`."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple

from datafun.formats.csv.cell_text import as_cell
from datafun.values.arrays import is_numpy_time
from datafun.values.nan import is_missing
from datafun.values.reprs import shorten

_MOST_DIGITS, _MOST_CHARACTERS = 15, 32_767
_LEAST_NUMBER = 2.2250738585072014e-308
_DAY = timedelta(days=1)
#: Excel counts a 29 February 1900, so the days before it count from a day later.
_EPOCH, _AFTER_LEAP_DAY = datetime(1899, 12, 30), datetime(1900, 3, 1)
#: XlsxWriter escapes only the first of two that overlap, so the second would become a character.
_OVERLAPPING_ESCAPES = re.compile("_x[0-9a-fA-F]{4}_x[0-9a-fA-F]{4}_")


class Moment(NamedTuple):
    days: float
    number_format: str


def storable(value: Any) -> str | bool | float | Moment | None:
    if value is None or type(value) is bool:
        return value
    if isinstance(value, Enum):
        return storable(value.value)
    if isinstance(value, str):
        return _text(str(value))
    if isinstance(value, float):
        return _float(float(value))
    if is_missing(value):
        return None
    if is_numpy_time(value) and not value.ndim:
        return storable(_from_numpy(value))
    if isinstance(value, int | Integral | Decimal):
        return _exact(value if isinstance(value, Decimal) else int(value))
    if isinstance(value, date | time | timedelta):
        return _moment(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise ValueError("Excel cannot hold bytes. Decode them, or use their hex().")
    if isinstance(value, Real) and float(value) == value:
        return _float(float(value))
    return storable(as_cell(value))  # JSON text for several values, and else the value's `str`


def _text(text: str) -> str:
    try:
        length = len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2
    except UnicodeEncodeError:
        raise ValueError("its text is not valid Unicode. Decode it by its own encoding.") from None
    if length > _MOST_CHARACTERS:
        raise ValueError(
            f"a text has {length:,} characters, and a cell holds {_MOST_CHARACTERS:,}. "
            "Cut it, or write CSV."
        )
    if "_x" in text and (found := _OVERLAPPING_ESCAPES.search(text)):
        raise ValueError(f"Excel would take {found[0]!r} for escapes. Change it, or write CSV.")
    return text


def _float(number: float) -> float:
    if not isfinite(number) or 0 < abs(number) < _LEAST_NUMBER:
        raise ValueError(f"Excel has no number {number}. Map it to None, or to text.")
    return number


def _exact(number: int | Decimal) -> float:
    if isinstance(number, int) and abs(number) < 10**_MOST_DIGITS:
        return float(number)
    exact = Decimal(number)
    nearest = _float(float(exact))
    if Decimal(f"{nearest:.{_MOST_DIGITS}g}") != exact:
        raise ValueError(
            f"Excel keeps {_MOST_DIGITS} digits of a number, and {shorten(number)} has more. "
            "Map it to text, or round it."
        )
    return nearest


def _from_numpy(value: Any) -> Any:
    if isinstance(plain := value.item(), date | timedelta):
        return plain
    coarser = value.astype(f"{value.dtype.kind}8[us]")
    if coarser != value:
        raise _too_fine(value)
    return coarser.item()


def _too_fine(value: Any) -> ValueError:
    return ValueError(
        f"Excel keeps times to the millisecond, and {value} is finer. Round it, as with "
        "replace(microsecond=0), or map it to text."
    )


def _moment(value: date | time | timedelta) -> Moment:
    if getattr(value, "tzinfo", None) is not None:
        raise ValueError(
            f"Excel has no time zones, and {value} has one. Drop it with replace(tzinfo=None), "
            "or map it to text."
        )
    microseconds = getattr(value, "microsecond", 0) or getattr(value, "microseconds", 0)
    nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)  # pandas'
    if microseconds % 1000 or nanoseconds:
        raise _too_fine(value)
    seconds = "ss.000" if microseconds else "ss"
    if isinstance(value, timedelta):
        return Moment(value / _DAY, f"[h]:mm:{seconds}")
    if isinstance(value, time):
        return Moment((datetime.combine(_EPOCH, value) - _EPOCH) / _DAY, f"hh:mm:{seconds}")
    if value.year < 1900:
        raise ValueError(f"Excel's dates begin in 1900, and {value} is earlier. Map it to text.")
    has_time = isinstance(value, datetime)
    moment = datetime.combine(value, value.time() if isinstance(value, datetime) else time())
    days = (moment - _EPOCH) / _DAY - (moment < _AFTER_LEAP_DAY)
    return Moment(days, f"yyyy-mm-dd hh:mm:{seconds}" if has_time else "yyyy-mm-dd")
