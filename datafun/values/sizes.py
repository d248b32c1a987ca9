"""How much memory a value takes."""

import gc
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from random import Random
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

_SAMPLE = 400
_DEEPEST = 30
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_LEAVES = frozenset({int, float, str, bytes, bool, type(None)})
_ORDINARY = _LEAVES | {dict, list, tuple}
_jitter = Random(0).random
#: One place in each of so many equal stretches. Even steps could always miss one field.
_SAMPLED_PLACES = [(at + _jitter()) / _SAMPLE for at in range(_SAMPLE)]


def live_size(value: Any) -> float:
    """An estimate of the bytes that a value keeps alive, from a sample at each depth."""
    level = [value]
    weight = 1.0  # how many values each sampled one stands for
    total = 0.0
    seen: set[int] = set()
    for _ in range(_DEEPEST):
        if (count := len(level)) > _SAMPLE:
            level = [level[at] for at in {int(place * count) for place in _SAMPLED_PLACES}]
            weight *= count / len(level)
        by_id = dict(zip(map(id, level), level, strict=True))
        for known in seen.intersection(by_id):
            del by_id[known]
        seen.update(by_id)
        fresh = list(by_id.values())
        arrays: list[Any] = []
        kinds = set(map(type, fresh))
        if not kinds <= _ORDINARY:
            fresh, arrays = _objects_and_arrays(fresh)
        total += weight * sum(map(sys.getsizeof, fresh))
        if kinds <= _LEAVES:
            break
        level = gc.get_referents(*fresh)
        if arrays:
            total += weight * _size_of_arrays(arrays)
            level += chain.from_iterable(map(_objects_in, arrays))
        if dict in kinds:
            for each in fresh:
                if type(each) is dict and len(each) > 64:  # text keys are hidden from the collector
                    level += each
    return total


@lru_cache(maxsize=1024)
def _is_array(kind: type) -> bool:
    """Whether its data lies where the collector cannot see: arrays, tensors, frames and images."""
    return any(hasattr(kind, name) for name in ("nbytes", "memory_usage", "getbands"))


def _objects_and_arrays(values: list[Any]) -> tuple[list[Any], list[Any]]:
    objects: list[Any] = []
    arrays: list[Any] = []
    for value in values:
        kind: type = type(value)
        if isinstance(value, _SHARED):
            continue
        if _is_array(kind):
            arrays.append(value)
        else:
            objects.append(value)
    return objects, arrays


def _size_of_arrays(arrays: list[Any]) -> int:
    """A view counts as what it shows, or as its whole base if nothing else keeps that alive.

    A base that is held elsewhere too would not be freed by spilling its views.
    """
    kept_alive = 0
    level = arrays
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
    # Only a reference count tells this, as arrays are hidden from the collector. With no base
    # counted, `big()[:10]` would fill memory unseen; with all, rows of one table would each spill.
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
