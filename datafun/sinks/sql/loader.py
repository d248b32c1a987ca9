"""Records into the table, in a transaction. A row that is refused costs no other."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from datafun.errors import DataError
from datafun.sinks.sql.batches import Batch, Encoded, encode
from datafun.sinks.sql.dialect import Dialect
from datafun.sinks.sql.spool import Chunk
from datafun.sinks.sql.table import Options, Table
from datafun.util.origins import Origin
from datafun.util.reprs import clip

Refuse = Callable[[Exception, Any, Origin | None], None]


class Loader:
    def __init__(self, dialect: Dialect, table: Table, options: Options, refuse: Refuse) -> None:
        self._dialect, self._table, self._options = dialect, table, options
        self._refuse = refuse
        #: What the server is working on.
        self._sent: tuple[Chunk, Encoded] | None = None

    def _encode(self, chunk: Chunk) -> Encoded:
        encoded = encode(chunk.records, self._table.columns, self._options.key)
        self._table.add_given_columns()
        return encoded

    def learn(self, chunks: Iterable[Chunk]) -> None:
        """Settle the columns, so that the table can be changed before the first row goes in."""
        for chunk in chunks:
            self._encode(chunk)

    def load(self, chunk: Chunk) -> None:
        """Call `wait` before any other use of the connection."""
        encoded = self._encode(chunk)
        self.wait()
        if not self._table.columns.is_frozen:
            self._table.update()
        may_send = encoded.places and not encoded.refused and not self._options.key
        if may_send and self._dialect.send(self._table.name, encoded.batch):
            self._sent = chunk, encoded
        else:
            self._load_now(chunk, encoded)

    def wait(self) -> None:
        sent, self._sent = self._sent, None
        if sent and not self._dialect.has_taken():
            self._load_now(*sent)

    def abandon(self) -> None:
        """After an error elsewhere: free the connection for its rollback."""
        if self._sent:
            self._sent = None
            with suppress(Exception):
                self._dialect.has_taken()

    def _load_now(self, chunk: Chunk, encoded: Encoded) -> None:
        early = sorted(encoded.refused.items(), reverse=True)

        def refuse_before(end: int) -> None:
            while early and early[-1][0] < end:
                place, error = early.pop()
                self._refuse(error, chunk.records[place], chunk.origins[place])

        for row, said in self._refused_rows(encoded.batch, 0):
            place = encoded.places[row]
            refuse_before(place)
            reason = clip(" ".join(said.split()), 500)
            error = DataError(f"The {self._options.shown} refuses the row: {reason}")
            self._refuse(error, chunk.records[place], chunk.origins[place])
        refuse_before(len(chunk.records))

    def _refused_rows(self, batch: Batch, first: int) -> Iterator[tuple[int, str]]:
        """Writes the others. A batch that fails is halved, as few errors say which row it was."""
        size = len(batch)
        if not size or (said := self._try(batch)) is None:
            return
        if size == 1:
            yield first, said
            return
        half = size // 2
        yield from self._refused_rows(batch.slice(0, half), first)
        yield from self._refused_rows(batch.slice(half, size), first + half)

    def _try(self, batch: Batch) -> str | None:
        try:
            with self._dialect.savepoint():
                self._write(batch)
        except Exception as error:
            if said := self._dialect.refusal(error):
                return said
            raise
        return None

    def _write(self, batch: Batch) -> None:
        name = self._table.name
        if key := self._table.key:
            latest = batch.latest([column.name for column in key])
            for alike in latest.without_gaps(keeps_order=False):
                self._dialect.upsert(name, alike, key)
        else:
            for alike in batch.without_gaps(keeps_order=True):
                self._dialect.insert(name, alike)
