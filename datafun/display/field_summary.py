"""One path's values, summed up in bounded memory."""

import math
import re
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from pathlib import PurePath
from struct import Struct
from typing import Any, Self
from uuid import UUID

from datafun.display.shapes import Shapes, is_array
from datafun.display.sketches import Distinct, Histogram
from datafun.operators.text_order import TextOrder
from datafun.values.nan import is_nan
from datafun.values.reprs import clip

_MOST_VALUES = 1000
_LONGEST_VALUE = 100
_SHOWN = 3
_NUMBER = re.compile(r"[-+]?(?:(\d+)|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII)
_pack_number = Struct("<cqd").pack


class _Range:
    def __init__(self) -> None:
        self.count = 0
        self.least: Any = None
        self.most: Any = None

    def add(self, value: Any) -> None:
        self.count += 1
        self._stretch(value)

    def merge(self, other: Self) -> None:
        if other.count:
            self.count += other.count
            self._stretch(other.least)
            self._stretch(other.most)

    def _stretch(self, value: Any) -> None:
        if self.least is None:
            self.least = self.most = value
            return
        try:
            if value < self.least:
                self.least = value
            elif value > self.most:
                self.most = value
        except (TypeError, OverflowError):  # a date among datetimes; a huge int among NumPy's
            return


class _Numbers(_Range):
    def __init__(self) -> None:
        super().__init__()
        self.histogram = Histogram()
        #: How many of the numbers a float can stand for.
        self.summed = 0
        self._total = 0.0

    @property
    def mean(self) -> float | None:
        return self._total / self.summed if self.summed else None

    def add_number(self, value: Any) -> float:
        """Add a number, and give it as a float, which is infinite if none can stand for it."""
        self.add(value)
        try:
            number = float(value)
        except (OverflowError, TypeError):  # the second for NumPy's timedelta64
            number = math.inf
        else:
            self.summed += 1
            self._total += number
        self.histogram.add(number)
        return number

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.histogram.merge(other.histogram)
        self.summed += other.summed
        self._total += other._total


class FieldSummary:
    def __init__(self) -> None:
        self._shapes = Shapes()
        self._distinct = Distinct()
        self._numbers = _Numbers()
        self._numbers_as_text = _Numbers()
        self._times = _Range()
        self._texts = _Range()
        self._days = Histogram()
        self._blank_texts = 0
        self._common: Counter[Any] = Counter()
        self._counts_are_exact = True
        self._can_tell_apart = True

    def add(self, value: Any) -> None:
        if value is None or is_nan(value):
            return
        self._shapes.add(value)
        if isinstance(value, str):
            self._add_text(value)
        elif isinstance(value, bool):
            self._count(value, 1)
            self._distinct.add(b"T" if value else b"F")
        elif isinstance(value, (int, float, Decimal, Real)):
            number = self._numbers.add_number(value)
            # Equal numbers have one hash, whatever their types; the sum drops the sign of -0.0.
            self._distinct.add(_pack_number(b"n", hash(value), number + 0.0))
        elif isinstance(value, date | time | timedelta):
            self._add_time(value)
        elif isinstance(value, bytes | bytearray):
            self._distinct.add(b"b" + value)
        elif _repr_identifies(value):
            self._distinct.add(b"r" + repr(value).encode(errors="surrogatepass"))
        else:
            self._can_tell_apart = False

    def _add_text(self, text: str) -> None:
        self._distinct.add(b"s" + text.encode(errors="surrogatepass"))
        start = clip(text, _LONGEST_VALUE)
        self._texts.add(start)
        self._count(start, 1)
        bare = start.strip()
        if not bare:
            self._blank_texts += 1
        elif found := _NUMBER.fullmatch(bare):
            number = int(bare) if found[1] else float(bare)
            if math.isfinite(number):  # or it is more likely an id, such as 12e4567
                self._numbers_as_text.add_number(number)

    def _add_time(self, value: date | time | timedelta) -> None:
        self._times.add(value)
        is_instant = isinstance(value, datetime) and value.utcoffset() is not None
        identity = value.timestamp() if is_instant else value  # type: ignore[union-attr]
        self._distinct.add(f"t{identity}".encode())
        if isinstance(value, date):
            self._days.add(_day_number(value))

    def _count(self, value: Any, count: int) -> None:
        self._common[value] += count
        if len(self._common) > 2 * _MOST_VALUES:
            self._common = Counter(dict(self._common.most_common(_MOST_VALUES)))
            self._counts_are_exact = False

    def merge(self, other: Self) -> None:
        self._shapes.merge(other._shapes)
        self._distinct.merge(other._distinct)
        self._numbers.merge(other._numbers)
        self._numbers_as_text.merge(other._numbers_as_text)
        self._times.merge(other._times)
        self._texts.merge(other._texts)
        self._days.merge(other._days)
        self._blank_texts += other._blank_texts
        self._counts_are_exact &= other._counts_are_exact
        self._can_tell_apart &= other._can_tell_apart
        for value, count in other._common.items():
            self._count(value, count)

    def summary(self, chances: int) -> dict[str, Any]:
        shapes = self._shapes
        count = shapes.types.total()
        ends = self._ends()
        return {
            "types": dict(shapes.types.most_common()),
            "missing": chances - count,
            "min": ends.least,
            "max": ends.most,
            "mean": self._numbers.mean,
            "most_common": self._common.most_common(_SHOWN),
            "counts_are_exact": self._counts_are_exact,
            "count": count,
            "distinct": min(self._distinct.count(), count) if self._can_tell_apart else None,
            "distinct_is_exact": self._distinct.is_exact,
            "histogram": self._bars(),
            "numbers_as_text": self._summary_of_text(),
            "lengths": shapes.lengths,
            "shapes": shapes.extents,
            "dtypes": shapes.dtypes,
            "notes": self._notes(),
        }

    def _ends(self) -> _Range:
        """Choose the range to show, which is empty if only text order would give one."""
        if self._numbers.count:
            return self._numbers
        if self._times.count:
            return self._times
        if self._text_is_numbers:
            return self._numbers_as_text
        return _Range() if self._is_out_of_order else self._texts

    @property
    def _is_out_of_order(self) -> bool:
        """Whether the texts are dates, or numbers with commas, which do not sort as text."""
        if not self._texts.count or self._text_is_numbers:
            return False
        order = TextOrder()
        order.add([self._texts.least, self._texts.most])
        order.add([value for value in self._common if isinstance(value, str)])
        return order.misplaced() is not None

    @property
    def _text_is_numbers(self) -> bool:
        return 2 * self._numbers_as_text.count > self._texts.count - self._blank_texts

    def _summary_of_text(self) -> dict[str, Any] | None:
        if not self._text_is_numbers:
            return None
        found = self._numbers_as_text
        return {"count": found.count, "min": found.least, "max": found.most, "mean": found.mean}

    def _bars(self) -> list[tuple[Any, Any, int]]:
        if self._numbers.count:
            return self._numbers.histogram.bars()
        if self._times.count:
            return [(_moment(low), _moment(high), n) for low, high, n in self._days.bars()]
        return self._numbers_as_text.histogram.bars() if self._text_is_numbers else []

    def _notes(self) -> list[str]:
        notes = []
        numbers = self._numbers
        if unsummed := numbers.count - numbers.summed:
            notes.append(f"{unsummed:,} not in the mean")
        drawn = self._numbers_as_text if self._text_is_numbers and not numbers.count else numbers
        if drawn.histogram.left_out:
            notes.append(f"{drawn.histogram.left_out:,} too large to draw")
        if self._is_out_of_order:
            notes.append("for its range, convert it with types=")
        return notes


def _repr_identifies(value: Any) -> bool:
    kind: type = type(value)
    is_numpy_scalar = kind.__module__ == "numpy" and hasattr(kind, "item") and not is_array(kind)
    return is_numpy_scalar or isinstance(value, UUID | Enum | PurePath | complex)


def _day_number(day: date) -> float:
    """Count the days since year 1, in UTC if the time has a zone."""
    if not isinstance(day, datetime):
        return float(day.toordinal())
    clock = timedelta(hours=day.hour, minutes=day.minute, seconds=day.second)
    return day.toordinal() + (clock - (day.utcoffset() or timedelta())) / timedelta(days=1)


def _moment(day_number: float) -> datetime:
    try:
        return datetime.min + timedelta(days=day_number - 1)
    except OverflowError:  # the outer edge of a bar
        return datetime.min if day_number < 1 else datetime.max
