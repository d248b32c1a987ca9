"""Rule: the source decodes only the fields that later steps can touch."""

from dataclasses import replace

from datafun.engine.context import Scope
from datafun.engine.roles import RemovingFields
from datafun.engine.steps import Node, Plan, Source, Step
from datafun.engine.wanted import NO_FIELDS, WHOLE_RECORDS, Everything, Wanted


def can_narrow(plan: Plan, implementations: list[Node]) -> bool:
    if not _reaches_a_narrowing_source(plan.source):
        return False
    # A serial step reads ahead if it takes up a concurrent one's checkpoint.
    return not any(
        implementation.traits.holds_records and not declared.traits.holds_records
        for declared, implementation in zip(plan.nodes, implementations, strict=True)
    )


def _reaches_a_narrowing_source(source: Source) -> bool:
    if source.traits.passes_records:
        return any(_reaches_a_narrowing_source(inner.source) for inner in source.inputs)
    return source.traits.narrows


def wanted_of_reducer(reducer: Step | None) -> Wanted:
    """For one that takes a pass's elements as they come: a sink, or a worker's part of a step."""
    if reducer is None:
        return WHOLE_RECORDS
    fields = reducer.needs(WHOLE_RECORDS.fields)
    return Wanted(fields.blamed_on(reducer) if isinstance(fields, Everything) else fields)


def narrow_fields(plan: Plan, of_last: Wanted, scope: Scope) -> list[Wanted]:
    """What is asked of the source's outputs, and then of each node's."""
    wanted = _backwards(plan.nodes, of_last, scope)
    if wanted[0].is_narrow or plan.source.traits.holds_records:
        return wanted
    filters = _leading_filters(plan)
    if not filters:
        return wanted
    early = _backwards(filters, Wanted(NO_FIELDS, is_late=True, recalls_latest=True), scope)
    return [*early[:-1], wanted[0], *wanted[len(filters) + 1 :]]


def _backwards(nodes: tuple[Node, ...], of_last: Wanted, scope: Scope) -> list[Wanted]:
    wanted = [of_last]
    for node in reversed(nodes):
        wanted.append(wanted_by(node, wanted[-1], scope))
    return wanted[::-1]


def wanted_by(step: Step, after: Wanted, scope: Scope) -> Wanted:
    """What a step asks of its input, given what is asked of its outputs."""
    traits, fields = step.traits, step.needs(after.fields)
    if isinstance(fields, Everything):
        return Wanted(fields if fields is after.fields else fields.blamed_on(step))
    wanted = after.with_fields(fields) if traits.passes_records else Wanted(fields)
    removes_fields = isinstance(step, RemovingFields)
    if removes_fields and wanted.carries_position:
        return Wanted(Everything("reshapes records that a later step holds", step=step))
    if removes_fields or step.on_error != "raise":
        wanted = replace(wanted, recalls_latest=True)
    if not traits.holds_records:
        return wanted
    if scope.takes_checkpoints:
        return Wanted(Everything("holds records, which a checkpoint must have whole", step=step))
    if wanted.recalls_latest:
        return Wanted(Everything("holds records that a later step may need whole", step=step))
    return replace(wanted, carries_position=True)


def _leading_filters(plan: Plan) -> tuple[Node, ...]:
    """The first nodes, up to the last that drops records without needing them whole."""
    count = 0
    for at, node in enumerate(plan.nodes, 1):
        traits = node.traits
        if not traits.passes_records or traits.holds_records:
            break
        if isinstance(node.needs(NO_FIELDS), Everything):
            break
        if traits.drops_records:
            count = at
    return plan.nodes[:count]
