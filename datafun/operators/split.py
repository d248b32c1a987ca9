"""`split`: named parts, chosen by a hash of each element's key."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

from datafun.engine.field_use import fields_used
from datafun.engine.traits import PER_ELEMENT
from datafun.engine.wanted import Needs, union
from datafun.operators.map import Filter
from datafun.values.hashes import canonical
from datafun.values.keys import key_names


@dataclass(frozen=True)
class _FallsWithin:
    by: Callable[[Any], Any]
    salt: str
    low: float
    high: float

    def __call__(self, element: Any) -> bool:
        digest = blake2b((self.salt + canonical(self.by(element))).encode(), digest_size=8).digest()
        return self.low <= int.from_bytes(digest) / 2**64 < self.high


@dataclass(frozen=True, eq=False, kw_only=True)
class Split(Filter):
    kind = "Split"
    traits = replace(PER_ELEMENT, passes_records=True, drops_records=True)
    f: _FallsWithin
    part: str

    @property
    def detail(self) -> str:
        return self.part

    def settings(self) -> dict[str, Any]:
        test = self.f
        return {"by": key_names(test.by), "salt": test.salt, "low": test.low, "high": test.high}

    def needs(self, wanted: Needs) -> Needs:
        return union(fields_used(self.f.by), wanted)
