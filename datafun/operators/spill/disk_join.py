"""Finding each left row's matches on disk, for a `merge` whose right side is too large."""

from collections.abc import Iterable, Iterator
from itertools import count, groupby
from typing import Any

from datafun.operators.spill.external_sort import FIRST, Spill, check_survives
from datafun.values.tape import Tape

Row = dict[str, Any]


class DiskMatcher:
    """A join on disk. It sorts both sides by their keys' hashes, and the matches by left row."""

    def __init__(
        self, spill: Spill, keys: Iterable[Any], keeps_right: bool, only_keys: bool
    ) -> None:
        check_survives(keys)
        self._spill = spill
        self._keeps_right = keeps_right
        self._only_keys = only_keys
        self._right = spill.sorter(0.4)
        self._left_keys = spill.sorter(0.2)
        self._left_rows = spill.tape()
        self._unmatched = spill.sorter(0.2)
        self._left_places = count()
        self._right_places = count()

    def add_right(self, pairs: Iterable[tuple[Any, Row]]) -> None:
        self._right.extend((hash(key), next(self._right_places), key, row) for key, row in pairs)

    def add_left(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        keys: list[Any] = []

        def rows() -> Iterator[Any]:
            for (key, row), place in zip(pairs, self._left_places, strict=False):
                if key is not None:
                    keys.append((hash(key), place, key))
                yield row
                if len(keys) >= 1000:
                    self._left_keys.extend(keys)
                    keys.clear()

        self._left_rows.extend(rows())
        self._left_keys.extend(keys)

    def _pairs(self) -> Iterator[tuple[int, Row]]:
        lefts = self._left_keys.sorted()
        left = next(lefts, None)
        unmatched_rows: list[Any] = []
        for key_hash, entries in self._right.groups():
            while left and left[0] < key_hash:
                left = next(lefts, None)
            rights: Any = entries
            matched = []
            if left and left[0] == key_hash:
                rights = self._spill.rereadable(entries)
                while left and left[0] == key_hash:
                    _, place, key = left
                    for right in rights:
                        if right[2] == key:
                            yield place, right[3]
                            if self._only_keys:
                                break
                    if key not in matched:
                        matched.append(key)
                    left = next(lefts, None)
            wanted_if_unmatched = rights if self._keeps_right else ()
            for _, place, key, row in wanted_if_unmatched:
                if key not in matched:
                    unmatched_rows.append((place, row))
                    if len(unmatched_rows) >= 100:
                        self._unmatched.extend(unmatched_rows)
                        unmatched_rows.clear()
            if type(rights) is Tape:
                self._spill.discard(rights)
        self._unmatched.extend(unmatched_rows)

    def matches(self) -> Iterator[tuple[Any, Iterable[Row]]]:
        """Give each left row, with the right rows that it matches."""
        by_place = self._spill.sorter(0.4)
        # Not lazily: this also finds the unmatched rows, and there may be no left row.
        by_place.extend(self._pairs())
        return self._with_left_rows(by_place.sorted())

    def _with_left_rows(self, pairs: Iterable[Any]) -> Iterator[tuple[Any, Iterable[Row]]]:
        groups = groupby(pairs, FIRST)
        group = next(groups, None)
        for place, row in enumerate(self._left_rows):
            if group and group[0] == place:
                yield row, (right for _, right in group[1])
                group = next(groups, None)
            else:
                yield row, ()

    def unmatched(self) -> Iterator[Row]:
        return (row for _, row in self._unmatched.sorted())
