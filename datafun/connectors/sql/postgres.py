"""PostgreSQL, through psycopg's COPY.

Nothing here outlives a transaction (no prepared statement, session lock or setting), so it works
behind a pooler that hands the connection on after each one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from time import monotonic, sleep
from typing import Any, ClassVar

import msgspec
import psycopg
from psycopg.copy import LibpqWriter
from psycopg.pq import ExecStatus

from datafun.connectors.sql.batches import Batch
from datafun.connectors.sql.column_types import UNKNOWN
from datafun.connectors.sql.declared_types import from_sql
from datafun.connectors.sql.dialect import MARK, NO_TYPE_YET, Column, Dialect, TableName
from datafun.errors import RunError

#: How long the server may take to notice that a killed run has gone.
_LOCK_TIMEOUT = 2
_NAME_BYTES = 63
#: Data, constraints, a view's check, a trigger's RAISE, and a row or key that is too large.
_ROW_STATES = ("22", "23", "44", "P0001", "54000")
#: A domain stands for the type that it is made of, also as the item of an array.
_COLUMNS = f"""
WITH RECURSIVE found AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS size, '' AS brackets, 0 AS depth,
        atthasdef OR attidentity <> '' AS has_default, col_description(attrelid, attnum) AS comment
    FROM pg_attribute WHERE attrelid = to_regclass({MARK}) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, d.typbasetype, d.typtypmod,
        CASE WHEN d.oid = type THEN brackets ELSE '[]' END, depth + 1,
        has_default OR d.typdefault IS NOT NULL, comment
    FROM found JOIN pg_type t ON t.oid = type
    JOIN pg_type d ON d.oid = CASE WHEN t.typtype = 'd' THEN t.oid ELSE t.typelem END
    WHERE d.typtype = 'd'
)
SELECT DISTINCT ON (attnum) attname, format_type(type, size) || brackets, has_default, comment
FROM found ORDER BY attnum, depth DESC
"""
#: COPY passes over a table's rules, and refuses views and row-level security.
_NEEDS_INSERT = f"""
SELECT 1 FROM pg_class WHERE oid = to_regclass({MARK}) AND (relhasrules OR row_security_active(oid))
"""
_IS_BARE = f"""
SELECT relkind = 'r' AND relpersistence = 'p' AND relacl IS NULL AND reloptions IS NULL
    AND NOT relrowsecurity AND pg_get_userbyid(relowner) = current_user
    AND has_schema_privilege(relnamespace, 'CREATE')
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
    AND NOT EXISTS (
        SELECT FROM pg_depend WHERE refobjid IN (c.oid, c.reltype) AND deptype <> 'i'
    ) AND NOT EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND (attnotnull OR attacl IS NOT NULL)
    ) AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = c.oid AND description <> {MARK})
