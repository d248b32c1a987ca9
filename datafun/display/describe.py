"""`describe`: each field's values, summed up in one pass and bounded memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

from datafun.display.tables import Table, Tabular
from datafun.errors import warn
from datafun.util.nan import is_nan
from datafun.util.reprs import clip, shorten

_MOST_FIELDS, _MOST_VALUES, _LONGEST_VALUE, _SHOWN = 1000, 1000, 100, 3


class _Field:
    def __init__(self) -> None:
        self.types: Counter[str] = Counter()
        self._numbers, self._total = 0, 0.0
        self._ends: dict[str, tuple[Any, Any]] = {}
        self._values: Counter[Any] = Counter()
        self._is_exact = True

    def add(self, value: Any) -> None:
        if value is None or is_nan(value):
            return
        self.types[type(value).__name__] += 1
        if isinstance(value, int | float | Decimal | Real) and not isinstance(value, bool):
            with suppress(OverflowError):
                self._numbers, self._total = self._numbers + 1, self._total + float(value)
            self._stretch("numbers", value)
        elif isinstance(value, date | time | timedelta):
            self._stretch("times", value)
        elif isinstance(value, str | bool):
            if isinstance(value, str):
                self._stretch("text", value := clip(value, _LONGEST_VALUE))
            self._values[value] += 1
            if len(self._values) > 2 * _MOST_VALUES:
                self._values, self._is_exact = (
                    Counter(dict(self._values.most_common(_MOST_VALUES))),
                    False,
                )

    def _stretch(self, kind: str, value: Any) -> None:
        least, most = self._ends.setdefault(kind, (value, value))
        with suppress(TypeError):  # a date among datetimes
            if value < least or value > most:
                self._ends[kind] = min(least, value), max(most, value)

    def summary(self, elements: int) -> dict[str, Any]:
        kind = next((each for each in ("numbers", "times", "text") if each in self._ends), "")
        least, most = self._ends.get(kind, (None, None))
        return {
            "types": dict(self.types.most_common()),
            "missing": elements - self.types.total(),
            "min": least,
            "max": most,
            "mean": self._total / self._numbers if self._numbers else None,
            "most_common": self._values.most_common(_SHOWN),
            "counts_are_exact": self._is_exact,
        }


class Description(Tabular, dict[Any, dict[str, Any]]):
    def __init__(self, elements: Iterable[Any]) -> None:
        fields: dict[Any, _Field] = {}
        count, has_more = 0, False
        for element in elements:
            count += 1
            for name, value in (
                element.items() if isinstance(element, dict | Mapping) else [("(element)", element)]
            ):
                if name in fields or len(fields) < _MOST_FIELDS:
                    (fields.get(name) or fields.setdefault(name, _Field())).add(value)
                else:
                    has_more = True
        if has_more:
            warn(f"describe() covers the first {_MOST_FIELDS:,} fields. Pick others with select.")
        super().__init__({name: field.summary(count) for name, field in fields.items()})

    def _table(self) -> Table:
        rows = []
        for name, field in self.items():
            about = "" if field["counts_are_exact"] else "at least "
            common = ", ".join(f"{shorten(v, 20)} ({about}{n:,})" for v, n in field["most_common"])
            figures = (_figure(field[each]) for each in ("min", "max", "mean"))
            rows.append(
                (name, ", ".join(field["types"]), f"{field['missing']:,}", *figures, common)
            )
        return Table(["field", "types", "missing", "min", "max", "mean", "most common"], rows)


def _figure(value: Any) -> str:
    return (
        ""
        if value is None
        else f"{value:.6g}"
        if isinstance(value, float)
        else clip(str(value), 24)
    )
