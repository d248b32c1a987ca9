"""A remote Parquet file, of which each byte is fetched once, in few requests."""

import os
from bisect import bisect_right
from collections.abc import Iterable
from typing import BinaryIO
from weakref import WeakKeyDictionary

from datafun.storage.base import File, Storage, changed

#: A gap of this size costs less than another request.
_GAP_BYTES = 16 * 1024
_REQUEST_BYTES = 16 * 1024**2
#: A row group that is larger waits on disk.
_HELD_BYTES = 16 * 1024**2
_FOOTERS_BYTES = 16 * 1024**2


def _key(file: File) -> object:
    """Not the file, which would keep its storage alive."""
    return file.location, file.size, file.version, file.fingerprint


class _Footers:
    """A pass may open a file once for each row group."""

    def __init__(self) -> None:
        self.by_version: dict[object, bytes] = {}
        self._bytes = 0

    def add(self, file: File, footer: bytes) -> None:
        if _key(file) not in self.by_version and self._bytes + len(footer) <= _FOOTERS_BYTES:
            self.by_version[_key(file)] = footer
            self._bytes += len(footer)


#: Each pass has storages of its own, so these go when it ends.
_footers: WeakKeyDictionary[Storage, _Footers] = WeakKeyDictionary()


def kept_footer(file: File) -> bytes:
    footers = _footers.get(file.storage)
    return footers.by_version.get(_key(file), b"") if footers else b""


def keep_footer_of(file: File, footer: bytes) -> None:
    _footers.setdefault(file.storage, _Footers()).add(file, footer)


class Prefetched:
    """As much of a file as pyarrow asks for."""

    closed = False

    def __init__(self, opened: BinaryIO, file: File) -> None:
        from tempfile import SpooledTemporaryFile

        self._opened, self._file, self._place = opened, file, 0
        self._size = opened.seek(0, os.SEEK_END)
        #: The file's last bytes. pyarrow guesses the footer's size, so they may hold rows too.
        self._tail = kept_footer(file)
        self._is_at_rows = False
        self._requests: list[tuple[int, int]] = []
        #: By where a fetched request begins in the file, where it does in `_held`.
        self._places: dict[int, int] = {}
        self._held = SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115

    @property
    def _tail_begin(self) -> int:
        return self._size - len(self._tail)

    def keep_footer(self) -> None:
        """It has been read."""
        self._is_at_rows = True
        keep_footer_of(self._file, self._tail)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """These, each a beginning and an end, are read next. Nothing is fetched until then."""
        self._requests = [
            (at, min(at + _REQUEST_BYTES, end, self._tail_begin))
            for begin, end in _joined(ranges)
            for at in range(max(begin, 0), min(end, self._tail_begin), _REQUEST_BYTES)
        ]
        self._places = {}
        self._held.truncate(0)

    def read(self, size: int) -> bytes:
        end, pieces = min(self._place + size, self._size), []
        while self._place < end and (piece := self._piece(self._place, end)):
            pieces.append(piece)
            self._place += len(piece)
        return b"".join(pieces)

    def _piece(self, begin: int, end: int) -> bytes:
        """As much of that range as lies in one place."""
        if begin >= self._tail_begin:
            return self._tail[begin - self._tail_begin : end - self._tail_begin]
        index = bisect_right(self._requests, begin, key=lambda request: request[0])
        if index and begin < self._requests[index - 1][1]:
            return self._of_request(*self._requests[index - 1], begin, end)
        data = self._fetch(begin, min(end, self._tail_begin))
        if not self._is_at_rows and begin + len(data) == self._tail_begin:
            self._tail = data + self._tail
        return data

    def _of_request(self, first: int, last: int, begin: int, end: int) -> bytes:
        if first not in self._places:
            data = self._fetch(first, last)
            if len(data) < last - first:
                raise changed(self._file)
            self._places[first] = self._held.seek(0, os.SEEK_END)
            if self._places[first] + len(data) > _HELD_BYTES:
                self._held.rollover()  # before the write, which would first go to memory
            self._held.write(data)
        self._held.seek(self._places[first] + begin - first)
        return self._held.read(min(end, last) - begin)

    def _fetch(self, begin: int, end: int) -> bytes:
        self._opened.seek(begin)
        return self._opened.read(end - begin)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def tell(self) -> int:
        return self._place

    def close(self) -> None:
        """pyarrow may call this. The file is its opener's to close, who calls `release`."""

    def release(self) -> None:
        self._held.close()


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for begin, end in sorted(ranges):
        if joined and begin - joined[-1][1] <= _GAP_BYTES:
            begin, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((begin, end))
    return joined
