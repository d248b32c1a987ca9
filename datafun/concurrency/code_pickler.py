"""cloudpickle, taught to take a script's `functools.cache` functions too, and lambdas' source."""

from collections.abc import Callable
from functools import cache, lru_cache
from io import BytesIO
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from datafun.values.reprs import is_lambda_code, lambda_source, remember_source, remembered_source

_CACHED = type(cache(abs))


def _cached(f: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = lru_cache(**parameters)(f)
    return cached


def _code_with_source(make: Callable[..., CodeType], parts: Any, source: str) -> CodeType:
    code = make(*parts)
    remember_source(code, source)
    return code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED:
            f: Any = value.__wrapped__
            # It pickles as its name, under which another process would not find these.
            if f.__module__ == "__main__" or "<" in getattr(f, "__qualname__", "<"):
                return _cached, (f, value.cache_parameters())
        # A worker has no notebook to look in. A function is pickled before its code.
        if type(value) is FunctionType and is_lambda_code(value.__code__):
            lambda_source(value)
        if type(value) is CodeType and (source := remembered_source(value)):
            return _code_with_source, (*self.dispatch_table[CodeType](value), source)
        return super().reducer_override(value)


def dumps(value: Any, protocol: int) -> bytes:
    data = BytesIO()
    _Pickler(data, protocol).dump(value)
    return data.getvalue()
