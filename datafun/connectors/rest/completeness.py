"""The checks that the pages which were read are all that an API has."""

import marshal
import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from datafun.connectors.rest.identity import Field, changing_fields, identity
from datafun.connectors.rest.page_signs import (
    Count,
    flag_beside,
    has_page_setting,
    is_of_whole_list,
    lists_in,
    pointer_beside,
    pointer_in_body,
    pointer_in_headers,
    raised_flag,
)
from datafun.connectors.rest.paginator import FetchedPage, Paginator, value_at
from datafun.errors import DataError, warn
from datafun.values.field_paths import ABSENT

#: Where a cursor is expected, a field of such a name is one.
_CURSOR = re.compile(r"(?i)_?(next|cursor|after|scroll_?id|next_?(id|key))|.*next.*cursor")


def _smaller(earlier: Count | None, later: Count | None) -> Count | None:
    """A list may grow or shrink while it is read. Past its end, some APIs count 0."""
    return min((count for count in (earlier, later) if count and count.value), default=None)


class Completeness:
    """Notes what each page of a pass says of the whole list, and judges the end by that."""

    def __init__(
        self, items: str | None, paginator: Paginator | None, begins_midway: bool, partial_ok: bool
    ) -> None:
        self._items = items
        self._paginator = paginator
        self._begins_midway = begins_midway
        self._partial_ok = partial_ok
        self._stated_records: Count | None = None
        self._stated_pages: Count | None = None
        self._longest_page = 0
        #: A copy of the last record, if there was one.
        self._last: list[Any] = []
        #: A stated count is met, or has been found not to be.
        self._is_settled = False
        self._url = ""

    def _records_in(self, body: Any) -> list[Any]:
        """The list that `items` names or, without that, the longest one."""
        found = body if self._items is None else value_at(body, self._items)
        if isinstance(found, list):
            return found
        return [] if self._items else max(lists_in(body), key=len, default=[])

    def note(self, page: FetchedPage) -> None:
        stated_records = page.stated_records(self._items, self._paginator)
        self._stated_records = _smaller(self._stated_records, stated_records)
        self._stated_pages = _smaller(self._stated_pages, page.stated_pages(self._paginator))
        self._url = page.url
        if records := self._records_in(page.body):
            self._longest_page = max(self._longest_page, len(records))
            self._last = marshal.loads(marshal.dumps(records[-1:]))

    def check_end(self, last: FetchedPage) -> None:
        if self._paginator is None and last.number == 1:
            self._check_only_answer(last)
        elif sign := self._unfollowed_sign(last):
            option = self._paginator._option if self._paginator else "paginate"
            self._refuse(
                f"{last.place} shows more, by {sign}, but {self._paginator or 'its Link header'} "
                f"leads no further. Check {option}=."
            )
        elif not self._begins_midway and (shortfall := self._shortfall(last)):
            self._refuse(f"{last.url} ended after {shortfall}. {self._likely_cause()}")

    def _refuse(self, problem: str) -> None:
        self._is_settled = True
        if not self._partial_ok:
            raise DataError(f"{problem} To take what has come, give partial_ok=True.")
        warn(problem)

    def _check_only_answer(self, page: FetchedPage) -> None:
        is_list = page.records is not None
        if not is_list and (not lists_in(page.body) or "id" in page.body):
            return  # it is one thing, which may point to another
        kinds = "NextUrl or Cursor"
        sign = _sign_of_more(page) or self._flag_beside(page) or self._pointer_beside(page)
        if not sign and (is_list or has_page_setting(page.body) or page.wrappings(self._items)):
            kinds = "Page or Offset"
            received = len(self._records_in(page.body))
            for count, most in (self._stated_pages, 1), (self._stated_records, received):
                if not sign and count and count.value > most:
                    sign = f"its {count.source}"
        if sign:
            raise DataError(
                f"{page.url} has more pages, by {sign}. Give paginate=, such as "
                f"dfn.paginate.{kinds}; or, for this page alone, paginate=False."
            )

    def _flag_beside(self, page: FetchedPage) -> str | None:
        flags = filter(None, map(flag_beside, page.wrappings(self._items)))
        return next((f"its field {flag!r}" for flag in flags), None)

    def _pointer_beside(self, page: FetchedPage) -> str | None:
        total = self._stated_records
        if total and is_of_whole_list(total) and total.value == len(self._records_in(page.body)):
            return None  # a last page may keep a cursor
        pointers = filter(None, map(pointer_beside, page.wrappings(self._items)))
        return next((f"its field {pointer!r}" for pointer in pointers), None)

    def _unfollowed_sign(self, last: FetchedPage) -> str | None:
        """Words for what shows more, though the paginator has found no way on."""
        paginator = self._paginator
        if not self._records_in(last.body):
            return None
        if paginator and (paginator.total or paginator._says_more(last) is False):
            return None
        if sign := self._flag_beside(last):
            return sign
        # A paginator that has led to a second page is right, and a last page may keep a cursor.
        if not paginator or paginator._is_numbered or last.number > 1:
            flag = raised_flag(last.body)
            return flag and f"its field {flag!r}"
        if likely := _likely_pointer(last.body, getattr(paginator, "path", None)):
            return f"its field {likely!r}"
        if hasattr(paginator, "path"):  # the user has said which field leads on
            return _sign_of_more(last)
        return _sign_of_more(last) or self._pointer_beside(last)

    def _shortfall(self, last: FetchedPage) -> str | None:
        records = self._stated_records if last.records is not None else None
        if records and records.value > last.received:
            return f"{last.received:,} of its {records.value:,} records, by its {records.source}"
        pages = self._stated_pages
        filled = last.number if self._records_in(last.body) else last.number - 1
        if pages and pages.value > max(filled, 1):
            return f"{filled:,} of its {pages.value:,} pages, by its {pages.source}"
        # A number that is no larger than a page may count only that page.
        has_all_records = records is not None and records.value > self._longest_page
        self._is_settled = has_all_records or (pages is not None and pages.value == filled)
        return None

    def _likely_cause(self) -> str:
        paginator = self._paginator
        cause = "The API may give only so many, or its count may be an estimate."
        if paginator and paginator.has_more:
            cause = "Check that has_more= is true while pages follow."
        if paginator and paginator._option != "paginate":
            cause = f"Check that {paginator._option}= leads to each page."
        if getattr(paginator, "start", None) == 1:
            cause += f" If it counts from 0, give {type(paginator).__name__} start=0."
        return cause

    def check_page_zero(self, body_of: Callable[[int], Any]) -> None:
        """An API that counts from 1 refuses page 0, or answers with its first or its last page."""
        if self._is_settled:
            return
        zero = self._records_in(body_of(0))
        if not zero or _have_one_in_common(zero, self._last, set()):
            return
        known = self._last + self._records_in(body_of(1))
        if _have_one_in_common(zero, known, set()):
            return
        changing = changing_fields(zero, self._records_in(body_of(0)))
        if not _have_one_in_common(zero, known, changing):
            param = getattr(self._paginator, "param", None)
            raise DataError(
                f"{self._url} has a page 0, whose records were not read. Give Page start=0. To "
                f"begin at page 1 all the same, give {param!r} the value 1 in params= or json=."
            )


def _have_one_in_common(some: list[Any], others: list[Any], changing: set[Field]) -> bool:
    identities = {identity(record, changing) for record in some}
    return any(identity(record, changing) in identities for record in others)


def _sign_of_more(page: FetchedPage) -> str | None:
    if field := pointer_in_body(page.body) or raised_flag(page.body):
        return f"its field {field!r}"
    if page.next_link:
        return "its header 'link'"
    header = pointer_in_headers(page.response.headers)
    return header and f"its header {header!r}"


def _likely_pointer(body: Any, path: str | None) -> str | None:
    """The path of a field that looks like the pointer, and stands where `path` finds none."""
    if path is None or value_at(body, path) is not ABSENT:
        return None
    parent, _, wanted = path.rpartition(".")
    siblings = value_at(body, parent or ".")
    if not isinstance(siblings, dict):
        parent = ""
        siblings = body
    if not isinstance(siblings, dict):
        return None
    for name, value in siblings.items():
        is_alike = get_close_matches(wanted.lower(), [name.lower()], cutoff=0.85)
        if value and isinstance(value, str | int) and (is_alike or _CURSOR.fullmatch(name)):
            return f"{parent}.{name}" if parent else str(name)
    return None
