"""`rest`: the answers or the records of a JSON API."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from datafun.concurrency.idle_sources import without_waiting
from datafun.concurrency.retry import RateLimit
from datafun.connectors.record_hashes import record_hasher
from datafun.connectors.rest.cache import PageCache
from datafun.connectors.rest.client import Endpoint, RESTClient
from datafun.connectors.rest.paginator import Paginator, Position
from datafun.connectors.rest.paging import FollowFunction, Pager, Pages
from datafun.engine.config import Config
from datafun.engine.context import Scope, StepContext
from datafun.engine.partitions import PartitionedSource
from datafun.engine.proofs import Proof
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.engine.steps import Source
from datafun.engine.traits import Urgency
from datafun.masking import public_url
from datafun.storage.gcs.client import DOWNLOAD_PATH
from datafun.values import arguments
from datafun.values.checksums import checksum_of_all
from datafun.values.hashes import digest
from datafun.values.keys import field_path
from datafun.values.reprs import shorten

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~\xa0-\xff]*")


@dataclass
class RESTDatasetConfig(Config):
    """The options of `load("rest", ...)`.

    Args:
        path: The http or https URL of the first request.
        download_path: The folder in which `cache=True` keeps answers.
        headers: Headers to send with each request. If a link or redirect leads to another origin,
            only `Accept`, `Accept-Language`, `Content-Type` and `User-Agent` go there.
        auth_headers: More headers, for credentials. They win over `headers` of the same names.
        params: The query parameters. A list repeats a parameter, and `None` leaves it out.
        method: The HTTP method.
        next_url_f: In place of `paginate`, a function that takes an answer's body and returns the
            next page's URL, or `None` at the end.
        paginate: How to find the next page: `LinkHeader`, `NextUrl`, `Cursor`, `Page` or `Offset`,
            from `dfn.paginate`. By default a `Link` header is followed, and any other sign of more
            pages raises `DataError`. `False` reads one page.
        items: The path of the list of records in each answer, such as `"data"`, or `"."` if the
            answer is a list. Without it, each answer is one element.
        json: A value to send as the JSON body.
        session: A `requests.Session` of your own, for its authentication or certificates.
        idempotent: Whether a request other than GET or HEAD is safe to repeat when the server may
            already have carried it out.
        timeout: How many seconds each request waits for the server.
        retries: How many times a request is repeated after a temporary failure, such as a lost
            connection or status 429 or 503.
        rate: The most requests a second. By default there is no limit.
        cache: Whether to keep the answers of a completed pass under `download_path`. The same
            request is then answered from there, until you delete them.
        partial_ok: Whether to take what the API gives, with a warning, when its pages end short of
            its own total, also by `next_url_f`, or it reports errors beside its records. By default
            that raises.
        overlap: Whether `Offset` and `Page` ask again for the end of each page, to notice records
            that were added or deleted meanwhile. Turn it off only for a list that stands still.

    Example:
        >>> dfn.load(
        ...     "rest",
        ...     path="https://api.example.com/users",
        ...     auth_headers={"Authorization": "Bearer token"},
        ...     items="data",
        ...     paginate=dfn.paginate.Cursor("meta.next"),
        ... )
        <Dataset rest(https://api.example.com/users)>
    """

    path: str = field(kw_only=False, repr=False)
    download_path: str | os.PathLike[str] = DOWNLOAD_PATH
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    auth_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    params: Mapping[str, Any] | None = field(default=None, repr=False)
    method: str = "GET"
    next_url_f: Callable[[Any], str | None] | None = None
    _: KW_ONLY
    paginate: Paginator | Literal[False] | None = None
    items: str | None = None
    json: Any = field(default=None, repr=False)
    session: Any = field(default=None, repr=False)
    idempotent: bool = False
    timeout: float = 30
    retries: int = 5
    rate: float | None = None
    cache: bool = False
    partial_ok: bool = False
    overlap: bool = True


class _FirstRecords(NamedTuple):
    """What the first page with records held. The start of each later page ends with this."""

    length: int
    checksum: int

    @classmethod
    def of(cls, records: list[Any]) -> "_FirstRecords":
        return cls(len(records), checksum_of_all(records))


def _parts_of(start: Any) -> tuple[Position | None, _FirstRecords | None]:
    if not start:
        return None, None
    size = len(Position._fields)
    first = _FirstRecords(*start[size:]) if start[size:] else None
    return Position(*start[:size]), first


@dataclass(frozen=True, eq=False, kw_only=True)
class _APISource(PartitionedSource[None]):
    pager: Pager
    cache_folder: str | None

    @property
    def detail(self) -> str:
        return public_url(self.pager.endpoint.url)

    def settings(self) -> dict[str, Any]:
        pager = self.pager
        url, body = pager.request(pager.first.asked)
        paginator = pager.paginator
        return {
            "url": self.detail,
            "method": pager.endpoint.method,
            "items": pager.items,
            "params and json": digest([urlsplit(url).query, body]),
            "paginate": paginator._settings() if paginator else None,
        }

    def recipe(self) -> Any:
        # These are no settings, so that a run that was refused can go on with one of them.
        pager = self.pager
        if pager.one_page or pager.partial_ok or not pager.overlap:
            return [self.detail, pager.one_page, pager.partial_ok, pager.overlap]
        return self.detail

    def partitions(self, context: StepContext) -> Sequence[None]:
        return [None]

    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        batches = self._batches(start, context)
        has_function = isinstance(self.pager.paginator, FollowFunction)
        runs_users_code = has_function or self.pager.endpoint.session is not None
        if runs_users_code and context.scope.urgency is not Urgency.DEADLINE:
            return batches  # like a user's iterator, it may need this thread
        return without_waiting(batches, context)

    def still_gives(self, proof: Proof, scope: Scope) -> bool:
        """The proof is of the page that was read last, so the first is compared here."""
        _, first = _parts_of(proof.start)
        if first and first != self._first_records_now(first.length):
            return False
        return super().still_gives(proof, scope)

    def _first_records_now(self, length: int) -> _FirstRecords:
        with (
            closing(RESTClient(self.pager.endpoint)) as client,
            closing(self._pages(client, None)) as pages,
        ):
            page = next(filter(None, map(self.pager.elements, pages)), [])
            return _FirstRecords.of(page[:length])

    def _batches(self, start: Any, context: StepContext) -> RawBatches:
        pager = self.pager
        resumed_at, first = _parts_of(start)
        if first and context.scope.trusts_input:
            # Later checkpoints are of the input as it is now.
            first = self._first_records_now(first.length)
        total_path = pager.paginator.total if pager.paginator else None
        with (
            closing(RESTClient(pager.endpoint)) as client,
            closing(self._pages(client, resumed_at)) as pages,
        ):
            for page in pages:
                elements = pager.elements(page)
                batch = RawBatch(elements, (*page.position, *(first or ())), path=page.place)
                if total := page.count_at("total", total_path):
                    batch.fraction = page.received / total
                if pager.items:  # a whole answer may hold a time, or the id of its request
                    batch.hash_item = record_hasher(elements, context.scope)
                if batch.hash_item and elements and not page.position.records_before:
                    first = _FirstRecords.of(elements)
                yield batch

    def _pages(self, client: RESTClient, resumed_at: Position | None) -> Pages:
        pager = self.pager
        live = pager.pages(client, resumed_at or pager.first)
        if not self.cache_folder:
            return live
        request = client.fingerprint(*pager.request(pager.first.asked))
        key = digest([request, self.settings(), pager.style])
        cache = PageCache(self.cache_folder, key, pager)
        if cache.is_usable(resumed_at):
            return cache.replay(resumed_at.pages_before if resumed_at else 0)
        return live if resumed_at else cache.record(live)


def _headers(config: Any) -> dict[str, str]:
    headers = {**(config.headers or {}), **(config.auth_headers or {})}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(str(name)):
            raise ValueError(f"{shorten(name)} cannot be the name of a header")
        if not isinstance(value, str | int) or not _HEADER_VALUE.fullmatch(str(value).strip()):
            # The value may be secret, so it is not shown.
            raise ValueError(f"The header {name!r} must be one line of Latin-1 text")
    return {name: str(value).strip() for name, value in headers.items()}


def _paginator(config: Any) -> Paginator | None:
    if config.paginate is None:
        if config.next_url_f is None:
            return None
        return FollowFunction(arguments.function("next_url_f", config.next_url_f))
    if config.next_url_f is not None:
        raise ValueError("Give paginate or next_url_f, not both")
    if config.paginate is False:
        return None
    if not isinstance(config.paginate, Paginator):
        raise TypeError(
            "paginate must be like dfn.paginate.LinkHeader(), or NextUrl, Cursor, Page or Offset, "
            f"or False for one page, not {shorten(config.paginate)}"
        )
    return config.paginate


def _endpoint(config: Any) -> Endpoint:
    if not isinstance(config.path, str) or not re.match(r"(?i)https?://[^/]", config.path):
        raise ValueError(f"path must be an http(s) URL, not {public_url(str(config.path))!r}")
    method = str(config.method).upper()
    if not re.fullmatch("[A-Z]+", method):
        raise ValueError(f"method must be like GET or POST, not {shorten(config.method)}")
    if config.session is not None and not hasattr(config.session, "prepare_request"):
        raise TypeError(f"session must be a requests.Session, not a {type(config.session)}")
    rate_limit = None
    if config.rate is not None:
        rate_limit = RateLimit(arguments.positive("rate", config.rate))
    return Endpoint(
        method=method,
        url=config.path,
        headers=_headers(config),
        session=config.session,
        idempotent=config.idempotent or method in ("GET", "HEAD"),
        timeout=arguments.positive("timeout", config.timeout),
        retries=arguments.integer("retries", config.retries),
        rate_limit=rate_limit,
    )


def rest_source(config: Any, **step: Any) -> Source:
    endpoint = _endpoint(config)
    if not isinstance(config.params, Mapping | None):
        raise TypeError("params must be a dict. For a repeated parameter, make its value a list.")
    if config.items is not None:
        field_path("items", config.items)
    body = json.loads(json.dumps(config.json))  # a copy, and a check that it can be sent
    pager = Pager(
        endpoint,
        dict(config.params or {}),
        body,
        config.items,
        _paginator(config),
        one_page=config.paginate is False,
        partial_ok=arguments.flag("partial_ok", config.partial_ok),
        overlap=arguments.flag("overlap", config.overlap),
    )
    folder = os.path.abspath(os.path.expanduser(config.download_path))
    return _APISource(pager=pager, cache_folder=folder if config.cache else None, **step)
