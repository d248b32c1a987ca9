"""The operators whose fields have changed. Each is made anew, by its method where it can be.

The name, `on_error` and inputs are set afterwards.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from typing import Any

from datafun.dataset import Dataset
from datafun.engine.steps import Step
from datafun.operators.cache.memory import Cache
from datafun.operators.cache.store import CacheStore, Kept
from datafun.operators.parallel import Parallel
from datafun.operators.sort_order import Order
from datafun.registry import load
from datafun.stored.former_names import Retired
from datafun.values.origins import Trail

_EMPTY: Dataset[Any] = load(())
_METHODS = {"Map": "map", "Filter": "filter", "FlatMap": "flat_map"}


def _step_of(method: str, /, *arguments: Any, **options: Any) -> Step:
    made: Dataset[Any] = getattr(_EMPTY, method)(*arguments, **options)
    return made._plan.steps[-1]


def _users_function(f: Any) -> Any:
    """Without the `Guarded` and `_Then` that were put around it."""
    while isinstance(f, Retired):
        f = f.func  # type: ignore[attr-defined]
    return f


def _calling(former: Any) -> Step:
    options = {"on_error": former.on_error}
    if isinstance(former.f, Retired) and type(former.f).__name__ == "Guarded":
        options |= _guards_of(former.f)
    return _step_of(_METHODS[type(former).__name__], _users_function(former.f), **options)


def _guards_of(guarded: Any) -> dict[str, Any]:
    [rate] = guarded.pace.arguments if guarded.pace else [None]
    return {"retries": guarded.retry.retries, "retry_on": guarded.retry.on, "rate": rate}


def _concurrent(former: Any) -> Step:
    return _step_of(_METHODS[former.serial], _users_function(former.f), **vars(former.calls))


def _cache(former: Any) -> Step:
    [elements] = former.store.arguments
    if elements is None:
        return Cache(name=former.name)
    kept = Kept(elements, Trail(repeat(None, len(elements))), is_complete=True)
    return Cache(store=CacheStore(kept), name=former.name)


def _parallel(former: Any) -> Step:
    workers, executor = former.workers, former.executor
    return Parallel(workers=workers, executor=executor, has_tail=False, name=former.name)


REMAKERS: dict[str, Callable[[Any], Step]] = {
    **dict.fromkeys(_METHODS, _calling),
    "Concurrent": _concurrent,
    "Select": lambda former: _step_of("select", *former.f.args),
    "Drop": lambda former: _step_of("drop", *former.f.args),
    "Rename": lambda former: _step_of("rename", *former.f.args),
    "Assign": lambda former: _step_of("assign", **former.f.args[0]),
    "Sort": lambda former: replace(former, order=Order(former.reverse, None)),
    "UserNode": lambda former: _step_of("then", former.node),
    "Merge": lambda former: replace(former, validate="m:m"),
    "CacheDatasetSource": _cache,
    "Parallel": _parallel,
}
