"""`explain`: what the planner makes of a plan, in words."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape

from datafun.engine.context import Scope
from datafun.engine.demand import Demand, Everything, Wanted
from datafun.engine.planner.decoding import wanted_of_reducer
from datafun.engine.planner.physical import PhysicalStep, plan_run
from datafun.engine.runs import run_scope
from datafun.engine.steps import Plan, Source, Step
from datafun.operators.sort import Sort
from datafun.values.reprs import shown_name

_INDENT = "    "


class Explanation(str):
    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self)}</pre>"


def explain(plan: Plan) -> Explanation:
    with run_scope(plan) as scope:
        shown = replace(scope, only_explains=True)
        return Explanation("\n".join(_of_plan(plan, shown, Demand(origins=False))))


def _of_plan(plan: Plan, scope: Scope, demand: Demand) -> Iterator[str]:
    for physical in plan_run(plan, scope, demand, None):
        names = " + ".join(_named(step, scope) for step in physical.covers)
        yield names + (", in one loop" if len(physical.covers) > 1 else "")
        yield from _indented(_about(physical, scope))


def _about(physical: PhysicalStep, scope: Scope) -> Iterator[str]:
    step = physical.covers[0]
    demand = physical.demands[0]
    if demand.cut:
        yield from _of_workers(step.inputs[0].source, demand, scope)
        return
    if step.traits.narrows:
        yield _decoded(demand.wanted, scope)
    if isinstance(step, Sort) and demand.most_taken:
        yield f"keeps the first {demand.most_taken:,}"
    for inner in step.inputs:
        yield "input:"
        of_input = demand.of_input() if isinstance(step, Source) else Demand()
        yield from _indented(_of_plan(inner, scope, of_input))
    for declared, each in zip(physical.covers, physical.demands, strict=True):
        if each.widens:
            yield f"decodes the other fields of what passes {scope.labels[declared]}, if that pays"


def _of_workers(source: Source, demand: Demand, scope: Scope) -> Iterator[str]:
    cut = demand.cut
    reducer = demand.reducer
    assert cut
    if cut.in_caller:
        yield "in the caller:"
        yield from _indented(_of_plan(cut.in_caller, scope, demand.of_input()))
        lines = [_named(node, scope) for node in cut.in_workers]
    else:
        of_workers = replace(demand.of_input(), wanted=wanted_of_reducer(reducer))
        lines = list(_of_plan(Plan(source, cut.in_workers), scope, of_workers))
    if reducer:
        lines.append(f"{_named(reducer, scope)}, its first part")
    yield "in workers:"
    yield from _indented(lines)


def _decoded(wanted: Wanted, scope: Scope) -> str:
    if not scope.optimizes:
        return "decodes every field, as DATAFUN_OPTIMIZE is 0"
    if isinstance(wanted.fields, Everything):
        return f"decodes every field, as {_why(wanted.fields, scope)}"
    names = ", ".join(map(repr, sorted(wanted.fields))) or "no field"
    return f"decodes {names}" + (" first" if wanted.is_late else "")


def _why(everything: Everything, scope: Scope) -> str:
    if everything.step is None:
        return "whole records are asked for"
    label = scope.labels[everything.step]
    if not everything.function:
        return f"{label} {everything.reason}"
    text = shown_name(everything.function)
    function = text if text == everything.function else f"({text})"
    return f"the function {function} of {label} {everything.reason}"


def _named(step: Step, scope: Scope) -> str:
    return scope.labels[step] + (f" ({step.detail})" if step.detail else "")


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)
