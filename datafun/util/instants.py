"""Python compares two times of one zone by their clocks, so it confuses a repeated hour."""

from datetime import UTC, datetime, timezone
from typing import Any

_MAY_HOLD_TIMES = frozenset({datetime, tuple, list})


def unambiguous(moment: datetime) -> datetime:
    """Itself or, where the clocks change, its instant in UTC."""
    if moment.tzinfo is None or type(moment.tzinfo) is timezone:
        return moment
    if moment.replace(fold=1 - moment.fold).utcoffset() == moment.utcoffset():
        return moment
    return moment.astimezone(UTC)


def by_instant(key: Any) -> Any:
    """The same for any key, and the parts of a tuple or list."""
    kind = type(key)
    if kind is datetime:
        return unambiguous(key)
    if (kind is tuple or kind is list) and not _MAY_HOLD_TIMES.isdisjoint(map(type, key)):
        return kind(map(by_instant, key))
    return key
