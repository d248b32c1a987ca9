"""How `map`, `filter` and `flat_map` call their function: the options that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from datafun.engine.failures import OnError
from datafun.engine.plan import Node
from datafun.support import arguments
from datafun.support.retry import Errors, Retry
from datafun.support.text import shorten


class CallOptions(TypedDict, total=False):
    on_error: OnError
    retries: int
    retry_on: Errors


@dataclass(frozen=True)
class _Retried:
    func: Callable[[Any], Any]
    retry: Retry

    def __call__(self, element: Any) -> Any:
        return self.retry.call(self.func, element)


@dataclass(frozen=True)
class Calls:
    on_error: OnError = "raise"
    retries: int = 0
    retry_on: Errors = Exception

    @classmethod
    def checked(cls, f: object, options: CallOptions) -> Self:
        arguments.function("f", f)
        arguments.known_options("This step", options, ["name", *CallOptions.__annotations__])
        calls = cls(**options)
        arguments.error_policy(calls.on_error)
        arguments.integer("retries", calls.retries)
        kinds = calls.retry_on if isinstance(calls.retry_on, tuple) else (calls.retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise TypeError(
                f"retry_on must be an exception class or a tuple of them, not {shorten(kinds[0])}"
            )
        return calls

    def node(self, kind: Callable[..., Node], f: Callable[[Any], Any], name: str) -> Node:
        if self.retries:
            f = _Retried(f, Retry(self.retries, self.retry_on))
        return kind(f=f, name=name, on_error=self.on_error)
