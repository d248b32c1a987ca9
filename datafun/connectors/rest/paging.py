"""From one page of an API to the next: the request for each, and the checks of what comes."""

import marshal
import re
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote_plus, urlencode, urljoin, urlsplit

from datafun.connectors.rest.client import Endpoint, JSONResponse, RefusedError, RESTClient
from datafun.connectors.rest.completeness import Completeness
from datafun.connectors.rest.overlap import Overlap
from datafun.connectors.rest.page_signs import (
    has_only_errors,
    has_remark,
    is_odata_option,
    lists_in,
    reported_error,
)
from datafun.connectors.rest.paginator import FetchedPage, Paginator, Position, value_at
from datafun.errors import DataError, ServiceError, warn
from datafun.masking import public_url
from datafun.values.field_paths import ABSENT
from datafun.values.reprs import listing, shorten

Pages: TypeAlias = Generator[FetchedPage, None, None]

#: An empty page may lie between full ones, but some APIs give fresh cursors for ever.
_MOST_EMPTY_PAGES = 20
#: A parameter with which a request may begin in the middle of a list.
_STARTING_POINT = re.compile(
    r"(?i)\$?(page(_?(token|number)|\[(number|offset|cursor|after)\])?|offset|skip(token)?|cursor"
    r"|(starting_)?after|from|since|start(_?(at|index))?)"
)
_GOOGLES_CURSOR = re.compile(r"(?i)(next_?)?page_?token")


