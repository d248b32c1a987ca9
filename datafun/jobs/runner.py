"""Running a job, with those that it depends on and those that it triggers."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from inspect import getattr_static
from operator import is_not
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from datafun.concurrency.concurrent_map import IDLE
from datafun.concurrency.progress import bar
from datafun.concurrency.reader_thread import arrivals
from datafun.dataset import Dataset
from datafun.engine.delivery import delivering
from datafun.engine.failures import Failure
from datafun.engine.roles import uses_up_input
from datafun.engine.runs import iterate
from datafun.errors import RunError
from datafun.formats.frames import table_rows
from datafun.jobs.encoding import encode_result, join_results
from datafun.jobs.ledger import Entry, Ledger
from datafun.jobs.reports import Report
from datafun.jobs.signals import Abort, ReadOnlyContext, Skip, Stop
from datafun.jobs.store import Store
from datafun.registry import load
from datafun.values.chunks import ChunkSize
from datafun.values.coroutines import is_async
from datafun.values.exceptions import pack_error, unpack_error
from datafun.values.keys import key_function
from datafun.values.pickling import copied
from datafun.values.reprs import shorten

if TYPE_CHECKING:
    from datafun.jobs.job import Job

_OF_WORKERS = "workers", "using", "executor"
_MOST_ITEMS = 2000
_MOST_BYTES = 32 * 1024**2
_WAIT_SECONDS = 0.02
_MOST_MARKS = 100_000
_NOT_BEGUN = "not begun", None


def as_dataset(what: str, items: Any) -> Dataset[Any]:
    if isinstance(items, str | Mapping) or not (isinstance(items, Iterable) or callable(items)):
        raise TypeError(f"{what} must be a dataset or an iterable of items, not {shorten(items)}")
    dataset: Dataset[Any] = load(items)
    return dataset


class _Processor:
    """Runs `process` on a shallow copy of the job, and gives a status and the results as text."""

    def __init__(self, job: "Job", is_stateful: bool) -> None:
        context = job.context if is_stateful else ReadOnlyContext(**vars(job.context))
        self._kind = type(job)
        self.__name__ = f"{type(job).__name__}.process"
        self._attributes = {**vars(job), "context": context}
        #: Once it is set, the calls that still wait in this process do nothing.
        self.is_stopped = False
        #: A mark for each call that is under way or has returned, until the run takes its outcome.
        #: It is bounded, as nothing takes them in another process.
        self.untaken: deque[None] = deque(maxlen=_MOST_MARKS)

    def _begin(self) -> bool:
        self.untaken.append(None)  # first, or a run that stops just now could miss this call
        if self.is_stopped:
            self.unmark()
            return False
        return True

    def unmark(self) -> None:
        with suppress(IndexError):
            self.untaken.pop()

    def _process(self, item: Any) -> Any:
        twin = object.__new__(self._kind)
        twin.__dict__ = self._attributes.copy()
        return twin.process(item)

    def __call__(self, item: Any) -> Any:
        if not self._begin():
            return _NOT_BEGUN
        try:
            made = self._process(item)
            return _done(made) if type(made) is GeneratorType else _returned(made)
        except (Skip, Stop, Abort) as signal:
            return _outcome(signal)
        except BaseException:
            self.unmark()
            raise


class _AsyncProcessor(_Processor):
    async def __call__(self, item: Any) -> Any:
        if not self._begin():
            return _NOT_BEGUN
        try:
            made = self._process(item)
            if hasattr(made, "__anext__"):
                return "done", join_results([encode_result(each) async for each in made])
            return _returned(await made)
        except (Skip, Stop, Abort) as signal:
            return _outcome(signal)
        except BaseException:
            self.unmark()
            raise


def _done(results: Iterable[Any]) -> tuple[str, Any]:
    return "done", join_results(list(map(encode_result, results)))


def _returned(made: Any) -> tuple[str, Any]:
    if made is None:
        return _done([])
    if type(made) is list:
        return _done(made)
    if table_rows(made):  # a loop over a data frame would give its columns
        return _done(list(load(made)))
    if isinstance(made, str | bytes | Mapping) or not isinstance(made, Iterable):
        return "unyielded", shorten(made)  # not raised, as a retry would only repeat the work
    return _done(list(made))


def _outcome(signal: Exception) -> tuple[str, Any]:
    """Turn a signal into a status, since it would be retried if it were raised."""
    if isinstance(signal, Abort):
        return "abort", pack_error(signal)
    return ("skipped", "[]") if isinstance(signal, Skip) else ("stop", None)


def _linked(job: "Job", how: str) -> list[type["Job"]]:
    from datafun.jobs.job import Job

    given = getattr(job, how)
    kinds = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(kind, type) and issubclass(kind, Job) for kind in kinds):
        raise TypeError(f"{type(job).__name__}.{how} must list Job classes, not {shorten(given)}")
    return kinds


class Chain:
    """The jobs of one run. They share a store and a context, and `Abort` undoes them all."""

    def __init__(
        self, first: "Job", options: dict[str, Any], redo: bool, progress: bool | None
    ) -> None:
        self._first = first
        self._options = options
        self._redo = redo
        self._progress = progress
        self._jobs: dict[type[Job], Job] = {}
        self._run_ids: list[int] = []
        self._gather(first, ())

    def _gather(self, job: "Job", path: tuple[type, ...]) -> None:
        kind = type(job)
        if any(other.__name__ == kind.__name__ for other in self._jobs.keys() - {kind}):
            raise ValueError(
                f"Two chained jobs are named {kind.__name__}, so they would share results"
            )
        if job.key is None:
            raise TypeError(f'{kind.__name__} needs a key, which identifies an item: key = "id"')
        store = self._first._database.path or self._first._store
        self._jobs[kind] = job
        path = (*path, kind)
        for other in _linked(job, "depends") + _linked(job, "triggers"):
            if other in path:
                cycle = " -> ".join(each.__name__ for each in (*path[path.index(other) :], other))
                raise ValueError(f"The jobs form a cycle: {cycle}")
            self._gather(self._jobs.get(other) or other(store), path)

    def is_stateful(self, job: "Job") -> bool:
        earlier = (self._jobs[kind] for kind in _linked(job, "depends"))
        return not job.incremental or any(map(self.is_stateful, earlier))

    def run(self, items: Dataset[Any], is_retry: bool) -> Report:
        names = sorted(kind.__name__ for kind in self._jobs)
        database = self._first._database
        with Store.opened(database) as self._store, ExitStack() as locks:
            for name in names:
                locks.enter_context(self._store.locked(name))
                self._store.settle(name)  # after a run that was killed
            for job in self._jobs.values():
                job.context = self._first.context
            try:
                return self._run(self._first, items, set(), is_retry)
            except Abort:
                with database.explained():
                    self._store.undo(self._run_ids)
                raise
            finally:
                with suppress(Exception):  # the next run does it, if the store has gone
                    self._store.connection.rollback()
                    for name in names:
                        self._store.settle(name)

    def _run(
        self, job: "Job", items: Dataset[Any], done: set[type], is_retry: bool = False
    ) -> Report:
        if is_retry:
            self._prepare_for_retry(job, items)
        else:
            for kind in _linked(job, "depends"):
                if kind not in done:
                    done.add(kind)
                    self._run(self._jobs[kind], _for_another_pass(job, items), done)
            items = as_dataset(f"What {type(job).__name__}.prepare returns", job.prepare(items))
        ledger = self._process(job, items, is_retry)
        job.finish(job._results(ledger.run))
        for kind in _linked(job, "triggers"):
            self._run(self._jobs[kind], job.results(version="current"), set())
        return ledger.report

    def _prepare_for_retry(self, job: "Job", failed: Dataset[Any]) -> None:
        """Call `prepare` only for what it sets up, as the failed items have been through it."""
        for kind in _linked(job, "depends"):
            self._prepare_for_retry(self._jobs[kind], failed)
        read: list[Any] = []
        own = dict(vars(job))
        before = [*own.values(), *vars(job.context).values()]
        job.prepare(failed.tap(read.append))
        after = [*vars(job).values(), *vars(job.context).values()]
        if read and (len(before) != len(after) or any(map(is_not, before, after))):
            job.__dict__ = own
            raise RunError(
                f"{type(job).__name__}.prepare works something out from all the items, which a "
                "retry does not have. Call run again: it too processes only what has failed."
            )

    def _process(self, job: "Job", items: Dataset[Any], is_retry: bool) -> Ledger:
        name = type(job).__name__
        is_stateful = self.is_stateful(job)
        with self._store.database.explained():
            ledger = Ledger(
                self._store,
                name,
                str(job.version),
                _key_of(job),
                self._redo or is_stateful,
                is_retry,
            )
        self._run_ids.append(ledger.run)
        try:
            with (
                delivering(("job", name), items._plan) as delivery,
                ledger.committing(),
                bar(name, self._progress, lambda: sum(vars(ledger.report).values()), lambda: None),
            ):
                state = self._work_through(job, items, ledger, is_stateful)
                delivery.is_stopped = state == "stopped"
        except BaseException:
            with suppress(Exception):  # the error that stopped the run matters more
                self._store.connection.rollback()  # Ctrl-C may have cut into a statement
                ledger.commit("interrupted")
            raise
        ledger.commit(state)
        if state == "stopped":
            ledger.report.stopped = True
        return ledger

    def _work_through(
        self, job: "Job", items: Dataset[Any], ledger: Ledger, is_stateful: bool
    ) -> str:
        options = dict(self._options)
        if is_stateful:
            for name in _OF_WORKERS:
                options.pop(name, None)
        has_workers = any(options.get(name) not in (None, "threads") for name in _OF_WORKERS)
        is_concurrent = has_workers or is_async(job.process)
        entries: deque[Entry] = deque()

        def due() -> Iterator[Any]:
            # On a thread, so that the items in hand are worked on while the source is idle.
            size = ChunkSize(most_items=_MOST_ITEMS, most_bytes=_MOST_BYTES, growth=4)
            with closing(
                arrivals(iterate(items._plan, to_hold=True), size, _WAIT_SECONDS)
            ) as batches:
                for batch in batches:
                    if processor.is_stopped:
                        return
                    if batch:
                        found, work = ledger.needing_work(batch)
                        entries.extend(found)
                        yield from work
                    if is_concurrent:
                        yield IDLE

        def fail(failure: Failure) -> None:
            ledger.record_failure(entries.popleft(), failure.error)

        processor_class = _AsyncProcessor if is_async(job.process) else _Processor
        processor = processor_class(job, is_stateful)
        inputs = load(due)
        if is_concurrent:
            inputs = inputs.filter(lambda _: not processor.is_stopped)
        outcomes = inputs.map(processor, type(job).__name__, on_error=fail, **options)
        # After a stop, calls that wait for their turn would each take that time to do nothing.
        is_local = options.get("using") != "processes" and options.get("executor") is None
        is_paced_here = is_local and options.get("rate") is not None
        unyielded = 0
        with closing(iter(outcomes)) as each:  # type: ignore[type-var]
            for status, results in each:
                entry = entries.popleft()
                if status in ("done", "skipped"):
                    ledger.record(entry, status, results)
                elif status == "abort":
                    raise unpack_error(results)
                elif status == "stop":
                    processor.is_stopped = True
                    if not is_concurrent:
                        break
                elif status == "unyielded":
                    problem = f"process must yield its results, but returned {results}"
                    ledger.record_failure(entry, TypeError(problem))
                    unyielded += 1
                    if unyielded == 2:  # one may be an odd item, but two show a mistake
                        raise RunError(
                            f"{type(job).__name__}.{problem}. The work on each such item would be "
                            "lost. Write yield in place of return."
                        )
                if is_paced_here:
                    if status != "not begun":
                        processor.unmark()
                    if processor.is_stopped and not processor.untaken:
                        break
        return "stopped" if processor.is_stopped else "finished"


def _for_another_pass(job: "Job", items: Dataset[Any]) -> Dataset[Any]:
    if uses_up_input(items._plan):
        raise RunError(
            f"{type(job).__name__}.depends reads the items twice, but they are a one-shot "
            "iterator. Give run the generator function, uncalled, or a dataset with cache()."
        )
    return items.map(copied)  # so that what one job changes, the next does not see


def _key_of(job: "Job") -> Any:
    """A function in the class body is a method if it has two parameters, else a plain function."""
    plain = getattr_static(job, "key")
    takes_item = getattr(getattr(plain, "__code__", None), "co_argcount", 0) == 1
    return key_function("key", plain if takes_item else job.key)
