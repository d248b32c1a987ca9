"""`elk`: the hits of an Elasticsearch or OpenSearch query."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from datafun.concurrency.idle_sources import without_waiting
from datafun.concurrency.reader_thread import ahead
from datafun.connectors.elk.client import ElkClient, Server
from datafun.connectors.elk.long_numbers import keeps_long_numbers
from datafun.connectors.elk.paging import LARGEST_PAGE, Search
from datafun.connectors.elk.query import Body, Span, pageable, read_body
from datafun.connectors.files.listing import Listing
from datafun.engine.config import Config
from datafun.engine.context import StepContext
from datafun.engine.partitions import PartitionedSource
from datafun.engine.raw_batches import RawBatches
from datafun.engine.steps import Source
from datafun.engine.traits import Traits
from datafun.errors import DataError
from datafun.formats.json.decoder import decode_json
from datafun.storage.routing import Paths, path_list, storage_for
from datafun.values import arguments
from datafun.values.hashes import digest
from datafun.values.reprs import shorten


@dataclass
class ELKDatasetConfig(Config):
    """The options of `load("elk", ...)`.

    `index` is needed, and `host` or `cloud_id`. Each element is a whole hit, with its document
    under `"_source"`.

    Args:
        path: In place of `query`, a file, glob or list of files that each hold one search body.
        host: The server's URL, or its name, which means https and port 9200.
        port: The server's port, if `host` does not give it.
        username: The user to log in as, together with `password`.
        password: That user's password.
        index: The name or pattern of the index to search, or a list of them.
        start_isodate: The earliest `date_field` to include, as ISO 8601 text, a date or a datetime.
            A time with no zone is in UTC.
        end_isodate: The latest `date_field` to include, likewise. A day alone means all of it.
        date_field: The field that those two apply to. A range that the query requires of it is then
            replaced.
        date_field_separator: What stands between the parts of a nested `date_field`.
        query: The search body, as in `{"query": {"term": {"level": "error"}}}`. By default, all
            documents match.
        api_key: In place of a password, an encoded API key, or a pair of its id and its secret.
        cloud_id: In place of `host`, the id of an Elastic Cloud deployment.
        ca_certs: A file of the certificates to trust.
        page_size: How many hits each request asks for.
        keep_alive: How long the server keeps a scroll open between requests, such as `"30s"`.
        tiebreaker: A field that is unique to each document. Paging then uses `search_after` in
            place of a scroll, so it survives lost replies and can be resumed.
        slices: How many parts a scroll is divided into, for `parallel` and `shard`.
        timeout: How many seconds each request waits for the server.
        retries: How many times a request is repeated after a temporary failure.
        auth: In place of a password or key, a function that signs each request, as for `requests`.

    Example:
        >>> dfn.load(
        ...     "elk",
        ...     host="search.example.com",
        ...     index="logs-*",
        ...     query={"query": {"term": {"level": "error"}}},
        ...     start_isodate="2024-05-01",
        ... )
        <Dataset elk(logs-*)>
    """

    path: Paths | None = field(default=None, kw_only=False)
    host: str | None = field(default=None, repr=False)
    port: int | str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    index: str | Sequence[str] | None = None
    start_isodate: str | date | None = None
    end_isodate: str | date | None = None
    date_field: str = "@timestamp"
    date_field_separator: str = "."
    _: KW_ONLY
    query: Mapping[str, Any] | None = None
    api_key: str | tuple[str, str] | None = field(default=None, repr=False)
    cloud_id: str | None = None
    ca_certs: str | os.PathLike[str] | None = None
    page_size: int = 5000
    keep_alive: str = "5m"
    tiebreaker: str | None = None
    slices: int = 1
    timeout: float = 60
    retries: int = 5
    auth: Callable[[Any], Any] | None = field(default=None, repr=False)


class _Partition(NamedTuple):
    body: Body
    #: It travels with the body, as a worker does not know where its hits will go.
    keeps_long_numbers: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class _SearchSource(PartitionedSource[_Partition]):
    search: Search
    queries: Listing | Body
    span: Span | None
    keep_alive: str
    tiebreaker: str | None
    slices: int

    @property
    def traits(self) -> Traits:
        why = None if self.tiebreaker else 'a scroll has no position. Give tiebreaker="a_field".'
        return Traits(portable=True, why_not_resumable=why)

    @property
    def detail(self) -> str:
        return unquote(self.search.index)

    def settings(self) -> dict[str, Any]:
        return {"index": self.detail, "tiebreaker": self.tiebreaker}

    def recipe(self) -> Any:
        return self.search.server.address

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        return [self.identify(partition) for partition in self.partitions(context)]

    def identify(self, partition: _Partition) -> Any:
        return "the query", digest(partition.body)

    def partitions(self, context: StepContext) -> Sequence[_Partition]:
        return [_Partition(body, keeps_long_numbers.get()) for body in self._bodies()]

    def _bodies(self) -> list[Body]:
        if isinstance(self.queries, Listing):
            bodies = [read_body(file) for file in self.queries.files()]
        else:
            bodies = [self.queries]
        if self.span:
            capabilities = self._capabilities(self.span)
            bodies = [self.span.restrict(body, capabilities) for body in bodies]
        if self.slices == 1:
            return bodies
        slices = [{"slice": {"id": i, "max": self.slices}} for i in range(self.slices)]
        return [{**body, **each} for body in bodies for each in slices]

    def _capabilities(self, span: Span) -> Body:
        """What `_field_caps` says of the span's field and its parents. The field must be a date."""
        fields = quote(",".join([*span.parents, span.field]), safe=",")
        target = f"/{self.search.index}/_field_caps?allow_no_indices=false&fields={fields}"
        with closing(ElkClient(self.search.server)) as client:
            found: Body = decode_json(client.request("GET", target))["fields"]
        if span.field not in found:
            raise DataError(
                f"The index {self.detail!r} has no field {span.field!r}, so no document could lie "
                "between the dates. Name the right one in date_field=."
            )
        for kind, where in found[span.field].items():
            if kind not in ("date", "date_nanos", "date_range"):
                index = shorten(where.get("indices", [self.detail])[0])
                raise DataError(
                    f"The field {span.field!r} of the index {index} is mapped as {kind}, so it "
                    "does not compare as a time. Name a date field in date_field=, or put a range "
                    "in the query."
                )
        return found

    def read(self, partition: _Partition, start: Any, context: StepContext) -> RawBatches:
        body = self.span.made_exact(partition.body) if self.span else partition.body
        search = replace(self.search, keeps_long_numbers=partition.keeps_long_numbers)
        if self.tiebreaker:
            pages = search.after(body, self.tiebreaker, start)
        else:
            pages = search.scroll(body, self.keep_alive)
        return without_waiting(ahead(pages, 1), context)


