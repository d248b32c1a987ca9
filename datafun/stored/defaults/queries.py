"""A query's values that Python cannot hold were read as the nearest that it can."""

from typing import Any

from datafun.connectors.sql.source import QuerySource
from datafun.engine.steps import Step
from datafun.stored.defaults import recast


class _QueryOf11(QuerySource):
    refuses_inexact_values = False


def as_in_1_1(step: Step, settings: dict[str, Any]) -> Step:
    return recast(step, _QueryOf11) if isinstance(step, QuerySource) else step
