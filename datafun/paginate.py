"""The ways in which `rest` finds its next page: `dfn.load("rest", ..., paginate=LinkHeader())`.

Each also ends on a false `has_more`, and once `total` records have come. Both are paths in the
body. Without `has_more=`, a field of that name counts, at the top or beside the cursor; so does
`hasNextPage` beside an `endCursor`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from datafun.connectors.rest.page_signs import (
    is_odata_option,
    larger_page_count,
    larger_total,
    sign_of_more,
)
from datafun.errors import DataError, warn
from datafun.values import arguments
from datafun.values.field_paths import ABSENT
from datafun.values.keys import field_path
from datafun.values.reprs import listing, shorten

__all__ = ["Cursor", "LinkHeader", "NextUrl", "Offset", "Page"]

_LINK = re.compile(r'<([^>]*)>((?:[^",]|"(?:[^"\\]|\\.)*")*)')
_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;]*))')


def dig(body: Any, path: str) -> Any:
    """The value at a path, or `ABSENT`. A name may hold dots itself, as "@odata.nextLink" does."""
    if isinstance(body, dict) and path in body:
        return body[path]
    for name in field_path("path", path):
        if isinstance(body, list) and re.fullmatch(r"-?\d+", name):
            body = next(iter(body[int(name) :]), ABSENT)
        elif body is not None:
            body = body.get(name, ABSENT) if isinstance(body, dict) else ABSENT
    return body


@dataclass(frozen=True)
class Reply:
    """A page, as a paginator sees it."""

    url: str
    body: Any
    link_header: str
    #: `None` if the body is not known to hold a list of records.
    records: list[Any] | None
    #: The cursor, number or offset that was asked for.
    asked: Any
    #: Pages and records so far, with this one's.
    pages: int
    received: int

    @property
    def next_link(self) -> str | None:
        # Not `response.links`, which trips over ";" in a URL and over rel="next last".
        for url, parameters in _LINK.findall(self.link_header):
            for name, quoted, bare in _PARAMETER.findall(parameters):
                if name.lower() == "rel" and "next" in (quoted or bare).lower().split():
                    return str(url)
        return None

    def number(self, option: str, path: str | None) -> int | None:
        value = None if path is None or self.body is None else dig(self.body, path)
        if value is None or (value is ABSENT and self.pages > 1):
            return None
        if not str(value).isdigit():
            raise self.lacks(option, path, "number")
        return int(value)

    def lacks(self, option: str, path: str | None, what: str) -> DataError:
        has = f"has the fields {listing(self.body)}" if isinstance(self.body, dict) else ""
        return DataError(
            f"{self.url}, page {self.pages}: {option}={path!r} finds no {what}. "
            f"The answer {has or 'is no object'}: {shorten(self.body)}"
        )


@dataclass(frozen=True, kw_only=True)
class Paginator(ABC):
    #: In the cache's key, for a class that is not public. A public one goes by its name.
    _stored_kind: ClassVar[str | None] = None

    has_more: str | None = None
    total: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "start":
                arguments.integer(name, value)
            elif name == "param":
                arguments.names(name, value)
            elif name != "carry" and (value is not None or name == "path"):
                field_path(name, value)

    def _settings(self) -> dict[str, Any] | None:
        """As checkpoints and the cache's key hold them."""
        return {"has_more": self.has_more, "total": self.total, **self._own_settings()}

    def _own_settings(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def _onward(self, reply: Reply) -> Any:
        """The next link, or the next value of `param`; `None` at the end."""

    def _says_more(self, reply: Reply) -> bool | None:
        beside, _, pointer = getattr(self, "path", "").rpartition(".")
        usual = [f"{beside}.has_more", "has_more"]
        if pointer == "endCursor":
            usual.append(f"{beside}.hasNextPage")
        for path in [self.has_more] if self.has_more else usual:
            if (flag := dig(reply.body, path)) is not ABSENT and flag is not None:
                return bool(flag) and flag not in ("false", "False", "0")
        if self.has_more and flag is ABSENT and reply.pages == 1:
            raise reply.lacks("has_more", self.has_more, "field")
        return None

    def _next(self, reply: Reply) -> tuple[Any, bool]:
        """What to ask for next, and whether the server has said that more is to come."""
        more, total = self._says_more(reply), reply.number("total", self.total)
        if total is not None:
            _count(reply)
        if more is False or (total is not None and reply.received >= total):
            onward = None
        elif (onward := self._onward(reply)) is None and more:
            raise DataError(
                f"{reply.url}, page {reply.pages}: the answer says that there is more, but "
                f"{self} finds no way on. Check its arguments against: {shorten(reply.body)}"
            )
        if onward is None and total is not None and reply.received < total:
            raise DataError(
                f"{reply.url} ended after {reply.received:,} of its {total:,} records. "
                "If its total is only an estimate, leave out total=."
            )
        return onward, bool(more or total)


def _count(reply: Reply) -> int:
    if reply.records is None:
        raise DataError(
            f"{reply.url}: this paginator counts records. Name their field with items=. "
            f"The answer is: {shorten(reply.body)}"
        )
    return len(reply.records)


def _pointer(reply: Reply, path: str, says_more: bool | None) -> Any:
    value = dig(reply.body, path)
    if value is ABSENT and reply.pages == 1:  # the last page, or a mistyped path
        # Where the answer says that there is more, an error follows.
        likely = _likely_beside(reply.body, path)
        if not likely and not says_more and (sign := sign_of_more(reply.body)):
            likely = repr(sign)
        if likely:
            warn(f"{reply.url} has no {path!r}, so one page is read. Did you mean {likely}?")
    return None if value is ABSENT or value is False or value in ("", [], {}) else value


def _likely_beside(body: Any, path: str) -> str | None:
    parent = path.rpartition(".")[0]
    near = dig(body, parent or ".")
    if not isinstance(near, dict):
        parent, near = "", body
    for name, other in near.items() if isinstance(near, dict) else ():
        if other and re.search("(?i)next|cursor|after", name) and not re.search("(?i)prev", name):
            return f"{name!r}, whose path is '{parent}.{name}'" if parent else repr(name)
    return None


@dataclass(frozen=True, kw_only=True)
class _FollowsLinks(Paginator):
    #: The parameters to add to a link that lacks them. By default, all of `params`.
    carry: Sequence[str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.carry is None:
            return
        names = arguments.names("carry", self.carry) if self.carry else ()
        if any(map(is_odata_option, names)):
            raise ValueError("carry cannot name a $ option: OData's next link is used as it is")
        object.__setattr__(self, "carry", names)

    def _own_settings(self) -> dict[str, Any]:
        return {} if self.carry is None else {"carry": list(self.carry)}


@dataclass(frozen=True)
class LinkHeader(_FollowsLinks):
    """Follows the `next` link in each answer's `Link` header, until there is none.

    Args:
        carry: The names of the `params` to add to a link that lacks them. By default all are added,
            apart from OData's options, such as `$skip`. `[]` adds none.
        has_more: The path of a field that is false on the last page. By default, a field named
            `has_more` counts.
        total: The path of the number of all records in the body. Paging ends once that many have
            come, and raises `DataError` if the pages end sooner.

    Example:
        >>> url = "https://api.example.com/issues"
        >>> dfn.load("rest", path=url, items=".", paginate=dfn.paginate.LinkHeader())
        <Dataset rest(https://api.example.com/issues)>
    """

    def _onward(self, reply: Reply) -> Any:
        return reply.next_link


@dataclass(frozen=True)
class NextUrl(_FollowsLinks):
    """Follows a link in each answer's body, until it is missing, null or empty.

    Args:
        path: Where the link is in the body, such as `"links.next"`.
        carry: The names of the `params` to add to a link that lacks them. By default all are added,
            apart from OData's options, such as `$skip`. `[]` adds none.
        has_more: The path of a field that is false on the last page. By default, a field named
            `has_more` counts.
        total: The path of the number of all records in the body. Paging ends once that many have
            come, and raises `DataError` if the pages end sooner.

    Example:
        For answers like `{"data": [...], "links": {"next": "https://..."}}`:

        >>> pages = dfn.paginate.NextUrl("links.next")
        >>> dfn.load("rest", path="https://api.example.com/users", items="data", paginate=pages)
        <Dataset rest(https://api.example.com/users)>
    """

    path: str

    def _own_settings(self) -> dict[str, Any]:
        return {"path": self.path, **super()._own_settings()}

    def _onward(self, reply: Reply) -> Any:
        return _pointer(reply, self.path, self._says_more(reply))


@dataclass(frozen=True)
class Cursor(Paginator):
    """Sends a value from each answer with the next request, until it is missing, null or empty.

    Args:
        path: Where the cursor is in the body, such as `"meta.next"`. A number picks from a list, so
            `"data.-1.id"` is the id of the page's last record.
        param: The parameter to send it as. It goes into the request's `json` if that has a place
            for it, as for `"variables.after"` in GraphQL, and otherwise into the query string.
        has_more: The path of a field that is false on the last page. By default, a field named
            `has_more` counts, at the top or beside the cursor, as does `hasNextPage` beside an
            `endCursor`.
        total: The path of the number of all records in the body. Paging ends once that many have
            come, and raises `DataError` if the pages end sooner.

    Example:
        For answers like `{"data": [...], "meta": {"next": "abc"}}`, followed by `?after=abc`:

        >>> pages = dfn.paginate.Cursor("meta.next", param="after")
        >>> dfn.load("rest", path="https://api.example.com/users", items="data", paginate=pages)
        <Dataset rest(https://api.example.com/users)>
    """

    path: str
    param: str = "cursor"

    def _own_settings(self) -> dict[str, Any]:
        return {"path": self.path, "param": self.param}

    def _onward(self, reply: Reply) -> Any:
        return _pointer(reply, self.path, self._says_more(reply))


@dataclass(frozen=True)
class Page(Paginator):
    """Asks for one page number after another, until a page is empty.

    Args:
        param: The parameter that takes the page's number. It goes into the request's `json` if that
            has a place for it, and otherwise into the query string.
        start: The number of the API's first page. To begin at a later one, give it in `params`.
        total_pages: The path of the number of pages in the body. Paging then ends at that page.
        has_more: The path of a field that is false on the last page. By default, a field named
            `has_more` counts.
        total: The path of the number of all records in the body. Paging ends once that many have
            come, and raises `DataError` if the pages end sooner.

    Example:
        For `?page=1`, `?page=2` and so on, with answers like `{"data": [...], "pages": 7}`:

        >>> pages = dfn.paginate.Page(total_pages="pages")
        >>> dfn.load("rest", path="https://api.example.com/users", items="data", paginate=pages)
        <Dataset rest(https://api.example.com/users)>
    """

    param: str = "page"
    start: int = 1
    total_pages: str | None = None

    def _own_settings(self) -> dict[str, Any]:
        return {"param": self.param, "start": self.start, "total_pages": self.total_pages}

    def _onward(self, reply: Reply) -> Any:
        pages = reply.number("total_pages", self.total_pages)
        if pages is not None:
            more = int(reply.asked) - self.start + 1 < pages
        else:
            more = bool(self._says_more(reply) or _count(reply))
        return int(reply.asked) + 1 if more else None

    def _next(self, reply: Reply) -> tuple[Any, bool]:
        onward, promised = super()._next(reply)
        if onward is None and self.total is None and reply.records is not None:
            self._warn_of_unread_pages(reply)
        return onward, promised

    def _warn_of_unread_pages(self, last: Reply) -> None:
        first = int(last.asked) - last.pages + 1
        if first > 1 or first != self.start:  # the user meant to leave some out
            return
        filled = last.pages if last.records else last.pages - 1
        stated = last.number("total_pages", self.total_pages) or 0
        sign = larger_total(last.body, last.received) or larger_page_count(last.body, filled)
        if not sign and stated > max(filled, 1):
            sign = self.total_pages
        if not sign:
            return
        if self.has_more:
            remedy = "Check that has_more= is true while pages follow"
        else:
            remedy = "Check that the API gives so many"
        if first == 1:
            remedy += ". If it counts its pages from 0, give Page start=0"
        warn(f"{last.url} ended after {last.received:,} records, but {sign!r} says more. {remedy}.")


@dataclass(frozen=True)
class Offset(Paginator):
    """Advances an offset by the number of records received, until a page is empty.

    Args:
        param: The parameter that takes the offset. It goes into the request's `json` if that has a
            place for it, and otherwise into the query string.
        start: The offset of the first request, unless `params` or `json` gives one.
        has_more: The path of a field that is false on the last page. By default, a field named
            `has_more` counts.
        total: The path of the number of all records in the body. Paging ends once that many have
            come, and raises `DataError` if the pages end sooner.

    Example:
        For `?skip=0`, `?skip=100` and so on, with answers like `{"data": [...], "count": 250}`:

        >>> pages = dfn.paginate.Offset("skip", total="count")
        >>> dfn.load("rest", path="https://api.example.com/users", items="data", paginate=pages)
        <Dataset rest(https://api.example.com/users)>
    """

    param: str = "offset"
    start: int = 0

    def _own_settings(self) -> dict[str, Any]:
        return {"param": self.param, "start": self.start}

    def _onward(self, reply: Reply) -> Any:
        return int(reply.asked) + _count(reply) if _count(reply) else None
