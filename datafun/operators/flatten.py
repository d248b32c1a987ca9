"""`flatten`: nested dicts become fields."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any, Self

from datafun.engine.demand import Everything, Needs
from datafun.engine.traits import PER_ELEMENT
from datafun.errors import DataError
from datafun.operators.map import Map
from datafun.values import arguments
from datafun.values.field_paths import fields_of
from datafun.values.records import Record, as_record
from datafun.values.reprs import shorten
from datafun.values.snapshots import IMMUTABLE

_LEAVES = IMMUTABLE | {list, tuple}
#: Where dicts serve as maps, there is no end to the names.
_MOST_NAMES = 10_000
_ALL = Everything("looks at every field, as two might get one name")


class _Flattener:
    def __init__(self, sep: str, depth: float) -> None:
        self.sep = sep
        self.depth = depth
        #: By a field's flat name, those of its members. Joining and hashing them anew costs more.
        self._names: dict[Any, dict[Any, str]] = {}
        self._names_kept = 0

    def __call__(self, record: Any) -> Record:
        if type(record) is not dict:
            record = fields_of(record)
        flat: Record = {}
        count = len(record)
        for name, value in record.items():
            if type(value) in _LEAVES:
                flat[name] = value
            else:
                count += self._add(flat, name, value, self.depth)
        if count != len(flat):
            raise self._clash(record)
        return flat

    def _add(self, flat: Record, name: Any, value: Any, depth: float) -> int:
        """Add a value's fields to `flat`, and return their number less one."""
        members = value if type(value) is dict else as_record(value)
        if not members or not depth:
            flat[name] = value
            return 0
        names = self._names.get(name) or {}
        more = len(members) - 1
        for member, inner in members.items():
            try:
                joined = names[member]
            except KeyError:
                joined = self._joined(name, member)
            if type(inner) in _LEAVES:
                flat[joined] = inner
            else:
                more += self._add(flat, joined, inner, depth - 1)
        return more

    def _joined(self, name: Any, member: Any) -> str:
        joined = f"{name}{self.sep}{member}"
        if self._names_kept > _MOST_NAMES:
            self._names = {}
            self._names_kept = 0
        if type(name) is str and type(member) is str:  # 1 and True are one key, but two names
            self._names.setdefault(name, {})[member] = joined
            self._names_kept += 1
        return joined

    def _flat_names(self, name: Any, value: Any, depth: float) -> Iterator[Any]:
        members = as_record(value) if depth else None
        if not members:
            yield name
        for member, inner in (members or {}).items():
            yield from self._flat_names(self._joined(name, member), inner, depth - 1)

    def _clash(self, record: Record) -> DataError:
        names = (each for pair in record.items() for each in self._flat_names(*pair, self.depth))
        [(twice, _)] = Counter(names).most_common(1)
        return DataError(
            f"Two values would be the field {shorten(twice)}. Give another sep=, or rename one."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Flatten(Map):
    kind = "Flatten"
    traits = PER_ELEMENT
    sep: str
    depth: int | None

    @classmethod
    def of(cls, sep: str, depth: int | None, name: str) -> Self:
        if not isinstance(sep, str) or not sep:
            raise ValueError(f'sep must be text such as "." or "_", not {shorten(sep)}')
        levels = inf if depth is None else arguments.integer("depth", depth)
        return cls(f=_Flattener(sep, levels).__call__, sep=sep, depth=depth, name=name)

    @property
    def detail(self) -> str:
        return ""

    def settings(self) -> dict[str, Any]:
        return {"sep": self.sep, "depth": self.depth}

    def needs(self, wanted: Needs) -> Needs:
        return _ALL
