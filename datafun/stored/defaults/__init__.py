"""The defaults of releases 1.0 and 1.1, under which a run that they began is finished.

Each module has `as_in_1_1(step, settings)`. It is given every step of the plan, with the settings
that the checkpoint has for it, and gives the step that is to run. That one's `settings()` must
equal the stored ones.
"""

from dataclasses import fields
from typing import TypeVar

from datafun.engine.steps import Step

AnyStep = TypeVar("AnyStep", bound=Step)


def recast(step: Step, kind: type[AnyStep]) -> AnyStep:
    """The same step as an object of another class."""
    return kind(**{each.name: getattr(step, each.name) for each in fields(step)})
