"""The format number in the pickle of a dataset, or of another object that holds a plan.

Format 1, of release 1.0, has no number. In both, the plan is pickled as the objects it is made of.
"""

from typing import Any

from datafun.engine.steps import Plan
from datafun.errors import DataError
from datafun.values.late_imports import imported

FORMAT = 2
_KEY = "_format"


def numbered(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, _KEY: FORMAT}


def unnumbered(stored: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The object's state, and whether its plan is to be `migrated`."""
    state = dict(stored)
    number = state.pop(_KEY, 1)
    if number > FORMAT:
        raise DataError("The dataset was pickled by a newer datafun. Upgrade.")
    return state, number < FORMAT


def migrated(plan: Any) -> Plan:
    # By name, as it is built on the public methods, and few programs need it.
    current: Plan = imported("datafun.stored.pickled_chains:current_plan")(plan)
    return current
