"""Getting one batch of documents into an index, each once, whatever befalls the requests."""

import json
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from datafun.concurrency.retry import TransientError
from datafun.connectors.elk.client import BusyError
from datafun.connectors.elk.documents import Document
from datafun.connectors.elk.index import CREATED, Index, Item, TooLargeError, comparable
from datafun.errors import DataError, ServiceError
from datafun.storage.http_errors import persist

_REQUEST_BYTES = 1024**2


@dataclass
class Destination:
    """An index, and what the bulk writes of one run have learned of it."""

    index: Index
    #: An earlier run may have written any of the documents.
    is_resumed: bool
    is_data_stream: bool = False
    request_bytes: int = _REQUEST_BYTES
    is_closed: bool = False


def _canonical(source: Any) -> str:
    """Text by which to compare documents, since `==` takes 1 for true."""
    return json.dumps(source, sort_keys=True)


def _is_among(document: Document, sources: list[Any]) -> bool:
    source = json.loads(document.source, parse_float=comparable)
    return _canonical(source) in map(_canonical, sources)


class BulkWrite:
    """`run` ends with each document written, or else with its `error` set."""

    def __init__(self, destination: Destination, documents: list[Document]) -> None:
        self._destination = destination
        self._index = destination.index
        self._waiting = [document for document in documents if document.error is None]
        self._has_lost_reply = False
        #: Whether a document took the place of another with its id, or was taken for an equal one.
        self.has_replaced = False
        #: How many an ingest pipeline dropped.
        self.dropped = 0
        #: Whether an earlier run wrote other content for a row, which stays.
        self.has_kept_earlier = False

    def run(self) -> None:
        # So `retries` counts only tries in a row that get nowhere.
        while self._waiting:
            persist(self._index.retries, self._advance)

    def _advance(self) -> None:
        if self._destination.is_closed:
            raise CancelledError
        action = "create" if self._destination.is_data_stream else "index"
        if self._has_lost_reply or self._destination.is_resumed:
            self._drop_written(action)
            self._has_lost_reply = False
        sent = self._next_request()
        if not sent:
            return
        try:
            items = self._index.bulk(action, sent)
        except TooLargeError:
            self._shrink(sent)
            return
        except TransientError as error:
            self._has_lost_reply = not isinstance(error, BusyError)
            raise
        if all(item is CREATED for item in items):
            del self._waiting[: len(sent)]
            return
        again = self._sort_out(action, sent, items)
        self._waiting[: len(sent)] = again
        if all(item.status == 429 for item in items):
            refusal = self._index.describe(items[0])
            raise TransientError(f"The index {self._index.name!r} is too busy, with {refusal}")

    def _next_request(self) -> list[Document]:
        room = self._destination.request_bytes
        for count, document in enumerate(self._waiting):
            room -= document.size
            if room < 0:
                return self._waiting[: max(count, 1)]
        return self._waiting[:]

    def _shrink(self, sent: list[Document]) -> None:
        size = sum(document.size for document in sent)
        if len(sent) > 1:
            self._destination.request_bytes = min(self._destination.request_bytes, size // 2)
            return
        self._waiting.pop(0).error = DataError(
            f"The server takes no request as large as this document, of {size:,} bytes (status "
            "413). Make it smaller, or raise http.max_content_length or the proxy's limit."
        )

    def _sort_out(self, action: str, sent: list[Document], items: list[Item]) -> list[Document]:
        """Note what became of each document, and give the documents to send again."""
        again: list[Document] = []
        conflicts: list[Document] = []
        # Backwards, as a document that is sent again must not replace a later one.
        written: set[tuple[str, str | None]] = set()
        for document, item in zip(reversed(sent), reversed(items), strict=True):
            if item.result == "noop":
                self.dropped += 1
            elif item.status < 300 and item.failure_store != "used":
                written.add((document.id, document.routing))
                self.has_replaced |= item.status == 200
            elif item.status == 429:
                if action == "index" and (document.id, document.routing) in written:
                    self.has_replaced = True
                else:
                    again.append(document)
            elif action == "create" and item.status == 409:
                conflicts.append(document)
            elif action == "index" and item.is_from_data_stream:
                self._destination.is_data_stream = True
                again.append(document)
            elif item.blames_index:
                raise ServiceError(
                    f"The index {self._index.name!r} cannot be written to: "
                    f"{self._index.describe(item)}. The fault is not in a record, so on_error "
                    "does not apply. Mend the index, or name another."
                )
            else:
                document.error = DataError(
                    f"The index {self._index.name!r} refused the document with "
                    f"{self._index.describe(item)}"
                )
        if conflicts:
            self._index.refresh()
            found = self._index.sources([document.id for document in conflicts])
            for document in conflicts:
                self._compare(document, found.get(document.id, []))
        return again[::-1]

    def _drop_written(self, action: str) -> None:
        """An id is unique in one index only, so after a rollover a repeat would be a double."""
        doubtful = [each for each in self._waiting if action == "create" or each.is_numbered]
        if not doubtful:
            return
        may_roll_over = action == "create" or self._index.is_alias
        if not may_roll_over:
            return
        if self._has_lost_reply:
            self._index.refresh()
        found = self._index.sources([document.id for document in doubtful])
        for document in doubtful:
            if document.id in found:
                self._compare(document, found[document.id])
        self._waiting = [document for document in self._waiting if document.id not in found]

    def _compare(self, document: Document, sources: list[Any]) -> None:
        """Decide on a document whose id is taken, where it cannot replace another."""
        if _is_among(document, sources):
            self.has_replaced |= not document.is_numbered
            return
        if document.is_numbered:
            # Within one run, only an ingest pipeline can have made the difference.
            self.has_kept_earlier |= self._destination.is_resumed
            return
        document.error = DataError(
            f"The data stream {self._index.name!r} has another document with the id "
            f"{document.id!r}, and replaces none (status 409). Give each record an id of its own, "
            "or write to an index."
        )
