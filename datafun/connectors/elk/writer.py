"""Rows to batches that are sent at once, and their refusals back in the order of the input."""

from concurrent.futures import Future
from dataclasses import asdict
from secrets import token_hex
from time import monotonic
from typing import Any

from datafun.concurrency.executors import Threads
from datafun.concurrency.read_ahead import Failed, Finished, Inputs, Pending, ReadAhead
from datafun.connectors.elk.bulk_write import BulkWrite, Destination
from datafun.connectors.elk.documents import Document, DocumentMaker, IdOption, Naming
from datafun.connectors.elk.index import Index
from datafun.connectors.sink import Receipt, SinkWriter
from datafun.engine.context import StepContext
from datafun.errors import DataError
from datafun.values.origins import Origin

_REQUESTS_AT_ONCE = 4
#: This bounds a batch of refused rows, which have no size.
_BATCH_DOCUMENTS = 5000
#: This bounds the wait of rows that come slowly.
_BATCH_SECONDS = 1.0
#: The first batch goes alone, and leaves most of a server idle, so it is kept short.
_FIRST_BATCH_DOCUMENTS = 500


def _run_after(bulk_write: BulkWrite, after: list["_SentBatch"]) -> BulkWrite:
    while after:  # emptied, so that no chain of batches stays in memory
        after.pop().future.result()
    bulk_write.run()
    return bulk_write


class _SentBatch(Pending):
    def __init__(self, documents: list[Document], ids: set[str], sent: "Future[BulkWrite]") -> None:
        super().__init__(Inputs(documents), sent)
        self.ids = ids

    def unpack(self, result: Any) -> list[Finished]:
        return [Failed(each) for each in self.inputs.values if each.error is not None]


class IndexWriter(SinkWriter):
    def __init__(
        self,
        context: StepContext,
        index: Index,
        id: IdOption,
        saved: dict[str, Any] | None,
        trusts_input: bool,
    ) -> None:
        self.rows = 0
        self._has_replaced = False
        self._naming = Naming(token=token_hex(10))
        if saved:
            self.rows = saved["rows"]
            self._has_replaced = saved["has_replaced"]
            self._naming = Naming(**saved["naming"])
        self._context = context
        self._index = index
        self._trusts_input = trusts_input
        self._destination = Destination(index, is_resumed=saved is not None)
        self._documents_of = DocumentMaker(index.name, id, self._naming)
        self._threads = Threads(_REQUESTS_AT_ONCE)
        self._under_way = ReadAhead(self._refuse, most=_REQUESTS_AT_ONCE)
        self._begin_batch()

    def _begin_batch(self) -> None:
        self._gathered: list[Document] = []
        self._gathered_bytes = 0
        self._gathering_since = monotonic()

    def write_located(self, rows: list[Any], origins: list[Origin | None]) -> int:
        total = 0
        for document in self._documents_of(rows, origins):
            size = document.size
            if self._gathered_bytes + size > self._destination.request_bytes:
                self._send()
            self._gathered.append(document)
            self._gathered_bytes += size
            total += size
            if document.error is not None and self._context.must_raise(document.error):
                self._flush()
        is_old = monotonic() - self._gathering_since > _BATCH_SECONDS
        is_first = not (self.rows or self._under_way)
        most = _FIRST_BATCH_DOCUMENTS if is_first else _BATCH_DOCUMENTS
        if is_old or len(self._gathered) >= most:
            self._send()
        return total

    def _send(self) -> None:
        if not self._gathered:
            return
        while self._under_way.is_full or self._under_way.is_ready:
            self._take_oldest()
        documents = self._gathered
        self._begin_batch()
        if not self.rows:
            # A server types a field by its first value, which must not be left to a race.
            self._take_all()
        # It waits for the batches that share an id with it, so that the later record wins.
        ids = {document.id for document in documents if document.error is None}
        after = [batch for batch in self._batches() if not ids.isdisjoint(batch.ids)]
        sent = self._threads.submit(_run_after, BulkWrite(self._destination, documents), after)
        self._under_way.put(_SentBatch(documents, ids, sent))

    def _batches(self) -> list[_SentBatch]:
        return [entry for entry in self._under_way.undelivered() if isinstance(entry, _SentBatch)]

    def _take_oldest(self) -> None:
        batch = self._batches()[0]
        for _ in self._under_way.deliver():
            pass
        bulk_write: BulkWrite = batch.future.result()
        refused = len(batch.wait())
        self.rows += len(batch.inputs.values) - refused - bulk_write.dropped
        self._has_replaced |= bulk_write.has_replaced
        if bulk_write.dropped:
            self._context.warn_once(
                f"An ingest pipeline of {self._index.name!r} drops some documents, which .rows "
                "does not count. Filter them out first to avoid this warning.",
                "dropped",
            )
        if bulk_write.has_kept_earlier and not self._trusts_input:
            raise DataError(
                f"{self._index.name!r} keeps what the interrupted run wrote for some rows, and "
                "they differ now. If the records come in another order each run, some would be "
                "missing and others doubled: start again with id=. If only their content differs, "
                'as by a time or an ingest pipeline, give resume="anyway".'
            )

    def _refuse(self, document: Document) -> None:
        assert document.error is not None
        self._context.refuse(document.error, document.element, document.origin)

    def _flush(self) -> None:
        self._send()
        self._take_all()

    def _take_all(self) -> None:
        while self._under_way:
            self._take_oldest()

    def save(self) -> dict[str, Any]:
        self._flush()
        return {
            "rows": self.rows,
            "has_replaced": self._has_replaced,
            "naming": asdict(self._naming),
            "uuids": self._index.uuids() if self.rows else None,
        }

    def finish(self) -> Receipt:
        self._flush()
        may_have_lost_hits = self._naming.has_several_id_spaces and self._has_replaced
        return Receipt(self.rows, staged=may_have_lost_hits)

    def close(self) -> None:
        self._destination.is_closed = True
        self._threads.shutdown()
        self._index.close()
