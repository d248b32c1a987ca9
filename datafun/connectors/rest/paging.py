"""From one page of an API to the next.

A position is the link or the parameter's value to ask for, and the pages and records before it.
"""

import marshal
import re
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_plus, urlencode, urljoin, urlsplit

from datafun.connectors.rest.client import Answer, Client, Endpoint, RefusedError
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
from datafun.errors import DataError, ServiceError, warn
from datafun.paginate import Offset, Page, Paginator, Reply, dig
from datafun.values.field_paths import ABSENT
from datafun.values.reprs import listing, public_url, shorten

#: An empty page may lie between full ones, but some APIs give fresh cursors for ever.
_MOST_EMPTY_PAGES = 20
_GOOGLES_CURSOR = re.compile(r"(?i)(next_?)?page_?token")


def _pairs(query: str) -> list[tuple[str, str]]:
    """Each parameter's name, and its text as it stands."""
    return [(unquote_plus(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]


def with_params(url: str, params: Mapping[str, Any]) -> str:
    """The URL with these parameters in place of any of the same names."""
    parts = urlsplit(url)
    kept = [pair for name, pair in _pairs(parts.query) if name not in params]
    added = urlencode({name: v for name, v in params.items() if v is not None}, doseq=True)
    return parts._replace(query="&".join(filter(None, [*kept, added]))).geturl()


def _with_value(body: Any, path: list[str], value: Any) -> dict[str, Any]:
    name, *rest = path
    record = body or {}
    return {**record, name: _with_value(record.get(name), rest, value) if rest else value}


@dataclass(frozen=True)
class FollowFunction(Paginator):
    """`next_url_f`, which alone says when to stop."""

    _stored_kind = "FollowFunction"
    f: Callable[[Any], Any] = field(repr=False)

    def _settings(self) -> None:
        return None

    def __post_init__(self) -> None:
        pass

    def _says_more(self, reply: Reply) -> None:
        return None

    def _onward(self, reply: Reply) -> Any:
        return None if reply.body is None else self.f(reply.body) or None


@dataclass(frozen=True)
class Pager:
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
        return _pairs(urlsplit(with_params(self.endpoint.url, self.params)).query)

    @property
    def _path_in_body(self) -> list[str]:
        """Where `param` goes in the JSON body. Empty if it goes in the query."""
        if not isinstance(self.json, dict) or not self._param:
            return []
        if self._param in self.json:
            return [self._param]
        query = _pairs(urlsplit(self.endpoint.url).query)
        if self._param in self.params or self._param in dict(query):
            return []
        *parents, _ = path = self._param.split(".")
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
    def first(self) -> tuple[Any, int, int]:
        if not (name := self._param):
            return None, 0, 0
        given = {name: unquote_plus(pair.partition("=")[2]) for name, pair in self._own_query}
        value = dig(self.json, name) if self._path_in_body else given.get(name)
        is_given = value is not None and value is not ABSENT
        return value if is_given else getattr(self.paginator, "start", None), 0, 0

    def request(self, asked: Any) -> tuple[str, Any]:
        """The URL and the body that ask for a page."""
        url, name = self.endpoint.url, self._param
        if path := self._path_in_body:
            return with_params(url, self.params), _with_value(self.json, path, asked)
        if name:
            return with_params(url, {**self.params, name: asked}), self.json
        if asked is None:
            return with_params(url, self.params), self.json
        link, hidden = urlsplit(asked[0]), asked[1]
        wanted = {*hidden, *self._carried(asked)}
        query = [link.query, *(pair for name, pair in self._own_query if name in wanted)]
        return link._replace(query="&".join(filter(None, query))).geturl(), self.json

    def _carried(self, asked: Any) -> list[str]:
        """The parameters that are added to a link. OData's own link has all that it needs."""
        if self._param or asked is None or not self.endpoint.trusts(asked[0]):
            return []
        link, hidden = asked
        present = {*hidden, *(name for name, _ in _pairs(urlsplit(link).query))}
        carry = getattr(self.paginator, "carry", None)
        names = self.params if carry is None else carry
        return [name for name in names if name not in present and not is_odata_option(name)]

    def _link(self, base: str, link: Any) -> tuple[str, list[str]]:
        """A link less what it repeats of the user's query, which may be secret; and their names."""
        if not isinstance(link, str):
            raise DataError(f"{public_url(base)}: the next link must be text, not {shorten(link)}")
        parts = urlsplit(urljoin(base, link))
        own, pairs = self._own_query, _pairs(parts.query)

        def values(among: list[tuple[str, str]], name: str) -> list[str]:
            return [unquote_plus(pair) for each, pair in among if each == name]

        hidden = sorted({name for name, _ in own if values(own, name) == values(pairs, name)})
        query = "&".join(pair for name, pair in pairs if name not in hidden)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl(), hidden

    def reply(self, answer: Answer, position: Any) -> Reply:
        asked, pages, received = position
        records = answer.body if self.items is None else dig(answer.body, self.items)
        if (
            answer.body is None
            or (self.items and (records is None or answer.body == {}))
            or (records is ABSENT and self._omits_empty_list(answer.body, received))
        ):
            records = []
        listed = records if isinstance(records, list) else None
        if not pages and isinstance(self.paginator, Offset):
            received = int(asked) - self.paginator.start  # a total counts those passed over too
        reply = Reply(
            public_url(answer.url),
            answer.body,
            answer.link_header,
            listed,
            asked,
            pages + 1,
            received + len(listed or ()),
        )
        self._check_for_error(reply)
        if self.items and listed is None:
            raise reply.lacks("items", self.items, "field" if records is ABSENT else "list")
        return reply

    def _omits_empty_list(self, body: Any, received: int) -> bool:
        """As Google's APIs do. Until `items` has found a record, it may be mistyped instead."""
        path = getattr(self.paginator, "path", None)
        if not path or not isinstance(body, dict):
            return False
        pointer = dig(body, path)
        if pointer is not ABSENT and pointer:
            beside = dig(body, (self.items or "").rpartition(".")[0] or ".")
            return bool(received) or not any(lists_in(beside if isinstance(beside, dict) else body))
        if has_remark(body):
            return False
        return bool(received) or (bool(_GOOGLES_CURSOR.fullmatch(path)) and not lists_in(body))

    def _check_for_error(self, reply: Reply) -> None:
        """Without `items` and a paginator, the answer is the element, and the user sees it."""
        said = reported_error(reply.body, self.items)
        if said is None:
            return
        place = f"{reply.url}, page {reply.pages}"
        if self.items and reply.records:
            warn(f"{place}: records or values may be missing, as the server also reports: {said}")
            return
        lists = lists_in(reply.body)
        is_empty = has_only_errors(reply.body) or (lists and not any(lists))
        if self.items or (self.paginator and is_empty):
            raise ServiceError(f"{place}: the server answered with an error: {said}")

    def elements(self, reply: Reply) -> list[Any]:
        if self.items or reply.body is None:
            return reply.records or []
        return [reply.body]

    def following(self, answer: Answer, reply: Reply) -> tuple[Any, bool]:
        """The next position, if there is one; and whether the server has promised more."""
        if self.paginator is None:
            self._warn_of_more_pages(reply)
            return None, False
        onward, promised = self.paginator._next(reply)
        if onward is not None and not self._param:
            onward = self._link(answer.url, onward)
        return None if onward is None else (onward, reply.pages, reply.received), promised

    def _warn_of_more_pages(self, reply: Reply) -> None:
        if reply.next_link:
            warn(f"{reply.url} has more pages. Give paginate=dfn.paginate.LinkHeader().")
            return
        sign, kinds = sign_of_more(reply.body), "NextUrl or Cursor"
        if not sign and self.items:
            sign = larger_page_count(reply.body, 1) or larger_total(reply.body, reply.received)
            kinds = "Page or Offset"
        if sign:
            warn(
                f"{reply.url} has more pages, by its field {sign!r}. Give paginate=, such as "
                f"dfn.paginate.{kinds}; for one page, next_url_f=lambda answer: None."
            )

    def pages(
        self, client: Client, position: Any
    ) -> Generator[tuple[Any, Answer, Reply], None, None]:
        requests: set[int] = set()
        contents: set[int] = set()
        empty, was_promised = 0, False
        while position:
            request = self.request(position[0])
            requests.add(hash(repr(request)))
            answer = self._fetch(client, request, position)
            reply = self.reply(answer, position)
            empty = empty + 1 if reply.records == [] else 0
            if self.paginator and not empty:
                content = hash(marshal.dumps(reply.records or reply.body, 2))
                if content in contents and (reply.records or hasattr(self.paginator, "start")):
                    raise self._repeats(reply, "is the same as an earlier one")
                contents.add(content)
            try:  # before the user's steps can change the body
                following, promised = self.following(answer, reply)
                was_promised = self._promises_more(reply, was_promised and not following)
            except Exception:
                yield position, answer, reply
                raise
            yield position, answer, reply
            position = following
            if position and hash(repr(self.request(position[0]))) in requests:
                if empty and not promised:
                    return
                raise self._repeats(reply, "leads back to a link or cursor that was used before")
            if position and empty >= _MOST_EMPTY_PAGES and not promised:
                warn(f"{reply.url} gave {empty} empty pages in a row, which is taken as its end")
                return

    def _fetch(self, client: Client, request: tuple[str, Any], position: Any) -> Answer:
        asked, pages_read, _ = position
        try:
            return client.fetch(*request)
        except RefusedError as error:
            problem = str(error)
        if pages_read and isinstance(self.paginator, Page | Offset):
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

    def _promises_more(self, reply: Reply, ends_after_promise: bool) -> bool:
        says_more = self.paginator._says_more(reply) if self.paginator else None
        has_content = reply.records if self.items else reply.body
        if ends_after_promise and says_more is None and not has_content:
            raise ServiceError(
                f"{reply.url}: page {reply.pages - 1} said that there is more, but page "
                f"{reply.pages} has no records and does not say that it is the last: "
                f"{shorten(reply.body)}. Run again."
            )
        return bool(says_more)

    def _repeats(self, reply: Reply, how: str) -> DataError:
        return DataError(
            f"{reply.url}: page {reply.pages} {how}. Check that the API takes this paginator's "
            "parameter, and how it marks its end (has_more=, total=)."
        )
