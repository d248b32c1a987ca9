"""When records go into the table: as they come, or after waiting in a spool."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from datafun.connectors.sink import Receipt, SinkWriter
from datafun.connectors.sql.checkpoints import CheckpointRows
from datafun.connectors.sql.columns import EncodedJSON
from datafun.connectors.sql.database import Database
from datafun.connectors.sql.dialect import Dialect
from datafun.connectors.sql.loader import Loader
from datafun.connectors.sql.spool import Chunk, ChunkSpool
from datafun.connectors.sql.table import Options, TargetTable
from datafun.engine.context import StepContext
from datafun.errors import warn
from datafun.values.origins import Origin
from datafun.values.sizes import live_size

_CHUNK_RECORDS = 5000
_CHUNK_BYTES = 8 * 1024**2
#: A prime, so that the sample keeps step with no likely pattern of large records.
_SAMPLE_STEP = 29


@dataclass
class Session:
    """What one call of `write_sql` has open."""

    database: Database
    dialect: Dialect
    options: Options
    spool: ChunkSpool
    #: The databases that steps of the chain query.
    sources: list[Database]
    writer: "SQLWriter | None" = None
    in_transaction: bool = False

    def explained(self) -> AbstractContextManager[None]:
        return self.database.explained(self.dialect.connection)

    def begin(self) -> None:
        if not self.in_transaction:
            self.dialect.begin()
            self.in_transaction = True

    def commit(self) -> None:
        self.dialect.commit()
        self.in_transaction = False

    def rollback(self) -> None:
        self.dialect.rollback()
        self.in_transaction = False


class SQLWriter(SinkWriter):
    """It has `checkpoints` if the write is resumable, and then leaves commits to its sink."""

    def __init__(
        self, session: Session, context: StepContext, checkpoints: CheckpointRows | None = None
    ) -> None:
        #: Counts those that wait too, until they are refused.
        self.rows = 0
        self._session = session
        self._dialect = session.dialect
        self._options = session.options
        self._replaces = session.options.mode == "replace"
        self._context = context
        self._checkpoints = checkpoints
        # What earlier runs of the same write did.
        self._earlier_columns: list[dict[str, Any]] = []
        self._has_earlier_rows = False
        self._chunk = Chunk()
        self._chunk_bytes = 0
        self._table: TargetTable | None = None
        self._loader: Loader | None = None
        #: Whether chunks wait in the spool. It is decided when the first is full.
        self._spools: bool | None = None
        self._has_skipped = False

    def write_located(self, rows: list[Any], origins: list[Origin | None]) -> int:
        self._chunk.records += rows
        self._chunk.origins += origins
        self.rows += len(rows)
        sample = rows[::_SAMPLE_STEP]
        size = int(live_size(sample) * len(rows) / len(sample))
        self._chunk_bytes += size
        if len(self._chunk.records) >= _CHUNK_RECORDS or self._chunk_bytes >= _CHUNK_BYTES:
            with self._session.explained():
                self._hand_on()
        return size

    def _refuse(self, error: Exception, record: Any, origin: Origin | None) -> None:
        self.rows -= 1
        self._context.refuse(error, record, origin)

    def _skip(self, count: int) -> None:
        self.rows -= count
        if not self._has_skipped:
            self._has_skipped = True
            warn(
                f"A trigger, rule or policy of {self._options.shown} has skipped rows, or sent "
                "them elsewhere. They are not counted in .rows."
            )

    def _must_spool(self) -> bool:
        """Whether a transaction would be in the way, if it stayed open until the next commit.

        It would lock out the readers of a table that is replaced, and this process's other
        connections, which the input may need. In MariaDB, a late field would commit it.
        """
        session = self._session
        is_read = any(map(session.database.is_same, session.sources))
        is_shared = is_read or session.database.connections > 1
        return self._replaces or is_shared or not self._dialect.has_transactional_ddl

    @property
    def _waiting(self) -> ChunkSpool | CheckpointRows:
        """A resumable `replace` keeps its records with the checkpoint, until it has them all."""
        if self._checkpoints and self._replaces:
            return self._checkpoints
        return self._session.spool

    def _hand_on(self) -> None:
        chunk = self._chunk
        if not chunk.records:
            return
        self._chunk = Chunk()
        self._chunk_bytes = 0
        if self._spools is None:
            self._spools = self._must_spool()
        if self._spools:
            self._session.spool.add(chunk.packed(self._refuse))
        else:
            _, loader = self._opened()
            loader.load(chunk)

    def _opened(self) -> tuple[TargetTable, Loader]:
        self._session.begin()
        if self._table is None or self._loader is None:
            known_fields = self._context.known_fields
            encoded_json = EncodedJSON(self._session.sources, known_fields)
            self._table = TargetTable(
                self._dialect, self._options, known_fields, encoded_json, self._earlier_columns
            )
            if self._has_earlier_rows and not self._replaces:
                self._table.check_still_there()
            self._loader = Loader(
                self._dialect, self._table, self._options, self._refuse, self._skip
            )
        return self._table, self._loader

    def _flush(self) -> None:
        """Leave each record so far in the table, or else among those that are `_waiting`."""
        self._hand_on()
        if self._loader:
            self._loader.wait()
        spool = self._session.spool
        if self._waiting is not spool:
            self._session.begin()
            for packed in spool:
                self._waiting.add(packed)
            spool.clear()

    def _chunks(self) -> Iterator[Chunk]:
        return map(Chunk.unpacked, self._waiting)

    def _load_waiting(self, is_last: bool) -> TargetTable:
        table, loader = self._opened()
        if is_last and not self._waiting.count:
            table.add_declared_columns()
        if not self._dialect.has_transactional_ddl:
            loader.learn(self._chunks())
            self._change_table_first(table)
        elif not self._waiting.count:
            table.update()
        if self._replaces:
            table.clear()
        for chunk in self._chunks():
            loader.load(chunk)
            if self._waiting is self._checkpoints:
                loader.wait()  # the next chunk comes through the same connection
        loader.wait()
        table.columns.is_frozen = False
        self._session.spool.clear()
        return table

    def _change_table_first(self, table: TargetTable) -> None:
        """The changes commit before the rows do, so a resumed run must know them for its own."""
        if self._checkpoints and not self._replaces and table.outdated():
            self._checkpoints.store_later_columns(table.save())
        table.update()
        table.columns.is_frozen = True
        self._dialect.begin()

    def save(self) -> dict[str, Any]:
        assert self._checkpoints
        with self._session.explained():
            self._flush()
            if self._session.spool.count:
                self._load_waiting(is_last=False)
        return {
            "rows": self.rows,
            "columns": self._table.save() if self._table else self._earlier_columns,
            "chunks": self._checkpoints.count,
        }

    def restore(self, saved: dict[str, Any] | None) -> None:
        """Go on from what `save` gave, or else clear away what an abandoned write kept."""
        assert self._checkpoints
        with self._session.explained():
            self._session.begin()
            self._checkpoints.keep_chunks(saved["chunks"] if saved else 0)
            if saved:
                self.rows = saved["rows"]
                self._has_earlier_rows = self.rows > 0
                self._earlier_columns = self._checkpoints.later_columns() or saved["columns"]
            self._session.commit()

    def _complete(self) -> None:
        self._load_waiting(is_last=True).finish()

    def finish(self) -> Receipt:
        with self._session.explained():
            self._flush()
            if self._checkpoints:
                self._complete()
        return Receipt(self.rows)

    def publish(self) -> None:
        """Complete a plain write, once the pass has closed its queries."""
        with self._session.explained():
            self._complete()
            self._session.commit()
        self._table = None

    def discard(self) -> None:
        """Undo a plain write."""
        self.close()
        with suppress(Exception):  # a lost connection has rolled back
            self._session.rollback()
            if self._table:
                self._table.undo()

    def close(self) -> None:
        """Only stop a load that is under way, as the session holds all that is open."""
        if self._loader:
            self._loader.abandon()
