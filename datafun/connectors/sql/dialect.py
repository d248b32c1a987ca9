"""What a write needs of a database, in standard SQL. Each database's file has what differs."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from datafun.connectors.sql.column_types import ColumnType
from datafun.values.hashes import digest

if TYPE_CHECKING:
    from datafun.connectors.sql.batches import Batch

#: Stands for a parameter in a statement. No name can hold it, as one can hold "?" or "%s".
MARK = "\0"
#: The comment on a column that has had only `None`, and so may still take any type.
NO_TYPE_YET = "datafun: no value has given this column a type yet"


class TableName(NamedTuple):
    schema: str | None
    name: str

    @property
    def dotted(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def beside(self, purpose: str) -> "TableName":
        """The name of something of ours that belongs to this table."""
        return TableName(self.schema, f"datafun_{purpose}_{digest([purpose, *self])[:16]}")


@dataclass
class Column:
    name: str
    type: ColumnType
    #: The type as the database has it now; `None` until the column has been made.
    declared: str | None = None
    has_default: bool = False
    #: This write makes it.
    is_ours: bool = False
    #: Its type follows its values.
    is_inferred: bool = False
    is_empty: bool = False
    #: The type of the values that went into it as text, as the database lacks that type.
    spelled_type: builtins.type | None = None


class Dialect(ABC):
    """One connection. A transaction begins with `begin`, and closing the connection undoes it."""

    #: If false, making or changing a table commits the transaction.
    has_transactional_ddl: ClassVar[bool] = True
    #: Whether it has upserts, checkpoints and `swap`.
    is_complete: ClassVar[bool] = True
    gives_json_as_text: ClassVar[bool] = True
    types: ClassVar[dict[str, str]] = {}
    #: The type of a key that holds tables' names.
    name_type: ClassVar[str] = "TEXT"
    placeholder: ClassVar[str] = "%s"
    quote_mark: ClassVar[str] = '"'
    insert_verb: ClassVar[str] = "INSERT"
    #: What lets an INSERT fill a column that the database would number itself.
    overriding: ClassVar[str] = ""
    update_verb: ClassVar[str] = "UPDATE"
    temporary_schema: ClassVar[str | None] = None

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.driver = connection.connection.driver_connection

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with closing(self.driver.cursor()) as cursor:
            if parameters:
                cursor.execute(self.for_driver(statement), parameters)
            else:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def change(self, statement: str) -> int:
        """Run a statement, and give the number of rows that it matched."""
        with closing(self.driver.cursor()) as cursor:
            cursor.execute(statement)
            return int(cursor.rowcount)

    def for_driver(self, statement: str) -> str:
        if self.placeholder == "%s":
            statement = statement.replace("%", "%%")
        return statement.replace(MARK, self.placeholder)

    def quoted(self, name: str | TableName) -> str:
        if isinstance(name, TableName):
            return ".".join(self.quoted(part) for part in name if part is not None)
        mark = self.quote_mark
        return mark + name.replace(mark, mark * 2) + mark

    def listed(self, names: Sequence[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quoted(name) for name in names)

    def folded(self, name: str) -> str:
        """A form of the name that is the same for all names that mean one column."""
        return name

    def why_not_a_name(self, name: Any) -> str | None:
        if not isinstance(name, str) or not name:
            return "a name must be text, and not empty"
        if "\0" in name or any("\ud800" <= each <= "\udfff" for each in name):
            return "it holds a character that no name can"
        return None

    # Transactions and locks

    def begin(self) -> None:
        self.execute("BEGIN")

    def commit(self) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        self.driver.rollback()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.execute("SAVEPOINT datafun")
        try:
            yield
        except Exception as error:
            if self.refusal(error):
                self.execute("ROLLBACK TO SAVEPOINT datafun")
                self.execute("RELEASE SAVEPOINT datafun")
            raise
        self.execute("RELEASE SAVEPOINT datafun")

    def sole_run(self, table: TableName, refusal: str) -> AbstractContextManager[object]:
        """Raises `RunError` if another resumable write has the table. A kill releases it."""
        return nullcontext()

    def lock_definition(self, table: TableName) -> None:  # noqa: B027
        """Wait for any other write that makes or replaces the table."""

    # The catalogue

    @abstractmethod
    def resolved(self, table: TableName) -> TableName:
        """The table's name, with the schema that the database would choose."""

    @abstractmethod
    def columns(self, table: TableName) -> list[Column] | None:
        """The table's columns, or `None` if there is no such table."""

    def is_bare(self, table: TableName) -> bool:
        """Whether it is only columns: no index, constraint, default, trigger, view or grant."""
        return False

    def cascades(self, table: TableName) -> list[str]:
        """The other tables whose rows would change if this one's were deleted."""
        return []

    def heirs(self, table: TableName) -> list[str]:
        """The other tables whose rows count as this one's too. Its partitions are not others."""
        return []

    def unique_keys(self, table: TableName) -> list[set[str]]:
        return []

    # Making and changing tables

    def sql_type(self, column: Column) -> str | None:
        """The type to declare for a column, or `None` if the database has no such type."""
        kind = column.type
        return self.types.get(f"aware {kind.kind}" if kind.is_aware else kind.kind)

    def definition(self, column: Column) -> str:
        return f"{self.quoted(column.name)} {self.sql_type(column)}"

    def create(self, table: TableName, columns: list[Column]) -> None:
        definitions = ", ".join(map(self.definition, columns))
        self.execute(f"CREATE TABLE {self.quoted(table)} ({definitions})")

    def add_column(self, table: TableName, column: Column) -> None:
        self.execute(f"ALTER TABLE {self.quoted(table)} ADD {self.definition(column)}")

    def drop_column(self, table: TableName, name: str) -> None:
        self.execute(f"ALTER TABLE {self.quoted(table)} DROP COLUMN {self.quoted(name)}")

    def retype(self, table: TableName, changed: list[Column], columns: list[Column]) -> None:
        """Give the `changed` ones among the table's `columns` their new types."""
        raise NotImplementedError

    def add_key(self, table: TableName, key: list[Column]) -> None:
        names = self.listed([column.name for column in key])
        index = self.quoted(self.key_name(table, key))
        self.execute(f"CREATE UNIQUE INDEX {index} ON {self.quoted(table)} ({names})")

    def drop_key(self, table: TableName, key: list[Column]) -> None:
        """Undo `add_key`, in a database whose rollback does not."""
        raise NotImplementedError

    def key_name(self, table: TableName, key: list[Column]) -> str:
        return f"datafun_key_{digest([*table, *(column.name for column in key)])[:16]}"

    def drop(self, table: TableName) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.quoted(table)}")

    def swap(self, new: TableName, table: TableName) -> None:
        """Put `new` in the table's place, in one step as readers see it."""
        self.drop(table)
        self.execute(f"ALTER TABLE {self.quoted(new)} RENAME TO {self.quoted(table.name)}")

    # Rows

    def bound(self, value: Any, column: ColumnType) -> Any:
        """The value as the driver takes it. Raises `MisfitError` if it would be changed."""
        return value

    @abstractmethod
    def refusal(self, error: Exception) -> str | None:
        """What the database says, if the error is about a row and not about the whole write."""

    @abstractmethod
    def insert(self, table: TableName, batch: "Batch") -> int:
        """Insert the rows, and give the number that went in, as a trigger may skip some."""

    def clear(self, table: TableName) -> None:
        """Delete every row. TRUNCATE would commit in MariaDB, and lock out PostgreSQL's readers."""
        self.execute(f"DELETE FROM {self.quoted(table)}")

    def send(self, table: TableName, batch: "Batch") -> bool:
        """Begin an `insert` without waiting for it, if that can be done. `taken` comes next."""
        return False

    def taken(self) -> int | None:
        """How many of the rows that were sent went in. `None` if an error kept all out."""
        raise NotImplementedError

    def insert_statement(self, table: TableName, names: list[str], rows: int) -> str:
        values = ", ".join([f"({', '.join(MARK * len(names))})"] * rows)
        return (
            f"{self.insert_verb} INTO {self.quoted(table)} ({self.listed(names)}) VALUES {values}"
        )

    def learn_keys(self, table: TableName, key: list[Column]) -> None:  # noqa: B027
        """Read what `respelled` needs to know of the table. It is called outside any savepoint."""

    def respelled(self, batch: "Batch") -> "Batch":
        """The batch with each key as the table spells it, where one value has many spellings."""
        return batch

    def upsert(self, table: TableName, batch: "Batch", key: list[Column]) -> int:
        """Upsert rows whose keys are distinct, and give the number that went in.

        It updates and then inserts, where `ON CONFLICT` would ask every row for the required
        columns, and MariaDB's like of it would take a clash in any unique column for a match.
        """
        target = self.quoted(table)
        names = batch.names
        with self.scratch_table(table, names) as scratch:
            self.insert(scratch, batch)
            source = self.quoted(scratch)
            match = " AND ".join(map(self.key_match, key))
            is_there = f"EXISTS (SELECT 1 FROM {target} AS t WHERE {match})"
            key_names = {column.name for column in key}
            if others := [self.quoted(name) for name in names if name not in key_names]:
                count = self.change(self.update_statement(target, source, others, match))
            else:
                [(count,)] = self.execute(f"SELECT count(*) FROM {source} AS s WHERE {is_there}")
            new = f"FROM {source} AS s WHERE NOT {is_there}"
            # MariaDB asks for the required columns even if there is no row to insert.
            if self.execute(f"SELECT 1 {new} LIMIT 1"):
                count += self.insert_selected(table, names, new)
        return min(count, len(batch))

    def insert_selected(self, table: TableName, names: list[str], from_clause: str) -> int:
        """Insert the rows of a FROM clause that calls its table `s`, and give their number."""
        return self.change(
            f"{self.insert_verb} INTO {self.quoted(table)} ({self.listed(names)}) "
            f"{self.overriding} SELECT {self.listed(names, 's.')} {from_clause}"
        )

    @contextmanager
    def scratch_table(self, table: TableName, names: list[str]) -> Iterator[TableName]:
        """A temporary table with those columns. Rolling back to a savepoint removes it too."""
        scratch = TableName(self.temporary_schema, "datafun_upsert")
        self.execute(
            f"CREATE TEMPORARY TABLE {scratch.name} AS "
            f"SELECT {self.listed(names)} FROM {self.quoted(table)} LIMIT 0"
        )
        yield scratch
        self.drop(scratch)

    def key_match(self, column: Column) -> str:
        return f"t.{self.quoted(column.name)} = s.{self.quoted(column.name)}"

    def update_statement(self, target: str, source: str, names: list[str], match: str) -> str:
        changes = ", ".join(f"{name} = s.{name}" for name in names)
        return f"{self.update_verb} {target} AS t SET {changes} FROM {source} AS s WHERE {match}"
