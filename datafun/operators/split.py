"""`split`: named parts, chosen by a hash of each element's key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import accumulate
from math import inf, isclose
from typing import TYPE_CHECKING, Any

from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent, T
from datafun.engine.traits import PER_ELEMENT
from datafun.engine.wanted import Needs, union
from datafun.operators.map import Filter
from datafun.serialize.canonical_keys import canonical
from datafun.util import arguments
from datafun.util.keys import Key, key_function, key_names
from datafun.util.reprs import shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset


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


class SplitMethods(Fluent[T]):
    def split(
        self,
        fractions: Mapping[str, float],
        by: Key[T] | None = None,
        seed: int = 0,
        name: str = "split",
    ) -> "dict[str, Dataset[T]]":
        """Divide the elements into named parts, such as a training set and a test set.

        A hash of each element's key picks its part. So equal keys stay together, an element stays
        in its part when the data grows, and the parts' sizes are only close to the fractions.

        Args:
            fractions: The share of each part, by name. They must add up to 1.
            by: A field, a nested path, a tuple of them, or a function of the element. By default,
                the element itself.
            seed: Another seed gives another division.
            name: The step's name in errors, summaries and diagrams.

        Returns:
            A dict with a dataset for each name. Each of them reads the whole input when it runs.

        Example:
            >>> parts = dfn.load(range(1000)).split({"train": 0.9, "test": 0.1})
            >>> parts["train"].count(), parts["test"].count()
            (899, 101)
        """
        if not isinstance(fractions, Mapping):
            example = '{"train": 0.9, "test": 0.1}'
            raise TypeError(f"fractions must be like {example}, not {shorten(fractions)}")
        names = sorted(arguments.names("fractions", fractions))
        shares = [arguments.number(f"fractions[{part!r}]", fractions[part]) for part in names]
        if min(shares) < 0 or not isclose(sum(shares), 1):
            raise ValueError(f"fractions must be 0 or more and sum to 1, not {shorten(fractions)}")
        depth = sum(isinstance(step, Split) for step in self._plan.walk())
        key, salt = key_function("by", by), canonical([arguments.seed(seed), depth, names])
        edges = [0, *accumulate(shares)]
        edges = [inf if edge == edges[-1] else edge for edge in edges]
        tests = {part: _FallsWithin(key, salt, *edges[i : i + 2]) for i, part in enumerate(names)}
        return {part: self._then(Split(f=tests[part], part=part, name=name)) for part in fractions}
