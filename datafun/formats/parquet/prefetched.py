"""A remote Parquet file, of which each byte is fetched once, in few requests.

pyarrow's `pre_buffer` does not do instead. It holds a whole row group in memory, and it keeps
nothing between two readers of a file, so the footer and any column that is sampled come twice.
"""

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
    """The file itself cannot be the key, as it would keep its storage alive."""
    return file.location, file.size, file.version, file.fingerprint


class _Footers:
    """The footers that a pass has fetched, since it may open a file once for each row group."""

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
    """The file object that pyarrow reads. It fetches the ranges that it is told to `expect`."""

    closed = False

    def __init__(self, opened: BinaryIO, file: File) -> None:
        from tempfile import SpooledTemporaryFile

        self._opened = opened
        self._file = file
        self._position = 0
        self._size = opened.seek(0, os.SEEK_END)
        #: The file's last bytes. pyarrow guesses the footer's size, so they may hold rows too.
        self._tail = kept_footer(file)
        self._has_read_footer = False
        self._requests: list[tuple[int, int]] = []
        #: From the offset of each fetched request in the file, to its offset in `_held`.
        self._held_offsets: dict[int, int] = {}
        self._held = SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115

    @property
    def _tail_begin(self) -> int:
        return self._size - len(self._tail)

    def keep_footer(self) -> None:
        """Call this once pyarrow has read the footer. Later opens of the file then have it."""
        self._has_read_footer = True
        keep_footer_of(self._file, self._tail)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Plans the requests for the byte ranges that are read next. Each waits until then."""
        self._requests = []
        for begin, end in _joined(ranges):
            stop = min(end, self._tail_begin)
            for at in range(max(begin, 0), stop, _REQUEST_BYTES):
                self._requests.append((at, min(at + _REQUEST_BYTES, stop)))
        self._held_offsets = {}
        self._held.truncate(0)

    def read(self, size: int) -> bytes:
        end = min(self._position + size, self._size)
        pieces = []
        while self._position < end and (piece := self._read_piece(self._position, end)):
            pieces.append(piece)
            self._position += len(piece)
        return b"".join(pieces)

    def _read_piece(self, begin: int, end: int) -> bytes:
        """Reads as much of a range as lies in one place: the tail, a request, or neither."""
        if begin >= self._tail_begin:
            return self._tail[begin - self._tail_begin : end - self._tail_begin]
        index = bisect_right(self._requests, begin, key=lambda request: request[0])
        if index and begin < self._requests[index - 1][1]:
            return self._read_from_request(*self._requests[index - 1], begin, end)
        data = self._fetch(begin, min(end, self._tail_begin))
        if not self._has_read_footer and begin + len(data) == self._tail_begin:
            self._tail = data + self._tail
        return data

    def _read_from_request(self, first: int, last: int, begin: int, end: int) -> bytes:
        if first not in self._held_offsets:
            data = self._fetch(first, last)
            if len(data) < last - first:
                raise changed(self._file)
            self._held_offsets[first] = self._held.seek(0, os.SEEK_END)
            if self._held_offsets[first] + len(data) > _HELD_BYTES:
                self._held.rollover()  # before the write, which would first go to memory
            self._held.write(data)
        self._held.seek(self._held_offsets[first] + begin - first)
        return self._held.read(min(end, last) - begin)

    def _fetch(self, begin: int, end: int) -> bytes:
        self._opened.seek(begin)
        return self._opened.read(end - begin)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        """pyarrow may call this. The file is its opener's to close, who calls `release`."""

    def release(self) -> None:
        self._held.close()


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sorts byte ranges, and joins those with only a small gap between them."""
    joined: list[tuple[int, int]] = []
    for begin, end in sorted(ranges):
        if joined and begin - joined[-1][1] <= _GAP_BYTES:
            begin, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((begin, end))
    return joined
