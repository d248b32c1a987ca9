"""Neighbouring stateless steps run as one generator, which beats a chain of builtins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from datafun.engine.context import StepContext
from datafun.engine.steps import Block, Node
from datafun.engine.traits import PER_ELEMENT, Traits
from datafun.util.codegen import define
from datafun.util.reprs import function_name


@dataclass(frozen=True, eq=False, kw_only=True)
class Inline(Node):
    """A node that is one statement about the element `x` and the function `{f}`."""

    statement: ClassVar[Sequence[str]]
    f: Callable[[Any], Any]

    @property
    def traits(self) -> Traits:
        return PER_ELEMENT

    @property
    def detail(self) -> str:
        return function_name(self.f)


@dataclass(frozen=True)
class Fused:
    nodes: Sequence[Inline]

    def compile(self, contexts: Sequence[StepContext]) -> Callable[[Block], Block]:
        body = ["for x in elements:"]
        values: dict[str, Any] = {}
        for i, (node, context) in enumerate(zip(self.nodes, contexts, strict=True)):
            values |= {f"f{i}": node.f, f"absorbs{i}": context.absorbs}
            body += [
                "    try:",
                *(f"        {line.format(f=f'f{i}')}" for line in node.statement),
                "    except Exception as error:",
                f"        if absorbs{i}(error, x): continue",
                "        raise",
            ]
        return define("elements", [*body, "    yield x"], values)
