"""The sink that the driver sees, and the call that runs it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from datafun.connectors import driver
from datafun.connectors.checkpointing import marking_dead_letters
from datafun.connectors.sink import Receipt, RunState, Sink, SinkWriter, WriteCheckpoint, Written
from datafun.connectors.sql.checkpoints import TABLE, Checkpoints
from datafun.connectors.sql.connecting import connected
from datafun.connectors.sql.database import Database
from datafun.connectors.sql.dialect import Dialect
from datafun.connectors.sql.spool import Spool
from datafun.connectors.sql.table import Options
from datafun.connectors.sql.writer import Session, TableWriter
from datafun.engine.checkpoints import differing_setting
from datafun.engine.context import StepContext
from datafun.engine.failures import OnError
from datafun.engine.steps import Plan
from datafun.errors import CheckpointError
from datafun.values.field_paths import is_path


def write_table(
    plan: Plan,
    database: Database,
    options: Options,
    on_error: OnError,
    checkpoint_every: float | None,
    progress: bool | None,
) -> Written:
    found = (getattr(step, "database", None) for step in plan.walk())
    sources = [each for each in found if isinstance(each, Database)]
    with connected(database) as dialect, ExitStack() as held:
        spool = Spool()
        held.callback(spool.clear)
        for source in sources:
            held.enter_context(source.copying())
        _check(dialect, database, options)
        session = Session(database, dialect, options, spool, sources)
        sink = SQLSink(session=session, every=checkpoint_every, name="write_sql", on_error=on_error)
        return driver.write(plan, sink, progress)


def _check(dialect: Dialect, database: Database, options: Options) -> None:
    if not dialect.is_complete and (options.resume or options.key):
        asked = "resume=True" if options.resume else 'mode="upsert"'
        raise ValueError(
            f"{asked} needs SQLite, PostgreSQL through psycopg, or MariaDB through PyMySQL. "
            f"{database} can append and replace."
        )
    for name in filter(None, (*options.table, *options.key, *options.schema)):
        if problem := dialect.why_not_a_name(name):
            raise ValueError(f"{name!r} cannot be a name in {database}: {problem}")
    with database.explained(dialect.connection):
        dialect.resolved(options.table)


@dataclass(frozen=True, eq=False, kw_only=True)
class SQLSink(Sink):
    kind = "SQLSink"
    session: Session
    every: float | None

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(filter(is_path, self.session.options.key))

    @property
    def detail(self) -> str:
        return f"{self.session.options.shown} of {self.session.database}"

    @property
    def refuses_rows(self) -> bool:
        return True

    @property
    def checkpoint_every(self) -> float | None:
        return self.every

    @property
    def how_to_start_again(self) -> str:
        return (
            f"To start again, delete the rows of {TABLE} whose target is "
            f"{self.session.options.table.name!r}, and any that the write has appended."
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        session = self.session
        database, dialect, options = session.database, session.dialect, session.options
        with ExitStack() as held:
            if options.resume:
                refusal = f"Another resumable write to {self.detail} is running. Wait, or stop it."
                with session.explained():
                    table = dialect.resolved(options.table)
                    held.enter_context(dialect.sole_run(table, refusal))
                held.enter_context(database.committing())
                output = f"{database}#{'.'.join(filter(None, table))}"
                held.enter_context(marking_dead_letters(output))
                session.checkpoints = Checkpoints(dialect, table)
            yield

    def spoil_checkpoint(self) -> None:
        """It stays, since starting again would append its rows twice."""
        checkpoints, dialect = self.session.checkpoints, self.session.dialect
        assert checkpoints
        with self.session.explained():
            dialect.rollback()
            if saved := checkpoints.load():
                dialect.begin()
                checkpoints.save({**saved, "is_spoiled": True})
                dialect.commit()

    def load_checkpoint(self) -> WriteCheckpoint | None:
        assert self.session.checkpoints
        with self.session.explained():
            saved = self.session.checkpoints.load()
        if saved is None:
            return None
        if saved.get("is_spoiled"):
            raise CheckpointError(
                "The write read a file that was damaged on the way, so its rows may be wrong."
            )
        if difference := differing_setting(saved["settings"], self.session.settings()):
            name, then, _ = difference
            begun = "another schema" if name == "schema" else f"{name}={then}"
            raise CheckpointError(f"The write was begun with {begun}.")
        run_state = RunState(saved["run"], saved["dead_letters"], saved["skipped"])
        receipt = Receipt(saved["rows"]) if saved["is_complete"] else None
        return WriteCheckpoint(run_state, saved, receipt)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        self.session.writer = TableWriter(self.session, context, saved)
        return self.session.writer

    def publish(self, receipts: list[Receipt]) -> Written:
        session = self.session
        if session.checkpoints is None:
            assert session.writer
            return Written(session.writer.publish(), [])
        with session.explained():
            session.dialect.begin()
            session.checkpoints.remove()
            session.dialect.execute("COMMIT")  # the last, so it need not keep the run's lock
        return Written(receipts[0].rows, [])

    def discard(self) -> None:
        if self.session.writer:
            self.session.writer.discard()
