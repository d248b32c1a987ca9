"""Offsets and page numbers count places, so a record that is added or deleted moves later ones.

Each page is therefore checked against the end of the page before.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from datafun.connectors.rest.paginator import FetchedPage, Paginator, Position
from datafun.errors import DataError
from datafun.values.hashes import digest

_ID_FIELDS = "id", "_id", "Id", "ID", "uuid"
_MOST_REALIGNMENTS = 3


def _id_of(record: Any) -> str | int | None:
    if isinstance(record, dict):
        for name in _ID_FIELDS:
            if isinstance(value := record.get(name), str | int):
                return value
    return None


def identity(record: Any) -> str | int:
    """A record is known by its id if it has one, as its other fields may change in place."""
    id = _id_of(record)
    return digest(record) if id is None else id


def _identities(records: Sequence[Any] | None) -> list[str | int]:
    return list(map(identity, records or ()))


def without_first(page: FetchedPage, count: int) -> FetchedPage:
    """The page that begins after so many of this one's records."""
    records = page.records or []
    position = page.position.moved(count)
    return replace(page, position=position, records=records[count:], repeated=records[:count])


@dataclass(frozen=True)
class _PageEnd:
    """How a page ended, noted before the user's steps can change its records."""

    position: Position
    #: How many records its answer had.
    length: int
    #: The identities of its last records, back to the first that differs from the very last.
    tail: list[str | int]
    has_ids: bool
    #: The size of the whole list, if the answer states it.
    total: int | None

    @property
    def overlap(self) -> int:
        """How many records the next page repeats. It is 0 if they would fill over half of it."""
        if self.has_ids and len(set(self.tail)) == len(self.tail) == 2:
            return 1
        return len(self.tail) if len(self.tail) <= self.length // 2 else 0


def _tail_of(records: list[Any]) -> list[str | int]:
    tail = []
    for record in reversed(records):
        tail.append(identity(record))
        if tail[-1] != tail[0]:
            break
    return tail[::-1]


class Overlap:
    """Fetches the pages of one pass, in order, so that each begins where the one before ended."""

    def __init__(
        self, fetch: Callable[[Position], FetchedPage], items: str | None, paginator: Paginator
    ) -> None:
        self._fetch = fetch
        self._items = items
        self._paginator = paginator
        self._before: _PageEnd | None = None

    def fetch(self, position: Position) -> FetchedPage:
        before = self._before
        # Where the whole answer is the element, nothing can be cut from it.
        can_overlap = self._paginator._counts_records and self._items
        if before and before.overlap and can_overlap:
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
        has_ids = _id_of(records[-1]) is not None
        return _PageEnd(position, len(records), _tail_of(records), has_ids, self._total_of(page))

    # --- An offset can begin at any record

    def _overlapping(self, before: _PageEnd, position: Position) -> FetchedPage:
        overlap = before.overlap
        for _ in range(_MOST_REALIGNMENTS):
            page = self._fetch(position.moved(-overlap))
            if _identities((page.records or [])[:overlap]) == before.tail[-overlap:]:
                return without_first(page, overlap)
            # Added records move the tail into this page, and deleted ones move it before.
            found = _after_tail(before, page) or _after_tail(
                before, self._earlier(before, position)
            )
            if found is None:
                raise _moved(page)
            position = found
        raise DataError(
            f"{page.url}: page {page.number} is the same as an earlier one, or keeps moving. Check "
            "that the API takes this paginator's parameter. If it takes only multiples of its page "
            "size, give overlap=False."
        )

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
        return before.has_ids and before.tail[-1] in map(_id_of, page.records or ())

    def _check_again(self, before: _PageEnd, page: FetchedPage) -> None:
        records = self._fetch(before.position).records or []
        tail = records[before.length - len(before.tail) : before.length]
        has_gap = len(records) > before.length and bool(page.records)
        if has_gap or _identities(tail) != before.tail:
            raise _moved(page)


def _after_tail(before: _PageEnd, page: FetchedPage) -> Position | None:
    """The place that follows the earlier page's last records, if this page has them just once."""
    identities = _identities(page.records)
    size = len(before.tail)
    ends = range(size, len(identities) + 1)
    found = [end for end in ends if identities[end - size : end] == before.tail]
    return page.position.moved(found[0]) if len(found) == 1 else None


def _moved(page: FetchedPage) -> DataError:
    return DataError(
        f"{page.url}: page {page.number} does not begin where page {page.number - 1} ended, so "
        "records would be lost or doubled. The list has changed, or has no fixed order. Run again, "
        "ask the API to sort by id, or use its cursor. To read on unchecked, give overlap=False."
    )
