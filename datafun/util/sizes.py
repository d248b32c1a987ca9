"""How much memory a value takes."""

import gc
import sys
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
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
        arrays = [fresh.pop(id(x)) for x in _arrays_among(fresh.values())]
        total += weight * sum(map(sys.getsizeof, fresh.values()))
        level = gc.get_referents(*fresh.values())
        if arrays:
            total += weight * _size_of_arrays(arrays)
            level += chain.from_iterable(map(_objects_in, arrays))
        for each in fresh.values():
            if type(each) is dict and len(each) > 64:  # text keys are hidden from the collector
                level += each
    return total


@lru_cache(maxsize=1024)
def _is_array(kind: type) -> bool:
    """Whether its data lies where the collector cannot see: arrays, tensors, frames and images."""
    return any(hasattr(kind, name) for name in ("nbytes", "memory_usage", "getbands"))


def _arrays_among(values: Collection[Any]) -> list[Any]:
    kinds = set(filter(_is_array, set(map(type, values))))
    return [each for each in values if type(each) in kinds] if kinds else []


def _size_of_arrays(arrays: list[Any]) -> int:
    """A view counts as what it shows, or as its whole base if nothing else keeps that alive.

    A base that is held elsewhere too would not be freed by spilling its views.
    """
    kept_alive, level = 0, arrays
    while level := _bases_held_only_by(level):
        kept_alive += sum(map(sys.getsizeof, level))
    return max(sum(map(_shown_bytes, arrays)), kept_alive)


def _shown_bytes(array: Any) -> int:
    data = 0
    with suppress(Exception):  # a sparse tensor or a released memoryview cannot tell
        if hasattr(type(array), "getbands"):
            data = array.width * array.height * len(array.getbands())
        else:
            data = int(array.nbytes)
    return max(data, sys.getsizeof(array))


def _bases_held_only_by(views: list[Any]) -> list[Any]:
    bases = {id(base): base for view in views for base in _bases(view)}
    holders = Counter(id(base) for view in views for base in _bases(view))
    unheld = _references({0: object()}, 0)
    return [bases[key] for key in bases if _references(bases, key) - unheld <= holders[key]]


def _references(values: dict[int, Any], key: int) -> int:
    return sys.getrefcount(values[key])


def _bases(view: Any) -> list[Any]:
    if type(view).__name__ in ("memoryview", "managedbuffer"):  # the second lies between
        return gc.get_referents(view)
    return [view.base] if _is_numpy(view) and view.base is not None else []


def _is_numpy(value: Any) -> bool:
    return hasattr(type(value), "flat") and hasattr(type(value), "base")


def _objects_in(array: Any) -> Iterable[Any]:
    if _is_numpy(array):
        return array.flat if array.dtype == object else ()
    is_counted = isinstance(array, memoryview) or hasattr(type(array), "memory_usage")
    return () if is_counted else gc.get_referents(array)
