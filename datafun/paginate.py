"""The ways in which `rest` finds its next page: `dfn.load("rest", ..., paginate=LinkHeader())`.

Each also ends on a false `has_more`, and once `total` records have come. Both are paths in the
body. Without `has_more=`, a field of that name counts, at the top or beside the cursor.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from datafun.errors import DataError, warn
from datafun.util import arguments
from datafun.util.keys import field_path
from datafun.util.reprs import listing, shorten

__all__ = ["Cursor", "LinkHeader", "NextUrl", "Offset", "Page"]

ABSENT: Any = object()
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
            if name in ("start", "param"):
                (arguments.integer if name == "start" else arguments.names)(name, value)
            elif value is not None or name == "path":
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
        beside = getattr(self, "path", "").rpartition(".")[0]
        for path in [self.has_more] if self.has_more else [f"{beside}.has_more", "has_more"]:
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


def _pointer(reply: Reply, path: str) -> Any:
    value = dig(reply.body, path)
    if value is ABSENT and reply.pages == 1:  # the last page, or a mistyped path
        beside = dig(reply.body, path.rpartition(".")[0] or ".")
        near = beside if isinstance(beside, dict) else reply.body
        for name, other in near.items() if isinstance(near, dict) else ():
            if other and re.search("(?i)next|cursor", name) and not re.search("(?i)prev", name):
                warn(f"{reply.url} has no {path!r}, so one page is read. Did you mean {name!r}?")
    return None if value is ABSENT or value is False or value in ("", [], {}) else value


@dataclass(frozen=True)
class LinkHeader(Paginator):
    """Follows the `Link` header's `next`."""

    def _onward(self, reply: Reply) -> Any:
        return reply.next_link


@dataclass(frozen=True)
class NextUrl(Paginator):
    """Follows the link at `path` in the body."""

    path: str

    def _own_settings(self) -> dict[str, Any]:
        return {"path": self.path}

    def _onward(self, reply: Reply) -> Any:
        return _pointer(reply, self.path)


@dataclass(frozen=True)
class Cursor(Paginator):
    """Sends the value at `path` in the body as the parameter `param`."""

    path: str
    param: str = "cursor"

    def _own_settings(self) -> dict[str, Any]:
        return {"path": self.path, "param": self.param}

    def _onward(self, reply: Reply) -> Any:
        return _pointer(reply, self.path)


@dataclass(frozen=True)
class Page(Paginator):
    """Counts `param` up from `start`, until a page is empty or is number `total_pages`."""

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


@dataclass(frozen=True)
class Offset(Paginator):
    """Advances `param` by the records received, until a page is empty."""

    param: str = "offset"
    start: int = 0

    def _own_settings(self) -> dict[str, Any]:
        return {"param": self.param, "start": self.start}

    def _onward(self, reply: Reply) -> Any:
        return int(reply.asked) + _count(reply) if _count(reply) else None
