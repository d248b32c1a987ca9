"""A store: opening it, locking a job in it, and reading it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import sleep
from typing import Any

from sqlalchemy import Table, delete, func, insert, inspect, select, update
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from datafun.concurrency.retry import Retry
from datafun.connectors.sql.database import Database
from datafun.errors import DataError, RunError
from datafun.jobs.reports import Status
from datafun.jobs.schema import COUNTS, VERSION, failures, items, meta, metadata, replaced, runs
from datafun.storage.temporary_files import exclusively
from datafun.values.hashes import digest
from datafun.values.reprs import listing

_PAGE = 500
_MOST_CAUSES = 20


class Store:
    def __init__(self, database: Database, connection: Any) -> None:
        self.database = database
        self.connection = connection
        self.execute = connection.execute
        self.version = VERSION
        #: In PostgreSQL, a connection whose open transaction holds the locks.
        self._locking: Any = None

    @classmethod
    @contextmanager
    def opened(cls, database: Database) -> Iterator["Store"]:
        """Open a store for writing, and make it if it is not there."""
        if database.path:
            os.makedirs(os.path.dirname(database.path), exist_ok=True)
        with database.connect(paramstyle="format") as connection:
            store = cls(database, connection)
            with database.explained():
                Retry(5, DBAPIError).call(store._create)  # another process may be at it too
            yield store

    @classmethod
    @contextmanager
    def if_there(cls, database: Database) -> Iterator["Store | None"]:
        if database.path and not os.path.exists(database.path):
            yield None
            return
        with database.connect() as connection, database.explained():
            store = cls(database, connection)
            yield store if store._exists() else None

    def _exists(self) -> bool:
        if not inspect(self.connection).has_table(meta.name):
            return False
        version = self.execute(select(func.max(meta.c.schema_version))).scalar()
        if version and version > VERSION:
            raise DataError(
                f"{self.database} has schema version {version}, from a newer datafun. Upgrade."
            )
        self.version = version or VERSION
        return bool(version)

    def _create(self) -> None:
        self.connection.rollback()
        exists = self._exists()
        if self.database.path:
            for pragma in "journal_mode=WAL", "synchronous=NORMAL", "cache_size=-16000":
                self.connection.exec_driver_sql(f"PRAGMA {pragma}").close()
        if not exists:
            metadata.create_all(self.connection)
            self.execute(insert(meta).values(schema_version=VERSION))
        self.connection.commit()

    @contextmanager
    def locked(self, job: str, timeout: float = 0.5) -> Iterator[None]:
        """Lock a job, at most until the process or its connection ends. `status` does so too."""
        refusal = f"The job {job} is running already on {self.database}. Wait for it, or stop it."
        if self.database.path:
            path = f"{os.path.realpath(self.database.path)}-{digest(job)[:8]}.lock"
            with exclusively(path, refusal, timeout):
                yield
            return
        with ExitStack() as held:
            with self.database.explained():
                locking = self._locking or held.enter_context(self._connect_for_locks())
                schema = locking.execute(select(func.current_schema())).scalar()
                number = int(digest([schema, job])[:15], 16)
                for wait in 0, timeout:
                    sleep(wait)
                    if locking.execute(select(func.pg_try_advisory_xact_lock(number))).scalar():
                        break
                else:
                    raise RunError(refusal)
            yield

    @contextmanager
    def _connect_for_locks(self) -> Iterator[Any]:
        """Open a transaction for locks, as a pooler would hand a session's to its next client."""
        self.connection.rollback()
        with self.database.connect() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            self._locking = connection
            try:
                yield connection
            finally:
                self._locking = None
                with suppress(DBAPIError):  # a lost connection has released them
                    connection.rollback()

    def confirm_locks(self) -> None:
        """Check the locks before a commit, as another run may have begun if they were lost."""
        if self._locking is None:
            return
        try:
            self._locking.exec_driver_sql("SELECT 1")
        except SQLAlchemyError:
            raise RunError(
                f"The connection that held the job's lock on {self.database} was lost, so another "
                "run could have begun. Run the job again."
            ) from None

    def rows(self, table: Table, job: str, *conditions: Any) -> Iterator[Any]:
        """Read a job's rows in order, by pages, so that a slow reader holds no transaction open.

        Unless `conditions` choose among them, its items must have results of only one version.
        """
        if table is items and not conditions:
            self._refuse_mixed_versions(job)
        # The concatenation keeps the planner off the index by key, which would sort every page.
        query = select(table).where(table.c.job + "" == job, *conditions).order_by(table.c.id)
        after = 0
        end = self.execute(select(func.max(table.c.id))).scalar() or 0
        query = query.limit(_PAGE)
        while page := self.execute(query.where(table.c.id.between(after + 1, end))).all():
            self.connection.rollback()
            yield from page
            after = page[-1].id

    def _refuse_mixed_versions(self, job: str) -> None:
        has_results = items.c.job == job, items.c.results.is_not(None)
        versions = self.execute(select(items.c.version).where(*has_results).distinct()).scalars()
        if len(found := sorted(versions)) > 1:
            raise RunError(
                f"{job} has results of the versions {listing(found)}, as not every item has been "
                'done anew. Run it on the rest, or call results(version="current") for those of '
                'its own version, or results(version="any") for all.'
            )

    def settle(self, job: str) -> None:
        """Forget what an `Abort` would have restored."""
        self.execute(delete(replaced).where(replaced.c.job == job))
        self.execute(
            delete(failures).where(failures.c.job == job, failures.c.cleared_by.is_not(None))
        )
        self.connection.commit()

    def undo(self, run_ids: list[int]) -> None:
        self.connection.rollback()
        names = items.c.keys()
        for run in reversed(run_ids):
            self.execute(delete(items).where(items.c.run == run))
            earlier = select(*(replaced.c[name] for name in names)).where(replaced.c.by_run == run)
            self.execute(insert(items).from_select(names, earlier))
            self.execute(delete(failures).where(failures.c.run == run))
            self.execute(
                update(failures).where(failures.c.cleared_by == run).values(cleared_by=None)
            )
            self.execute(update(runs).where(runs.c.id == run).values(state="aborted"))
        self.connection.commit()

    def jobs(self) -> list[str]:
        return list(self.execute(select(runs.c.job).distinct().order_by(runs.c.job)).scalars())

    def status(self, job: str) -> Status:
        latest = select(runs).where(runs.c.job == job).order_by(runs.c.id.desc()).limit(1)
        if not (last := self.execute(latest).first()):
            return Status.of(job)
        state = last.state
        if state == "running":
            with suppress(RunError, OSError), self.locked(job, timeout=0):
                last = self.execute(latest).first()  # it may have ended just now
                state = "killed" if last.state == "running" else last.state
        standing = failures.c.job == job, failures.c.cleared_by.is_(None)
        causes = (
            select(func.min(failures.c.message), func.count())
            .where(*standing)
            .group_by(failures.c.cause)
        )
        counts = {name: getattr(last, name) for name in COUNTS}
        return Status.of(
            job,
            state=state,
            **counts,
            rate=sum(counts.values()) / max(last.updated - last.started, 1e-3),
            items=self.execute(select(func.count()).where(items.c.job == job)).scalar(),
            failures=self.execute(select(func.count()).where(*standing)).scalar(),
            causes=dict(
                self.execute(causes.order_by(func.count().desc()).limit(_MOST_CAUSES)).all()
            ),
        )
