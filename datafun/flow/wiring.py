"""Which of a step's parameters each incoming edge feeds."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

from datafun.errors import FlowError
from datafun.flow.parser import Edge
from datafun.values.reprs import listing

#: Stands for the one parameter that takes all inputs, whatever its name.
MERGED = ""
_BY_POSITION = (
    Parameter.POSITIONAL_ONLY,
    Parameter.POSITIONAL_OR_KEYWORD,
    Parameter.VAR_POSITIONAL,
)


def parameters_of(f: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return list(signature(f).parameters.values())
    except ValueError:  # some builtins, such as `set`
        return None


def _edges_named(name: str, edges: list[Edge]) -> list[Edge]:
    """Those of the outcome with that name, or else of the step."""
    of_outcome = [edge for edge in edges if edge.label == name]
    return of_outcome or [edge for edge in edges if edge.maker == name]


def feeds(step: str, f: Callable[..., Any], edges: list[Edge]) -> dict[str, list[Edge]]:
    parameters = parameters_of(f)
    if parameters is None:
        return {MERGED: edges} if edges else {}
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    fed = {p.name: found for p in named if (found := _edges_named(p.name, edges))}
    has_positional = bool(parameters) and parameters[0].kind in _BY_POSITION
    if edges and has_positional and {*required, *fed} <= {parameters[0].name}:
        return {MERGED: edges}
    if edges and len(parameters) == len(named) == 1:  # keyword-only
        return {named[0].name: edges}
    inputs = listing(dict.fromkeys(edge.label for edge in edges))
    for name in required:
        if name not in fed:
            raise FlowError(
                f"The parameter {name!r} of step {step!r} has no input. Name it after an outcome "
                f"or a step that leads there; its inputs are: {inputs}."
            )
    for edge in [edge for edge in edges if not any(edge in found for found in fed.values())]:
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise FlowError(
                f"Step {step!r} has no parameter for its input {edge.label!r}. Give it one for "
                f"all its inputs, or one named after each: {inputs}."
            )
        fed.setdefault(edge.label, []).append(edge)
    return fed
