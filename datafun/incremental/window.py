"""What is remembered of the records that were delivered: the highest `by`, and those near it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Self, TypeAlias

from datafun.errors import DataError
from datafun.incremental.lag import Lag
from datafun.incremental.positions import Kind, Position, position_of
from datafun.values.reprs import shorten

#: A record's position, and the hash of its key or content.
Identity: TypeAlias = tuple[Position, str]

#: By their stored names. A `datetime` is also a `date`, so it comes first.
_TYPES: dict[str, Any] = {
    "text": str,
    "integer": int,
    "float": float,
    "decimal": Decimal,
    "datetime": datetime,
    "date": date,
}


@dataclass
class Window:
    #: The highest `by`, as its record had it.
    highest: Any = None
    #: Records below this position count as delivered. From it on, `seen` tells.
    floor: Position = None
    #: How many copies of each record were delivered.
    seen: Counter[Identity] = field(default_factory=Counter)

    def raise_floor(self, floor: Position) -> None:
        """Forget the records below a position. The floor never sinks, as those are gone."""
        if self.floor is None or floor > self.floor:
            self.floor = floor
        self.seen = Counter({each: n for each, n in self.seen.items() if each[0] >= self.floor})

    def after(self, passed: list["Window"], lag: Lag) -> "Window":
        """Make the window that also has the records which some passes have let through since."""
        values = [each.highest for each in (self, *passed) if each.highest is not None]
        if not values:
            return self
        for value in values:
            check_comparable(value, values[0])
        new: Counter[Identity] = Counter()
        for each in passed:
            new |= each.seen
        window = Window(max(values, key=position_of), self.floor, self.seen + new)
        # A stored `datetime` has lost its nanoseconds, and a floor has not.
        floors = [each.floor for each in passed if each.floor is not None]
        window.raise_floor(max([lag.before(*position_of(window.highest)), *floors]))
        return window

    def stored(self) -> dict[str, Any]:
        """Give the window as the state file stores it, in JSON's kinds of value."""
        if self.highest is None:
            return {}
        name = next(name for name, kind in _TYPES.items() if isinstance(self.highest, kind))
        seen: dict[str, list[str]] = {}
        for position, hashed in sorted(self.seen.elements()):
            seen.setdefault(str(position), []).append(hashed)
        floor = None if self.floor is None else str(self.floor)
        return {"highest": str(self.highest), "type": name, "floor": floor, "seen": seen}

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        if not stored:
            return cls()
        of_type = _TYPES[stored["type"]]
        highest = getattr(of_type, "fromisoformat", of_type)(stored["highest"])
        kind, _ = position_of(highest)
        seen = Counter(
            (_position(kind, text), hashed)
            for text, hashes in stored["seen"].items()
            for hashed in hashes
        )
        floor = stored["floor"]
        return cls(highest, None if floor is None else _position(kind, floor), seen)


def _position(kind: Kind, text: str) -> Position:
    if kind == "text":
        return text
    return int(text) if text.lstrip("-").isdigit() else Decimal(text)


def check_comparable(value: Any, other: Any) -> None:
    kind, _ = position_of(value)
    other_kind, _ = position_of(other)
    if kind != other_kind:
        why = f"a {kind} and a {other_kind} have no order".replace("a text", "text")
    elif kind == "text" and len(value) != len(other):
        why = 'text of another length may be out of order, as "a9" and "a10" are'
    else:
        return
    raise DataError(
        f"by is {shorten(value)}, which cannot be compared with {shorten(other)}: {why}. "
        "Give by= a function that returns times, or numbers, and a start= of that kind."
    )
