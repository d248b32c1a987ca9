"""`to_dask`: a Dask bag over a dataset's partitions."""

import pickle
from dataclasses import replace
from typing import Any

from datafun.concurrency.code_pickler import pickled_for_worker
from datafun.concurrency.parallel.task import TaskSource, WholePartition
from datafun.engine.context import StepContext
from datafun.engine.partitions import PartitionedSource
from datafun.engine.planner.dividing import is_portable
from datafun.engine.roles import InWorkers
from datafun.engine.runs import iterate, run_scope
from datafun.engine.steps import Plan
from datafun.errors import require


def to_dask(plan: Plan) -> Any:
    require("dask.bag", "dask")
    import dask.bag

    parts = _plans_of_partitions(_without_parallel(plan))
    tasks = [dask.delayed(_partition)(pickled_for_worker(part, "A step")) for part in parts]
    return dask.bag.from_delayed(tasks)


def _without_parallel(plan: Plan) -> Plan:
    """Dask's workers take the place of those of `parallel`."""
    if not isinstance(plan.source, InWorkers):
        return plan
    [inner] = plan.source.inputs
    return Plan(inner.source, inner.nodes + plan.nodes)


def _plans_of_partitions(plan: Plan) -> list[Plan]:
    """Make a plan for each of the bag's partitions, of which there must be at least one."""
    source = plan.source
    if not is_portable(plan) or not isinstance(source, PartitionedSource):
        return [plan]
    with run_scope(plan) as scope:
        pieces = source.bundle(source.list_pieces(StepContext(source, scope)), for_workers=True)
    task_source = TaskSource(whole=source, name=source.name, on_error=source.on_error)
    shares = [[WholePartition(piece, number)] for number, piece in enumerate(pieces)]
    return [Plan(replace(task_source, share=share), plan.nodes) for share in shares or [[]]]


def _partition(plan: bytes) -> list[Any]:
    return list(iterate(pickle.loads(plan), to_hold=True))
