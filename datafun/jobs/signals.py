"""What a job's `process` raises to steer its run, and the context that jobs share."""

from types import SimpleNamespace
from typing import Any, NoReturn

from datafun.errors import DatafunError, RunError


class Skip(Exception):
    """Raise it in `Job.process` to drop this item's results and go on.

    The item is remembered, as after a success, so the next run passes over it.

    Example:
        >>> class Odd(dfn.Job):
        ...     key = "id"
        ...     def process(self, item):
        ...         if item["id"] % 2 == 0:
        ...             raise dfn.Skip
        ...         yield item
        >>> Odd("runs.db").run([{"id": 1}, {"id": 2}])
        Report(processed=1, unchanged=0, skipped=1, failed=0)
    """


class Stop(Exception):
    """Raise it in `Job.process` to drop this item's results and end the run.

    The results of earlier items are kept, and so are those of later items that workers have begun.
    `finish` and the chained jobs still run.

    Example:
        >>> class UpToTwo(dfn.Job):
        ...     key = "id"
        ...     def process(self, item):
        ...         if item["id"] == 2:
        ...             raise dfn.Stop
        ...         yield item
        >>> UpToTwo("runs.db").run([{"id": 1}, {"id": 2}, {"id": 3}])
        Report(processed=1, unchanged=0, skipped=0, failed=0, stopped=True)
    """


class Abort(DatafunError):
    """Raise it in `Job.process` to undo the whole run, with its chained jobs.

    The store gets its earlier results back, and the caller of `run` gets the error. What `process`
    did outside the store is not undone.

    Example:
        >>> class Check(dfn.Job):
        ...     key = "id"
        ...     def process(self, item):
        ...         if item["id"] < 0:
        ...             raise dfn.Abort("a negative id")
        ...         yield item
        >>> job = Check("runs.db")
        >>> try:
        ...     job.run([{"id": 1}, {"id": -1}])
        ... except dfn.Abort as error:
        ...     print(error, job.results().collect())
        a negative id []
    """


class Context(SimpleNamespace):
    """The attributes that chained jobs share, as `Job.context`.

    They can be read and set by key too. Inside `process` they are read-only, unless the job
    processes every item, as with `incremental = False`.

    Example:
        >>> context = dfn.Job().context
        >>> context.currency = "EUR"
        >>> context["currency"], "rate" in context
        ('EUR', False)
    """

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __contains__(self, name: str) -> bool:
        return name in vars(self)


class ReadOnlyContext(Context):
    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise RunError(
            f"self.context is read-only inside process, as passing over items would make {name!r} "
            "wrong. To carry state from item to item, set incremental = False."
        )

    __delattr__ = __setattr__
