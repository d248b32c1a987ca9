"""What a run and a store say of a job."""

from dataclasses import dataclass
from typing import Any, Self

from datafun.values.tabular import Table, Tabular


@dataclass
class Report:
    """How many items a job's run dealt with, in each way.

    Attributes:
        processed: The items that `process` succeeded on.
        unchanged: The items that were passed over, since they were already done.
        skipped: The items for which `process` raised `Skip`.
        failed: The items that failed. After `retry`, all the failures that are still in the store.
        stopped: Whether `process` raised `Stop`, so that some items may be left. It is shown only
            if true.

    Example:
        >>> class Copy(dfn.Job):
        ...     key = "id"
        >>> _ = Copy("runs.db").run([{"id": 1}])
        >>> Copy("runs.db").run([{"id": 1}, {"id": 2}])
        Report(processed=1, unchanged=1, skipped=0, failed=0)
    """

    processed: int = 0
    unchanged: int = 0
    skipped: int = 0
    failed: int = 0
    # It is no field, so that the fields are just the counts.
    stopped = False

    def __repr__(self) -> str:
        return f"Report({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class Status(Tabular, dict[str, Any]):
    """The latest run's state, counts and items a second; the store's items, failures and causes."""

    @classmethod
    def of(cls, job: str, **known: Any) -> Self:
        nothing = {"state": "never run", **vars(Report()), "rate": 0.0, "items": 0, "failures": 0}
        return cls({"job": job, **nothing, "causes": {}, **known})

    def _table(self) -> Table:
        rows = [(name, f"{self[name]:,}") for name in vars(Report())]
        decimals = 0 if self["rate"] > 100 else 2
        rows.append(("rate", f"{self['rate']:,.{decimals}f} items/s"))
        rows += [(f"{name} in store", f"{self[name]:,}") for name in ("items", "failures")]
        rows += [(f"  {count:,} like", cause) for cause, count in self["causes"].items()]
        return Table([self["job"], self["state"]], rows)
