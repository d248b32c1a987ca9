"""The two ways to page through a search. In neither does a short result look complete."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from secrets import token_hex
from typing import Any

from datafun.concurrency.retry import TransientError
from datafun.connectors.elk.client import USE_TIEBREAKER, ElkClient, Server
from datafun.connectors.elk.long_numbers import exact_float
from datafun.connectors.elk.query import Body
from datafun.engine.raw_batches import Decode, RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.errors import ServiceError
from datafun.formats.json.decoder import JSONDecoder, decode_json
from datafun.storage.http_errors import describe_answer
from datafun.values.reprs import shorten

#: The most hits that a server gives at once, by default.
LARGEST_PAGE = 10_000
_DECODE = JSONDecoder(None, "utf-8")
_SURROGATE_ESCAPE = re.compile(rb"\\u(?=[dD][89a-fA-F])")


@cache
def _response_decoder() -> Any:
    """This decoder leaves the hits undecoded, so that each is made only when it is used."""
    from msgspec import Raw, defstruct
    from msgspec.json import Decoder

    hits = defstruct("Hits", [("hits", list[Raw], []), ("total", Any, None)])
    flags = [(name, Any, None) for name in ("_scroll_id", "_shards", "_clusters", "timed_out")]
    return Decoder(defstruct("SearchResponse", [("hits", hits), *flags])).decode


def _decode_response(data: bytes) -> Any:
    try:
        return _response_decoder()(data)
    except ValueError:
        # msgspec cannot even pass over a lone surrogate, so the escapes are hidden from it.
        mask = b"\\n" + token_hex(16).encode()
        response = _response_decoder()(_SURROGATE_ESCAPE.sub(lambda _: mask, data))
        response.hits.hits = [bytes(hit).replace(mask, b"\\u") for hit in response.hits.hits]
        return response


def _decode_exactly(hits: Iterator[bytes], reject: Reject) -> Block:
    from msgspec.json import Decoder

    decode = Decoder(float_hook=exact_float).decode
    for text in hits:
        try:
            hit = decode(text)
        except ValueError:
            hit = json.loads(text, parse_float=exact_float)
        yield hit


class _SearchPage:
    def __init__(self, data: bytes, asked: str) -> None:
        try:
            self._response = _decode_response(data)
        except ValueError:
            problem = describe_answer(200, data)
            raise ServiceError(f"{asked} got no search result, but {problem}") from None
        self._asked = asked
        total = self._response.hits.total
        self.scroll_id: str | None = self._response._scroll_id
        if isinstance(total, dict):
            total = total["value"]
        self.total: int = total or 0

    def hits(self) -> list[bytes]:
        shards = self._response._shards or {}
        clusters = self._response._clusters or {}
        answered = shards.get("successful", 0) + shards.get("skipped", 0)
        if self._response.timed_out:
            problem = "the search timed out. Remove or raise the query's timeout"
        elif shards.get("failed") or answered < shards.get("total", 0):
            problem = f"some shards failed: {shorten(shards.get('failures') or shards, 600)}"
        elif any(clusters.get(state) for state in ("skipped", "partial", "failed")):
            problem = f"some clusters failed: {shorten(clusters)}"
        else:
            return list(map(bytes, self._response.hits.hits))
        raise ServiceError(f"{self._asked} got an incomplete page, as {problem}.")


def _wrong_count(asked: str, given: int, total: int, remedy: str) -> ServiceError:
    return ServiceError(f"{asked} gave {given:,} of its {total:,} documents. {remedy}")


@dataclass(frozen=True)
class Search:
    server: Server
    #: The index, as it stands in a URL.
    index: str
    page_size: int
    keeps_long_numbers: bool = False

    @property
    def _decode(self) -> Decode:
        return _decode_exactly if self.keeps_long_numbers else _DECODE

    @property
    def _target(self) -> str:
        return f"/{self.index}/_search?allow_no_indices=false"

    def scroll(self, body: Body, keep_alive: str) -> RawBatches:
        body = {"sort": ["_doc"], **body, "size": self.page_size}
        scroll_id = None
        given = 0
        with closing(ElkClient(self.server)) as client:
            asked = client.describe("POST", self._target)
            try:
                first = client.request("POST", f"{self._target}&scroll={keep_alive}", body)
                page = _SearchPage(first, asked)
                total = page.total
                while True:
                    scroll_id = page.scroll_id or scroll_id
                    hits = page.hits()
                    if given + len(hits) > total or (given < total and not hits):
                        raise _wrong_count(asked, given + len(hits), total, USE_TIEBREAKER)
                    given += len(hits)
                    yield RawBatch(hits, None, self._decode, fraction=given / (total or 1))
                    if given == total:
                        return
                    more = {"scroll": keep_alive, "scroll_id": scroll_id}
                    data = client.request("POST", "/_search/scroll", more, repeatable=False)
                    page = _SearchPage(data, asked)
            finally:
                if scroll_id:
                    with suppress(ServiceError, TransientError):  # it expires in any case
                        client.once("DELETE", "/_search/scroll", {"scroll_id": [scroll_id]})

    def after(self, body: Body, tiebreaker: str, start: Any) -> RawBatches:
        """A position is the last hit's sort key, the hits so far, and the first page's total."""
        sort = _sort_with(tiebreaker, body.get("sort") or [])
        # One hit more than a page shows whether the key at the page's edge is unique.
        size = min(self.page_size, LARGEST_PAGE - 1)
        key, given, total = start or (None, 0, None)
        with closing(ElkClient(self.server)) as client:
            asked = client.describe("POST", self._target)

            def fetch(**paging: Any) -> _SearchPage:
                try:
                    return _SearchPage(
                        client.request("POST", self._target, {**body, **paging}), asked
                    )
                except ServiceError as error:
                    if not _is_about_text_field(error, tiebreaker):
                        raise
                    raise ServiceError(
                        f"{asked} cannot sort by the tiebreaker {tiebreaker!r}, as it is a text "
                        f'field. Give tiebreaker="{tiebreaker}.keyword" if the index has that '
                        "subfield, or another unique keyword or number field."
                    ) from None

            while True:
                onward = {"search_after": key} if key else {}
                # Unless it counts, OpenSearch passes over the documents that lack a sort field.
                counts = total is None or len(sort) > 1 or total - given <= size + 1
                page = fetch(sort=sort, size=size + 1, track_total_hits=counts, **onward)
                hits = page.hits()
                if total is None:
                    total = page.total
                beyond = hits.pop() if len(hits) > size else None
                if beyond and _sort_key(beyond) == _sort_key(hits[-1]):
                    raise ServiceError(
                        f"{asked}: two documents have the sort key {_sort_key(beyond)}, so paging "
                        f"would lose one. {tiebreaker!r} must be unique, and in every document."
                    )
                position = partial(_position, hits, given, total)
                part = min((given + len(hits)) / (total or 1), 1)
                yield RawBatch(
                    hits, (key, given, total), self._decode, fraction=part, after=position
                )
                if not beyond:
                    break
                key, given, total = position(len(hits))
            # Documents may have been deleted meanwhile, so the total is asked for again.
            given += len(hits)
            if given < total:
                total = fetch(size=0, track_total_hits=True).total
            if given < total:
                raise _wrong_count(
                    asked, given, total, "If the index changed meanwhile, run again."
                )


def _sort_with(tiebreaker: str, sort: Any) -> list[Any]:
    """A body's sort as a list, with the tiebreaker last unless it is there already."""
    clauses = sort if isinstance(sort, list) else [sort]
    for clause in clauses:
        names = [clause] if isinstance(clause, str) else clause
        if tiebreaker in names:
            return clauses
    return [*clauses, {tiebreaker: "asc"}]


def _is_about_text_field(error: ServiceError, field: str) -> bool:
    signs = f"fielddata=true on [{field}]", f"Fielddata is disabled on [{field}]"
    return any(sign in str(error) for sign in signs)


def _sort_key(hit: bytes) -> Any:
    return decode_json(hit)["sort"]


def _position(hits: list[bytes], before: int, total: int, taken: int) -> Any:
    return _sort_key(hits[taken - 1]), before + taken, total
