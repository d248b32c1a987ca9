"""The requests that a write makes of an index, an alias or a data stream."""

import json
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote

from datafun.connectors.elk.client import ElkClient, Server
from datafun.connectors.elk.documents import Document
from datafun.connectors.elk.long_numbers import LongNumber, exact_float
from datafun.errors import ServiceError
from datafun.storage.http_errors import persist
from datafun.values.reprs import shorten

_BULK = "_bulk?filter_path=items.*.status,items.*.result,items.*.error,items.*.failure_store"
_SEARCH = "_search?ignore_unavailable=true&allow_partial_search_results=false"
#: An id may be in several of a stream's indexes, and a search gives only so many hits.
_IDS_PER_SEARCH = 500
_MOST_HITS = 10_000

# A server reports a fault of the whole index as an error of each document. These tell them apart.
_INDEX_STATUSES = (401, 403, 404)
_INDEX_TYPES = re.compile(
    r"(cluster_block|index_closed|index_not_found|index_creation|invalid_index_name|validation"
    r"|invalid_index_template|invalid_alias_name|security|settings)_exception"
)
#: These come under types that a bad document has too. They are matched at a reason's beginning,
#: since the rest may quote the document.
_INDEX_REASONS = re.compile(
    r"no write index is defined|pipeline with id \[.*\] does not exist|Failed to parse mapping"
    r"|Pipeline processor configured for non-existent pipeline|alias \[.*\] has more than one"
    r"|Validation Failed: .*this action would add|_id must be unset",
    re.IGNORECASE,
)
#: An ingest pipeline may refuse a document with status 500.
_PIPELINE_TYPES = re.compile(r"(\w+_processor|script)_exception")
_ONLY_CREATE = "only write ops with an op_type of create"


class TooLargeError(Exception):
    """The server, or a proxy, takes no request of this size."""


@dataclass(slots=True)
class Item:
    """What became of one document of a bulk request."""

    status: int
    error: Any = None
    #: "used" if Elasticsearch refused the document, and kept it aside under a good status.
    failure_store: str | None = None
    #: "noop" if an ingest pipeline dropped it.
    result: str | None = None

    @property
    def causes(self) -> list[dict[str, Any]]:
        """The error, and each that lies behind it."""
        found = []
        error = self.error
        while isinstance(error, dict):
            found.append(error)
            error = error.get("caused_by")
        return found

    @property
    def is_from_data_stream(self) -> bool:
        """Whether a data stream has refused the action `index`.

        Unlike asking the server, this also finds a stream that a template has yet to make.
        """
        return any(str(cause.get("reason")).startswith(_ONLY_CREATE) for cause in self.causes)

    @property
    def blames_index(self) -> bool:
        """Whether any other document would have been refused too."""
        if self.status in _INDEX_STATUSES:
            return True
        causes = self.causes
        if any(_INDEX_TYPES.fullmatch(str(cause.get("type"))) for cause in causes):
            return True
        if any(_INDEX_REASONS.match(str(cause.get("reason"))) for cause in causes):
            return True
        return self.status >= 500 and not any(map(_is_from_pipeline, causes))


def _is_from_pipeline(cause: dict[str, Any]) -> bool:
    names_processor = "processor_type" in (cause.get("header") or ())
    return names_processor or bool(_PIPELINE_TYPES.fullmatch(str(cause.get("type"))))


#: Stands for each item of an answer in which all are new documents.
CREATED = Item(201)


@dataclass
class _BulkResponse:
    items: list[dict[str, Item]] = field(default_factory=list)


@cache
def _codec() -> tuple[Any, Any]:
    import msgspec

    return msgspec.json.Encoder().encode, msgspec.json.Decoder(_BulkResponse).decode


