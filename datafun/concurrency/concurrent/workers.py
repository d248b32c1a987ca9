"""The workers that call a user's function on each input."""

from collections.abc import Callable
from types import CoroutineType
from typing import Any, TypeAlias

from datafun.concurrency.concurrent.options import Guarded
from datafun.concurrency.worker import Worker
from datafun.values.coroutines import refuse
from datafun.values.exceptions import pack_error, unpack_error
from datafun.values.snapshots import snapshot

#: One call's error or `None`, and its result. An error from another process is packed.
CallResult: TypeAlias = tuple[Exception | dict[str, Any] | None, Any]


def error_of(error: Exception | dict[str, Any]) -> Exception:
    return unpack_error(error) if isinstance(error, dict) else error


class FunctionWorker(Worker):
    """Calls a function on each input. It `packs_errors` if they must go to another process."""

    def __init__(self, f: Callable[[Any], Any], packs_errors: bool) -> None:
        self._f = f
        self._packs_errors = packs_errors

    def __call__(self, inputs: list[Any]) -> list[CallResult]:
        results: list[CallResult] = []
        for element in inputs:
            try:
                made = self._f(element)
                if type(made) is CoroutineType:
                    refuse(made)
                if len(inputs) > 1:  # the next call may change the same object
                    made = snapshot(made)
                results.append((None, made))
            except Exception as error:
                results.append((pack_error(error) if self._packs_errors else error, None))
        return results


class AsyncFunctionWorker(Worker):
    """Awaits a function on each input."""

    def __init__(self, f: Guarded) -> None:
        self._f = f

    async def __call__(self, inputs: list[Any]) -> list[CallResult]:
        results: list[CallResult] = []
        for element in inputs:
            try:
                made = await self._f.call_async(element)
                if type(made) is CoroutineType:
                    refuse(made)
                results.append((None, made))
            except Exception as error:
                results.append((error, None))
        return results
