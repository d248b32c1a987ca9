"""`Job`: work that is done once for each item, and remembered in a store."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, Unpack

from datafun.concurrency.call_options import Calls
from datafun.concurrency.retry import RetryOn
from datafun.connectors.sql.database import Database
from datafun.dataset import Dataset
from datafun.engine.failures import Failure
from datafun.errors import RunError
from datafun.jobs.reports import Report, Status
from datafun.jobs.signals import Context
from datafun.registry import load
from datafun.values import arguments
from datafun.values.plain_json import decode_exactly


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

    Subclass it, set `key` and define `process`. A later run passes over the items that have
    succeeded with the same content and `version`. The store knows a job by its class's name.

    Args:
        store: The path of a SQLite file, or a PostgreSQL URL. It is not opened yet.

    Attributes:
        key: What identifies an item: a field, a list of fields, or a function. Every job needs one.
        version: Change it when the logic changes, and every item is processed again.
        incremental: Set it to `False` if the job carries state from item to item. It, and the jobs
            that depend on it, then process every item, one at a time and in order.
        depends: Job classes that run before this one, on the same items.
        triggers: Job classes that run after this one, on all the results of its current version.
        context: An object whose attributes this job shares with the jobs chained to it.

    Example:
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

    key: Any = None
    version: Any = "1"
    incremental: bool = True
    depends: Sequence[type["Job"]] = ()
    triggers: Sequence[type["Job"]] = ()

    _store: str | os.PathLike[str] = "datafun.db"
    _left_in_context: frozenset[str] = frozenset()

    def __init__(self, store: str | os.PathLike[str] = _store) -> None:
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
        """Set up a run, and return the items to process.

        Override it to filter the items, or to set attributes that `process` needs. By default it
        returns the items as they are. `retry` calls it too, but only for what it sets up.

        Args:
            items: What `run` was given, as a dataset.

        Example:
            >>> class Paid(dfn.Job):
            ...     key = "id"
            ...     def prepare(self, items):
            ...         return items.filter(lambda order: order["paid"])
            >>> Paid("runs.db").run([{"id": 1, "paid": True}, {"id": 2, "paid": False}]).processed
            1
        """
        return items

    def process(self, item: Any) -> Any:
        """Yield the results of one item: none, one or many.

        Override it with your work, as a plain or an `async def` method. By default it yields the
        item. An exception is stored as the item's failure, and the run goes on. Raise `Skip`,
        `Stop` or `Abort` to steer the run. Attributes that it sets last only for that item. It may
        also return its results, as a list or as the rows of a data frame. Returning a single
        result, such as a dict, fails the item, and the second such item ends the run with an error.

        Args:
            item: An item that is new, has changed or has failed before.

        Example:
            >>> class Words(dfn.Job):
            ...     key = "id"
            ...     def process(self, item):
            ...         yield from item["text"].split()
            >>> job = Words("runs.db")
            >>> _ = job.run([{"id": 1, "text": "one two"}])
            >>> job.results().collect()
            ['one', 'two']
        """
        yield item

    def finish(self, results: Dataset[Any]) -> None:
        """Act on the new results, after a run has processed its items.

        Override it to publish or report them. By default it does nothing.

        Args:
            results: A dataset of the results of only those items that this run processed.

        Example:
            >>> class Announce(dfn.Job):
            ...     key = "id"
            ...     def finish(self, results):
            ...         print(results.collect())
            >>> _ = Announce("runs.db").run([{"id": 1}])
            [{'id': 1}]
            >>> _ = Announce("runs.db").run([{"id": 1}, {"id": 2}])
            [{'id': 2}]
        """

    def run(
        self,
        items: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        reprocess: bool = False,
        progress: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Report:
        """Process the items that are new, have changed or have failed, and report the counts.

        New results replace an item's old ones, and items that have left the input keep theirs.
        Results are committed as the run goes, so after a crash the next run does only the rest.

        Args:
            items: A dataset, another iterable, or a generator function.
            reprocess: Whether to process the unchanged items too.
            progress: Whether to show a progress bar. By default one appears after a second, in a
                terminal or a notebook.
            workers: How many items to process at once.
            using: Whether the workers are `"threads"`, the default, or `"processes"`.
            executor: A `concurrent.futures.Executor` or Dask `Client` to process the items on.
            rate: The most calls of `process` a second, counting retries.
            retries: How many more times to try an item before it counts as failed. By default, 0.
            retry_on: Which errors to try again after: a class, a tuple of them, or a function of
                the error. By default, all.

        Example:
            >>> class Copy(dfn.Job):
            ...     key = "id"
            >>> Copy("runs.db").run([{"id": 1}, {"id": 2}], workers=2)
            Report(processed=2, unchanged=0, skipped=0, failed=0)
        """
        from datafun.jobs.runner import as_dataset

        return self._run(as_dataset("items", items), options, reprocess, progress, is_retry=False)

    def retry(self, *, progress: bool | None = None, **options: Unpack[RunOptions]) -> Report:
        """Process the failed items again, from the store, and report the counts.

        It raises `RunError` if the job needs all its items, as with `incremental = False`. Call
        `run` again then.

        Args:
            progress: Whether to show a progress bar. By default one appears after a second, in a
                terminal or a notebook.
            workers: How many items to process at once.
            using: Whether the workers are `"threads"`, the default, or `"processes"`.
            executor: A `concurrent.futures.Executor` or Dask `Client` to process the items on.
            rate: The most calls of `process` a second, counting retries.
            retries: How many more times to try an item before it counts as failed. By default, 0.
            retry_on: Which errors to try again after: a class, a tuple of them, or a function of
                the error. By default, all.

        Example:
            >>> rates = {}
            >>> class Convert(dfn.Job):
            ...     key = "id"
            ...     def process(self, item):
            ...         yield rates[item["currency"]]
            >>> job = Convert("runs.db")
            >>> job.run([{"id": 1, "currency": "EUR"}]).failed
            1
            >>> rates["EUR"] = 1.1
            >>> job.retry()
            Report(processed=1, unchanged=0, skipped=0, failed=0)
        """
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
        chain = Chain(self, options, redo, progress)
        shared = vars(self.context)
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

    def results(self, *, version: Literal["current", "any"] | None = None) -> Dataset[Any]:
        """Make a dataset of every stored result, in the order in which the items first appeared.

        Args:
            version: Whether to give only the results of the job's "current" version, or those of
                "any". By default, reading raises `RunError` if the store mixes versions.

        Example:
            >>> class Copy(dfn.Job):
            ...     key = "id"
            >>> job = Copy("runs.db")
            >>> _ = job.run([{"id": 2}]), job.run([{"id": 1}])
            >>> job.results().collect()
            [{'id': 2}, {'id': 1}]
        """
        if version is None:
            return self._results(None)
        arguments.one_of("version", version, ("current", "any"))
        return self._results_of(str(self.version) if version == "current" else None)

    def _results_of(self, version: str | None) -> Dataset[Any]:
        read = partial(_results_of, self._database, type(self).__name__, version)
        return load(read, name="results")

    def _results(self, run: int | None) -> Dataset[Any]:
        return load(partial(_results, self._database, type(self).__name__, run), name="results")

    def failures(self) -> Dataset[Failure]:
        """Make a dataset with a `Failure` for each item that has failed and not succeeded since.

        Example:
            >>> class Invert(dfn.Job):
            ...     key = "n"
            ...     def process(self, item):
            ...         yield 1 / item["n"]
            >>> job = Invert("runs.db")
            >>> _ = job.run([{"n": 0}, {"n": 1}])
            >>> [(each.element, type(each.error).__name__) for each in job.failures()]
            [({'n': 0}, 'ZeroDivisionError')]
        """
        return load(partial(_failures, self._database, type(self).__name__), name="failures")

    def status(self) -> dict[str, Any]:
        """Describe the latest run and the store, also while a run is under way.

        Returns:
            A dict that prints as a table. `job` is the job's name. `state`, `processed`,
            `unchanged`, `skipped`, `failed` and `rate` (items a second) describe the latest run.
            `items` and `failures` count what is in the store, and `causes` counts the most common
            kinds of failure.

        Example:
            >>> class Copy(dfn.Job):
            ...     key = "id"
            >>> job = Copy("runs.db")
            >>> _ = job.run([{"id": 1}])
            >>> job.status()["state"], job.status()["items"]
            ('finished', 1)
        """
        from datafun.jobs.store import Store

        with Store.if_there(self._database) as store:
            name = type(self).__name__
            return store.status(name) if store else Status.of(name)


def _results(database: Database, job: str, run: int | None) -> Iterator[Any]:
    from datafun.jobs.encoding import decode_results
    from datafun.jobs.schema import items
    from datafun.jobs.store import Store

    wanted = [items.c.run == run, items.c.status == "done"] if run else []
    with Store.if_there(database) as store:
        for row in store.rows(items, job, *wanted) if store else ():
            yield from decode_results(row.results or "[]")


def _results_of(database: Database, job: str, version: str | None) -> Iterator[Any]:
    from datafun.jobs.encoding import decode_results
    from datafun.jobs.schema import items
    from datafun.jobs.store import Store

    wanted: list[Any] = [items.c.results.is_not(None)]
    if version is not None:
        wanted.append(items.c.version == version)
    with Store.if_there(database) as store:
        for row in store.rows(items, job, *wanted) if store else ():
            yield from decode_results(row.results)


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
