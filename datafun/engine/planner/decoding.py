"""The planner's rules for what a source decodes: whole records, some fields, or Arrow batches."""

from dataclasses import dataclass, replace

from datafun.engine.context import Scope
from datafun.engine.demand import NO_FIELDS, WHOLE_RECORDS, Demand, Everything, Wanted
from datafun.engine.roles import RemovingFields, takes_tables
from datafun.engine.steps import Node, Plan, Source, Step
from datafun.engine.tables import TableSteps


@dataclass(slots=True)
class Decoding:
    """The form that records have at each point of a plan."""

    #: What is asked of the source's outputs, and then of each node's.
    of_outputs: list[Wanted]
    #: What a source such as `prefetch` asks in turn of the plans that it runs.
    of_inner_plans: Wanted = WHOLE_RECORDS
    #: Set if the source is to give Arrow batches.
    tables: TableSteps | None = None


def choose_decoding(
    plan: Plan, implementations: list[Node], demand: Demand, scope: Scope, is_traced: bool
) -> Decoding:
    """Have the source decode no more than the later steps, and the pass's reader, can touch."""
    decoding = Decoding([WHOLE_RECORDS] * len(plan.steps))
    if is_traced or not scope.optimizes:
        return decoding
    if _can_narrow(plan, implementations):
        decoding.of_outputs = _narrow_fields(plan, demand.wanted, scope)
        if demand.takes_tables:
            decoding = _with_tables_for_sink(plan, implementations, scope) or decoding
        if plan.source.traits.passes_records:
            decoding.of_inner_plans = _wanted_by(plan.source, decoding.of_outputs[0], scope)
    if decoding.tables is None and scope.meter is None:
        decoding.tables = _tables_for_first_node(plan)
    return decoding


def wanted_of_reducer(reducer: Step | None) -> Wanted:
    """Say which fields a sink, or a worker's part of a step, asks of the pass that feeds it."""
    if reducer is None:
        return WHOLE_RECORDS
    fields = reducer.needs(WHOLE_RECORDS.fields)
    if isinstance(fields, Everything):
        return Wanted(fields.blamed_on(reducer))
    return Wanted(fields)


def _can_narrow(plan: Plan, implementations: list[Node]) -> bool:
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


def _narrow_fields(plan: Plan, of_last: Wanted, scope: Scope) -> list[Wanted]:
    """Work out what is asked of the source's outputs, and then of each node's."""
    wanted = _backwards(plan.nodes, of_last, scope)
    if wanted[0].is_narrow or plan.source.traits.holds_records:
        return wanted
    filters = _leading_filters(plan)
    if not filters:
        return wanted
    # The filters get narrowed records, and the last of them makes whole those that pass.
    late = Wanted(NO_FIELDS, is_late=True, recalls_latest=True)
    of_filters_inputs = _backwards(filters, late, scope)[:-1]
    of_later_outputs = wanted[len(filters) + 1 :]
    return [*of_filters_inputs, wanted[0], *of_later_outputs]


def _backwards(nodes: tuple[Node, ...], of_last: Wanted, scope: Scope) -> list[Wanted]:
    """List what each node asks of its input, and then what is asked of the last one's outputs."""
    wanted = [of_last]
    for node in reversed(nodes):
        wanted.append(_wanted_by(node, wanted[-1], scope))
    return wanted[::-1]


def _wanted_by(step: Step, after: Wanted, scope: Scope) -> Wanted:
    """Work out what a step asks of its input, given what is asked of its outputs."""
    traits = step.traits
    fields = step.needs(after.fields)
    if isinstance(fields, Everything):
        is_asked_later = fields is after.fields
        return Wanted(fields if is_asked_later else fields.blamed_on(step))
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
    """Give the first nodes, up to the last that drops records without needing them whole."""
    count = 0
    for number, node in enumerate(plan.nodes, 1):
        traits = node.traits
        if not traits.passes_records or traits.holds_records:
            break
        if isinstance(node.needs(NO_FIELDS), Everything):
            break
        if traits.drops_records:
            count = number
    return plan.nodes[:count]


def _with_tables_for_sink(plan: Plan, implementations: list[Node], scope: Scope) -> Decoding | None:
    """Let the sink take the source's Arrow batches, if no step changes a value.

    The steps still run, on narrowed records, and so decide which rows of a batch are written.
    """
    if not plan.source.traits.narrows:
        return None
    traits = [node.traits for node in (*plan.nodes, *implementations)]
    if not all(each.keeps_values and not each.holds_records for each in traits):
        return None
    wanted = _narrow_fields(plan, Wanted(NO_FIELDS), scope)
    if not wanted[0].is_narrow or wanted[0].is_late:
        return None
    picks_rows = any(each.drops_records or not each.per_element for each in traits)
    return Decoding(wanted, tables=TableSteps(plan.nodes, picks_rows))


def _tables_for_first_node(plan: Plan) -> TableSteps | None:
    """Let the first node take the source's Arrow batches, if it can, as `map_batches` may."""
    if plan.source.traits.narrows and plan.nodes and takes_tables(plan.nodes[0]):
        return TableSteps((), picks_rows=False, is_for_a_node=True)
    return None
