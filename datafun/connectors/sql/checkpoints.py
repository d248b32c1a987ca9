"""Where a resumable write keeps its checkpoint: in rows of a table in the same database.

Each value has the target's name and a number, and a long one is cut into pieces.
"""

import pickle
from collections.abc import Iterator
from typing import Any

from datafun.connectors.sql.dialect import MARK, Dialect, TableName
from datafun.errors import CheckpointError, ServiceError
from datafun.values.pickling import dumps_by_name

TABLE = "datafun_checkpoints"
#: The numbers of the values. Those from 1 on are the chunks of records that a `replace` keeps.
_ENVELOPE = 0
_LATER_COLUMNS = -1
#: Well below what MariaDB takes in a statement.
_PIECE_BYTES = 1024**2


class CheckpointRows:
    """One target's rows of that table. Its methods are called inside a transaction."""

    def __init__(self, dialect: Dialect, table: TableName) -> None:
        self._dialect = dialect
        self._target = table.name
        self._name = TableName(table.schema, TABLE)
        self._table = dialect.quoted(self._name)
        #: How many chunks it holds.
        self.count = 0

    def create_table(self) -> None:
        dialect = self._dialect
        if dialect.columns(self._name) is not None:
            return
        dialect.lock_definition(self._name)
        statement = (
            f"CREATE TABLE IF NOT EXISTS {self._table} (target {dialect.name_type}, "
            f"number INTEGER, piece INTEGER, data {dialect.types['bytes']}, "
            "PRIMARY KEY (target, number, piece))"
        )
        try:
            dialect.execute(statement)
        except dialect.connection.dialect.loaded_dbapi.Error as error:
            said = str(error).partition("\n")[0]
            raise ServiceError(
                f"resume=True needs the table {TABLE}, which cannot be made: {said}. Write without "
                f"resume, or have an administrator run {statement}, and grant you SELECT, INSERT "
                "and DELETE on it."
            ) from None

    def envelope(self) -> bytes | None:
        return self._read(_ENVELOPE) or None

    def store_envelope(self, data: bytes) -> None:
        self._delete(f"number IN ({_ENVELOPE}, {_LATER_COLUMNS})")
        self._write(_ENVELOPE, data)

    def later_columns(self) -> list[dict[str, Any]] | None:
        """The columns as they became after the envelope, where changing a table commits."""
        data = self._read(_LATER_COLUMNS)
        return pickle.loads(data) if data else None

    def store_later_columns(self, columns: list[dict[str, Any]]) -> None:
        self._delete(f"number = {_LATER_COLUMNS}")
        self._write(_LATER_COLUMNS, dumps_by_name(columns))

    def keep_chunks(self, count: int) -> None:
        """Remove any others, which changing a table may have committed after the envelope."""
        self.count = count
        self._delete(f"number > {count}")

    def add(self, chunk: bytes) -> None:
        self.count += 1
        self._write(self.count, chunk)

    def __iter__(self) -> Iterator[bytes]:
        for number in range(1, self.count + 1):
            chunk = self._read(number)
            if not chunk:
                raise CheckpointError(f"Records that the checkpoint kept in {TABLE} are gone.")
            yield chunk

    def remove(self) -> None:
        self._delete(f"number >= {_LATER_COLUMNS}")

    def _read(self, number: int) -> bytes:
        pieces = self._dialect.execute(
            f"SELECT data FROM {self._table} WHERE target = {MARK} AND number = {number} "
            "ORDER BY piece",
            [self._target],
        )
        return b"".join(piece for (piece,) in pieces)

    def _write(self, number: int, data: bytes) -> None:
        for piece, begin in enumerate(range(0, len(data), _PIECE_BYTES)):
            self._dialect.execute(
                f"INSERT INTO {self._table} VALUES ({MARK}, {number}, {piece}, {MARK})",
                [self._target, data[begin : begin + _PIECE_BYTES]],
            )

    def _delete(self, condition: str) -> None:
        self._dialect.execute(
            f"DELETE FROM {self._table} WHERE target = {MARK} AND {condition}", [self._target]
        )
