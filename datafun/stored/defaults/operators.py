"""How steps compared and paired elements, and what they took for a table."""

from dataclasses import replace
from typing import Any

from datafun.connectors.python.source import UserSource
from datafun.engine.steps import Step
from datafun.formats.frames import row_reader_of, within_length
from datafun.operators.group_by import GroupBy
from datafun.operators.group_by_measures import Named
from datafun.operators.join import Join
from datafun.operators.map_groups import MapGroups
from datafun.operators.merge import Merge
from datafun.operators.sort import Sort


def as_in_1_1(step: Step, settings: dict[str, Any]) -> Step:
    if isinstance(step, GroupBy) and isinstance(step.measures, Named):
        return replace(step, checks_text=False, measures=replace(step.measures, keeps_digits=False))
    if isinstance(step, Sort | MapGroups):
        return replace(step, checks_text=False)
    if isinstance(step, Merge):
        return replace(step, blanks_match=True)
    if isinstance(step, Join):
        return replace(step, checks_kinds=False)
    if isinstance(step, UserSource) and step.elements_of:
        return replace(step, elements_of=_elements_of)
    return step


def _elements_of(made: Any) -> Any:
    """An Arrow stream gave its batches, a mapping its keys, and a frame's index could be lost."""
    rows = row_reader_of(made)
    return rows(made) if rows else within_length(made)
