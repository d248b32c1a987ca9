"""The one place where source code is compiled, for the few loops that run once per element.

Callers build the source from their own fixed text and numbers. Users' functions and
column names are bound as values, and never enter it.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType
from typing import Any


def define(parameters: str, body: Iterable[str], values: dict[str, Any]) -> Callable[..., Any]:
    """A function with these lines as its body, in which each of `values` is a fast local."""
    bound = "".join(f", {name}={name}" for name in values)
    source = "\n    ".join([f"def steps({parameters}{bound}):", *body])
    scope: dict[str, Any] = {**values, "__name__": __name__}
    exec(_compile(source), scope)
    function: Callable[..., Any] = scope.pop("steps")
    return function


@lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<datafun>", "exec")
