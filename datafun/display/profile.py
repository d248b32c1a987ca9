"""`profile`: where a pipeline's time goes."""

from collections import Counter, deque
from dataclasses import replace
from itertools import islice
from typing import Any

from datafun.engine.failures import Failure
from datafun.engine.observers import Measurement, Meter
from datafun.engine.passes import Pass
from datafun.engine.roles import Caching
from datafun.engine.runs import run_scope
from datafun.engine.steps import Plan
from datafun.values.reprs import clip
from datafun.values.tabular import Share, Table, Tabular


class Profile(Tabular, list[dict[str, Any]]):
    def __init__(self, plan: Plan, n: int | None) -> None:
        meter = Meter()
        failures = Counter[str]()
        with run_scope(plan) as scope:

            def report(failure: Failure) -> None:
                failures[failure.step] += 1
                scope.report(failure)

            with Pass(plan, replace(scope, report=report, meter=meter)) as current:
                deque(islice(current.elements(), n), maxlen=0)
        for step in list(meter.readings):
            if isinstance(step, Caching):  # a full cache runs none of the steps before it
                for earlier in step.inputs[0].walk():
                    meter.readings.setdefault(earlier, Measurement())
        total = sum(reading.seconds for reading in meter.readings.values()) or 1
        self._details = []
        for step, label in scope.labels.items():
            if reading := meter.readings.get(step):
                taken = reading.taken or (reading.given + failures[label])  # a source takes nothing
                counts = {"in": taken, "out": reading.given, "failures": failures[label]}
                time = {"seconds": reading.seconds, "share": reading.seconds / total}
                self.append({"step": label, **counts, **time})
                self._details.append(step.detail)

    def _table(self) -> Table:
        rows = [
            (
                row["step"],
                clip(detail, 48),
                *(f"{row[name]:,}" for name in ("in", "out", "failures")),
                f"{row['seconds']:.3f}",
                Share(row["share"]),
            )
            for row, detail in zip(self, self._details, strict=True)
        ]
        return Table(["step", "", "in", "out", "failures", "seconds", "share"], rows)