FROM pg_class c WHERE oid = to_regclass({MARK})
"""


_CSV_OPTIONS = "(FORMAT csv, NULL 'null', ENCODING 'UTF8')"
#: JSON's commonest escapes. A backslash goes first, and stands aside as NUL until the end.
_ESCAPES = {rb"\\": b"\0", rb"\"": b'""', rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t"}


def _as_csv(batch: Batch) -> bytes | None:
    """The rows as CSV, or `None` unless they are all plain.

    A JSON array less its brackets is nearly a line of CSV, and is made many times as fast.
    """
    if not batch.is_plain:
        return None
    try:
        lines = msgspec.json.Encoder().encode_lines(batch.rows())
    except UnicodeEncodeError:
        return None
    data = lines[1:-2].replace(b"]\n[", b"\n")
    if b"\\" not in data:
        return data
    for escape, text in _ESCAPES.items():
        data = data.replace(escape, text)
    if b"\\" in data:
        return None
    return data.replace(b"\0", b"\\")


def _wait(pgconn: Any, events: int) -> None:
    with DefaultSelector() as selector:
        selector.register(pgconn.socket, events)
        selector.select()
    pgconn.consume_input()


class _UnansweredWriter(LibpqWriter):
    """Ends a COPY without waiting, so that the server works while we gather the next batch."""

    def finish(self, exc: BaseException | None = None) -> None:
        if exc:
            super().finish(exc)
            return
        pgconn = self.connection.pgconn
        while not pgconn.put_copy_end():
            _wait(pgconn, EVENT_READ | EVENT_WRITE)
        while pgconn.flush():
            _wait(pgconn, EVENT_READ | EVENT_WRITE)


def _copied_rows(pgconn: Any) -> int | None:
    """Wait for the answer to a COPY, and give its number of rows, or `None` if it has failed."""
    counts: list[int | None] = []
    while True:
        while pgconn.is_busy():
            _wait(pgconn, EVENT_READ)
        result = pgconn.get_result()
        if result is None:
            return counts[0] if len(counts) == 1 else None
        counts.append(result.command_tuples if result.status == ExecStatus.COMMAND_OK else None)


def _lock_number(table: TableName, purpose: str) -> int:
    return int(table.beside(purpose).name[-15:], 16)


class PostgreSQL(Dialect):
    temporary_schema = "pg_temp"
    gives_json_as_text = False
    overriding = "OVERRIDING SYSTEM VALUE"
    types: ClassVar[dict[str, str]] = {
        "unknown": "character varying",
        "bool": "boolean",
        "int": "bigint",
        "float": "double precision",
        "decimal": "numeric",
        "text": "text",
        "bytes": "bytea",
        "date": "date",
        "timestamp": "timestamp without time zone",
        "aware timestamp": "timestamp with time zone",
        "time": "time without time zone",
        "aware time": "time with time zone",
        "interval": "interval",
        "uuid": "uuid",
        "json": "jsonb",
    }

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.driver.autocommit = True
        #: While a resumable write runs: the query that takes its lock, and what to say if it fails.
        self._run_lock: tuple[str, str] | None = None
        self._takes_copy = cache(self._finds_copy_usable)

    def why_not_a_name(self, name: Any) -> str | None:
        problem = super().why_not_a_name(name)
        if not problem and len(name.encode()) > _NAME_BYTES:
            return f"PostgreSQL would cut it to {_NAME_BYTES} bytes"
        return problem

    def begin(self) -> None:
        if not self._run_lock:
            super().begin()

    def commit(self) -> None:
        if not self._run_lock:
            super().commit()
            return
        # In one message, so that the lock is free for only an instant. A run that gets it then
        # starts from this commit, and this run stops.
        query, refusal = self._run_lock
        with self.driver.execute(f"COMMIT; BEGIN; {query}") as cursor:
            while cursor.nextset():
                pass
            if not cursor.fetchone()[0]:
                raise RunError(refusal)

    @contextmanager
    def sole_run(self, table: TableName, refusal: str) -> Iterator[None]:
        query = f"SELECT pg_try_advisory_xact_lock({_lock_number(table, 'run')})"
        deadline = monotonic() + _LOCK_TIMEOUT
        self.begin()
        while not self.execute(query)[0][0]:
            if monotonic() > deadline:
                raise RunError(refusal)
            sleep(_LOCK_TIMEOUT / 8)
        self._run_lock = query, refusal
        yield

    def lock_definition(self, table: TableName) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock({_lock_number(table, 'definition')})")

    def resolved(self, table: TableName) -> TableName:
        [(schema,)] = self.execute(
            "SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n "
            f"ON n.oid = relnamespace WHERE c.oid = to_regclass({MARK})), current_schema())",
            [self.quoted(table.name)],
        )
        return TableName(table.schema or schema, table.name)

    def columns(self, table: TableName) -> list[Column] | None:
        columns = []
        for name, declared, has_default, comment in self.execute(_COLUMNS, [self.quoted(table)]):
            kind = UNKNOWN if comment == NO_TYPE_YET else from_sql(declared)
            columns.append(Column(name, kind, declared, has_default))
        return columns or None

    def is_bare(self, table: TableName) -> bool:
        return bool(self.execute(_IS_BARE, [NO_TYPE_YET, self.quoted(table)])[0][0])

    def cascades(self, table: TableName) -> list[str]:
        found = self.execute(
            f"SELECT conrelid::regclass::text FROM pg_constraint WHERE conrelid <> confrelid "
            f"AND confrelid = to_regclass({MARK}) AND confdeltype IN ('c', 'n', 'd')",
            [self.quoted(table)],
        )
        return [name for (name,) in found]

    def heirs(self, table: TableName) -> list[str]:
        found = self.execute(
            "SELECT relname FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid "
            f"WHERE inhparent = to_regclass({MARK}) AND NOT relispartition",
            [self.quoted(table)],
        )
        return [name for (name,) in found]

    def unique_keys(self, table: TableName) -> list[set[str]]:
        found = self.execute(
            "SELECT array(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid "
            "AND attnum = ANY(indkey[:indnkeyatts - 1])) FROM pg_index "
            f"WHERE indrelid = to_regclass({MARK}) AND indisunique AND indisvalid "
            "AND indpred IS NULL AND indexprs IS NULL",
            [self.quoted(table)],
        )
        return [set(names) for (names,) in found]

    def sql_type(self, column: Column) -> str | None:
        kind = column.type
        if kind.digits is not None and kind.scale is not None and not column.is_inferred:
            return f"numeric({kind.digits + kind.scale},{kind.scale})"
        return super().sql_type(column)

    def _comment(self, table: TableName, column: Column) -> None:
        text = f"'{NO_TYPE_YET}'" if column.type == UNKNOWN else "NULL"
        self.execute(f"COMMENT ON COLUMN {self.quoted(table)}.{self.quoted(column.name)} IS {text}")

    def create(self, table: TableName, columns: list[Column]) -> None:
        super().create(table, columns)
        for column in columns:
            if column.type == UNKNOWN:
                self._comment(table, column)

    def add_column(self, table: TableName, column: Column) -> None:
        super().add_column(table, column)
        self._comment(table, column)

    def retype(self, table: TableName, changed: list[Column], columns: list[Column]) -> None:
        # By way of text, as the cast from a float to numeric keeps only 15 digits.
        self.execute("SET LOCAL extra_float_digits = 3")
        changes = []
        for column in changed:
            name = self.quoted(column.name)
            kind = self.sql_type(column)
            using = "" if kind == "text" else f" USING {name}::text::{kind}"
            changes.append(f"ALTER {name} TYPE {kind}{using}")
            self._comment(table, column)
        self.execute(f"ALTER TABLE {self.quoted(table)} {', '.join(changes)}")

    def refusal(self, error: Exception) -> str | None:
        if isinstance(error, psycopg.Error) and error.sqlstate:
            said = error.diag.message_primary, error.diag.message_detail
            # A policy's refusal shares its state with a missing privilege.
            is_by_policy = error.diag.source_function == "ExecWithCheckOptions"
            is_about_row = is_by_policy or error.sqlstate.startswith(_ROW_STATES)
            return ". ".join(filter(None, said)) if is_about_row else None
        by_driver = psycopg.DataError, psycopg.ProgrammingError, UnicodeEncodeError
        return str(error) if isinstance(error, by_driver) else None

    def _copy(self, table: TableName, batch: Batch) -> str:
        return f"COPY {self.quoted(table)} ({self.listed(batch.names)}) FROM STDIN"

    def _finds_copy_usable(self, table: TableName) -> bool:
        return not self.execute(_NEEDS_INSERT, [self.quoted(table)])

    def insert(self, table: TableName, batch: Batch) -> int:
        if not self._takes_copy(table):
            with self.scratch_table(table, batch.names) as scratch:
                self.insert(scratch, batch)
                return self.insert_selected(table, batch.names, f"FROM {self.quoted(scratch)} AS s")
        data = _as_csv(batch)
        statement = f"{self._copy(table, batch)} {_CSV_OPTIONS if data else ''}"
        with self.driver.cursor() as cursor:
            with cursor.copy(statement) as copy:
                if data:
                    copy.write(data)
                else:
                    for row in batch.rows():
                        copy.write_row(row)
            return int(cursor.rowcount)

    def send(self, table: TableName, batch: Batch) -> bool:
        if not self._takes_copy(table):
            return False
        data = _as_csv(batch)
        if not data:
            return False
        self.execute("SAVEPOINT datafun")
        statement = f"{self._copy(table, batch)} {_CSV_OPTIONS}"
        with (
            self.driver.cursor() as cursor,
            cursor.copy(statement, writer=_UnansweredWriter(cursor)) as copy,
        ):
            copy.write(data)
        return True

    def taken(self) -> int | None:
        count = _copied_rows(self.driver.pgconn)
        if count is None:
            self.execute("ROLLBACK TO SAVEPOINT datafun")
        self.execute("RELEASE SAVEPOINT datafun")
        return count

    def upsert(self, table: TableName, batch: Batch, key: list[Column]) -> int:
        # Left to itself, the planner may read the whole table for each batch.
        self.execute("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")
        return super().upsert(table, batch, key)

    @contextmanager
    def scratch_table(self, table: TableName, names: list[str]) -> Iterator[TableName]:
        """One table serves each batch, since each new one would hold a lock until the commit."""
        described = [(each.name, each.declared) for each in self.columns(table) or ()]
        scratch = TableName("pg_temp", str(described)).beside("upsert")
        columns = ", ".join(f"{self.quoted(name)} {declared}" for name, declared in described)
        self.execute(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {scratch.name} ({columns}) ON COMMIT DROP"
        )
        yield scratch
        self.execute(f"TRUNCATE {self.quoted(scratch)}")
