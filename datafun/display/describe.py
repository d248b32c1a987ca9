"""`describe`: each path's values, summed up in one pass and bounded memory."""

import math
from collections.abc import Iterable
from typing import Any

from datafun.display.field_summary import FieldSummary
from datafun.display.paths import Paths, key_text
from datafun.display.shapes import shape_text
from datafun.errors import warn
from datafun.values.reprs import clip, shorten
from datafun.values.tabular import Bars, Table, Tabular

_MOST_FIELDS = 1000
_LONGEST_FIGURE = 24
_HEADINGS = (
    *("field", "types", "shape", "count", "missing", "distinct"),
    *("min", "max", "mean", "histogram", "most common", "notes"),
)


class Description(Tabular, dict[Any, dict[str, Any]]):
    def __init__(self, elements: Iterable[Any]) -> None:
        paths = Paths(FieldSummary, _MOST_FIELDS)
        for element in elements:
            paths.add(element)
        if paths.lacks_fields:
            warn(f"describe() covers the first {_MOST_FIELDS:,} fields. Pick others with select.")
        for name, node, chances in paths.found():
            self[name] = node.statistics.summary(chances)
            self[name]["notes"] += node.notes

    def _table(self) -> Table:
        rows = [_row(name, field) for name, field in self.items()]
        return Table(_HEADINGS, rows).without_empty_columns()


def _row(name: Any, field: dict[str, Any]) -> tuple[object, ...]:
    as_text = field["numbers_as_text"]
    figures = field
    notes = list(field["notes"])
    if as_text and field["mean"] is None and field["min"] == as_text["min"]:
        figures = as_text
    elif as_text:
        notes.append(f"as text, {_figure(as_text['min'])} to {_figure(as_text['max'])}")
    about = "" if field["counts_are_exact"] else "at least "
    bars = [(f"{_figure(low)} to {_figure(high)}", n) for low, high, n in field["histogram"]]
    return (
        key_text(name),
        ", ".join(_type_text(kind, count, as_text) for kind, count in field["types"].items()),
        shape_text(field["lengths"], field["shapes"], field["dtypes"]),
        f"{sum(field['types'].values()):,}",
        f"{field['missing']:,}",
        _distinct_text(field),
        *(_figure(figures[each]) for each in ("min", "max", "mean")),
        Bars(bars) if bars else "",
        ", ".join(f"{shorten(value, 20)} ({about}{n:,})" for value, n in field["most_common"]),
        "; ".join(notes),
    )


def _type_text(kind: str, count: int, as_text: dict[str, Any] | None) -> str:
    if not as_text or kind not in ("str", "str_"):
        return kind
    if as_text["count"] >= count:
        return f"{kind} (numbers as text)"
    return f"{kind} ({as_text['count']:,} numbers as text)"


def _distinct_text(field: dict[str, Any]) -> str:
    count = field["distinct"]
    if count is None:
        return ""
    if field["distinct_is_exact"]:
        return f"{count:,}"
    to_three_digits = round(count, 3 - len(str(count)))
    return f"~{to_three_digits:,}"


def _figure(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, int) and abs(value) >= 10 ** (_LONGEST_FIGURE - 1):
        exponent, fraction = divmod(math.log10(abs(value)), 1)  # `str` refuses a huge one
        sign = "-" if value < 0 else ""
        return f"{sign}{10**fraction:.6g}e+{exponent:.0f}"
    return clip(str(value), _LONGEST_FIGURE)
