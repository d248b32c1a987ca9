"""`per_worker`: a function that each worker makes for itself."""

import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from inspect import isawaitable, iscoroutinefunction, signature
from threading import get_ident
from types import SimpleNamespace
from typing import Any, NoReturn, ParamSpec

from datafun.concurrency.timeouts import off_the_clock
from datafun.engine.workplace import Workplace, current_workplace
from datafun.errors import RunError
from datafun.values import arguments
from datafun.values.attributes import plain_attributes
from datafun.values.coroutines import is_async
from datafun.values.exceptions import as_fatal
from datafun.values.own_classes import is_ours
from datafun.values.reprs import describe_error, function_name, function_text, shorten
from datafun.values.snapshots import snapshot

P = ParamSpec("P")


class PerWorker:
    """The function that `per_worker` gives. What it makes is kept by the caller's workplace."""

    def __init__(self, factory: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self.factory = factory
        self.args = args
        self.kwargs = kwargs
        self.__name__ = function_name(factory)

    @property
    def _named_after(self) -> list[object]:
        return [self.factory]

    def __repr__(self) -> str:
        return f"per_worker({function_text(self)})"  # its arguments may be secret

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        workplace = current_workplace()
        key = self._key(workplace)
        if (f := workplace.kept.get(key)) is None:
            workplace.is_used = True
            with off_the_clock():
                try:
                    f = self._kept(self.factory(*self.args, **self.kwargs), workplace, key)
                except Exception as error:
                    self._fail(error, workplace, key)
        return f(*args, **kwargs)

    def _key(self, workplace: Workplace) -> Hashable:
        is_on_loop = workplace.host and sys.modules["asyncio"]._get_running_loop()
        return self if is_on_loop else (self, get_ident())

    def _kept(self, made: Any, workplace: Workplace, key: Hashable) -> Any:
        if not callable(made):
            raise TypeError(
                f"The factory of per_worker must give a function or an object with __call__, but "
                f"{function_text(self)} gave {shorten(made)}"
            )
        workplace.keep(key, made, partial(_close, made, workplace))
        return made

    def _fail(self, error: Exception, workplace: Workplace, key: Hashable) -> NoReturn:
        """Raise the factory's error, and keep the calls still to come from trying it again."""

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            again = RunError(
                f"The factory {function_text(self)} has failed: {describe_error(error)}"
            )
            raise as_fatal(again, repr(self)) from error

        workplace.keep(key, refuse, close=lambda: None)
        raise as_fatal(error, repr(self))


class AsyncPerWorker(PerWorker):
    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        workplace = current_workplace()
        key = self._key(workplace)
        if key not in workplace.kept:
            with off_the_clock():
                await self._make(workplace, key)
        result = workplace.kept[key](*args, **kwargs)
        if hasattr(result, "__anext__"):
            return [snapshot(item) async for item in result]
        return await result if isawaitable(result) else result

    async def _make(self, workplace: Workplace, key: Hashable) -> None:
        from asyncio import Lock

        workplace.is_used = True
        async with workplace.kept.setdefault((Lock, key), Lock()):
            if key in workplace.kept:
                return
            try:
                made = self.factory(*self.args, **self.kwargs)
                if isawaitable(made) and not callable(made):
                    made = await made
                self._kept(made, workplace, key)
            except Exception as error:
                self._fail(error, workplace, key)


def _close(made: Any, workplace: Workplace) -> None:
    close = getattr(made, "close", None)
    aclose = getattr(made, "aclose", None)
    if close and not workplace.host and not iscoroutinefunction(close):
        close()
    elif close or aclose:
        from datafun.concurrency.event_loop import current_host

        host = workplace.host or current_host()
        host.clean_up(partial(_call_on_loop, aclose or close))


async def _call_on_loop(close: Any) -> None:
    if isawaitable(result := close()):
        await result


def _gives_async(factory: Any) -> bool:
    while isinstance(factory, partial):
        factory = factory.func
    if isinstance(factory, type):
        return is_async(factory.__call__)
    return is_async(factory)


def factory_arguments(f: object) -> dict[str, Any]:
    """Give the arguments of the `per_worker` that `f` is or wraps, as a checkpoint stores them."""
    while not isinstance(f, PerWorker):
        if not (isinstance(f, partial) or is_ours(type(f))):
            return {}
        f = getattr(f, "func", None)
    named = dict(f.kwargs)
    # By name, so that a credential is left out even if it is given by position.
    with suppress(TypeError, ValueError):  # it has no signature, or its first call will say why
        bound = signature(f.factory).bind(*f.args, **f.kwargs)
        bound.apply_defaults()
        named = bound.arguments
    return plain_attributes(SimpleNamespace(**named))


def per_worker(
    factory: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs
) -> Callable[..., Any]:
    """Make a function that each thread, process or event loop sets up for itself.

    Use it for a model or a client that is costly to make, or cannot be shared or pickled. A worker
    calls `factory(*args, **kwargs)` once, uses the callable that it gives, and calls that one's
    `close` or `aclose` when the run ends. An error in the factory ends the run, whatever `retries`
    and `on_error` say.

    Args:
        factory: A class or function that gives a callable. The result is async if `factory` is an
            `async def`, or a class whose `__call__` is one.
        *args: The factory's positional arguments.
        **kwargs: The factory's keyword arguments.

    Example:
        >>> class Scale:
        ...     def __init__(self, by):
        ...         self.by = by
        ...     def __call__(self, n):
        ...         return n * self.by
        >>> dfn.load([1, 2]).map(dfn.per_worker(Scale, by=10), workers=2).collect()
        [10, 20]
    """
    kind = AsyncPerWorker if _gives_async(arguments.function("factory", factory)) else PerWorker
    return kind(factory, args, kwargs)
