"""Neighbouring stateless steps run as one generator, which beats a chain of builtins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CoroutineType
from typing import Any, ClassVar, NamedTuple

from datafun.engine.context import StepContext
from datafun.engine.narrowed import overlaid
from datafun.engine.steps import Block, Node
from datafun.engine.tally import Gauge
from datafun.values.codegen import define
from datafun.values.coroutines import may_return_coroutine, refuse
from datafun.values.reprs import function_text

_HELPERS: dict[str, Any] = {"type": type, "next": next, "Coroutine": CoroutineType}
_HELPERS |= {"refuse": refuse, "overlaid": overlaid}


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
    nodes: Sequence[Inline]

    def compile(
        self, contexts: Sequence[StepContext], left_out: list[Gauge] | None
    ) -> Callable[[Block], Block]:
        """The loop counts in `left_out`, if that is given, for each step."""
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
    opening, body = [], ["for x in elements:"]
    for i, shape in enumerate(shapes):
        opening.append(f"f{i} = nodes[{i}].f")
        call, leave_out = f"f{i}(x)", "continue"
        if counts:
            opening.append(f"ticks{i} = left_out[{i}].ticks")
            leave_out = f"next(ticks{i}); continue"
        body.append("    try:")
        if shape.may_return_coroutine:
            body.append(f"        result = {call}")
            body.append("        if type(result) is Coroutine: refuse(result)")
            call = "result"
        body += [
            f"        {shape.statement.format(result=call).replace('continue', leave_out)}",
            "    except Exception as error:",
            f"        if contexts[{i}].absorbs(error, x): {leave_out}",
            "        raise",
        ]
        if shape.widens:
            opening.append(f"recall{i} = contexts[{i}].recall")
            body.append(f"    if (whole := recall{i}()) is not None: x = overlaid(whole, x)")
    return define("nodes, contexts, left_out, elements", [*opening, *body, "    yield x"], _HELPERS)
