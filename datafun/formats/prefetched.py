"""A remote file of which known ranges are fetched in few requests."""

import os
from collections.abc import Iterable
from typing import BinaryIO

#: A gap of this size costs less than another request.
_GAP_BYTES = 16 * 1024
#: The most that is held. The rest is fetched as it is read.
_HELD_BYTES = 32 * 1024**2


class Prefetched:
    """As much of a file as pyarrow asks for."""

    closed = False

    def __init__(self, opened: BinaryIO) -> None:
        self._opened, self._place = opened, 0
        self._held: dict[int, bytes] = {}

    def fetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Hold these, each a beginning and an end, in place of the earlier ones."""
        self._held, room = {}, _HELD_BYTES
        for begin, end in _joined(ranges):
            if 0 <= begin < end <= begin + room:
                self._held[begin] = self._read_at(begin, end - begin)
                room -= end - begin

    def _read_at(self, place: int, size: int) -> bytes:
        self._opened.seek(place)
        return self._opened.read(size)

    def read(self, size: int) -> bytes:
        for begin, held in self._held.items():
            if begin <= self._place <= begin + len(held) - size:
                data = held[self._place - begin : self._place - begin + size]
                break
        else:
            data = self._read_at(self._place, size)
        self._place += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._opened.seek(offset, whence)
            self._place = self._opened.tell()
        else:
            self._place = offset + (self._place if whence == os.SEEK_CUR else 0)
        return self._place

    def tell(self) -> int:
        return self._place

    def close(self) -> None:
        """The file is its opener's to close."""


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for begin, end in sorted(ranges):
        if joined and begin - joined[-1][1] <= _GAP_BYTES:
            begin = joined.pop()[0]
        joined.append((begin, end))
    return joined
