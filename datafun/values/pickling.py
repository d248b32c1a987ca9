"""Values to bytes and back, exactly, however deeply they nest."""

import gc
import pickle
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from operator import getitem
from types import FunctionType, ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
_CONTAINERS = (dict, list, tuple)
_LEVELS_AT_ONCE = 32


def dumps(value: Any) -> bytes:
    try:
        return dumps_by_name(value)
    except (pickle.PicklingError, AttributeError):  # a lambda, or a class made in a function
        import cloudpickle

        return at_any_depth(cloudpickle.dumps, value)


def dumps_by_name(value: Any) -> bytes:
    """Pickle a value without cloudpickle, so that functions and classes are only named."""
    return at_any_depth(pickle.dumps, value)


def copied(value: T) -> T:
    """A deep copy. `deepcopy` alone runs out of stack before JSON reaches its limit."""
    try:
        return deepcopy(value)
    except RecursionError:
        return pickle.loads(dumps(value))  # type: ignore[no-any-return]


def at_any_depth(pickler: Callable[[Any, int], bytes], value: Any) -> bytes:
    try:
        return pickler(value, 5)
    except (RecursionError, pickle.PicklingError) as error:
        if not isinstance(error.__cause__ or error, RecursionError):  # cloudpickle wraps it
            raise
    return pickler(_InsideOut(value), 5)


class _InsideOut:
    """Loads as the value. Its deepest parts are pickled first, so the rest only refer to them."""

    def __init__(self, value: Any) -> None:
        self._parts = [*reversed(_deep_parts(value)), value]

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, (self._parts, -1)


def _deep_parts(value: Any) -> list[Any]:
    """The containers at every so many levels of a nest of them, each after those that hold it."""
    parts = []
    seen = set()
    waiting = [(value, 0)]
    while waiting:
        part, depth = waiting.pop()
        if id(part) in seen or isinstance(part, type | ModuleType):
            continue
        seen.add(id(part))
        depth = depth + 1 if isinstance(part, _CONTAINERS) else 0
        if depth == _LEVELS_AT_ONCE:
            parts.append(part)
            depth = 0
        is_function = isinstance(part, FunctionType)
        inner = [part.__closure__, part.__defaults__] if is_function else gc.get_referents(part)
        waiting += [(each, depth) for each in inner]
    return parts


def without_cached(state: Any, kind: type) -> Any:
    if type(state) is not dict:
        return state
    return {
        name: value
        for name, value in state.items()
        if not any(isinstance(vars(base).get(name), cached_property) for base in kind.__mro__)
    }


class PickledUncached:
    """Leaves cached properties out of an object's pickle, so that using it changes nothing."""

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = without_cached(vars(self), type(self))
        return state
