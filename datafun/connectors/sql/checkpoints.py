"""The checkpoint of a resumable write: rows of a table in the same database.

Under the target's name, row 0 is a pickled dict with a `format`. A `replace` keeps its records in
the rows after it, as packed chunks, until it has them all. A long value is cut into pieces.
"""

from collections.abc import Iterator
from typing import Any

from datafun.connectors.checkpointing import unpickled
from datafun.connectors.sql.dialect import MARK, Dialect, TableName
from datafun.errors import CheckpointError, ServiceError
from datafun.values.pickling import dumps_by_name

FORMAT = 1
TABLE = "datafun_checkpoints"
#: Well below what MariaDB takes in a statement.
_PIECE_BYTES = 1024**2


class Checkpoints:
    def __init__(self, dialect: Dialect, table: TableName) -> None:
        self._dialect, self._target = dialect, table.name
        self._name = TableName(table.schema, TABLE)
        self._table = dialect.quoted(self._name)
        #: How many chunks it holds.
        self.count = 0

    def load(self) -> dict[str, Any] | None:
        dialect = self._dialect
        dialect.begin()
        if dialect.columns(self._name) is None:
            self._create()
        data = self._read(0)
        saved = unpickled(data, FORMAT) if data else None
        self.count = saved["chunks"] if saved else 0
        self._delete(f"number > {self.count}")  # changing a table in MariaDB has committed them
        dialect.commit()
        return saved

    def _create(self) -> None:
        dialect = self._dialect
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

    def save(self, state: dict[str, Any]) -> None:
        self._delete("number = 0")
        self._write(0, dumps_by_name({**state, "format": FORMAT, "chunks": self.count}))

    def add(self, data: bytes) -> None:
        self.count += 1
        self._write(self.count, data)

    def __iter__(self) -> Iterator[bytes]:
        for number in range(1, self.count + 1):
            if not (data := self._read(number)):
                raise CheckpointError(f"Records that the checkpoint kept in {TABLE} are gone.")
            yield data

    def remove(self) -> None:
        self._delete("number >= 0")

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
