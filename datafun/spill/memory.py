"""How much memory values take, and when a step holds too much."""

import gc
import re
import sys
from random import Random
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from datafun.util import arguments
from datafun.util.reprs import shorten

DEFAULT = "512MB"
_SAMPLE, _DEEPEST, _LONGEST_STEP = 400, 30, 512
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_sampler = Random(0)


def in_bytes(memory: Any) -> int:
    if not isinstance(memory, str):
        return arguments.integer("memory", memory, 1)
    found = re.fullmatch(r"(?i)\s*(\d+\.?\d*)\s*(?:([kmgt])(i?)b?|b)\s*", memory)
    if not found or not float(found[1]):
        raise ValueError(f'memory must be a size such as "512MB" or "2GB", not {shorten(memory)}')
    power = " kmgt".index((found[2] or " ").lower())
    return max(int(float(found[1]) * (1024 if found[3] else 1000) ** power), 1)


def live_size(value: Any) -> float:
    """An estimate of the bytes that a value keeps alive, from a sample at each depth."""
    level, weight, total = [value], 1.0, 0.0
    seen: set[int] = set()
    for _ in range(_DEEPEST):
        if len(level) > _SAMPLE:
            weight *= len(level) / _SAMPLE
            level = _sampler.sample(level, _SAMPLE)
        fresh = {id(x): x for x in level if id(x) not in seen and not isinstance(x, _SHARED)}
        if not fresh:
            break
        seen.update(fresh)
        total += weight * sum(map(sys.getsizeof, fresh.values()))
        level = gc.get_referents(*fresh.values())
        for each in fresh.values():
            if type(each) is dict and len(each) > 64:  # text keys are hidden from the collector
                level += each
    return total


class Budget:
    """Add at most `step` items to a holder, then ask `exceeded`. Measuring stays rare."""

    def __init__(self, limit: float) -> None:
        self.limit, self.step = limit, 1
        self.reset()

    def reset(self) -> None:
        self._charged, self._added, self._measure_at = 0.0, 0, 1024

    def exceeded(self, holder: Any, latest: Any) -> bool:
        each = live_size(latest) + 16
        self._charged, self._added = self._charged + each * self.step, self._added + self.step
        self.step = max(min(int(self.limit / 128 / each), 2 * self.step, _LONGEST_STEP), 1)
        # An accumulator may grow faster than its input, so the holder is looked at now and then.
        if self._charged < self.limit and self._added < self._measure_at:
            return False
        self._charged, self._measure_at = live_size(holder), 4 * self._added
        return self._charged > 0.8 * self.limit
