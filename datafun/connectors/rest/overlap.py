"""Offsets and page numbers count places, so a record that is added or deleted moves later ones.

Each page is therefore checked against the end of the page before.
"""

import marshal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from datafun.connectors.rest.identity import Field, changing_fields, identity, may_repeat_last
from datafun.connectors.rest.paginator import FetchedPage, Paginator, Position
from datafun.errors import DataError

_MOST_REALIGNMENTS = 3


def without_first(page: FetchedPage, count: int) -> FetchedPage:
    """The page that begins after so many of this one's records."""
    records = page.records or []
    position = page.position.moved(count)
    return replace(page, position=position, records=records[count:], repeated=records[:count])


@dataclass(frozen=True)
class _PageEnd:
    """How a page ended, noted before the user's steps can change its records."""

    position: Position
    #: A copy of all the records that its answer had.
    records: list[Any]
    #: The size of the whole list, if the answer states it.
    total: int | None

    @property
    def length(self) -> int:
        return len(self.records)


class Overlap:
    """Fetches the pages of one pass, in order, so that each begins where the one before ended."""

    def __init__(
        self, fetch: Callable[[Position], FetchedPage], items: str | None, paginator: Paginator
    ) -> None:
        self._fetch = fetch
        self._items = items
        self._paginator = paginator
        self._before: _PageEnd | None = None
        #: The fields that have been seen to change in place, such as a signed URL.
        self._changing: set[Field] = set()

    def fetch(self, position: Position) -> FetchedPage:
        before = self._before
        # Where the whole answer is the element, nothing can be cut from it.
        can_overlap = self._paginator._counts_records and self._items
        if before and can_overlap and self._overlap(before):
            page = self._overlapping(before, position)
            if not page.records:
                page = self._past_overlap(before, page)
        else:
            page = self._fetch(position)
            if before and self._may_have_moved(before, page):
                self._check_again(before, page)
        self._before = self._end_of(page)
        return page

    def _total_of(self, page: FetchedPage) -> int | None:
        stated = page.stated_records(self._items, self._paginator)
        return stated.value if stated else None

    def _end_of(self, page: FetchedPage) -> _PageEnd | None:
        if not page.records:
            return None
        records = [*page.repeated, *page.records]
        position = page.position.moved(-len(page.repeated)) if page.repeated else page.position
        return _PageEnd(position, marshal.loads(marshal.dumps(records)), self._total_of(page))

    # --- Knowing the earlier page's last records

    def _identities(self, records: Sequence[Any] | None) -> list[object]:
        return [identity(record, self._changing) for record in records or ()]

    def _tail(self, before: _PageEnd) -> list[object]:
        """The identities of the last records, back to the first that differs from the very last."""
        tail: list[object] = []
        for record in reversed(before.records):
            tail.append(identity(record, self._changing))
            if tail[-1] != tail[0]:
                break
        return tail[::-1]

    def _learn_changes(self, before: _PageEnd, again: list[Any]) -> bool:
        """Compare a page with a later sighting, and say whether more fields turn out to change."""
        if before.length > 1:
            changing = changing_fields(before.records, again)
        else:
            # A lone record cannot be told from another, so a field must change once more.
            changing = changing_fields(again[:1], self._records_again(before)[:1])
        is_new = not changing <= self._changing
        self._changing |= changing
        return is_new

    def _records_again(self, before: _PageEnd) -> list[Any]:
        return self._fetch(before.position).records or []

    # --- An offset can begin at any record

    def _overlap(self, before: _PageEnd) -> int:
        """How many records the next page repeats. It is 0 if they would fill over half of it."""
        size = len(self._tail(before))
        if size <= before.length // 2:
            return size
        # Unlike plain values, records that differ from their neighbours hardly ever come twice.
        is_record = isinstance(before.records[-1], dict)
        if is_record and 1 < len(set(self._identities(before.records))) == before.length:
            return 1
        return 0

    def _overlapping(self, before: _PageEnd, position: Position) -> FetchedPage:
        overlap = self._overlap(before)
        for _ in range(_MOST_REALIGNMENTS):
            page = self._fetch(position.moved(-overlap))
            if self._begins_with_tail(before, page, overlap):
                return without_first(page, overlap)
            found = self._find_tail(before, position, page)
            if found is None and self._learn_changes(before, self._records_again(before)):
                if self._begins_with_tail(before, page, overlap):
                    return without_first(page, overlap)
                found = self._find_tail(before, position, page)
            if found is None:
                raise _moved(page)
            position = found
        raise DataError(
            f"{page.url}: page {page.number} is the same as an earlier one, or keeps moving. Check "
            "that the API takes this paginator's parameter. If it takes only multiples of its page "
            "size, give overlap=False."
        )

    def _begins_with_tail(self, before: _PageEnd, page: FetchedPage, overlap: int) -> bool:
        repeated = (page.records or [])[:overlap]
        return self._identities(repeated) == self._identities(before.records[-overlap:])

    def _find_tail(self, before: _PageEnd, wanted: Position, page: FetchedPage) -> Position | None:
        """Added records move the tail into this page, and deleted ones move it before."""
        if found := self._after_tail(before, page):
            return found
        return self._after_tail(before, self._earlier(before, wanted))

    def _after_tail(self, before: _PageEnd, page: FetchedPage) -> Position | None:
        """The place that follows the earlier page's last records, if this one has them once."""
        identities = self._identities(page.records)
        tail = self._tail(before)
        ends = range(len(tail), len(identities) + 1)
        found = [end for end in ends if identities[end - len(tail) : end] == tail]
        return page.position.moved(found[0]) if len(found) == 1 else None

    def _past_overlap(self, before: _PageEnd, page: FetchedPage) -> FetchedPage:
        """A page with nothing new is the end, unless the server cut it short to bound its size."""
        if self._total_of(page) == page.received > before.length:
            return page
        beyond = self._fetch(page.position)
        if not beyond.records:
            return beyond
        again = self._overlapping(before, page.position)
        has_changed = again.records or again.position != page.position
        return again if has_changed else beyond

    def _earlier(self, before: _PageEnd, position: Position) -> FetchedPage:
        steps_back = min(before.length + 1, position.records_before)
        return self._fetch(position.moved(-steps_back))

    # --- A page number cannot, so the page before is asked for again

    def _may_have_moved(self, before: _PageEnd, page: FetchedPage) -> bool:
        # A number that is no larger than the page may count only that page.
        if before.total is None or before.total <= before.length:
            return True
        if before.total != self._total_of(page):
            return True
        return may_repeat_last(before.records, page.records or ())

    def _check_again(self, before: _PageEnd, page: FetchedPage) -> None:
        again = self._records_again(before)
        if len(again) > before.length and page.records:
            raise _moved(page)  # records have come between the two pages
        if not self._has_tail_in_place(before, again):
            self._learn_changes(before, again)
            if not self._has_tail_in_place(before, again):
                raise _moved(page)

    def _has_tail_in_place(self, before: _PageEnd, again: list[Any]) -> bool:
        tail = self._tail(before)
        return self._identities(again[before.length - len(tail) : before.length]) == tail


def _moved(page: FetchedPage) -> DataError:
    return DataError(
        f"{page.url}: page {page.number} does not begin where page {page.number - 1} ended, so "
        "records would be lost or doubled. The list has changed, or has no fixed order. Run again, "
        "ask the API to sort by id, or use its cursor. To read on unchecked, give overlap=False."
    )
