"""How text, CSV files and workbooks were read."""

from typing import Any

from datafun.engine.steps import Step


def as_in_1_1(step: Step, settings: dict[str, Any]) -> Step:
    return step
