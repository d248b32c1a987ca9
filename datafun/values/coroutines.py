"""Telling async functions from plain ones, and refusing a coroutine that nothing would await."""

from collections.abc import Callable
from dis import opname
from functools import lru_cache, partial
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, isasyncgenfunction, iscoroutinefunction
from operator import attrgetter, itemgetter
from types import (
    BuiltinFunctionType,
    CodeType,
    CoroutineType,
    FunctionType,
    MethodDescriptorType,
)
from typing import Any, NoReturn, TypeVar, cast

from datafun.values.reprs import function_name
from datafun.values.snapshots import snapshot

F = TypeVar("F", bound=Callable[..., Any])
_NEVER = type, BuiltinFunctionType, MethodDescriptorType, itemgetter, attrgetter
_CALLS = frozenset(
    code for code, name in enumerate(opname) if "CALL" in name or "GENERATOR" in name
)


class NotAwaitedError(TypeError):
    """A mistake in the program, not in a record, so no `on_error` takes it."""


def is_async(f: Any) -> bool:
    if type(f) is FunctionType and not f.__dict__:  # the usual case; an attribute may mark one
        return bool(f.__code__.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR))
    if type(f) in _NEVER:
        return False
    either = f, type(f).__call__
    return any(iscoroutinefunction(each) or isasyncgenfunction(each) for each in either)


async def awaited(made: Any) -> Any:
    """A coroutine's result, or a list of an async generator's items."""
    return [snapshot(item) async for item in made] if hasattr(made, "__anext__") else await made


def may_return_coroutine(f: object) -> bool:
    """Those that cannot, as they call nothing, are spared the check of each result."""
    if isinstance(f, FunctionType):
        return _calls_anything(f.__code__)
    return not isinstance(f, _NEVER)


@lru_cache(maxsize=256)
def _calls_anything(code: CodeType) -> bool:
    return not _CALLS.isdisjoint(code.co_code[::2])


def refuse(coroutine: "CoroutineType[Any, Any, Any]") -> NoReturn:
    coroutine.close()
    raise NotAwaitedError(
        f"The function returned a coroutine of {coroutine.__name__}, which nothing would await. "
        "Give map, filter or flat_map an `async def` that awaits it; other steps take none. With "
        "per_worker, make the factory an `async def`."
    )


def refusing_coroutines(f: F) -> F:
    if not may_return_coroutine(f):
        return f
    checked = partial(_call, f)
    checked.__name__ = function_name(f)  # type: ignore[attr-defined]
    return cast(F, checked)


def unchecked(f: object) -> object:
    """The function that `refusing_coroutines` was given."""
    return f.args[0] if type(f) is partial and f.func is _call else f


def _call(f: Callable[..., Any], *args: Any) -> Any:
    result = f(*args)
    if type(result) is CoroutineType:
        refuse(result)
    return result