def _items(answer: bytes, count: int) -> list[Item]:
    from msgspec import convert

    # Quotes within text are escaped, so only a field can match.
    if answer.count(b'"status":201}') == count and b'"failure_store"' not in answer:
        return [CREATED] * count
    _, decode = _codec()
    try:
        entries = decode(answer).items
    except ValueError:  # an error may quote a lone surrogate, which only `json` takes
        entries = convert(json.loads(answer), _BulkResponse).items
    return [item for entry in entries for item in entry.values()]


def _bulk_body(action: str, documents: list[Document]) -> bytes:
    encode, _ = _codec()
    opening = b'{"%b":{"_id":' % action.encode()
    parts: list[bytes] = []
    for document in documents:
        parts += opening, encode(document.id)
        if document.routing:
            parts += b',"routing":', encode(document.routing)
        parts += b"}}\n", document.source, b"\n"
    return b"".join(parts)


def comparable(number: str) -> Any:
    """A `parse_float` under which numbers differ that round to one float."""
    value = exact_float(number)
    return {"": number} if isinstance(value, LongNumber) else value


class Index:
    """A connection to one index, which several threads may use at once."""

    def __init__(self, server: Server, name: str) -> None:
        self.name = name
        self.retries = server.retries
        self._client = ElkClient(server)
        self._quoted = quote(name, safe="")

    def close(self) -> None:
        self._client.close()

    def bulk(self, action: str, documents: list[Document]) -> list[Item]:
        """Send the documents once, and give an item for each."""
        target = f"/{self._quoted}/{_BULK}"
        body = _bulk_body(action, documents)
        status, answer = self._client.exchange("POST", target, body, (200, 413))
        if status == 413:
            raise TooLargeError
        try:
            items = _items(answer, len(documents))
        except ValueError:
            items = []
        if len(items) != len(documents):
            raise ServiceError(
                f"{self._client.describe('POST', target)} got no result for each of its documents, "
                f"but {self._client.describe_answer(status, answer)}. Check host=."
            )
        return items

    def describe(self, item: Item) -> str:
        said = [f"{cause.get('type')}: {cause.get('reason')}" for cause in item.causes]
        text = "; ".join(said) or str(item.error or "it is in the data stream's failure store")
        return self._client.describe_answer(item.status, text.encode(errors="replace"))

    def refresh(self) -> None:
        """Make all that has been written searchable."""
        target = f"/{self._quoted}/_refresh?ignore_unavailable=true"
        shards = json.loads(self._client.request("POST", target)).get("_shards", {})
        if shards.get("failed"):
            raise ServiceError(
                f"{self._client.describe('POST', target)} failed on some shards: "
                f"{shorten(shards.get('failures') or shards, 600)}"
            )

    def sources(self, ids: list[str]) -> dict[str, list[Any]]:
        """What a search finds under each of these ids."""
        found: dict[str, list[Any]] = {}
        for at in range(0, len(ids), _IDS_PER_SEARCH):
            query = {"ids": {"values": ids[at : at + _IDS_PER_SEARCH]}}
            body = {"query": query, "size": _MOST_HITS}
            answer = self._client.request("POST", f"/{self._quoted}/{_SEARCH}", body)
            for hit in json.loads(answer, parse_float=comparable)["hits"]["hits"]:
                found.setdefault(hit["_id"], []).append(hit.get("_source"))
        return found

    @cached_property
    def is_alias(self) -> bool:
        status, _ = self._look_at(f"/_alias/{self._quoted}")
        return status == 200

    def uuids(self) -> list[str] | None:
        """The uuids of the indexes behind the name, or `None` if the user may not see them."""
        status, answer = self._look_at(f"/{self._quoted}/_settings/index.uuid?flat_settings=true")
        if status == 403:
            return None
        if status == 404:
            return []
        return [each["settings"]["index.uuid"] for each in json.loads(answer).values()]

    def _look_at(self, target: str) -> tuple[int, bytes]:
        return persist(self.retries, self._client.exchange, "GET", target, None, (200, 403, 404))
