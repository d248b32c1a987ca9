"""Records into the table, in a transaction. A row that is refused costs no other."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from datafun.connectors.sql.batches import Batch, Encoded, encode
from datafun.connectors.sql.dialect import Dialect
from datafun.connectors.sql.spool import Chunk, Refuse
from datafun.connectors.sql.table import Options, TargetTable
from datafun.errors import DataError
from datafun.values.reprs import clip


class Loader:
    def __init__(
        self,
        dialect: Dialect,
        table: TargetTable,
        options: Options,
        refuse: Refuse,
        skip: Callable[[int], None],
    ) -> None:
        """`skip` is told how many rows the table has passed over without an error."""
        self._dialect = dialect
        self._table = table
        self._options = options
        self._refuse = refuse
        self._skip = skip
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
        """Begin to write a chunk. Call `wait` before any other use of the connection."""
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
        if self._sent is None:
            return
        chunk, encoded = self._sent
        self._sent = None
        taken = self._dialect.taken()
        if taken is None:
            self._load_now(chunk, encoded)
        elif taken < len(encoded.batch):
            self._skip(len(encoded.batch) - taken)

    def abandon(self) -> None:
        """Free the connection for a rollback, after an error elsewhere."""
        if self._sent:
            self._sent = None
            with suppress(Exception):
                self._dialect.taken()

    def _load_now(self, chunk: Chunk, encoded: Encoded) -> None:
        """Refusals are reported in the order of the input, whether ours or the database's."""
        ours = deque(sorted(encoded.refused))

        def refuse_before(end: int) -> None:
            while ours and ours[0] < end:
                place = ours.popleft()
                self._refuse(encoded.refused[place], chunk.records[place], chunk.origins[place])

        if self._options.key and encoded.places:
            self._dialect.learn_keys(self._table.name, self._table.key)
        for row, said in self._refused_rows(encoded.batch, 0):
            place = encoded.places[row]
            refuse_before(place)
            reason = clip(" ".join(said.split()), 500)
            error = DataError(f"The {self._options.shown} refuses the row: {reason}")
            self._refuse(error, chunk.records[place], chunk.origins[place])
        refuse_before(len(chunk.records))

    def _refused_rows(self, batch: Batch, first: int) -> Iterator[tuple[int, str]]:
        """Write a batch, and give the number of each row that is refused, with the reason.

        A batch that fails is halved, as few errors say which row it was.
        """
        size = len(batch)
        if not size:
            return
        said = self._try(batch)
        if said is None:
            return
        if size == 1:
            yield first, said
            return
        half = size // 2
        yield from self._refused_rows(batch.slice(0, half), first)
        yield from self._refused_rows(batch.slice(half, size), first + half)

    def _try(self, batch: Batch) -> str | None:
        """Write all the rows, or else none, and then give the database's reason."""
        try:
            with self._dialect.savepoint():
                skipped = self._write(batch)
        except Exception as error:
            if said := self._dialect.refusal(error):
                return said
            raise
        if skipped:
            self._skip(skipped)
        return None

    def _write(self, batch: Batch) -> int:
        """Gives the number of rows that the table skipped."""
        dialect = self._dialect
        name = self._table.name
        if key := self._table.key:
            batch = dialect.respelled(batch).latest([column.name for column in key])
            parts = batch.without_gaps(keeps_order=False)
            taken = sum(dialect.upsert(name, alike, key) for alike in parts)
        else:
            parts = batch.without_gaps(keeps_order=True)
            taken = sum(dialect.insert(name, alike) for alike in parts)
        return max(len(batch) - taken, 0)
