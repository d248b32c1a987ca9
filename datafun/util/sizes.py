"""How much memory a value takes."""

import gc
import sys
from random import Random
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

_SAMPLE, _DEEPEST = 400, 30


_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)


_sampler = Random(0)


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
