"""A database's table as a sink."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from datafun.connectors import driver
from datafun.connectors.branches import claim_for_branch
from datafun.connectors.sink import (
    Receipt,
    ResumableSink,
    Sink,
    SinkWriter,
    Written,
    checkpoint_interval,
    with_path_fields,
)
from datafun.connectors.sql.checkpoints import TABLE, CheckpointRows
from datafun.connectors.sql.database import Database
from datafun.connectors.sql.declared_types import from_schema
from datafun.connectors.sql.dialect import Dialect, TableName
from datafun.connectors.sql.spool import ChunkSpool
from datafun.connectors.sql.table import Options
from datafun.connectors.sql.writer import Session, SQLWriter
from datafun.engine.context import StepContext
from datafun.engine.failures import OnError
from datafun.engine.steps import Plan
from datafun.values import arguments
from datafun.values.arguments import Resume
from datafun.values.reprs import shorten


def write_sql(
    plan: Plan,
    url: str | os.PathLike[str],
    table: str,
    *,
    mode: str,
    key: str | Sequence[str] | None,
    schema: Any,
    resume: Resume,
    checkpoint_every: float,
    on_error: OnError,
    progress: bool | None,
) -> Written:
    """Check the arguments of `Dataset.write_sql`, and carry it out."""
    database = Database("url", url)
    options = Options(
        mode=arguments.one_of("mode", mode, ("append", "replace", "upsert")),
        resume=bool(arguments.resume(resume)),
        table=_table_name(table),
        key=_key(mode, key),
        schema=from_schema(schema),
    )
    if options.mode == "replace":
        claim_for_branch((database.path or os.fspath(url), table), f"The {options.shown}")
    every = checkpoint_interval(checkpoint_every) if options.resume else None
    return _write(
        plan, database, options, arguments.error_policy(on_error), every, progress, resume
    )


def _table_name(table: Any) -> TableName:
    if not isinstance(table, str):
        raise TypeError(f"table must be a name, not {shorten(table)}")
    parts = table.split(".", 1)
    if not all(parts):
        raise ValueError(f'table must be like "orders" or "shop.orders", not {table!r}')
    if len(parts) == 1:
        return TableName(None, table)
    return TableName(*parts)


def _key(mode: str, key: Any) -> tuple[str, ...]:
    if mode != "upsert":
        if key is not None:
            raise ValueError(f'key is for mode="upsert", and mode="{mode}" would ignore it')
        return ()
    if not key:
        raise ValueError('mode="upsert" needs key=, the field or fields that identify a row')
    return arguments.names("key", key)


def _write(
    plan: Plan,
    database: Database,
    options: Options,
    on_error: OnError,
    every: float | None,
    progress: bool | None,
    resume: Resume,
) -> Written:
    with _session(plan, database, options) as session:
        _check_supported(session)
        with session.explained():
            table = session.dialect.resolved(options.table)
        if every is None:
            sink = SQLSink(session=session, name="write_sql", on_error=on_error)
        else:
            sink = ResumableSQLSink(
                session=session,
                name="write_sql",
                on_error=on_error,
                every=every,
                table=table,
                checkpoints=CheckpointRows(session.dialect, table),
            )
        return driver.write(plan, sink, progress, trusts_input=resume == "anyway")


@contextmanager
def _session(plan: Plan, database: Database, options: Options) -> Iterator[Session]:
    queried = (getattr(step, "database", None) for step in plan.walk())
    sources = [each for each in queried if isinstance(each, Database)]
    if database.path:
        os.makedirs(os.path.dirname(database.path), exist_ok=True)
    with database.connect() as connection, ExitStack() as held:
        with database.explained(connection):
            dialect = _dialect_class(connection.dialect)(connection)
        spool = ChunkSpool()
        held.callback(spool.clear)
        for source in sources:
            held.enter_context(source.copying())
        yield Session(database, dialect, options, spool, sources)


def _dialect_class(of_sqlalchemy: Any) -> type[Dialect]:
    """Only the dialect in use is imported, as each imports its driver."""
    if (of_sqlalchemy.name, of_sqlalchemy.driver) == ("sqlite", "pysqlite"):
        from datafun.connectors.sql.sqlite import SQLite

        return SQLite
    if (of_sqlalchemy.name, of_sqlalchemy.driver) == ("postgresql", "psycopg"):
        from datafun.connectors.sql.postgres import PostgreSQL

        return PostgreSQL
    if of_sqlalchemy.driver == "pymysql" and of_sqlalchemy.is_mariadb:
        from datafun.connectors.sql.mariadb import MariaDB

        return MariaDB
    from datafun.connectors.sql.generic import Generic

    return Generic


def _check_supported(session: Session) -> None:
    options = session.options
    if not session.dialect.is_complete and (options.resume or options.key):
        asked = "resume=True" if options.resume else 'mode="upsert"'
        raise ValueError(
            f"{asked} needs SQLite, PostgreSQL through psycopg, or MariaDB through PyMySQL. "
            f"{session.database} can append and replace."
        )
    for name in filter(None, (*options.table, *options.key, *options.schema)):
        if problem := session.dialect.why_not_a_name(name):
            raise ValueError(f"{name!r} cannot be a name in {session.database}: {problem}")


@dataclass(frozen=True, eq=False, kw_only=True)
class SQLSink(Sink):
    """All its rows go in with one transaction."""

    kind = "SQL"
    session: Session

    @property
    def detail(self) -> str:
        return f"{self.session.options.shown} of {self.session.database}"

    @property
    def refuses_rows(self) -> bool:
        return True

    def prepared(self, elements: list[Any]) -> list[Any]:
        return with_path_fields(super().prepared(elements), self.session.options.key)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        self.session.writer = SQLWriter(self.session, context)
        return self.session.writer

    def publish(self, receipts: list[Receipt]) -> Written:
        writer = self.session.writer
        assert writer
        writer.publish()  # it may still refuse rows that the receipt counts
        return Written(writer.rows, [])

    def discard(self) -> None:
        if self.session.writer:
            self.session.writer.discard()


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableSQLSink(SQLSink, ResumableSink):
    """Each transaction holds some rows, and the checkpoint that follows them."""

    #: With the schema that the database chose.
    table: TableName
    checkpoints: CheckpointRows

    def settings(self) -> dict[str, Any]:
        options = self.session.options
        schema = {name: asdict(kind) for name, kind in options.schema.items()}
        return {"mode": options.mode, "key": list(options.key), "schema": schema}

    @property
    def address(self) -> str:
        return f"{self.session.database}#{self.table.dotted}"

    @property
    def how_to_start_again(self) -> str:
        return (
            f"To start again, delete the rows of {TABLE} whose target is {self.table.name!r}, and "
            "any that the write has appended."
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        refusal = f"Another resumable write to {self.detail} is running. Wait, or stop it."
        with ExitStack() as held:
            with self.session.explained():
                held.enter_context(self.session.dialect.sole_run(self.table, refusal))
            held.enter_context(self.session.database.committing())
            yield

    def load(self) -> bytes | None:
        with self.session.explained():
            self.session.begin()
            self.checkpoints.create_table()
            envelope = self.checkpoints.envelope()
            self.session.commit()
        return envelope

    def commit(self, envelope: bytes) -> None:
        with self.session.explained():
            self.session.begin()
            self.checkpoints.store_envelope(envelope)
            self.session.commit()

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        writer = SQLWriter(self.session, context, self.checkpoints)
        writer.restore(saved)
        return writer

    def publish(self, receipts: list[Receipt]) -> Written:
        with self.session.explained():
            self.session.begin()
            self.checkpoints.remove()
            self.session.dialect.execute("COMMIT")  # the last, so it need not keep the run's lock
        return Written(receipts[0].rows, [])

    def discard(self) -> None:
        """The checkpoint stays, since starting again would append its rows twice."""
        with self.session.explained():
            self.session.rollback()
