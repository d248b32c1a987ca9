"""One run's account with its store: which items need work, and what came of them."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from threading import Event, RLock, Thread
from time import time
from typing import Any

from sqlalchemy import bindparam, case, func, insert, literal, select, update

from datafun.errors import DataError
from datafun.jobs import encoding
from datafun.jobs.reports import Report
from datafun.jobs.schema import VERSION, failures, items, replaced, runs
from datafun.jobs.store import Store
from datafun.values.chunks import chunks
from datafun.values.hashes import content_hash, plain_content_hashes
from datafun.values.pickling import dumps
from datafun.values.reprs import shorten

_COMMIT_SECONDS = 0.5
_MOST_WAITING_BYTES = 8 * 1024**2
#: The most values in one statement's IN.
_MOST_IN = 2000
_WRITTEN = "job", "key", "content", "version", "status", "results", "run"

#: An item to process: its key, its content's hash, its stored row's id or `None`, what gives a copy
#: of its batch, and its place in that. A bare tuple is cheap enough to make for each item.
Entry = tuple[str, str, int | None, Callable[[], list[Any]], int]


def _untouched(batch: list[Any]) -> Callable[[], list[Any]]:
    """Keep a copy of a batch, so that a failure has its item as it was before `process`."""
    with suppress(Exception):
        return cache(partial(pickle.loads, dumps(batch)))
    return lambda: batch


class _RowSet:
    """A set of rows' ids, in one bit each."""

    def __init__(self) -> None:
        self._bits = bytearray()

    def __contains__(self, id: int) -> bool:
        return id >> 3 < len(self._bits) and self._bits[id >> 3] & 1 << (id & 7) != 0

    def add(self, id: int) -> bool:
        """Add an id, and say whether it is new."""
        byte = id >> 3
        if byte >= len(self._bits):
            self._bits += bytes(byte - len(self._bits) + 4096)
        before = self._bits[byte]
        self._bits[byte] = after = before | 1 << (id & 7)
        return after != before