def elk_source(config: Any, **step: Any) -> Source:
    if not config.index:
        raise TypeError("elk needs index=, the name or pattern of the index to search")
    if config.path is not None and config.query is not None:
        raise ValueError("Give the query as path or as query, not both")
    if arguments.integer("page_size", config.page_size, 1) > LARGEST_PAGE:
        raise ValueError(f"page_size can be {LARGEST_PAGE:,} at most, not {config.page_size}")
    if not re.fullmatch(r"[1-9]\d*(ms|[smhd])", str(config.keep_alive)):
        raise ValueError(f'keep_alive must be like "30s" or "5m", not {config.keep_alive!r}')
    if not isinstance(config.tiebreaker, str | None):
        raise TypeError(f"tiebreaker must be a field's name, not {shorten(config.tiebreaker)}")
    if arguments.integer("slices", config.slices, 1) > 1 and config.tiebreaker:
        raise ValueError("slices divides a scroll, and tiebreaker replaces it. Give one.")
    index = quote(",".join(arguments.names("index", config.index)), safe=",*")
    date_field = config.date_field.replace(config.date_field_separator or ".", ".")
    server = Server.of(config)
    queries: Listing | Body
    if config.path is None:
        queries = pageable(config.query or {}, "query")
    else:
        queries = Listing(path_list(config.path), partial(storage_for, options=None))
    return _SearchSource(
        search=Search(server, index, config.page_size),
        queries=queries,
        span=Span.of(date_field, config.start_isodate, config.end_isodate),
        keep_alive=config.keep_alive,
        tiebreaker=config.tiebreaker,
        slices=config.slices,
        **step,
    )
