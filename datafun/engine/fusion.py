"""Neighbouring stateless steps run as one generator, which beats a chain of builtins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CoroutineType
from typing import Any, ClassVar

from datafun.engine.context import StepContext
from datafun.engine.narrowed import overlaid
from datafun.engine.steps import Block, Node
from datafun.util.codegen import define
from datafun.util.coroutines import may_return_coroutine, refuse
from datafun.util.reprs import function_text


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
        self, contexts: Sequence[StepContext], left_out: list[int] | None
    ) -> Callable[[Block], Block]:
        """The loop adds to `left_out`, if that is given, for each step."""
        body = ["for x in elements:"]
        values: dict[str, Any] = {"type": type, "Coroutine": CoroutineType, "refuse": refuse}
        for i, (node, context) in enumerate(zip(self.nodes, contexts, strict=True)):
            values |= {f"f{i}": node.f, f"absorbs{i}": context.absorbs}
            call = f"f{i}(x)"
            leave_out = "continue" if left_out is None else f"left_out[{i}] += 1; continue"
            body.append("    try:")
            if may_return_coroutine(node.f):
                body.append(f"        result = {call}")
                body.append("        if type(result) is Coroutine: refuse(result)")
                call = "result"
            body += [
                f"        {node.statement.format(result=call).replace('continue', leave_out)}",
                "    except Exception as error:",
                f"        if absorbs{i}(error, x): {leave_out}",
                "        raise",
            ]
            if context.demand.widens:
                values |= {f"recall{i}": context.recall, "overlaid": overlaid}
                body.append(f"    if (whole := recall{i}()) is not None: x = overlaid(whole, x)")
        return define("elements", [*body, "    yield x"], values | {"left_out": left_out})
