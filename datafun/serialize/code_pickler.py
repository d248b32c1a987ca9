"""cloudpickle, taught to take a script's `functools.cache` functions too."""

from collections.abc import Callable
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

import cloudpickle

_CACHED = type(cache(abs))


def _cached(f: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = lru_cache(**parameters)(f)
    return cached


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED:
            f: Any = value.__wrapped__
            # It pickles as its name, under which another process would not find these.
            if f.__module__ == "__main__" or "<" in getattr(f, "__qualname__", "<"):
                return _cached, (f, value.cache_parameters())
        return super().reducer_override(value)


def dumps(value: Any, protocol: int) -> bytes:
    data = BytesIO()
    _Pickler(data, protocol).dump(value)
    return data.getvalue()
