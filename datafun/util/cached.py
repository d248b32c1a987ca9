"""What a `cached_property` holds depends on whether it has been used, so it is not content."""

from functools import cached_property
from typing import Any


def without_cached(state: Any, kind: type) -> Any:
    if type(state) is not dict:
        return state
    return {
        name: value
        for name, value in state.items()
        if not any(isinstance(vars(base).get(name), cached_property) for base in kind.__mro__)
    }


class PickledUncached:
    """Its pickle is the same before and after use."""

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = without_cached(vars(self), type(self))
        return state
