"""Rule: where no step changes a value, a sink takes the source's Arrow batches.

The steps still run, on narrowed records, and so decide which rows of a batch are written.
"""

from datafun.engine.roles import takes_tables
from datafun.engine.steps import Node, Plan
from datafun.engine.tables import TableSteps


def hand_on_tables(plan: Plan, implementations: list[Node]) -> TableSteps | None:
    if not plan.source.traits.narrows:
        return None
    traits = [node.traits for node in (*plan.nodes, *implementations)]
    if not all(each.keeps_values and not each.holds_records for each in traits):
        return None
    picks_rows = any(each.drops_records or not each.per_element for each in traits)
    return TableSteps(plan.nodes, picks_rows)


def tables_for_first_node(plan: Plan) -> TableSteps | None:
    """For a first node that takes Arrow batches itself, as `map_batches` can."""
    if plan.source.traits.narrows and plan.nodes and takes_tables(plan.nodes[0]):
        return TableSteps((), picks_rows=False, is_for_a_node=True)
    return None
