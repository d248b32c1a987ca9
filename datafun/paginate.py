"""The ways in which `rest` finds its next page: `dfn.load("rest", ..., paginate=LinkHeader())`.

Each also ends on a false `has_more`, and once `total` records have come. Both are paths in the
body. Without `has_more=`, a field of that name counts, at the top or beside the cursor; so does
`hasNextPage` beside an `endCursor`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from datafun.connectors.rest.page_signs import is_odata_option
from datafun.connectors.rest.paginator import FetchedPage, Paginator, Position, value_at
from datafun.values import arguments
from datafun.values.field_paths import ABSENT

__all__ = ["Cursor", "LinkHeader", "NextUrl", "Offset", "Page"]


def _pointer(page: FetchedPage, path: str) -> Any:
    """The link or cursor at a path in the body, or `None` if it is missing or empty."""
    value = value_at(page.body, path)
    parent = path.rpartition(".")[0]
    is_of_record = parent.rpartition(".")[2].removeprefix("-").isdigit()
    if value is ABSENT and is_of_record and value_at(page.body, parent) is not ABSENT:
        raise page.not_found("path", path, "field in that record")
    if value is ABSENT or value is False or value in ("", [], {}):
        return None
    return value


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

    def _find_next(self, page: FetchedPage) -> Any:
        return page.next_link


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

    def _find_next(self, page: FetchedPage) -> Any:
        return _pointer(page, self.path)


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

    def _find_next(self, page: FetchedPage) -> Any:
        return _pointer(page, self.path)


@dataclass(frozen=True)
class Page(Paginator):
    """Asks for one page number after another, until a page is empty.

    It raises `DataError` if records move from one page to another while they are read.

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

    _is_numbered = True

    param: str = "page"
    start: int = 1
    total_pages: str | None = None

    def _own_settings(self) -> dict[str, Any]:
        return {"param": self.param, "start": self.start, "total_pages": self.total_pages}

    def _find_next(self, page: FetchedPage) -> Any:
        asked = int(page.position.asked)
        total_pages = page.count_at("total_pages", self.total_pages)
        if total_pages is not None:
            has_more = asked - self.start + 1 < total_pages
        else:
            has_more = bool(self._says_more(page) or page.record_count())
        return asked + 1 if has_more else None


@dataclass(frozen=True)
class Offset(Paginator):
    """Advances an offset by the number of records received, until a page is empty.

    Each request overlaps the page before, so that no record is lost or doubled if others are added
    or deleted meanwhile.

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

    _is_numbered = True
    _counts_records = True

    param: str = "offset"
    start: int = 0

    def _own_settings(self) -> dict[str, Any]:
        return {"param": self.param, "start": self.start}

    def _records_before(self, position: Position) -> int:
        if position.pages_before:
            return position.records_before
        return int(position.asked) - self.start  # a total counts those passed over too

    def _find_next(self, page: FetchedPage) -> Any:
        count = page.record_count()
        return int(page.position.asked) + count if count else None
