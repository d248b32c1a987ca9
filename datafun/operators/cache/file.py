"""The file of a cache on disk.

    header   the signature, the format's number, a state, and a token that no other filling has
    blocks   a frame each, and last the index. Each has its length and its CRC-32 before it
    ending   where the index begins

It gets its name only once it is whole.
"""

import os
import struct
from array import array
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import BinaryIO, Self

import msgspec

from datafun.errors import DataError, RunError

FORMAT = 1
SIGNATURE = b"datafun cache\n"
_HEADER = struct.Struct(f"<{len(SIGNATURE)}sHB16s")
_STATE_OFFSET = len(SIGNATURE) + 2
_BLOCK_HEAD = struct.Struct("<QI")
_ENDING = struct.Struct("<Q")


class State(IntEnum):
    #: Its filling waits for its own reader.
    PAUSED = 0
    WORKING = 1
    WHOLE = 2


class DamagedCacheError(DataError):
    pass


@dataclass
class Index:
    """Where each frame lies, and what comes before it. A last entry stands for the end."""

    offsets: "array[int]" = field(default_factory=lambda: array("q", [_HEADER.size]))
    elements: "array[int]" = field(default_factory=lambda: array("q", [0]))
    failures: "array[int]" = field(default_factory=lambda: array("q", [0]))

    @property
    def frames(self) -> int:
        return len(self.offsets) - 1

    def frame_of(self, element: int) -> int:
        return bisect_right(self.elements, element) - 1

    def around(self, begin: int, end: int) -> "Index":
        """Give the part of the index whose frames hold the elements from `begin` to `end`."""
        cut = slice(self.frame_of(begin), self.frame_of(end - 1) + 2)
        return Index(self.offsets[cut], self.elements[cut], self.failures[cut])


@dataclass
class Notes:
    """What a filling has learnt, beside its frames."""

    #: How many of the failures had been reported when it ended.
    reported: int = 0
    #: The numbers of the steps that divided its input by partition.
    partition_shards: list[int] = field(default_factory=list)


def _checksum(data: bytes) -> int:
    from isal.isal_zlib import crc32

    return crc32(data)


class CacheFile:
    """An open cache file, for reading or filling. Only one thread may use it at a time."""

    def __init__(self, opened: BinaryIO, path: str, token: bytes) -> None:
        self.opened = opened
        self.path = path
        self.token = token
        self.index = Index()
        self.notes = Notes()

    @classmethod
    def create(cls, path: str) -> Self:
        # Unbuffered, as a forked process would write its copy of a buffer too.
        file = cls(open(path, "x+b", buffering=0), path, os.urandom(16))  # noqa: SIM115
        try:
            file._write(0, _HEADER.pack(SIGNATURE, FORMAT, State.PAUSED, file.token))
        except BaseException:
            file.close()
            raise
        return file

    @classmethod
    def open(cls, path: str) -> Self:
        file = cls(open(path, "rb"), path, b"")  # noqa: SIM115
        try:
            header = file.opened.read(_HEADER.size).ljust(_HEADER.size)
            *known, file.token = _HEADER.unpack(header)
            if known != [SIGNATURE, FORMAT, State.WHOLE]:
                raise file._damaged("its header is wrong")
        except BaseException:
            file.close()
            raise
        return file

    def close(self) -> None:
        self.opened.close()

    def _damaged(self, how: str) -> DamagedCacheError:
        return DamagedCacheError(f"The cache {self.path} is damaged: {how}.")

    def check_token(self, token: bytes) -> None:
        if token != self.token:
            raise RunError(f"The cache {self.path} was replaced while it was read. Run again.")

    def load_index(self) -> None:
        end = self.opened.seek(-_ENDING.size, os.SEEK_END)
        [begin] = _ENDING.unpack(self.opened.read(_ENDING.size))
        if not _HEADER.size <= begin <= end - _BLOCK_HEAD.size:
            raise self._damaged("its end is missing")
        token, columns, notes = msgspec.msgpack.decode(self._block(begin, end))
        if token != self.token:
            raise self._damaged("its header is wrong")
        self.index = Index(*(array("q", each) for each in columns))
        self.notes = Notes(**notes)

    def frame(self, number: int) -> bytes:
        return self._block(self.index.offsets[number], self.index.offsets[number + 1])

    def _block(self, begin: int, end: int) -> bytes:
        self.opened.seek(begin)
        head = self.opened.read(_BLOCK_HEAD.size)
        size = end - begin - _BLOCK_HEAD.size
        data = self.opened.read(size)
        while len(data) < size and (more := self.opened.read(size - len(data))):
            data += more
        if head != _BLOCK_HEAD.pack(len(data), _checksum(data)):
            raise self._damaged(f"the checksum at byte {begin:,} is wrong")
        return data

    def _write(self, offset: int, *parts: bytes) -> int:
        self.opened.seek(offset)
        for whole in parts:
            part = memoryview(whole)
            while part:
                part = part[self.opened.write(part) :]
        return self.opened.tell()

    def _append(self, data: bytes) -> int:
        head = _BLOCK_HEAD.pack(len(data), _checksum(data))
        return self._write(self.index.offsets[-1], head, data)

    def add_frame(self, data: bytes, elements: int, failures: int) -> None:
        index = self.index
        end = self._append(data)
        index.elements.append(index.elements[-1] + elements)
        index.failures.append(index.failures[-1] + failures)
        index.offsets.append(end)  # last, as other threads count the frames by it

    def set_state(self, state: State) -> None:
        self._write(_STATE_OFFSET, bytes([state]))

    def finish(self) -> None:
        columns = [each.tolist() for each in vars(self.index).values()]
        end = self._append(msgspec.msgpack.encode([self.token, columns, self.notes]))
        self._write(end, _ENDING.pack(self.index.offsets[-1]))
        self.set_state(State.WHOLE)
        os.fsync(self.opened.fileno())


def size_if_paused(path: str) -> int | None:
    with suppress(OSError), open(path, "rb", buffering=0) as opened:
        if opened.read(_HEADER.size)[_STATE_OFFSET : _STATE_OFFSET + 1] == bytes([State.PAUSED]):
            return opened.seek(0, os.SEEK_END)
    return None
