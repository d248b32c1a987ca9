"""SQLite. A column takes any value, but its affinity may convert that."""

import os
import re
import sqlite3
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

from datafun.connectors.sql.batches import Batch
from datafun.connectors.sql.column_types import ColumnType
from datafun.connectors.sql.dialect import MARK, Column, Dialect, TableName
from datafun.connectors.sql.sqlite_keys import Spellings, spelled_kind
from datafun.connectors.sql.values import MisfitError, coerced, fitted
from datafun.storage.temporary_files import exclusively

#: Many rows to a statement are about twice as fast as one.
_CELLS_AT_ONCE = 900
_LOOKS_NUMERIC = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
#: In the order in which SQLite tries them. Anything else is numeric.
_AFFINITIES = {
    "int": "INT",
    "text": "CHAR|CLOB|TEXT",
    "bytes": "BLOB|^$",
    "float": "REAL|FLOA|DOUB",
}
#: Of the names that SQLite does not know, those that do mean numbers.
_MEANS_NUMBERS = re.compile("NUM|DEC|BOOL|BIT|MONEY|SERIAL|YEAR")
#: A STRICT table knows only a few names. The others of ours hold text.
_IN_STRICT = {
    "unknown": "ANY",
    "bool": "INTEGER",
    "int": "INTEGER",
    "float": "REAL",
    "bytes": "BLOB",
}
_HEX_DIGITS = 32


def _type_of(declared: str, is_strict: bool) -> ColumnType:
    declared = declared.upper()
    if is_strict and declared == "ANY":
        return ColumnType("other", affinity="bytes")
    if declared == f"CHAR({_HEX_DIGITS})":  # as SQLAlchemy declares a UUID
        return ColumnType("text", length=_HEX_DIGITS, affinity="text")
    if declared == "DECIMAL TEXT":  # an earlier write made it
        return ColumnType("decimal")
    found = next((kind for kind, words in _AFFINITIES.items() if re.search(words, declared)), None)
    if "JSON" in declared:
        kind = "json"
    elif found:
        kind = found
    elif _MEANS_NUMBERS.search(declared):
        kind = "number"
    else:
        kind = "other"
    return ColumnType(kind, affinity=found or "int")


def _under_affinity(value: Any, kind: str, affinity: str) -> Any:
    if type(value) not in (bool, int, float, str, bytes):
        raise MisfitError
    if affinity == "bytes" or type(value) is bytes:
        return value
    if affinity == "text":
        return fitted(value, ColumnType("text"))
    if type(value) is str and _LOOKS_NUMERIC.fullmatch(value):
        if kind != "other":
            value = coerced(value, ColumnType(affinity))
        if type(value) is str:
            raise MisfitError("it would become a number")
    if type(value) is str and kind in ("int", "float"):
        raise MisfitError
    if type(value) is Decimal or (type(value) is int and affinity == "float"):
        return fitted(value, ColumnType("float"))
    return fitted(value, ColumnType("int")) if type(value) is int else value


