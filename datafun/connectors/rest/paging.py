"""From one page of an API to the next: the request for each, and the checks of what comes."""

import marshal
import re
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import unquote_plus, urlencode, urljoin, urlsplit

from datafun.connectors.rest.client import Endpoint, JSONResponse, RefusedError, RESTClient
from datafun.connectors.rest.page_signs import (
    has_only_errors,
    has_remark,
    is_odata_option,
    larger_page_count,
    larger_total,
    lists_in,
    reported_error,
    sign_of_more,
)
from datafun.connectors.rest.paginator import FetchedPage, Paginator, Position, value_at
from datafun.errors import DataError, ServiceError, warn
from datafun.values.field_paths import ABSENT
from datafun.values.reprs import listing, public_url, shorten

Pages: TypeAlias = Generator[FetchedPage, None, None]

#: An empty page may lie between full ones, but some APIs give fresh cursors for ever.
_MOST_EMPTY_PAGES = 20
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
    """Follows the links that `next_url_f` gives. That function alone says when to stop."""

    f: Callable[[Any], Any] = field(repr=False)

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
    paginator: Paginator | None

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
    def first(self) -> Position:
        if not self._param:
            return Position(None, 0, 0)
        if self._path_in_body:
            asked = value_at(self.json, self._param)
        else:
            given = {name: unquote_plus(pair.partition("=")[2]) for name, pair in self._own_query}
            asked = given.get(self._param)
        if asked is None or asked is ABSENT:
            asked = getattr(self.paginator, "start", None)
        return Position(asked, 0, 0)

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
        before = self.paginator._records_before(position) if self.paginator else 0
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
            warn(
                f"{page.place}: records or values may be missing, as the server also reports: "
                f"{said}"
            )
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
        if self.paginator is None:
            self._warn_of_more_pages(page)
            return None, False
        asked, is_promised = self.paginator._next(page)
        if asked is None:
            return None, is_promised
        if not self._param:
            asked = self._link(page.response.url, asked)
        return Position(asked, page.number, page.received), is_promised

    def _warn_of_more_pages(self, page: FetchedPage) -> None:
        if page.next_link:
            warn(f"{page.url} has more pages. Give paginate=dfn.paginate.LinkHeader().")
            return
        sign = sign_of_more(page.body)
        kinds = "NextUrl or Cursor"
        if not sign and self.items:
            sign = larger_page_count(page.body, 1) or larger_total(page.body, page.received)
            kinds = "Page or Offset"
        if sign:
            warn(
                f"{page.url} has more pages, by its field {sign!r}. Give paginate=, such as "
                f"dfn.paginate.{kinds}; for one page, next_url_f=lambda answer: None."
            )

    def pages(self, client: RESTClient, position: Position) -> Pages:
        request_hashes: set[int] = set()
        content_hashes: set[int] = set()
        empty_in_a_row = 0
        said_more = False
        while True:
            request_hashes.add(self._request_hash(position))
            page = self.page_of(self._fetch(client, position), position)
            if page.records == []:
                empty_in_a_row += 1
            else:
                empty_in_a_row = 0
                self._check_is_new(page, content_hashes)
            try:  # before the user's steps can change the body
                following, is_promised = self.following(page)
                if said_more and following is None:
                    self._check_last_page(page)
                said_more = bool(self.paginator and self.paginator._says_more(page))
            except Exception:
                yield page
                raise
            yield page
            if following is None:
                return
            if self._request_hash(following) in request_hashes:
                if empty_in_a_row and not is_promised:
                    return
                raise _repetition(page, "leads back to a link or cursor that was used before")
            if empty_in_a_row >= _MOST_EMPTY_PAGES and not is_promised:
                warn(
                    f"{page.url} gave {empty_in_a_row} empty pages in a row, which is taken as its "
                    "end"
                )
                return
            position = following

    def _request_hash(self, position: Position) -> int:
        return hash(repr(self.request(position.asked)))

    def _check_is_new(self, page: FetchedPage, content_hashes: set[int]) -> None:
        """A server that ignores the paginator's parameter gives one page for ever."""
        if self.paginator is None:
            return
        content = hash(marshal.dumps(page.records or page.body, 2))
        if content in content_hashes and (page.records or self.paginator._is_numbered):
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
