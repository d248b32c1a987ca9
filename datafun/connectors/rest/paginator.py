"""The base of the paginators in `datafun.paginate`, and the page that they are shown."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from datafun.connectors.rest.client import JSONResponse
from datafun.connectors.rest.page_signs import (
    Count,
    has_named_list,
    is_of_whole_list,
    is_one_thing,
    page_counts,
    page_counts_in_headers,
    record_counts,
    record_counts_in_headers,
    says_it_ends,
)
from datafun.errors import DataError
from datafun.values import arguments
from datafun.values.field_paths import ABSENT
from datafun.values.keys import field_path
from datafun.values.reprs import listing, shorten

_LINK = re.compile(r'<([^>]*)>((?:[^",]|"(?:[^"\\]|\\.)*")*)')
_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;]*))')


def value_at(body: Any, path: str) -> Any:
    """The value at a path, or `ABSENT`. A name may hold dots itself, as "@odata.nextLink" does."""
    if isinstance(body, dict) and path in body:
        return body[path]
    value = body
    for name in field_path("path", path):
        if isinstance(value, list) and re.fullmatch(r"-?\d+", name):
            value = next(iter(value[int(name) :]), ABSENT)
        elif isinstance(value, dict):
            value = value.get(name, ABSENT)
        elif value is not None:
            value = ABSENT
    return value


class Position(NamedTuple):
    """Where a page stands. Checkpoints and the cache store it as a plain sequence."""

    #: The link, cursor, page number or offset that asks for it.
    asked: Any
    pages_before: int
    records_before: int

    def moved(self, records: int) -> "Position":
        """The same page from an earlier or later record on, where an offset asks for it."""
        return Position(self.asked + records, self.pages_before, self.records_before + records)


@dataclass(frozen=True)
class FetchedPage:
    position: Position
    response: JSONResponse
    #: The response's URL, with no secret.
    url: str
    #: `None` if the body is not known to hold a list of records.
    records: list[Any] | None
    #: How many records have come so far, with this page's.
    received: int
    #: The answer's first records, which the page before has given. `records` lacks them.
    repeated: Sequence[Any] = ()

    @property
    def body(self) -> Any:
        return self.response.body

    @property
    def number(self) -> int:
        """A pass numbers its pages from 1."""
        return self.position.pages_before + 1

    @property
    def place(self) -> str:
        return f"{self.url}, page {self.number}"

    @property
    def next_link(self) -> str | None:
        # Not requests' `links`, which trips over ";" in a URL and over rel="next last".
        for url, parameters in _LINK.findall(self.response.headers.get("link", "")):
            for name, quoted, bare in _PARAMETER.findall(parameters):
                if name.lower() == "rel" and "next" in (quoted or bare).lower().split():
                    return str(url)
        return None

    def record_count(self) -> int:
        if self.records is None:
            raise DataError(
                f"{self.url}: this paginator counts records. Name their field with items=. "
                f"The answer is: {shorten(self.body)}"
            )
        return len(self.records)

    def count_at(self, option: str, path: str | None) -> int | None:
        """The count that an option such as `total=` points to. Only the first page must have it."""
        if path is None or self.body is None:
            return None
        value = value_at(self.body, path)
        if value is None or (value is ABSENT and self.number > 1):
            return None
        if not str(value).isdigit():
            raise self.not_found(option, path, "number")
        return int(value)

    def wrappings(self, items: str | None) -> list[Any]:
        """The objects around the list whose fields describe it, and not some thing of their own."""
        if items is None and not has_named_list(self.body):
            return []
        holders = [self.body]
        if parent := (items or "").rpartition(".")[0]:
            holders.append(value_at(self.body, parent))
        return [holder for holder in holders if not is_one_thing(holder)]

    def _is_paged(self, holder: Any, items: str | None, paginator: "Paginator | None") -> bool:
        """Whether a plain `total` in this object counts records that are still to come."""
        if paginator is not None:
            return True
        is_wrapping = any(each is holder for each in self.wrappings(items))
        return is_wrapping and not says_it_ends(holder)

    def stated_records(self, items: str | None, paginator: "Paginator | None") -> Count | None:
        """How many records the whole list has, if the answer says so."""
        if paginator and paginator.total:
            total = self.count_at("total", paginator.total)
            return None if total is None else Count(total, f"field {paginator.total!r}")
        counts = [
            *record_counts(self.body, self._is_paged(self.body, items, paginator)),
            *record_counts_in_headers(self.response.headers),
        ]
        if parent := (items or "").rpartition(".")[0]:
            # The list may belong to a thing whose own `count` is of something else.
            holder = value_at(self.body, parent)
            beside = record_counts(holder, self._is_paged(holder, items, paginator))
            counts += filter(is_of_whole_list, beside)
        return max(counts, default=None)

    def stated_pages(self, paginator: "Paginator | None") -> Count | None:
        """How many pages the whole list has, if the answer says so."""
        if path := getattr(paginator, "total_pages", None):
            total = self.count_at("total_pages", path)
            return None if total is None else Count(total, f"field {path!r}")
        counts = [
            *page_counts(self.body, is_paged=paginator is not None),
            *page_counts_in_headers(self.response.headers),
        ]
        return max(counts, default=None)

    def not_found(self, option: str, path: str, what: str) -> DataError:
        is_object = isinstance(self.body, dict)
        shape = f"has the fields {listing(self.body)}" if is_object else "is no object"
        return DataError(
            f"{self.place}: {option}={path!r} finds no {what}. "
            f"The answer {shape}: {shorten(self.body)}"
        )


@dataclass(frozen=True, kw_only=True)
class Paginator(ABC):
    """Finds the page after a page. Its methods have underscores, as users hold its subclasses.

    A subclass with a field `param` sends a value as that parameter, and any other follows links.
    One with a field `path` finds that value or link in the body.
    """

    #: It sends numbers, from its field `start` on, and so may ask for a page past the end.
    _is_numbered: ClassVar[bool] = False
    #: Its numbers count records and not pages, so a request can begin at any record.
    _counts_records: ClassVar[bool] = False
    #: The option of `load` that gives it.
    _option: ClassVar[str] = "paginate"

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
        """Checkpoints and the cache's key hold these. That key holds the class's name too."""
        return {"has_more": self.has_more, "total": self.total, **self._own_settings()}

    def _own_settings(self) -> dict[str, Any]:
        return {}

    def _records_before(self, position: Position) -> int:
        return position.records_before

    @abstractmethod
    def _find_next(self, page: FetchedPage) -> Any:
        """The next link, or the next value of `param`; `None` at the end."""

    def _says_more(self, page: FetchedPage) -> bool | None:
        """What the page's flag says of further pages, if it has one."""
        if self.has_more and page.number == 1 and value_at(page.body, self.has_more) is ABSENT:
            raise page.not_found("has_more", self.has_more, "field")
        for path in self._flag_paths():
            flag = value_at(page.body, path)
            if flag is not ABSENT and flag is not None:
                return bool(flag) and flag not in ("false", "False", "0")
        return None

    def _flag_paths(self) -> list[str]:
        if self.has_more:
            return [self.has_more]
        parent, _, name = getattr(self, "path", "").rpartition(".")
        paths = [f"{parent}.has_more", "has_more"]
        if name == "endCursor":
            paths.append(f"{parent}.hasNextPage")
        return paths

    def _next(self, page: FetchedPage) -> tuple[Any, bool]:
        """What to ask for next, and whether the server has said that more is to come."""
        says_more = self._says_more(page)
        total = page.count_at("total", self.total)
        if total is not None:
            page.record_count()  # it raises if the records cannot be counted
        following = None
        has_all = total is not None and page.received >= total
        if says_more is not False and not has_all:
            following = self._find_next(page)
            if following is None and says_more:
                raise DataError(
                    f"{page.place}: the answer says that there is more, but {self} finds no way "
                    f"on. Check its arguments against: {shorten(page.body)}"
                )
        return following, bool(says_more or total)
