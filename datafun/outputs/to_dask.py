"""`to_dask`: a Dask bag over a dataset's partitions."""

import pickle
from dataclasses import replace
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.partitions import PartitionedSource
from datafun.engine.passes import iterate, run_scope
from datafun.engine.plan import Plan
from datafun.engine.planner.cut_for_workers import is_portable
from datafun.util.extras import require


def _partition(plan: bytes) -> list[Any]:
    return list(iterate(pickle.loads(plan), to_hold=True))


class DaskMethods(Fluent[T]):
    def to_dask(self) -> Any:
        """Make a lazy Dask bag of the elements.

        The bag is divided along the source's partitions. If a step depends on the order of the
        elements, the bag has one partition. It needs the `dask` extra.

        Example:
            >>> bag = dfn.load(range(4)).map(lambda n: n * n).to_dask()
            >>> bag.sum().compute(scheduler="synchronous")
            14
        """
        from datafun.runtime.parallel.task import Portion, WholePartition
        from datafun.workers.process_calls import shipped

        bag, dask = require("dask.bag", "dask"), require("dask", "dask")
        plan = self._plan
        if plan.source.traits.has_workers:
            inner = plan.source.inputs[0]
            plan = Plan(inner.source, inner.nodes + plan.nodes)
        plans, source = [plan], plan.source
        if is_portable(plan) and isinstance(source, PartitionedSource):
            with run_scope(plan) as scope:
                pieces = source.bundle(source.list_pieces(StepContext(source, scope)), True)
            portion = Portion(whole=source, name=source.name, on_error=source.on_error)
            shares = [[WholePartition(piece, number)] for number, piece in enumerate(pieces)]
            plans = [Plan(replace(portion, share=share), plan.nodes) for share in shares or [[]]]
        return bag.from_delayed(
            [dask.delayed(_partition)(shipped(each, "A step")) for each in plans]
        )
