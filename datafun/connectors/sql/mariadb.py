"""MariaDB, through PyMySQL."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

from datafun.connectors.sql.batches import Batch
from datafun.connectors.sql.column_types import UNKNOWN, ColumnType, as_decimal
from datafun.connectors.sql.declared_types import from_sql
from datafun.connectors.sql.dialect import MARK, NO_TYPE_YET, Column, Dialect, TableName
from datafun.connectors.sql.values import MisfitError, fitted
from datafun.errors import DataError, RunError

#: Whatever the server's default, a value that does not fit is an error, and 0 stays 0.
_SQL_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
#: The default collations ignore case, accents and trailing spaces.
_EXACT = "CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin"
_MOST_DIGITS = 65
_MOST_SCALE = 30
_NAME_LENGTH = 64
#: The characters of a key that its index holds.
_KEY_LENGTH = 255
#: How long the server may take to notice that a killed run has gone.
_LOCK_TIMEOUT = 2
_A_YEAR = 365 * 24 * 3600
_TRUNCATED = 1265
#: NULL, duplicates, ranges, bad values, no default, lengths, foreign keys, SIGNAL and CHECK.
_ROW_ERRORS = {1048, 1062, 1264, 1265, 1292, 1364, 1366, 1367, 1406, 1451, 1452, 1644, 4025}
_OF_TABLE = f"table_schema = {MARK} AND table_name = {MARK}"


class _RefusedError(Exception):
    """A row is refused, though the server has not said so with an error."""


class MariaDB(Dialect):
    has_transactional_ddl = False
    quote_mark = "`"
    name_type = f"VARCHAR({_NAME_LENGTH}) {_EXACT}"
    types: ClassVar[dict[str, str]] = {
        "unknown": f"LONGTEXT {_EXACT} COMMENT '{NO_TYPE_YET}'",
        "bool": "BOOLEAN",
        "int": "BIGINT",
        "float": "DOUBLE",
        "text": f"LONGTEXT {_EXACT}",
        "bytes": "LONGBLOB",
        "date": "DATE",
        "timestamp": "DATETIME(6)",
        "aware timestamp": "DATETIME(6) COMMENT 'UTC'",
        "time": "TIME(6)",
        "uuid": "CHAR(36)",
        "json": "JSON",
    }

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._definition_locks: list[TableName] = []
        self.driver.autocommit(True)
        self.driver.set_character_set("utf8mb4")
        self.execute(f"SET SESSION sql_mode = '{_SQL_MODE}', sql_notes = 1")
        self.execute("SET SESSION default_storage_engine = InnoDB")
        # The stricter levels lock gaps, so that writes to other tables' checkpoints would wait.
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        # The cache gives a key the answer for another that its collation takes for the same.
        self.execute("SET SESSION optimizer_switch = 'subquery_cache=off'")
        [(self._packet_bytes,)] = self.execute("SELECT @@max_allowed_packet")

    def folded(self, name: str) -> str:
        return name.lower()

    def why_not_a_name(self, name: Any) -> str | None:
        problem = super().why_not_a_name(name)
        if not problem and (len(name) > _NAME_LENGTH or name[-1].isspace() or max(name) > "\uffff"):
            return f"MariaDB takes {_NAME_LENGTH} characters, with no emoji and no space at the end"
        return problem

    def _lock(self, name: TableName, seconds: int) -> bool:
        return bool(self.execute(f"SELECT GET_LOCK('{name.name}', {seconds})")[0][0])

    @contextmanager
    def sole_run(self, table: TableName, refusal: str) -> Iterator[None]:
        if not self._lock(table.beside("run"), _LOCK_TIMEOUT):
            raise RunError(refusal)
        yield

    def lock_definition(self, table: TableName) -> None:
        self._lock(table.beside("definition"), _A_YEAR)
        self._definition_locks.append(table.beside("definition"))

    def commit(self) -> None:
        """A commit also releases the locks of `lock_definition`, as it does in other databases."""
        super().commit()
        while self._definition_locks:
            self.execute(f"SELECT RELEASE_LOCK('{self._definition_locks.pop().name}')")

    def resolved(self, table: TableName) -> TableName:
        return TableName(table.schema or self.execute("SELECT DATABASE()")[0][0], table.name)

    def columns(self, table: TableName) -> list[Column] | None:
        for (engine,) in self.execute(
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines "
            f"USING (engine) WHERE {_OF_TABLE} AND transactions <> 'YES'",
            table,
        ):
            raise DataError(
                f"The table {table.name!r} uses {engine}, which cannot undo a failed write. "
                "Change it with ALTER TABLE ... ENGINE=InnoDB."
            )
        checks = self.execute(
            "SELECT check_clause FROM information_schema.check_constraints "
            f"WHERE constraint_schema = {MARK} AND table_name = {MARK}",
            table,
        )
        columns = []
        for name, declared, default, comment in self.execute(
            "SELECT column_name, column_type, column_default, column_comment "
            f"FROM information_schema.columns WHERE {_OF_TABLE} ORDER BY ordinal_position",
            table,
        ):
            kind = from_sql(declared, second_digits=0)
            if (f"json_valid({self.quoted(name)})",) in checks:
                kind = ColumnType("json")
            elif declared.startswith("bit("):
                kind = ColumnType("bits", low=0, high=2 ** int(declared[4:-1]) - 1)
            elif comment == NO_TYPE_YET:
                kind = UNKNOWN
            elif comment == "UTC" and declared.startswith("datetime"):
                kind = replace(kind, is_aware=True)
            columns.append(Column(name, kind, declared, default not in (None, "NULL")))
        return columns or None

    def is_bare(self, table: TableName) -> bool:
        """Grants do not count, since they go by the table's name and so outlive it."""
        attached = [
            f"statistics WHERE {_OF_TABLE}",
            f"tables WHERE {_OF_TABLE} AND (table_type <> 'BASE TABLE' OR create_options <> '')",
            f"columns WHERE {_OF_TABLE} AND (is_nullable = 'NO' OR column_default <> 'NULL' "
            "OR extra <> '')",
            f"check_constraints WHERE constraint_schema = {MARK} AND table_name = {MARK} "
            "AND check_clause NOT LIKE 'json_valid(%'",
            f"triggers WHERE event_object_schema = {MARK} AND event_object_table = {MARK}",
            f"views WHERE INSTR(view_definition, CONCAT('`', {MARK}, '`.`', {MARK}, '`'))",
        ]
        return not any(
            self.execute(f"SELECT 1 FROM information_schema.{each}", table) for each in attached
        )

    def cascades(self, table: TableName) -> list[str]:
        found = self.execute(
            "SELECT table_name FROM information_schema.referential_constraints "
            f"WHERE unique_constraint_schema = {MARK} AND referenced_table_name = {MARK} "
            "AND table_name <> referenced_table_name AND delete_rule IN ('CASCADE', 'SET NULL')",
            table,
        )
        return [name for (name,) in found]

    def unique_keys(self, table: TableName) -> list[set[str]]:
        keys: dict[str, set[str]] = {}
        for index, name in self.execute(
            "SELECT index_name, column_name FROM information_schema.statistics "
            f"WHERE {_OF_TABLE} AND NOT non_unique",
            table,
        ):
            keys.setdefault(index, set()).add(name)
        return list(keys.values())

    def sql_type(self, column: Column) -> str | None:
        kind = column.type
        if kind.kind != "decimal":
            return super().sql_type(column)
        if kind.digits is None or kind.scale is None:
            # Stored floats could have any digits. A type from `schema=` checks each value.
            return None if column.is_inferred else f"DECIMAL({_MOST_DIGITS},{_MOST_SCALE})"
        if kind.digits + kind.scale > _MOST_DIGITS or kind.scale > _MOST_SCALE:
            return None
        if not column.is_inferred:
            return f"DECIMAL({kind.digits + kind.scale},{kind.scale})"
        # A later write may bring more digits on either side of the point.
        scale = _MOST_SCALE if kind.digits + _MOST_SCALE <= _MOST_DIGITS else kind.scale
        return f"DECIMAL({_MOST_DIGITS},{scale})"

    def retype(self, table: TableName, changed: list[Column], columns: list[Column]) -> None:
        changes = ", ".join(f"MODIFY {self.definition(column)}" for column in changed)
        self.execute(f"ALTER TABLE {self.quoted(table)} {changes}")

    def add_key(self, table: TableName, key: list[Column]) -> None:
        name = self.key_name(table, key)
        changes = [f"ADD UNIQUE {name} ({self.listed([column.name for column in key])})"]
        is_long = [
            column.type.kind in ("text", "bytes") and not column.type.length for column in key
        ]
        if any(is_long):  # a unique index of long text holds hashes, which no query uses
            prefix = f"({_KEY_LENGTH // len(key)})"
            parts = (
                self.quoted(column.name) + (prefix if long else "")
                for column, long in zip(key, is_long, strict=True)
            )
            changes.append(f"ADD INDEX {name}_prefix ({', '.join(parts)})")
        self.execute(f"ALTER TABLE {self.quoted(table)} {', '.join(changes)}")

    def drop_key(self, table: TableName, key: list[Column]) -> None:
        name = self.key_name(table, key)
        self.execute(
            f"ALTER TABLE {self.quoted(table)} "
            f"DROP INDEX {name}, DROP INDEX IF EXISTS {name}_prefix"
        )

    def swap(self, new: TableName, table: TableName) -> None:
        old = table.beside("old")
        target = self.quoted(table)
        self.drop(old)
        aside = f"{target} TO {self.quoted(old)}, " if self.columns(table) else ""
        self.execute(f"RENAME TABLE {aside}{self.quoted(new)} TO {target}")
        self.drop(old)

    def bound(self, value: Any, column: ColumnType) -> Any:
        if type(value) in (float, Decimal) and not as_decimal(value).is_finite():
            raise MisfitError("MariaDB has no such number")
        if type(value) is Decimal and column.scale is None:
            return fitted(value, ColumnType("decimal", scale=_MOST_SCALE))
        if type(value) is datetime and value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)
        return str(value) if type(value) is UUID else value

    def refusal(self, error: Exception) -> str | None:
        from pymysql import MySQLError

        if isinstance(error, MySQLError) and error.args[0] in _ROW_ERRORS:
            return str(error.args[1])
        return str(error) if isinstance(error, _RefusedError | UnicodeEncodeError) else None

    def clear(self, table: TableName) -> None:
        """InnoDB checks row by row, so rows that refer to each other could not be deleted."""
        referring: dict[tuple[TableName, str], list[str]] = {}
        for schema, name, constraint, column in self.execute(
            "SELECT table_schema, table_name, constraint_name, column_name "
            "FROM information_schema.key_column_usage "
            f"WHERE referenced_table_schema = {MARK} AND referenced_table_name = {MARK}",
            table,
        ):
            referring.setdefault((TableName(schema, name), constraint), []).append(column)
        if all(other != table for other, _ in referring):
            super().clear(table)
            return
        self.execute(f"SET STATEMENT foreign_key_checks = 0 FOR DELETE FROM {self.quoted(table)}")
        for (other, _), names in referring.items():
            refers = " AND ".join(f"{self.quoted(name)} IS NOT NULL" for name in names)
            if self.execute(
                f"SELECT 1 FROM {self.quoted(other)} WHERE {refers} LIMIT 1 LOCK IN SHARE MODE"
            ):
                raise DataError(
                    f"The rows of table {table.name!r} cannot be replaced, as rows of "
                    f'{other.name!r} refer to them. Use mode="upsert".'
                )

    def insert(self, table: TableName, batch: Batch) -> int:
        template = self.for_driver(self.insert_statement(table, batch.names, len(batch)))
        with closing(self.driver.cursor()) as cursor:
            statement = cursor.mogrify(template, batch.cells)
            # The server would hang up on a longer one.
            if len(statement.encode()) + 2 > self._packet_bytes:
                raise _RefusedError("it is larger than the server's max_allowed_packet")
            cursor.execute(statement)
            warnings = self.execute("SHOW WARNINGS") if cursor.warning_count else []
        for _, code, text in warnings:
            if code == _TRUNCATED:  # even the strict mode only notes that it has cut spaces
                raise _RefusedError(text)
        return len(batch)  # its triggers cannot skip a row

    @contextmanager
    def scratch_table(self, table: TableName, names: list[str]) -> Iterator[TableName]:
        """With TEMPORARY, these statements do not commit. No rollback undoes them."""
        scratch = TableName(table.schema, "datafun_upsert")
        self.execute(f"DROP TEMPORARY TABLE IF EXISTS {self.quoted(scratch)}")
        self.execute(
            f"CREATE TEMPORARY TABLE {self.quoted(scratch)} AS "
            f"SELECT {self.listed(names)} FROM {self.quoted(table)} LIMIT 0"
        )
        yield scratch

    def key_match(self, column: Column) -> str:
        match, name = super().key_match(column), self.quoted(column.name)
        if column.type.kind != "text":
            return match
        # A key that only the collation takes for the same is refused as a duplicate.
        return f"{match} AND BINARY t.{name} = BINARY s.{name}"

    def update_statement(self, target: str, source: str, names: list[str], match: str) -> str:
        changes = ", ".join(f"t.{name} = s.{name}" for name in names)
        return f"UPDATE {source} AS s STRAIGHT_JOIN {target} AS t ON {match} SET {changes}"
