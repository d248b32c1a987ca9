"""A former plan, step by step."""

from dataclasses import replace
from typing import Any

from datafun.engine.planner.reduce_in_workers import reduce_in_workers
from datafun.engine.roles import InWorkers
from datafun.engine.steps import Plan
from datafun.operators.aggregate import Aggregate
from datafun.operators.group_by import GroupBy
from datafun.stored import pickled_operators as operators, pickled_sources as sources

#: By the name of a former step's class. Any other step has kept its fields, and is only copied.
_REMAKERS = operators.REMAKERS | sources.REMAKERS


def current_plan(former: Any) -> Plan:
    plan = Plan(_current_step(former.source), tuple(map(_current_step, former.nodes)))
    if _has_folding_tail(former, plan):
        former.source.current = replace(former.source.current, has_tail=True)
        return Plan(former.source.current, plan.nodes)
    return plan


def _has_folding_tail(former: Any, plan: Plan) -> bool:
    """Whether a fold was declared before `parallel`, and so must not be done in pieces.

    One that was declared after it had been made the workers' `reducer`, if it could be.
    """
    if not isinstance(plan.source, InWorkers) or former.source.reducer:
        return False
    return isinstance(reduce_in_workers(plan, None, None), Aggregate | GroupBy)


def _current_step(former: Any) -> Any:
    """Made once, so that datasets which shared a step, such as a cache, share it still."""
    if "current" not in vars(former):
        remake = _REMAKERS.get(type(former).__name__)
        step = remake(former) if remake else former
        common = {"name": former.name, "on_error": former.on_error, "groups": former.groups}
        if class_name := getattr(former, "class_name", None):
            common["class_name"] = class_name
        inputs = tuple(map(current_plan, former.inputs))
        vars(former)["current"] = replace(step, inputs=inputs, **common)
    return former.current