class Ledger:
    def __init__(
        self,
        store: Store,
        job: str,
        version: str,
        key: Callable[[Any], Any],
        redo: bool,
        is_retry: bool,
    ) -> None:
        self._store = store
        self._job = job
        self._version = version
        self._key = key
        self._redo = redo
        self._is_retry = is_retry
        self.report = Report()
        self._lock = RLock()
        #: The content of each key that this run has taken up and not yet written.
        self._unwritten: dict[str, str] = {}
        #: The stored rows that this run has passed over, as that writes nothing.
        self._passed = _RowSet()
        self._outcomes: list[tuple[Entry, str, str | None]] = []
        self._failures: list[dict[str, Any]] = []
        self._cleared: list[str] = []
        #: Today's hash for rows, by id, that hold an older one.
        self._rehashed: dict[int, str] = {}
        self._waiting_bytes = 0
        self._error: BaseException | None = None
        own = failures.c.job == job
        self._had_failures = bool(store.execute(select(func.count()).where(own)).scalar())
        keyless = own, failures.c.key.startswith("?"), failures.c.cleared_by.is_(None)
        self._had_keyless = bool(store.execute(select(func.count()).where(*keyless)).scalar())
        begun = insert(runs).values(job=job, state="running", started=time(), updated=time())
        self.run: int = store.execute(begun).inserted_primary_key[0]
        store.connection.commit()
        # Tuples given to a compiled statement skip SQLAlchemy's work on each row.
        self._insert = str(insert(items).compile(store.connection, column_keys=list(_WRITTEN)))

    def _identified(self, batch: list[Any]) -> list[tuple[str, str, Any]]:
        """List each item with its key and its content's hash. One that has no key fails here."""
        with suppress(Exception):
            if contents := plain_content_hashes(batch):
                keys = map(encoding.key_text, [self._key(item) for item in batch])
                return list(zip(keys, contents, batch, strict=True))
        found = []
        for item in batch:
            content = shorten(item)
            try:
                content = content_hash(item)
                if self._had_keyless:
                    self._rename_keyless(item, content)
                found.append((encoding.key_text(self._key(item)), content, item))
            except Exception as error:
                self._clear([f"?{content}"])
                self._add_failure(f"?{content}", error, item)
        return found

    def _earlier_hashes(self, item: Any) -> set[str]:
        if self._store.version == VERSION:
            return set()
        from datafun.stored.job_hashes import earlier_hashes

        return earlier_hashes(item)

    def _rename_keyless(self, item: Any, content: str) -> None:
        """An item whose key failed is known by its hash, so its failure takes today's."""
        for earlier in self._earlier_hashes(item) - {content}:
            named = failures.c.job == self._job, failures.c.key == f"?{earlier}"
            self._store.execute(update(failures).where(*named).values(key=f"?{content}"))

    def _stored(self, keys: list[str]) -> dict[str, Any]:
        c = items.c
        query = select(c.key, c.id, c.content, c.version, c.status, c.run)
        query = query.where(c.job == self._job, c.key.in_(bindparam("keys", expanding=True)))
        return {row[0]: row for row in self._store.execute(query, {"keys": keys}).all()}

    def _current_hash(self, id: int, stored: str, content: str, item: Any) -> str:
        """A row whose earlier hash still fits its item takes today's, which may tell more."""
        if id not in self._rehashed and stored in self._earlier_hashes(item):
            self._rehashed[id] = content
        return self._rehashed.get(id, stored)

    def needing_work(self, batch: list[Any]) -> tuple[list[Entry], list[Any]]:
        """Pick the items that are new, have changed or have failed, and give an entry for each."""
        with self._lock, self._store.database.explained():
            self._check()
            identified = self._identified(batch)
            stored = self._stored([key for key, _, _ in identified])
            due = []
            unchanged = []
            for key, content, item in identified:
                id = None
                # The content with which this run has met the key before.
                met = self._unwritten.get(key)
                if met is None and key in stored:
                    _, id, known, version, status, run = stored[key]
                    if known != content:
                        known = self._current_hash(id, known, content, item)
                    is_done = known == content and version == self._version and status != "failed"
                    if is_done and not self._redo and run != self.run and self._passed.add(id):
                        unchanged.append(key)
                        continue
                    if run == self.run or id in self._passed:
                        met = known
                if met is None:
                    self._unwritten[key] = content
                    due.append((key, content, id, item))
                elif met == content:
                    self.report.unchanged += 1
                else:
                    problem = f"Another item in this run has the key {key}. Make the key unique."
                    self._add_failure(key, DataError(problem), item, is_conflict=True)
            self.report.unchanged += len(unchanged)
            self._clear(unchanged)
        work = [item for _, _, _, item in due]
        copy = _untouched(work)
        return [(key, content, id, copy, at) for at, (key, content, id, _) in enumerate(due)], work

    def record(self, entry: Entry, status: str, results: str | None) -> None:
        with self._lock:
            self._outcomes.append((entry, status, results))
            self._waiting_bytes += len(results or "") + 400
        if self._waiting_bytes > _MOST_WAITING_BYTES or self._error:
            self.commit()

    def record_failure(self, entry: Entry, error: Exception) -> None:
        key, _, _, copies, at = entry
        with self._lock:
            self._add_failure(key, error, copies()[at])
            self.record(entry, "failed", None)

    def _add_failure(
        self, key: str, error: Exception, item: Any, is_conflict: bool = False
    ) -> None:
        row = {"job": self._job, "key": key, "is_conflict": is_conflict, "run": self.run}
        self._failures.append(row | encoding.describe_failure(error, item))
        self._waiting_bytes += len(self._failures[-1]["item"]) + 2000
        self.report.failed += 1

    def _clear(self, keys: list[str]) -> None:
        if self._had_failures:
            self._cleared += keys

    def _check(self) -> None:
        if self._error:
            raise self._error

    def commit(self, state: str = "running") -> None:
        """Write what waits in one transaction, so an item's rows all change together."""
        with self._lock, self._store.database.explained():
            if state != "interrupted":
                self._check()
            outcomes = self._outcomes
            statuses = [status for _, status, _ in outcomes]
            counts = vars(self.report) | {
                "processed": self.report.processed + statuses.count("done"),
                "skipped": self.report.skipped + statuses.count("skipped"),
            }
            try:
                self._write_items()
                self._write_failures()
                self._store.execute(
                    update(runs)
                    .where(runs.c.id == self.run)
                    .values(state=state, updated=time(), **counts)
                )
                self._store.confirm_locks()
                self._store.connection.commit()
            except BaseException:
                self._store.connection.rollback()
                raise
            vars(self.report).update(counts)
            self._outcomes = []
            self._failures = []
            self._cleared = []
            self._waiting_bytes = 0
            self._rehashed.clear()
            for entry, _, _ in outcomes:
                del self._unwritten[entry[0]]

    def _write_items(self) -> None:
        execute = self._store.execute
        if self._rehashed:
            hashes = [{"row": id, "content": content} for id, content in self._rehashed.items()]
            execute(update(items).where(items.c.id == bindparam("row")), hashes)
        new = [
            (self._job, key, content, self._version, status, results, self.run)
            for (key, content, id, _, _), status, results in self._outcomes
            if id is None
        ]
        if new:
            self._store.connection.exec_driver_sql(self._insert, new)
        changes = [
            {"row": id, "content": content, "status": status, "new": results}
            for (_, content, id, _, _), status, results in self._outcomes
            if id is not None
        ]
        for chunk in chunks(changes, _MOST_IN):
            ids = [each["row"] for each in chunk]
            old = select(items, literal(self.run)).where(items.c.id.in_(ids))
            execute(insert(replaced).from_select([*items.c.keys(), "by_run"], old))
            new_results = bindparam("new", type_=items.c.results.type)
            # A failed item keeps its old results, and with them their version.
            version = case((new_results.is_(None), items.c.version), else_=self._version)
            results = func.coalesce(new_results, items.c.results)
            change = update(items).where(items.c.id == bindparam("row"))
            execute(change.values(version=version, run=self.run, results=results), chunk)

    def _write_failures(self) -> None:
        c = failures.c
        cleared = list(self._cleared)
        if self._had_failures:
            for (key, content, _, _, _), _, _ in self._outcomes:
                cleared += key, f"?{content}"
        earlier = [c.job == self._job, c.run != self.run, c.cleared_by.is_(None)]
        if self._is_retry:  # it does not see the source, so it cannot know that a conflict is over
            earlier.append(~c.is_conflict)
        for keys in chunks(cleared, _MOST_IN):
            self._store.execute(
                update(failures).where(*earlier, c.key.in_(keys)).values(cleared_by=self.run)
            )
        if self._failures:
            self._store.execute(insert(failures), self._failures)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Commit on a thread, as the caller may be busy with an item or waiting for one."""
        stop = Event()

        def keep_committing() -> None:
            try:
                while not stop.wait(_COMMIT_SECONDS):
                    self.commit()
            except BaseException as error:
                self._error = error

        thread = Thread(target=keep_committing, name="datafun-commit", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
