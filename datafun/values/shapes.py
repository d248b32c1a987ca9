"""The limits on what a typed format holds: how deep a value is, and how varied its keys are."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set, ValuesView
from functools import lru_cache
from itertools import chain, compress
from typing import Any, NamedTuple

from datafun.values.records import as_record, record_reader

#: Arrow reads no Parquet file with 50 lists in one another, and an empty dict takes a level more.
MAX_NESTING = 48
TOO_NESTED = (
    f"is nested more than {MAX_NESTING} deep, which is the limit, or holds itself. "
    "Flatten it, or map it to text."
)
#: So many keys may always be columns. More may if some dict has a hundredth of them.
_FREE_KEYS = 1000
_KEYS_PER_FILLED = 100
_BUILT_IN = frozenset({dict, list, tuple})
_SEQUENCES = (list, tuple, Set, ValuesView)


class ShapeLimits(NamedTuple):
    """The limits that a writer keeps to."""

    nesting: int = MAX_NESTING
    #: Ever-new keys do not each get a column.
    counts_keys: bool = True


@lru_cache(maxsize=1024)
def _may_hold_values(kind: type) -> bool:
    is_array = hasattr(kind, "dtype") and hasattr(kind, "__len__")
    return record_reader(kind) is not None or is_array or issubclass(kind, _SEQUENCES)


def _values_in(holder: Any) -> Iterable[Any]:
    if (fields := as_record(holder)) is not None:
        return fields.values()
    if isinstance(holder, _SEQUENCES):
        return holder
    if getattr(holder.dtype, "kind", None) == "O":
        return holder.flat if hasattr(holder, "flat") else holder  # type: ignore[no-any-return]
    return ()


def is_too_nested(values: list[Any], most: int = MAX_NESTING) -> bool:
    """Ask this before C code walks the values, as one that holds itself would crash that."""
    level = values
    for _ in range(most + 1):
        kinds = set(map(type, level))
        holding = set(filter(_may_hold_values, kinds))
        if not holding:
            return False
        if holding != kinds:
            level = list(compress(level, map(holding.__contains__, map(type, level))))
        # Each is taken once, or a value that holds itself twice would double every level.
        holders = dict(zip(map(id, level), level, strict=True)).values()
        if holding <= _BUILT_IN:
            level = gc.get_referents(*holders)
        else:
            level = list(chain.from_iterable(map(_values_in, holders)))
    return True


class Keys:
    """The keys of the dicts at one place in the records, and of those within them.

    As a column for each key, dicts with ever new keys take room by the square of their number.
    """

    def __init__(self) -> None:
        self._seen: set[Any] = set()
        self._fullest = 0
        self._within: dict[Any, Keys] = defaultdict(Keys)

    def __getitem__(self, key: Any) -> "Keys":
        return self._within[key]

    def add(self, keys: Iterable[Any], fullest: int) -> None:
        """Counts the keys of some dicts, of which the fullest has so many."""
        self._seen.update(keys)
        self._fullest = max(self._fullest, fullest)

    @property
    def are_ever_new(self) -> bool:
        return len(self._seen) > max(_FREE_KEYS, _KEYS_PER_FILLED * self._fullest)

    def problem(self) -> str:
        return (
            f"{len(self._seen):,} different keys so far, and at most {self._fullest:,} in one "
            "dict, so that a column for each would be nearly empty"
        )

    def ever_new_in(self, values: list[Any]) -> "Keys | None":
        """Counts the keys at every depth of values that are not too nested."""
        kinds = set(filter(_may_hold_values, set(map(type, values))))
        if not kinds:
            return None
        dicts: list[Mapping[Any, Any]] = []
        items: list[Any] = []
        for value in values:
            if type(value) is dict:
                dicts.append(value)
            elif type(value) is list:
                items += value
            elif type(value) in kinds and (fields := as_record(value)) is not None:
                dicts.append(fields)
            elif type(value) in kinds:
                items.extend(_values_in(value))
        self.add(chain.from_iterable(dicts), max(map(len, dicts), default=0))
        if self.are_ever_new:
            return self
        return self.ever_new_in(items) or self._ever_new_under(dicts)

    def _ever_new_under(self, dicts: list[Mapping[Any, Any]]) -> "Keys | None":
        inner = chain.from_iterable(each.values() for each in dicts)
        kinds = set(filter(_may_hold_values, set(map(type, inner))))
        if not kinds:
            return None
        by_key = defaultdict(list)
        for each in dicts:
            for key, value in each.items():
                if type(value) in kinds:
                    by_key[key].append(value)
        for key, values in by_key.items():
            if found := self[key].ever_new_in(values):
                return found
        return None
