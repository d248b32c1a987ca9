"""The measures that need all of a group's values: percentiles and the standard deviation."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from math import nan
from numbers import Number
from typing import Any, Self

from datafun.errors import DataError
from datafun.operators.spill.external_sort import Spill
from datafun.operators.spilling import USE_TYPES
from datafun.values.arrays import is_tensor
from datafun.values.keys import by_instant
from datafun.values.nan import is_nan
from datafun.values.reprs import shorten

_PERCENTILE = re.compile(r"p([0-9]{1,2}(\.[0-9]+)?|100)")
_STEP = 1000


def share_of(measure: object) -> Fraction | None:
    """How much of the values lies below it, if it is a percentile."""
    found = _PERCENTILE.fullmatch("p50" if measure == "median" else str(measure))
    return Fraction(found[1]) / 100 if found else None


def add_value(values: Any, value: Any) -> None:
    """For all but the plain numbers. NaN is left out, as in pandas."""
    if is_nan(value):
        return
    if isinstance(value, str | bytes):
        raise DataError(f"Cannot measure the text {shorten(value)}. {USE_TYPES}")
    if not isinstance(value, Number) and not hasattr(value, "__sub__"):
        raise DataError(f"Cannot measure {shorten(value)}, as it is no number or time.")
    is_numpy_number = type(value).__module__ == "numpy" and value.dtype.kind in "biuf"
    values.append(value.item() if is_numpy_number or is_tensor(value) else by_instant(value))


class ManyNumbers:
    """Stands in for the list of values in a group that is very large."""

    def __init__(self, spill: Spill, values: list[Any], share: float) -> None:
        self._sorter, self._held, self._count = spill.sorter(share), values, 0
        self._flush()

    def append(self, value: Any) -> None:
        self._held.append(value)
        if len(self._held) >= _STEP:
            self._flush()

    def __iadd__(self, values: list[Any]) -> Self:
        self._held += values
        self._flush()
        return self

    def _flush(self) -> None:
        self._sorter.extend(zip(self._held))
        self._count += len(self._held)
        self._held.clear()

    def __len__(self) -> int:
        return self._count + len(self._held)

    def __iter__(self) -> Iterator[Any]:
        """In order, and once."""
        self._flush()
        return (value for (value,) in self._sorter.sorted())


def percentile(values: list[Any] | ManyNumbers, share: Fraction) -> Any:
    if not values:
        return None
    below, rest = divmod(share.numerator * (len(values) - 1), share.denominator)
    ordered: Iterable[Any] = sorted(values) if isinstance(values, list) else values
    low, *above = islice(ordered, below, below + 2)
    if rest and above[0] != low:
        return low + (above[0] - low) * rest / share.denominator
    is_exact_as_float = isinstance(low, int) and abs(low) <= 2**53
    return float(low) if is_exact_as_float else low  # so that a column of results has one type


def deviation(values: list[Any] | ManyNumbers) -> Any:
    """Of a sample. It is worked out exactly, so the order of the values makes no difference."""
    from statistics import stdev

    if len(values) < 2:
        return None
    try:
        return stdev(values)
    except (AttributeError, ValueError):  # what an infinity leads to, by Python's version
        return nan
    except TypeError as error:
        raise DataError(f"std needs numbers of one kind ({error}). Convert them first.") from None
