"""Keys as a sort compares them: with a direction for each part, and a place for `None` and NaN."""

from dataclasses import dataclass
from typing import Any, Self

from datafun.errors import DataError
from datafun.values import arguments
from datafun.values.keys import by_instant, key_names, tuple_hint
from datafun.values.nan import has_nan, is_nan
from datafun.values.reprs import shorten

PLACE_NULLS = 'Filter out NaN, or place it with nulls="last".'
_NEGATED = frozenset({int, float, bool})
_NEVER_NULL = frozenset({int, str, bool, bytes})


def orderable(key: Any, remedy: str) -> Any:
    if has_nan(key):
        raise DataError(f"The key {shorten(key)} has no order. {remedy}")
    return by_instant(key)


class _Descending:
    """Plain numbers are negated instead, which is faster, so it may meet one of those."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> Any:
        return self.value == (other.value if type(other) is _Descending else -other)

    def __lt__(self, other: Any) -> Any:
        return (other.value if type(other) is _Descending else -other) < self.value

    def __gt__(self, other: Any) -> Any:
        return self.value < (other.value if type(other) is _Descending else -other)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Descending, (self.value,)


@dataclass(frozen=True)
class Order:
    #: One for the whole key, or one for each part.
    reverse: bool | tuple[bool, ...]
    nulls: str | None

    @classmethod
    def checked(cls, key: object, reverse: Any, nulls: str | None) -> Self:
        if nulls is not None:
            arguments.one_of("nulls", nulls, ("first", "last"))
        if not isinstance(reverse, tuple | list):
            return cls(arguments.flag("reverse", reverse, tuple_hint(key, reverse)), nulls)
        flags = tuple(arguments.flag("Each item of reverse", flag) for flag in reverse)
        names = key_names(key)
        if not flags or (names and len(names) != len(flags)):
            raise ValueError(
                f"reverse must be True, False, or one of them for each part of the key, not {flags}"
            )
        return cls(flags if len(set(flags)) > 1 else flags[0], nulls)

    @property
    def is_plain(self) -> bool:
        """Keys are compared as they are."""
        return self.nulls is None and isinstance(self.reverse, bool)

    @property
    def is_reversed(self) -> bool:
        """Whether what `arranged` gives is sorted from the greatest."""
        return self.reverse is True

    def settings(self) -> dict[str, Any]:
        reverse = self.reverse if isinstance(self.reverse, bool) else list(self.reverse)
        return {"reverse": reverse} | ({"nulls": self.nulls} if self.nulls else {})

    def arranged(self, key: Any) -> tuple[Any, ...]:
        parts = key if isinstance(key, tuple | list) else (key,)
        flags = self.reverse if isinstance(self.reverse, tuple) else (False,) * len(parts)
        if len(flags) != len(parts):
            raise DataError(
                f"reverse has {len(flags)} directions, but the key is {shorten(key)}. Give it a "
                "part for each."
            )
        arranged: list[Any] = []
        for part, is_descending in zip(parts, flags, strict=False):
            if type(part) not in _NEVER_NULL:
                if self.nulls and (part is None or is_nan(part)):
                    arranged += (1 if (self.nulls == "last") != self.is_reversed else -1), 0
                    continue
                part = orderable(part, PLACE_NULLS)
            if is_descending:
                part = -part if type(part) in _NEGATED else _Descending(part)
            arranged += (0, part) if self.nulls else (part,)
        return tuple(arranged)