def _query_pairs(query: str) -> list[tuple[str, str]]:
    """Each parameter's name, and its text as it stands."""
    return [(unquote_plus(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]


def _with_params(url: str, params: Mapping[str, Any]) -> str:
    """The URL with these parameters in place of any of the same names."""
    parts = urlsplit(url)
    kept = [pair for name, pair in _query_pairs(parts.query) if name not in params]
    added = urlencode({name: v for name, v in params.items() if v is not None}, doseq=True)
    return parts._replace(query="&".join(filter(None, [*kept, added]))).geturl()


def _with_value(body: Any, path: list[str], value: Any) -> dict[str, Any]:
    name, *rest = path
    record = body or {}
    return {**record, name: _with_value(record.get(name), rest, value) if rest else value}


@dataclass(frozen=True)
class FollowFunction(Paginator):
    """Follows the links that `next_url_f` gives."""

    _option = "next_url_f"

    f: Callable[[Any], Any] = field(repr=False)

    def __str__(self) -> str:
        return "your function"

    def _settings(self) -> None:
        return None

    def __post_init__(self) -> None:
        pass

    def _says_more(self, page: FetchedPage) -> None:
        return None

    def _find_next(self, page: FetchedPage) -> Any:
        if page.body is None:
            return None
        return self.f(page.body) or None


@dataclass(frozen=True)
class Pager:
    """Reads an API page by page.

    A position asks with a value of the paginator's `param`, or with a link. A link is kept without
    the user's own parameters, which may be secret, as a pair of its URL and their names.
    """

    endpoint: Endpoint
    params: Mapping[str, Any] = field(repr=False)
    json: Any = field(repr=False)
    items: str | None
    #: Without one, a `Link` header is followed, and any other sign of more pages is an error.
    paginator: Paginator | None
    one_page: bool = False
    partial_ok: bool = False
    overlap: bool = True

    @property
    def style(self) -> str:
        """A name for the way of paging, which the cache's key holds."""
        return "one page" if self.one_page else type(self.paginator).__name__

    @property
    def _param(self) -> str | None:
        return getattr(self.paginator, "param", None)

    @property
    def _own_query(self) -> list[tuple[str, str]]:
        """The parameters in the user's URL, and `params`."""
        return _query_pairs(urlsplit(_with_params(self.endpoint.url, self.params)).query)

    @property
    def _path_in_body(self) -> list[str]:
        """Where `param` goes in the JSON body. Empty if it goes in the query."""
        if not isinstance(self.json, dict) or not self._param:
            return []
        if self._param in self.json:
            return [self._param]
        query = _query_pairs(urlsplit(self.endpoint.url).query)
        if self._param in self.params or self._param in dict(query):
            return []
        path = self._param.split(".")
        parents = path[:-1]
        # GraphQL lets a request leave out the variables that have no value yet.
        is_variable = path[0] == "variables" and isinstance(self.json.get("query"), str)
        holder: Any = self.json
        for name in parents:
            holder = holder.get(name)
            if holder is None and is_variable:
                return path
            if not isinstance(holder, dict):
                return []
        return path if parents else []

    @property
    def _given_start(self) -> Any:
        """The value that the user has given the paginator's `param`, or `None`."""
        if self._path_in_body:
            given = value_at(self.json, self._param or "")
            return None if given is ABSENT else given
        return self._own_values.get(self._param or "")

    @property
    def _own_values(self) -> dict[str, str]:
        return {name: unquote_plus(pair.partition("=")[2]) for name, pair in self._own_query}

    @property
    def first(self) -> Position:
        asked = self._given_start if self._param else None
        if asked is None:
            asked = getattr(self.paginator, "start", None)
        return Position(asked, 0, 0)

    @property
    def _begins_midway(self) -> bool:
        """Whether the user has left out the list's beginning, which its total still counts."""
        paginator = self.paginator
        if paginator and paginator._is_numbered:
            start: int = vars(paginator)["start"]
            skips_pages = not paginator._counts_records and int(self.first.asked) != start
            return start > 1 or skips_pages
        if self._param:
            return bool(self.first.asked)
        given = self._own_values.items()
        return any(_STARTING_POINT.fullmatch(name) and at not in ("0", "1") for name, at in given)

    @property
    def _assumes_page_one(self) -> bool:
        paginator = self.paginator
        if not paginator or not paginator._is_numbered or paginator._counts_records:
            return False
        return self.first.asked == 1 and self._given_start is None

    def completeness(self) -> Completeness | None:
        """A check for one pass, unless the user has asked for one page."""
        if self.one_page:
            return None
        return Completeness(self.items, self.paginator, self._begins_midway, self.partial_ok)

    def request(self, asked: Any) -> tuple[str, Any]:
        """The URL and the body that ask for a page."""
        url = self.endpoint.url
        if path := self._path_in_body:
            return _with_params(url, self.params), _with_value(self.json, path, asked)
        if self._param:
            return _with_params(url, {**self.params, self._param: asked}), self.json
        if asked is None:
            return _with_params(url, self.params), self.json
        link, hidden = asked
        parts = urlsplit(link)
        wanted = {*hidden, *self._carried(asked)}
        query = [parts.query, *(pair for name, pair in self._own_query if name in wanted)]
        return parts._replace(query="&".join(filter(None, query))).geturl(), self.json

    def _carried(self, asked: Any) -> list[str]:
        """The parameters that are added to a link. OData's own link has all that it needs."""
        if self._param or asked is None or not self.endpoint.trusts(asked[0]):
            return []
        link, hidden = asked
        present = {*hidden, *(name for name, _ in _query_pairs(urlsplit(link).query))}
        carry = getattr(self.paginator, "carry", None)
        names = self.params if carry is None else carry
        return [name for name in names if name not in present and not is_odata_option(name)]

    def _link(self, base: str, link: Any) -> tuple[str, list[str]]:
        """A link without the parameters that it repeats of the user's query, and their names."""
        if not isinstance(link, str):
            raise DataError(f"{public_url(base)}: the next link must be text, not {shorten(link)}")
        parts = urlsplit(urljoin(base, link))
        own = self._own_query
        pairs = _query_pairs(parts.query)

        def values(among: list[tuple[str, str]], name: str) -> list[str]:
            return [unquote_plus(pair) for each, pair in among if each == name]

        hidden = sorted({name for name, _ in own if values(own, name) == values(pairs, name)})
        query = "&".join(pair for name, pair in pairs if name not in hidden)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl(), hidden

    def page_of(self, response: JSONResponse, position: Position) -> FetchedPage:
        body = response.body
        found = body if self.items is None else value_at(body, self.items)
        if (
            body is None
            or (self.items and (found is None or body == {}))
            or (found is ABSENT and self._omits_empty_list(body, position.records_before))
        ):
            found = []
        records = found if isinstance(found, list) else None
        before = (
            self.paginator._records_before(position) if self.paginator else position.records_before
        )
        received = before + len(records or ())
        page = FetchedPage(position, response, public_url(response.url), records, received)
        self._check_for_error(page)
        if self.items and records is None:
            raise page.not_found("items", self.items, "field" if found is ABSENT else "list")
        return page

    def _omits_empty_list(self, body: Any, received: int) -> bool:
        """Whether a body lacks `items` because the page is empty, as with Google's APIs.

        Until `items` has found a record, it may be mistyped instead.
        """
        path = getattr(self.paginator, "path", None)
        if not path or not isinstance(body, dict):
            return False
        pointer = value_at(body, path)
        if pointer is not ABSENT and pointer:
            beside = value_at(body, (self.items or "").rpartition(".")[0] or ".")
            return bool(received) or not any(lists_in(beside if isinstance(beside, dict) else body))
        if has_remark(body):
            return False
        return bool(received) or (bool(_GOOGLES_CURSOR.fullmatch(path)) and not lists_in(body))

    def _check_for_error(self, page: FetchedPage) -> None:
        """Without `items` and a paginator, the answer is the element, and the user sees it."""
        said = reported_error(page.body, self.items)
        if said is None:
            return
        if self.items and page.records:
            problem = f"{page.place}: beside its records, the server reports an error: {said}"
            if not self.partial_ok:
                raise ServiceError(f"{problem}. To take what it gives, give partial_ok=True.")
            warn(problem)
            return
        lists = lists_in(page.body)
        is_empty = has_only_errors(page.body) or (lists and not any(lists))
        if self.items or (self.paginator and is_empty):
            raise ServiceError(f"{page.place}: the server answered with an error: {said}")

    def elements(self, page: FetchedPage) -> list[Any]:
        if self.items or page.body is None:
            return page.records or []
        return [page.body]

    def following(self, page: FetchedPage) -> tuple[Position | None, bool]:
        """The next position, if there is one; and whether the server has promised more."""
        if self.paginator:
            asked, is_promised = self.paginator._next(page)
        else:
            asked = None if self.one_page else page.next_link
            is_promised = False
        if asked is None:
            return None, is_promised
        if not self._param:
            asked = self._link(page.response.url, asked)
        return Position(asked, page.number, page.received), is_promised

    def pages(self, client: RESTClient, position: Position) -> Pages:
        fetch = self._fetcher(client)
        completeness = self.completeness()
        is_numbered = self.paginator is not None and self.paginator._is_numbered
        request_hashes: set[int] = set()
        content_hashes: set[int] = set()
        empty_in_a_row = 0
        said_more = False
        while True:
            if not is_numbered:  # a number cannot lead back
                request_hashes.add(self._request_hash(position))
            page = fetch(position)
            if page.records == []:
                empty_in_a_row += 1
            else:
                empty_in_a_row = 0
                self._check_is_new(page, content_hashes)
            # All this is settled before the user's steps can change the body.
            try:
                following, is_promised = self.following(page)
                if said_more and following is None:
                    self._check_last_page(page)
                said_more = bool(self.paginator and self.paginator._says_more(page))
                if following and self._request_hash(following) in request_hashes:
                    if is_promised or not empty_in_a_row:
                        raise _repetition(
                            page, "leads back to a link or cursor that was used before"
                        )
                    following = None
                if following and empty_in_a_row >= _MOST_EMPTY_PAGES and not is_promised:
                    self._give_up(page)
                    following = None
                if completeness:
                    completeness.note(page)
                    if following is None:
                        completeness.check_end(page)
            except Exception:
                yield page
                raise
            yield page
            if following is None:
                break
            position = following
        if completeness and self._assumes_page_one:
            completeness.check_page_zero(partial(self._probe, client))

    def _fetcher(self, client: RESTClient) -> Callable[[Position], FetchedPage]:
        def fetch(position: Position) -> FetchedPage:
            return self.page_of(self._fetch(client, position), position)

        if self.overlap and self.paginator and self.paginator._is_numbered:
            return Overlap(fetch, self.items, self.paginator).fetch
        return fetch

    def _probe(self, client: RESTClient, number: int) -> Any:
        """The body of a page that may not exist, or `None`."""
        response = client.probe(*self.request(number))
        return response.body if response else None

    def _give_up(self, page: FetchedPage) -> None:
        problem = f"{page.url} gave {_MOST_EMPTY_PAGES} empty pages in a row, and points to another"
        if not self.partial_ok:
            raise DataError(
                f"{problem}. Say how it marks its end, with the paginator's has_more= or total=. "
                "To take this as its end, give partial_ok=True."
            )
        warn(problem)

    def _request_hash(self, position: Position) -> int:
        return hash(repr(self.request(position.asked)))

    def _check_is_new(self, page: FetchedPage, content_hashes: set[int]) -> None:
        """A server that ignores the paginator's parameter gives one page for ever."""
        if self.paginator is None and page.number == 1 and not page.next_link:
            return
        records = [*page.repeated, *page.records] if page.records else None
        content = hash(marshal.dumps(records or page.body, 2))
        is_numbered = self.paginator and self.paginator._is_numbered
        if content in content_hashes and (records or is_numbered):
            raise _repetition(page, "is the same as an earlier one")
        content_hashes.add(content)

    def _fetch(self, client: RESTClient, position: Position) -> JSONResponse:
        asked = position.asked
        try:
            return client.fetch(*self.request(asked))
        except RefusedError as error:
            problem = str(error)
        if position.pages_before and self.paginator and self.paginator._is_numbered:
            problem += (
                f". That was {self._param}={asked}. If it lies past the end of the list, tell the "
                "paginator where that is, with total=, has_more= or Page's total_pages=."
            )
            if self.overlap and self.paginator._counts_records:
                problem += " If the API takes only multiples of its page size, give overlap=False."
        elif carried := self._carried(asked):
            problem += (
                f". datafun added {listing(carried)} to the server's link. If the server takes its "
                "links only as they are, give NextUrl or LinkHeader carry=[]."
            )
        raise ServiceError(problem)

    def _check_last_page(self, page: FetchedPage) -> None:
        """The page before it said that there is more, so it must hold some, or say that it ends."""
        has_flag = self.paginator and self.paginator._says_more(page) is not None
        has_content = page.records if self.items else page.body
        if not has_flag and not has_content:
            raise ServiceError(
                f"{page.url}: page {page.number - 1} said that there is more, but page "
                f"{page.number} has no records and does not say that it is the last: "
                f"{shorten(page.body)}. Run again."
            )


def _repetition(page: FetchedPage, how: str) -> DataError:
    return DataError(
        f"{page.url}: page {page.number} {how}. Check that the API takes this paginator's "
        "parameter, and how it marks its end (has_more=, total=)."
    )
