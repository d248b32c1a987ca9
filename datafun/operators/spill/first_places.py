"""Where each key first or last occurs, among more keys than fit in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from datafun.operators.spill.external_sort import Spill, check_survives


class _Places(ABC):
    """Keys on disk, by their hashes, each with its place among them all."""

    def __init__(self, spill: Spill, share: float = 0.5) -> None:
        self._spill = spill
        self._by_hash = spill.sorter(share)
        self._places = count()

    def extend(self, keys: Iterable[Any]) -> None:
        self._by_hash.extend((hash(key), next(self._places), key) for key in keys)

    @abstractmethod
    def unordered(self) -> Iterator[int]:
        """Yield one place for each distinct key."""

    def in_order(self) -> Iterator[int]:
        places = self._spill.sorter(0.5)
        places.extend((place,) for place in self.unordered() if place >= 0)
        return (place for (place,) in places.sorted())


class FirstPlaces(_Places):
    """The first place of each key. Those in `seen` occurred earlier, and have the place -1."""

    def __init__(self, spill: Spill, seen: set[Any], share: float = 0.5) -> None:
        check_survives(seen)
        super().__init__(spill, share)
        self._by_hash.extend((hash(key), -1, key) for key in (seen.pop() for _ in range(len(seen))))
        seen.clear()

    def unordered(self) -> Iterator[int]:
        current = None
        seen: list[Any] = []
        for key_hash, place, key in self._by_hash.sorted():
            if key_hash != current:
                current = key_hash
                seen = []
            if key not in seen:
                seen.append(key)
                yield place

    def repeated(self) -> Iterator[Any]:
        """Yield the keys that occur again, in no order."""
        for _, entries in self._by_hash.groups():
            seen: list[Any] = []
            for _, _, key in entries:
                if key in seen:
                    yield key
                else:
                    seen.append(key)


class LastPlaces(_Places):
    def unordered(self) -> Iterator[int]:
        for _, entries in self._by_hash.groups():
            yield from {key: place for _, place, key in entries}.values()
