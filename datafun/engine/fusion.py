"""Neighbouring stateless steps run as one generator, which beats a chain of builtins."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CoroutineType
from typing import Any, ClassVar, NamedTuple

from datafun.engine.context import StepContext
from datafun.engine.counters import ElementCounter
from datafun.engine.demand import overlaid
from datafun.engine.steps import Block, Node
from datafun.values.codegen import define
from datafun.values.coroutines import may_return_coroutine, refuse
from datafun.values.reprs import function_text

#: The globals of a generated loop.
_HELPERS: dict[str, Any] = {
    "type": type,
    "next": next,
    "Coroutine": CoroutineType,
    "refuse": refuse,
    "overlaid": overlaid,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Inline(Node):
    """A node that is one statement about the element `x` and its function's `{result}`.

    It leaves an element out with `continue`, at the statement's end.
    """

    statement: ClassVar[str]
    f: Callable[[Any], Any]

    @property
    def detail(self) -> str:
        return function_text(self.f)


@dataclass(frozen=True)
class Fused:
    """Some neighbouring nodes that run in one generated loop."""

    nodes: Sequence[Inline]

    def compile(
        self, contexts: Sequence[StepContext], left_out: list[ElementCounter] | None
    ) -> Callable[[Block], Block]:
        """Make the loop. If `left_out` is given, it counts the elements that each node drops."""
        shapes = tuple(
            _Shape(node.statement, may_return_coroutine(node.f), context.demand.widens)
            for node, context in zip(self.nodes, contexts, strict=True)
        )
        loop = _loop_of(shapes, counts=left_out is not None)
        return partial(loop, self.nodes, contexts, left_out)


class _Shape(NamedTuple):
    """What a step's part of the loop depends on."""

    statement: str
    may_return_coroutine: bool
    widens: bool


@lru_cache(maxsize=256)
def _loop_of(shapes: tuple[_Shape, ...], counts: bool) -> Callable[..., Block]:
    opening: list[str] = []
    body: list[str] = []
    for i, shape in enumerate(shapes):
        opening += _opening_lines(i, shape, counts)
        body += _body_lines(i, shape, counts)
    loop = ["for x in elements:", *body, "    yield x"]
    return define("nodes, contexts, left_out, elements", opening + loop, _HELPERS)


def _opening_lines(i: int, shape: _Shape, counts: bool) -> Iterator[str]:
    """Give the lines before the loop, which bind what step `i` uses to local variables."""
    yield f"f{i} = nodes[{i}].f"
    if counts:
        yield f"ticks{i} = left_out[{i}].ticks"
    if shape.widens:
        yield f"recall{i} = contexts[{i}].recall"


def _body_lines(i: int, shape: _Shape, counts: bool) -> Iterator[str]:
    """Give the lines in the loop that take `x` through step `i`."""
    leave_out = f"next(ticks{i}); continue" if counts else "continue"
    result = f"f{i}(x)"
    yield "    try:"
    if shape.may_return_coroutine:
        yield f"        result = {result}"
        yield "        if type(result) is Coroutine: refuse(result)"
        result = "result"
    statement = shape.statement.format(result=result).replace("continue", leave_out)
    yield f"        {statement}"
    yield "    except Exception as error:"
    yield f"        if contexts[{i}].absorbs(error, x): {leave_out}"
    yield "        raise"
    if shape.widens:
        yield f"    if (whole := recall{i}()) is not None: x = overlaid(whole, x)"
