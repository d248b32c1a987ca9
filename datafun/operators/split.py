"""`split`: named parts, chosen by a hash of each element's key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import accumulate
from math import inf, isclose
from typing import Any

from datafun.engine.demand import Needs, union
from datafun.engine.field_use import fields_used
from datafun.engine.steps import Plan
from datafun.engine.traits import PER_ELEMENT
from datafun.operators.map import Filter
from datafun.values import arguments
from datafun.values.hashes import canonical
from datafun.values.keys import Key, key_function, key_names
from datafun.values.reprs import shorten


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


def split_nodes(
    plan: Plan, fractions: Mapping[str, float], by: Key[Any] | None, seed: int, name: str
) -> dict[str, Split]:
    """Make the step that keeps each part, in the order of `fractions`."""
    if not isinstance(fractions, Mapping):
        example = '{"train": 0.9, "test": 0.1}'
        raise TypeError(f"fractions must be like {example}, not {shorten(fractions)}")
    parts = sorted(arguments.names("fractions", fractions))
    shares = [arguments.number(f"fractions[{part!r}]", fractions[part]) for part in parts]
    if min(shares) < 0 or not isclose(sum(shares), 1):
        raise ValueError(f"fractions must be 0 or more and sum to 1, not {shorten(fractions)}")
    key = key_function("by", by)
    # With the same salt, a split of one part would put all of it on one side.
    earlier_splits = sum(isinstance(step, Split) for step in plan.walk())
    salt = canonical([arguments.seed(seed), earlier_splits, parts])
    edges = [0, *accumulate(shares)]
    # The sum may fall just short of 1, and no element may be left without a part.
    edges = [inf if edge == edges[-1] else edge for edge in edges]
    tests = {
        part: _FallsWithin(key, salt, low=edges[at], high=edges[at + 1])
        for at, part in enumerate(parts)
    }
    return {part: Split(f=tests[part], part=part, name=name) for part in fractions}
