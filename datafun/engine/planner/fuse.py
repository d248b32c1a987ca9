"""Rule: neighbouring stateless steps run as one generator."""

from itertools import groupby

from datafun.engine.fusion import Fused, Inline
from datafun.engine.planner.physical import PhysicalStep
from datafun.values.chunks import chunks

#: Keeps a generated function quick to compile.
_MOST_STEPS = 100


def fuse(steps: list[PhysicalStep], joins: bool) -> list[PhysicalStep]:
    """Unless it `joins` them, each stateless step is a generator of its own."""
    result: list[PhysicalStep] = []
    for is_inline, neighbours in groupby(steps, _is_inline):
        if is_inline:
            result += map(_fused, chunks(neighbours, _MOST_STEPS if joins else 1))
        else:
            result += neighbours
    return result


def _is_inline(step: PhysicalStep) -> bool:
    return isinstance(step.implementation, Inline)


def _fused(steps: list[PhysicalStep]) -> PhysicalStep:
    nodes = [step.implementation for step in steps if isinstance(step.implementation, Inline)]
    covers = tuple(declared for step in steps for declared in step.covers)
    demands = tuple(demand for step in steps for demand in step.demands)
    return PhysicalStep(Fused(nodes), covers, demands)
