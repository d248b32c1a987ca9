"""`Job`."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, Unpack

from datafun.dataset import Dataset
from datafun.engine.failures import Failure
from datafun.errors import RunError
from datafun.jobs.reports import Report, Status
from datafun.jobs.signals import Context
from datafun.registry import load
from datafun.runtime.concurrent.options import Calls
from datafun.serialize.values import decode_exactly
from datafun.storage.database import Database
from datafun.util import arguments
from datafun.util.retry import RetryOn


class RunOptions(TypedDict, total=False):
    """These mean what they mean for `Dataset.map`."""

    workers: int | None
    using: Literal["threads", "processes"]
    executor: Any
    rate: float | None
    retries: int
    retry_on: RetryOn


class Job:
    """Work that is done once for each item, with its results and failures kept in a store.

    >>> class Double(dfn.Job):
    ...     key = "id"
    ...     def process(self, item):
    ...         yield item["id"] * 2
    >>> job = Double("runs.db")
    >>> job.run([{"id": 1}]).processed, job.run([{"id": 1}, {"id": 2}]).processed
    (1, 1)
    >>> job.results().collect()
    [2, 4]
    """

    #: What identifies an item: a field, several, or a function.
    key: Any = None
    #: Change it when the logic changes, and every item is processed again.
    version: Any = "1"
    #: False for a job that carries state from item to item.
    incremental: bool = True
    depends: Sequence[type["Job"]] = ()
    triggers: Sequence[type["Job"]] = ()

    _store: str | os.PathLike[str] = "datafun.db"
    _left_in_context: frozenset[str] = frozenset()

    def __init__(self, store: str | os.PathLike[str] = _store) -> None:
        """`store` is a SQLite file or a PostgreSQL URL. Nothing is opened yet."""
        self._store = store
        if not (self._database.path or str(self._database).startswith("postgres")):
            raise ValueError(
                f"store must be a SQLite file or a PostgreSQL URL, not {self._database}"
            )

    @cached_property
    def _database(self) -> Database:
        return Database("store", self._store)

    @cached_property
    def context(self) -> Any:
        """Attributes that this job shares with those chained to it."""
        return Context()

    def prepare(self, items: Dataset[Any]) -> Iterable[Any]:
        """Called before a run. Returns the items to process."""
        return items

    def process(self, item: Any) -> Any:
        """Yields the item's results: none, one or many."""
        yield item

    def finish(self, results: Dataset[Any]) -> None:
        """Called after a run, with the results of the items that it processed."""

    def run(
        self,
        items: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        reprocess: bool = False,
        progress: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Report:
        """Process the items that are new, changed or failed; with `reprocess=True`, all."""
        from datafun.jobs.runner import as_dataset

        return self._run(as_dataset("items", items), options, reprocess, progress, is_retry=False)

    def retry(self, *, progress: bool | None = None, **options: Unpack[RunOptions]) -> Report:
        """Process the failed items again, without their source."""
        items = load(partial(_retriable, self._database, type(self).__name__))
        return self._run(items, options, False, progress, is_retry=True)

    def _run(
        self, items: Dataset[Any], options: Any, redo: bool, progress: bool | None, is_retry: bool
    ) -> Report:
        from datafun.jobs.runner import Chain

        arguments.known_options(
            "A job's run", options, ["reprocess", "progress", *RunOptions.__annotations__]
        )
        Calls.checked(self.process, options)
        chain, shared = Chain(self, options, redo, progress), vars(self.context)
        if is_retry and chain.is_stateful(self):
            raise RunError(f"{type(self).__name__} needs all its items, in order. Call run again.")
        for name in self._left_in_context:
            shared.pop(name, None)
        given = set(shared)
        try:
            report = chain.run(items, is_retry)
        finally:
            self._left_in_context = frozenset(shared.keys() - given)
        if is_retry:  # conflicts of keys remain until a run finds them gone
            report.failed = self.status()["failures"]
        return report

    def results(self) -> Dataset[Any]:
        """Every stored result, in the order in which their items first appeared."""
        return self._results(None)

    def _results(self, run: int | None) -> Dataset[Any]:
        return load(partial(_results, self._database, type(self).__name__, run), name="results")

    def failures(self) -> Dataset[Failure]:
        """A `Failure` for each item that has failed and not succeeded since."""
        return load(partial(_failures, self._database, type(self).__name__), name="failures")

    def status(self) -> dict[str, Any]:
        """The latest run's counts and rate, and the failures by cause. Works during a run."""
        from datafun.jobs.store import Store

        with Store.if_there(self._database) as store:
            return (store.status if store else Status.of)(type(self).__name__)


def _results(database: Database, job: str, run: int | None) -> Iterator[Any]:
    from datafun.jobs.encoding import decode_results
    from datafun.jobs.schema import items
    from datafun.jobs.store import Store

    wanted = [items.c.run == run, items.c.status == "done"] if run else []
    with Store.if_there(database) as store:
        for row in store.rows(items, job, *wanted) if store else ():
            yield from decode_results(row.results or "[]")


def _failure_rows(database: Database, job: str) -> Iterator[Any]:
    from datafun.jobs.schema import failures
    from datafun.jobs.store import Store

    with Store.if_there(database) as store:
        yield from store.rows(failures, job, failures.c.cleared_by.is_(None)) if store else ()


def _failures(database: Database, job: str) -> Iterator[Failure]:
    from datafun.jobs.encoding import restore_failure

    for row in _failure_rows(database, job):
        yield restore_failure(row, job)


def _retriable(database: Database, job: str) -> Iterator[Any]:
    for row in _failure_rows(database, job):
        if not row.is_conflict and "lost" not in (stored := json.loads(row.item)):
            yield decode_exactly(stored)
