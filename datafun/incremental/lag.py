"""`lag`: a value of `by` moved back, in the form that it came in."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import ROUND_FLOOR, Decimal
from fractions import Fraction
from math import ceil, floor
from typing import Any, Self

from datafun.errors import DataError
from datafun.incremental.positions import EXACT, ISO_TIME, SECOND, Kind, Position, position_of
from datafun.values.reprs import shorten


@dataclass(frozen=True)
class Lag:
    #: In seconds, or in the unit of a `by` that is a number.
    amount: Decimal
    is_duration: bool = False

    @classmethod
    def of(cls, lag: Any) -> Self:
        if isinstance(lag, timedelta):
            made = cls(EXACT.scaleb(lag // timedelta(microseconds=1), -6), is_duration=True)
        elif isinstance(lag, int | float | Decimal | None) and not isinstance(lag, bool):
            made = cls(Decimal(str(lag or 0)))
        else:
            raise TypeError(f"lag must be a timedelta or a number, not {shorten(lag)}")
        if not made.amount.is_finite() or made.amount < 0:
            raise ValueError(f"lag must be finite and not negative, not {lag!r}")
        return made

    def check(self, kind: Kind, value: Any) -> None:
        if self.amount and (kind == "text" or (kind == "number" and self.is_duration)):
            remedy = "Give lag as a number in its unit" if kind == "number" else "Leave lag out"
            raise DataError(
                f"lag cannot be taken from {shorten(value)}, which is no time. {remedy}, or give "
                "by= a function that returns a time."
            )

    def before(self, kind: Kind, position: Position) -> Position:
        if not self.amount:
            return position
        amount = EXACT.multiply(self.amount, SECOND) if kind == "time" else self.amount
        earlier = EXACT.subtract(position, amount)
        return int(earlier) if earlier == int(earlier) else earlier

    def taken_from(self, value: Any) -> Any:
        """Move a value back by the lag, rounding down where its form has too few digits."""
        if not self.amount:
            return value
        kind, position = position_of(value)
        self.check(kind, value)
        if kind == "number":
            return _number_like(value, Decimal(self.before(kind, position)))
        if isinstance(value, datetime):
            return value - timedelta(microseconds=ceil(Fraction(self.amount) * 10**6))
        if isinstance(value, date):
            return value - timedelta(days=ceil(Fraction(self.amount) / 86400))
        time = ISO_TIME.fullmatch(value)
        assert time
        return _earlier_text(time, Fraction(self.amount))


def _number_like(model: Any, number: Decimal) -> Any:
    if isinstance(model, int):
        return floor(number)
    if not isinstance(model, str):
        return type(model)(number)
    rounded = number.quantize(Decimal(model), ROUND_FLOOR, EXACT)
    if model.startswith("0"):
        return f"{rounded:f}".zfill(len(model))
    return f"{rounded:f}"


def _earlier_text(time: re.Match[str], seconds: Fraction) -> str:
    day, separator, clock, point, digits, zone = time.groups("")
    whole, fraction = divmod(Fraction(f"0.{digits}0") - seconds, 1)
    moment = datetime.fromisoformat(f"{day}T{clock or '00'}") + timedelta(seconds=whole)
    day = moment.date().isoformat()
    clock = moment.time().isoformat()[: len(clock)]
    if digits:
        digits = str(floor(fraction * 10 ** len(digits))).zfill(len(digits))
    return f"{day}{separator}{clock}{point}{digits}{zone}"
