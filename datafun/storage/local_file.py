"""A local file that is read as it was listed, or with more at its end, or not at all."""

import os
from contextlib import suppress
from io import FileIO
from time import sleep
from typing import Any, NamedTuple
from zlib import crc32

from datafun.errors import RunError
from datafun.storage.base import File, changed

_SAMPLE_BYTES = 2048
_SMALL_BYTES = 1024**2
#: An append changes the file's time a moment before its size.
_APPEND_SECONDS = 0.05
#: The inodes of the pipes without a name that this process has opened.
_used_pipes: set[int] = set()


class Fingerprint(NamedTuple):
    inode: int
    #: A checksum of both ends, which tells a file that has grown from a longer new one.
    ends: int | None = None


def _checksum_of_ends(opened: FileIO, size: int) -> int:
    """A checksum of both ends of the file's first `size` bytes. It moves the file's position."""
    length = min(size, _SAMPLE_BYTES)
    opened.seek(0)
    first = last = FileIO.read(opened, length)
    if size > length:
        opened.seek(size - length)
        last = FileIO.read(opened, length)
    return crc32(last, crc32(first))


def sampled(file: File) -> Fingerprint:
    """The file's fingerprint, with the checksum of its ends if it can be read."""
    fingerprint: Fingerprint = file.fingerprint
    if file.size:
        with suppress(OSError), FileIO(file.location) as opened:  # reading it will say why
            return Fingerprint(fingerprint.inode, _checksum_of_ends(opened, file.size))
    return fingerprint


def used_pipe(file: File) -> RunError:
    return RunError(
        f"{file.path} is a pipe, which an earlier pass has used. "
        "Add cache() after it, or save it to a file first."
    )


def claim_pipe(file: File) -> None:
    """Note that a pipe is about to be read, or raise if this process cannot read it whole."""
    inode = file.fingerprint.inode
    if not os.path.exists(file.location) or os.stat(file.location).st_ino != inode:
        raise RunError(
            f"{file.path} is a pipe, which another process cannot read. "
            "Put prefetch() straight after load, or save it to a file first."
        )
    if inode in _used_pipes:
        raise used_pipe(file)
    if not os.path.exists(os.path.realpath(file.location)):  # a named one can be filled again
        _used_pipes.add(inode)


class ListedFile(FileIO):
    """An open file that is checked after each read, so that it gives no other version's bytes."""

    def __init__(self, file: File) -> None:
        super().__init__(file.location)
        self._file = file
        self._accepted = file.size, file.version, file.fingerprint.inode

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.check()
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer)
        self.check()
        return count

    def _status(self) -> tuple[int, int, int]:
        status = os.fstat(self.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ino

    def check(self) -> None:
        status = self._status()
        if status == self._accepted:
            return
        size, modified, _ = status
        if size == self._file.size and modified != self._file.version:
            sleep(_APPEND_SECONDS)
            status = self._status()
        if not self._holds_listed_bytes(*status):
            raise changed(self._file)
        self._accepted = status

    def _holds_listed_bytes(self, size: int, modified: int, inode: int) -> bool:
        file = self._file
        listed: Fingerprint = file.fingerprint
        listed_size = file.size or 0
        # Another inode alone proves nothing: some mounts number their files anew.
        looks_same = size == listed_size and modified == file.version
        if listed.ends is None:
            return looks_same
        has_grown = size > listed_size and inode == listed.inode
        if not (looks_same or has_grown):
            return False
        place = self.tell()
        ends = _checksum_of_ends(self, listed_size)
        self.seek(place)
        return ends == listed.ends


def unchanged_content(file: File) -> bytes | None:
    """A small file's bytes, read in the fewest system calls, if it is just as it was listed."""
    if not file.size or file.size > _SMALL_BYTES:
        return None
    descriptor = os.open(file.location, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        data = os.read(descriptor, file.size)
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    listed = file.size, file.version, file.fingerprint.inode
    is_unchanged = (status.st_size, status.st_mtime_ns, status.st_ino) == listed
    return data if is_unchanged and len(data) == file.size else None
