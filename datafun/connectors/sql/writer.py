"""When records go into the table: as they come, or after waiting in a spool."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from datafun.connectors.sink import Receipt, RunState, SinkWriter
from datafun.connectors.sql.checkpoints import Checkpoints
from datafun.connectors.sql.database import Database
from datafun.connectors.sql.dialect import Dialect
from datafun.connectors.sql.json_cells import EncodedJSON
from datafun.connectors.sql.loader import Loader
from datafun.connectors.sql.spool import Chunk, Spool
from datafun.connectors.sql.table import Options, Table
from datafun.engine.context import StepContext
from datafun.errors import warn
from datafun.values.origins import Origin
from datafun.values.sizes import live_size

_CHUNK_RECORDS, _CHUNK_BYTES = 5000, 8 * 1024**2
#: A prime, so that it keeps step with no likely pattern of large records.
_SAMPLE_STEP = 29


@dataclass
class Session:
    """What one call of `write_sql` has open."""

    database: Database
    dialect: Dialect
    options: Options
    spool: Spool
    #: The databases that steps of the chain query.
    sources: list[Database]
    checkpoints: Checkpoints | None = None
    writer: "TableWriter | None" = None

    def explained(self) -> AbstractContextManager[None]:
        return self.database.explained(self.dialect.connection)

    def settings(self) -> dict[str, Any]:
        schema = {name: asdict(kind) for name, kind in self.options.schema.items()}
        return {"mode": self.options.mode, "key": list(self.options.key), "schema": schema}


class TableWriter(SinkWriter):
    def __init__(self, session: Session, context: StepContext, saved: Any) -> None:
        self._session, self._context = session, context
        self._dialect, self._options = session.dialect, session.options
        self._saved: dict[str, Any] = saved or {"rows": 0, "columns": []}
        #: Counts those that wait too, until they are refused.
        self.rows = self._saved["rows"]
        self._chunk, self._chunk_bytes = Chunk(), 0
        self._table: Table | None = None
        self._loader: Loader | None = None
        self._is_waiting: bool | None = None
        self._in_transaction = self._is_complete = self._has_skipped = False
        self._replaces = self._options.mode == "replace"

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

    def _must_wait(self) -> bool:
        """Whether an open transaction would be in the way until the input, or a stretch, ends.

        It would lock out the readers of a table that is replaced, and this process's other
        connections, which the input may need. In MariaDB, a late field would commit it.
        """
        session = self._session
        is_read = any(map(session.database.is_same, session.sources))
        is_shared = is_read or session.database.connections > 1
        return self._replaces or is_shared or not self._dialect.has_transactional_ddl

    @property
    def _waiting(self) -> Spool | Checkpoints:
        checkpoints = self._session.checkpoints
        return checkpoints if checkpoints and self._replaces else self._session.spool

    def _hand_on(self) -> None:
        chunk, self._chunk, self._chunk_bytes = self._chunk, Chunk(), 0
        if not chunk.records:
            return
        if self._is_waiting is None:
            self._is_waiting = self._must_wait()
        if self._is_waiting:
            self._session.spool.add(chunk.packed(self._refuse))
        else:
            self._opened()[1].load(chunk)

    def _begin(self) -> None:
        if not self._in_transaction:
            self._dialect.begin()
            self._in_transaction = True

    def _commit(self) -> None:
        self._dialect.commit()
        self._in_transaction = False

    def _opened(self) -> tuple[Table, Loader]:
        self._begin()
        if self._table is None or self._loader is None:
            known, saved = self._context.known_fields, self._saved
            encoded_json = EncodedJSON(self._session.sources, known)
            self._table = Table(self._dialect, self._options, known, encoded_json, saved["columns"])
            if saved["rows"] and not self._replaces:
                self._table.check_still_there()
            self._loader = Loader(
                self._dialect, self._table, self._options, self._refuse, self._skip
            )
        return self._table, self._loader

    def _flush(self) -> None:
        self._hand_on()
        if self._loader:
            self._loader.wait()

    def _chunks(self) -> Iterator[Chunk]:
        return map(Chunk.unpacked, self._waiting)

    def _load_waiting(self, is_last: bool) -> Table:
        table, loader = self._opened()
        if is_last and not self._waiting.count:
            table.add_declared_columns()
        if not self._dialect.has_transactional_ddl:
            loader.learn(self._chunks())
            self._note_changes(table)
            table.update()
            table.columns.is_frozen = True
            self._dialect.begin()
        elif not self._waiting.count:
            table.update()
        if self._replaces:
            table.clear()
        for chunk in self._chunks():
            loader.load(chunk)
            if self._waiting is self._session.checkpoints:
                loader.wait()  # the next chunk comes through the same connection
        loader.wait()
        table.columns.is_frozen = False
        self._session.spool.clear()
        return table

    def _note_changes(self, table: Table) -> None:
        """The changes will commit before the rows do. A resumed run must know them for its own."""
        checkpoints = self._session.checkpoints
        if checkpoints and not self._replaces and table.outdated():
            checkpoints.save({**self._saved, "columns": table.save()})

    def _store_waiting(self) -> None:
        """A resumable `replace` keeps its records with the checkpoint, until it has them all."""
        checkpoints, spool = self._session.checkpoints, self._session.spool
        if checkpoints and self._replaces:
            self._begin()
            for data in spool:
                checkpoints.add(data)
            spool.clear()

    def can_commit(self) -> bool:
        return True

    def settle(self) -> None:
        with self._session.explained():
            self._flush()
            self._store_waiting()
            if self._session.spool.count:
                self._load_waiting(is_last=False)

    def commit(self, run_state: RunState) -> None:
        assert self._session.checkpoints
        self._saved = {
            "settings": self._session.settings(),
            "run": run_state.run,
            "dead_letters": run_state.dead_letters,
            "skipped": run_state.skipped,
            "rows": self.rows,
            "columns": self._table.save() if self._table else self._saved["columns"],
            "is_complete": self._is_complete,
        }
        with self._session.explained():
            self._begin()
            self._session.checkpoints.save(self._saved)
            self._commit()

    def _complete(self) -> None:
        self._flush()
        self._store_waiting()
        self._load_waiting(is_last=True).finish()
        self._is_complete = True

    def finish(self) -> Receipt:
        with self._session.explained():
            if self._options.resume:
                self._complete()
            else:
                self._flush()
        return Receipt(self.rows)

    def publish(self) -> int:
        """For a plain write, once the pass has closed its queries. Gives the number of rows."""
        with self._session.explained():
            self._complete()
            self._commit()
        self._table = None
        return int(self.rows)

    def discard(self) -> None:
        self.close()
        with suppress(Exception):  # a lost connection has rolled back
            self._dialect.rollback()
            if self._table:
                self._table.undo()

    def close(self) -> None:
        """The session holds all that is open."""
        if self._loader:
            self._loader.abandon()
