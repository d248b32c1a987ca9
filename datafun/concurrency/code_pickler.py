"""Pickling the functions, inputs and results that travel to and from worker processes."""

import pickle
from collections.abc import Callable
from functools import cache, lru_cache
from io import BytesIO
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from datafun.errors import RunError
from datafun.values.pickling import at_any_depth, dumps
from datafun.values.reprs import (
    describe_error,
    is_lambda_code,
    lambda_source,
    remember_source,
    remembered_source,
)

_CACHED = type(cache(abs))


def cached_function(f: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = lru_cache(**parameters)(f)
    return cached


def code_with_source(make: Callable[..., CodeType], parts: Any, source: str) -> CodeType:
    code = make(*parts)
    remember_source(code, source)
    return code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also takes a script's `functools.cache` functions, and the source text of lambdas."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED:
            f: Any = value.__wrapped__
            # It pickles as its name, under which another process would not find these.
            if f.__module__ == "__main__" or "<" in getattr(f, "__qualname__", "<"):
                return cached_function, (f, value.cache_parameters())
        # A worker has no notebook to look in. A function is pickled before its code.
        if type(value) is FunctionType and is_lambda_code(value.__code__):
            lambda_source(value)
        if type(value) is CodeType and (source := remembered_source(value)):
            return code_with_source, (*self.dispatch_table[CodeType](value), source)
        return super().reducer_override(value)


def dumps_with_code(value: Any, protocol: int) -> bytes:
    data = BytesIO()
    _Pickler(data, protocol).dump(value)
    return data.getvalue()


def unpickled_in_worker(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (AttributeError, ImportError) as error:
        raise RunError(
            f"A worker cannot load a step's function or an element ({describe_error(error)}). "
            "Define it in a module that the workers can import, or use threads."
        ) from error


def pickled_result(result: Any) -> bytes:
    try:
        return dumps(result)
    except Exception as error:
        raise RunError(
            f"A result cannot be sent back from its worker, as it does not pickle "
            f"({describe_error(error)}). Return plain values."
        ) from error


def pickled_for_worker(value: Any, what: str) -> bytes:
    """Pickle a value with any code that a script or notebook defines. Errors call it `what`."""
    try:
        return at_any_depth(dumps_with_code, value)
    except Exception as error:
        raise RunError(
            f"{what} cannot be sent to another process, as it does not pickle "
            f"({describe_error(error)}). Make locks, files and clients inside the function, or "
            "use threads."
        ) from error