class SQLite(Dialect):
    placeholder = "?"
    name_type = "TEXT COLLATE NOCASE"
    # A table's own ON CONFLICT clause could drop rows in silence.
    insert_verb = "INSERT OR ABORT"
    update_verb = "UPDATE OR ABORT"
    temporary_schema = "temp"
    #: "TEXT" in a name keeps SQLite from making numbers of the values.
    types: ClassVar[dict[str, str]] = {
        "unknown": "BLOB",
        "bool": "BOOLEAN",
        "int": "INTEGER",
        "float": "REAL",
        "decimal": "DECIMAL TEXT",
        "text": "TEXT",
        "bytes": "BLOB",
        "date": "DATE",
        "timestamp": "TIMESTAMP",
        "aware timestamp": "TIMESTAMP",
        "time": "TIME",
        "aware time": "TIME",
        "uuid": "TEXT",
        "json": "JSON TEXT",
    }

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.driver.isolation_level = None
        self._path = self.execute("PRAGMA database_list")[0][2]
        if not self._path:
            raise ValueError("A database in memory would be gone after the write. Name a file.")
        self._spellings: Spellings | None = None
        # Renaming a table then leaves the views and keys that name it alone.
        self.execute("PRAGMA legacy_alter_table = ON")
        # SQLite's own text for a float has only 15 digits.
        self.driver.create_function("datafun_text", 1, lambda x: None if x is None else str(x))

    def folded(self, name: str) -> str:
        return re.sub("[A-Z]+", lambda found: found[0].lower(), name)

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def sole_run(self, table: TableName, refusal: str) -> AbstractContextManager[object]:
        name = TableName(table.schema, self.folded(table.name)).beside("run").name
        return exclusively(f"{os.path.realpath(self._path)}-{name}.lock", refusal, timeout=0.5)

    def resolved(self, table: TableName) -> TableName:
        if self.folded(table.schema or "main") != "main":
            raise ValueError(
                f"A SQLite file has no schema {table.schema!r}. For a table with a dot in its "
                f"name, give {'.'.join(['main', str(table.schema), table.name])!r}."
            )
        return TableName(None, table.name)

    def _described(self, table: TableName) -> list[Any]:
        return self.execute(
            f'SELECT name, type, dflt_value IS NOT NULL, "notnull" OR pk OR hidden '
            f"FROM pragma_table_xinfo({MARK})",
            [table.name],
        )

    def _is_strict(self, table: TableName) -> bool:
        if sqlite3.sqlite_version_info < (3, 37):
            return False
        query = f"SELECT 1 FROM pragma_table_list({MARK}) WHERE strict"
        return bool(self.execute(query, [table.name]))

    def _is_view(self, table: TableName) -> bool:
        query = f"SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = {MARK} COLLATE NOCASE"
        return bool(self.execute(query, [table.name]))

    def columns(self, table: TableName) -> list[Column] | None:
        is_strict = self._is_strict(table)
        columns = [
            Column(name, _type_of(declared, is_strict), declared, bool(has_default))
            for name, declared, has_default, _ in self._described(table)
        ]
        return columns or None

    def is_bare(self, table: TableName) -> bool:
        if any(
            has_default or is_special for _, _, has_default, is_special in self._described(table)
        ):
            return False
        word = re.escape(table.name.replace('"', '""'))
        for kind, name, owner, text in self.execute(
            "SELECT type, name, tbl_name, coalesce(sql, '') FROM sqlite_master"
        ):
            if self.folded(name) == self.folded(table.name):
                pattern = r"\b(CHECK|REFERENCES|COLLATE|VIRTUAL|VIEW)\b|\)\s*STRICT"
            elif self.folded(owner) == self.folded(table.name):
                return False
            elif kind == "table":
                pattern = rf"REFERENCES\W+{word}(?!\w)"
            else:
                pattern = rf"\W{word}(?!\w)"
            if re.search(pattern, text, re.IGNORECASE):
                return False
        return True

    def unique_keys(self, table: TableName) -> list[set[str]]:
        primary = self.execute(f"SELECT name FROM pragma_table_info({MARK}) WHERE pk", [table.name])
        keys = {"": {name for (name,) in primary}}
        for index, name in self.execute(
            f"SELECT l.name, i.name FROM pragma_index_list({MARK}) l, pragma_index_info(l.name) i "
            'WHERE l."unique" AND NOT l.partial',
            [table.name],
        ):
            keys.setdefault(index, set()).add(name)
        return list(keys.values())

    def add_column(self, table: TableName, column: Column) -> None:
        declared = self.sql_type(column)
        if self._is_strict(table):
            declared = _IN_STRICT.get(column.type.kind, "TEXT")
        self.execute(f"ALTER TABLE {self.quoted(table)} ADD {self.quoted(column.name)} {declared}")

    def retype(self, table: TableName, changed: list[Column], columns: list[Column]) -> None:
        """SQLite cannot change a column's type, so the values move to a new table or column."""
        self._spellings = None
        if all(column.is_ours for column in columns):
            self._rebuild(table, changed, columns)
            return
        target = self.quoted(table)
        spare = table.beside("column").name
        for column in changed:
            self.add_column(table, replace(column, name=spare))
            self.execute(
                f"UPDATE {target} SET {spare} = {self._converted(column)} "
                f"WHERE {self.quoted(column.name)} IS NOT NULL"
            )
            self.drop_column(table, column.name)
            self.execute(f"ALTER TABLE {target} RENAME {spare} TO {self.quoted(column.name)}")

    def _rebuild(self, table: TableName, changed: list[Column], columns: list[Column]) -> None:
        attached = self.execute(
            f"SELECT sql FROM sqlite_master WHERE tbl_name = {MARK} AND type != 'table'",
            [table.name],
        )
        new = table.beside("rebuilt")
        self.create(new, columns)
        values = ", ".join(
            self._converted(each) if each in changed else self.quoted(each.name) for each in columns
        )
        self.execute(f"INSERT INTO {self.quoted(new)} SELECT {values} FROM {self.quoted(table)}")
        self.swap(new, table)
        for (statement,) in attached:
            self.execute(statement)

    def _converted(self, column: Column) -> str:
        name = self.quoted(column.name)
        conversions = {"decimal": f"datafun_text({name})", "timestamp": f"{name} || ' 00:00:00'"}
        return conversions.get(column.type.kind, name)

    def bound(self, value: Any, column: ColumnType) -> Any:
        if type(value) is float and value != value:
            raise MisfitError("SQLite would store NULL for it")
        if type(value) is int:
            fitted(value, ColumnType("int"))
        if type(value) is UUID and column.length == _HEX_DIGITS:
            value = value.hex
        if type(value) in (Decimal, date, datetime, time, UUID):
            value = str(value)
        return _under_affinity(value, column.kind, column.affinity) if column.affinity else value

    def refusal(self, error: Exception) -> str | None:
        about_rows = sqlite3.IntegrityError, sqlite3.DataError, UnicodeEncodeError, OverflowError
        return str(error) if isinstance(error, about_rows) else None

    def insert(self, table: TableName, batch: Batch) -> int:
        cells = batch.cells
        width = len(batch.names)
        rows = max(_CELLS_AT_ONCE // width, 1)
        whole = len(batch) // rows * rows
        count = 0
        if whole:
            statement = self.for_driver(self.insert_statement(table, batch.names, rows))
            step = rows * width
            groups = (cells[begin : begin + step] for begin in range(0, whole * width, step))
            count = self.driver.executemany(statement, groups).rowcount
        statement = self.for_driver(self.insert_statement(table, batch.names, 1))
        count += self.driver.executemany(statement, batch.slice(whole, len(batch)).rows()).rowcount
        if count < len(batch) and self._is_view(table):
            return len(batch)  # what a view's trigger does with a row is never counted
        return int(count)

    def learn_keys(self, table: TableName, key: list[Column]) -> None:
        kinds = [spelled_kind(column) for column in key]
        is_known = self._spellings is not None and self._spellings.kinds == kinds
        if any(kinds) and not is_known:
            self._spellings = Spellings(self, table, key)

    def respelled(self, batch: Batch) -> Batch:
        return self._spellings.respelled(batch) if self._spellings else batch

    def key_match(self, column: Column) -> str:
        match = super().key_match(column)
        return f"{match} AND {match} COLLATE BINARY"
