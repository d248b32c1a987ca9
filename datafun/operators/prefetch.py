"""`prefetch`: the earlier steps on a thread of their own."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from threading import Lock
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.fluent import Fluent, T
from datafun.engine.held_failures import pack_failure, unpack_failure
from datafun.engine.passes import Pass
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.util import arguments
from datafun.util.origins import Origin
from datafun.workers.read_ahead import ahead

if TYPE_CHECKING:
    from datafun.dataset import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class Prefetch(Source):
    kind = "Prefetch"
    traits = Traits(shardable=True, passes_partitions=True)
    n: int

    @property
    def detail(self) -> str:
        return str(self.n)

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _PrefetchCursor(self.n, context, saved)

    def length(self) -> int | None:
        return self.inputs[0].length()


class _PrefetchCursor(Cursor):
    def __init__(self, n: int, context: StepContext, saved: Any) -> None:
        self._n, self._context = n, context
        inner, held = saved or (None, [])
        #: Each an element with its place, or a failure.
        self._held: deque[Any] = deque(
            unpack_failure(value, context.scope) if kind == "failure" else (value, None)
            for kind, value in held
        )
        scope = replace(context.scope, report=self._held.append)
        self._pass = Pass(context.step.inputs[0], scope, inner, context.demand.of_input())
        self._advancing = Lock()
        self._place: Origin | None = None
        self._error: BaseException | None = None
        self._has_thread = False
        context.resources.callback(lambda: None if self._has_thread else self._pass.close())

    def _fetch(self) -> Generator[None, None, None]:
        self._has_thread, end = True, object()
        elements = self._pass.elements()
        with self._pass:
            while True:
                with self._advancing:
                    try:
                        if (element := next(elements, end)) is end:
                            return
                    except BaseException as error:
                        self._error = error
                        return
                    self._held.append((element, self._pass.locate()))
                yield

    def blocks(self) -> Iterator[Block]:
        yield self._given(len(self._held))
        with closing(ahead(self._fetch(), self._n)) as signals:
            yield self._fetched(signals)
        yield self._given(len(self._held))
        if self._error:
            raise self._error

    def _given(self, count: int) -> Block:
        for _ in range(count):
            if isinstance(entry := self._held.popleft(), Failure):
                self._context.scope.report(entry)
            else:
                element, self._place = entry
                yield element

    def _fetched(self, signals: Iterator[None]) -> Block:
        for _ in signals:
            while isinstance(entry := self._held.popleft(), Failure):
                self._context.scope.report(entry)
            element, self._place = entry
            yield element

    def save(self) -> Any:
        with self._advancing:
            if self._error:
                raise self._error
            scope = self._context.scope
            held = [
                ("failure", pack_failure(entry, scope))
                if isinstance(entry, Failure)
                else ("element", entry[0])
                for entry in self._held
            ]
            return self._pass.save(), self._context.snapshot(held)

    def locate(self) -> Origin | None:
        return self._place

    def fraction(self) -> float | None:
        return self._pass.fraction()


class PrefetchMethods(Fluent[T]):
    def prefetch(self, n: int, name: str = "prefetch") -> "Dataset[T]":
        """Run the steps before this one on a thread, up to `n` elements ahead.

        >>> dfn.load(range(3)).prefetch(2).collect()
        [0, 1, 2]
        """
        return self._from(Prefetch(inputs=(self._plan,), n=arguments.integer("n", n, 1), name=name))
