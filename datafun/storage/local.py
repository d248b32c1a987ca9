"""Files on this machine."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from heapq import nlargest
from io import FileIO
from itertools import islice
from time import sleep
from typing import Any, BinaryIO, NamedTuple
from zlib import crc32

from datafun.errors import RunError
from datafun.storage.base import File, Storage, changed
from datafun.storage.paths import Glob, States, split_at_real_folder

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


#: How many of a listing's files, the latest, may be appended to. Each costs two small reads.
_MOST_GROWING = 256
_MARK = "user.datafun.part"
#: The most names that `first_names` gives.
_PAGE = 100_000


class LocalStorage(Storage):
    divisible = True

    def find(self, pattern: str) -> list[File]:
        pattern = _plain(pattern)
        if os.path.isdir(pattern):
            folder = os.path.join(pattern, "")
            segments = ["*"]
        elif os.path.exists(pattern):
            return _with_samples([self._file(pattern, named=True)], self.may_be_read)
        else:
            folder, segments = split_at_real_folder(pattern, os.path.isdir)
        if not os.path.isdir(folder or "."):
            return []
        glob = Glob(segments)
        paths = _walk(folder, glob, glob.start, frozenset())
        return _with_samples([self._file(path) for path in paths], self.may_be_read)

    def may_be_read(self, file: File) -> bool:
        """Whether a listed file may be read later. Listing opens no others."""
        return True

    def _file(self, path: str, named: bool = False) -> File:
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return File(
            self,
            path,
            size,
            status.st_mtime_ns,
            named,
            fingerprint=Fingerprint(status.st_ino),
            is_pipe=stat.S_ISFIFO(status.st_mode),
        )

    def open(self, file: File) -> BinaryIO:
        if file.is_pipe:
            claim_pipe(file)
        # A device, or a file such as those in /proc, has no size and no versions.
        return ListedFile(file) if file.size else open(file.location, "rb", buffering=0)

    def confirm(self, opened: BinaryIO) -> None:
        if isinstance(opened, ListedFile):  # it may have been mapped, not read
            opened.check()

    def where(self, path: str) -> str:
        return "" if os.path.isabs(_plain(path)) else f" in {os.getcwd()}"

    def target(self, path: str) -> str:
        path = _plain(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is a folder or a device. Name a file to write.")
        return os.path.realpath(path) if os.path.islink(path) else path

    def create(self, path: str) -> BinaryIO:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open(path, "wb")

    def mark(self, opened: BinaryIO, text: str) -> None:
        opened.flush()
        if hasattr(os, "setxattr"):
            with suppress(OSError):  # not every file system has extended attributes
                value = os.fsencode(text) + _seal(os.fstat(opened.fileno()))
                os.setxattr(opened.fileno(), _MARK, value)

    def mark_of(self, path: str) -> str | None:
        if not hasattr(os, "getxattr"):
            return None
        try:
            value = os.getxattr(path, _MARK)
            seal = _seal(os.lstat(path))
        except OSError as error:
            return None if error.errno == errno.ENOTSUP else ""
        return os.fsdecode(value.removesuffix(seal)) if value.endswith(seal) else ""

    def seal(self, path: str) -> str:
        return _seal(os.lstat(path)).decode().strip()

    def modified(self, path: str) -> float:
        return os.path.getmtime(path)

    def sync(self, opened: BinaryIO) -> None:
        opened.flush()
        os.fsync(opened.fileno())

    def rename(self, source: str, target: str) -> None:
        with suppress(FileNotFoundError):  # a private file stays private
            os.chmod(source, stat.S_IMODE(os.stat(target).st_mode))
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        os.replace(source, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(path)

    def first_names(self, folder: str) -> list[str]:
        with os.scandir(_plain(folder)) as scan:
            return [_with_slash_if_folder(entry) for entry in islice(scan, _PAGE)]

    def names(self, folder: str) -> list[str]:
        folder = folder or "."
        return os.listdir(folder) if os.path.isdir(folder) else []


def shared_mode(paths: Iterable[str]) -> int:
    """The permissions that all these files have. One that is missing has those of a new file."""
    mode = 0o666
    for path in paths:
        with suppress(OSError):
            mode &= os.stat(path).st_mode
    return mode


def create_private(path: str, mode: int) -> BinaryIO:
    """A new file, which from its first moment gives others no more than `mode` does."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with suppress(FileNotFoundError):  # an earlier one would keep its mode, and its readers
        os.remove(path)
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode | 0o600))


def _with_slash_if_folder(entry: os.DirEntry[str]) -> str:
    return entry.name + "/" if entry.is_dir() else entry.name


def _seal(status: os.stat_result) -> bytes:
    """The end of a mark, which ties it to one content: an attribute survives an overwrite."""
    return f" {status.st_size} {status.st_mtime_ns}".encode()


def _with_samples(files: list[File], may_be_read: Callable[[File], bool]) -> list[File]:
    """Gives the latest files a checksum of their ends, by which they may be seen to grow."""
    places = [at for at, file in enumerate(files) if may_be_read(file)]
    for at in nlargest(_MOST_GROWING, places, key=lambda at: files[at].version):
        files[at] = replace(files[at], fingerprint=sampled(files[at]))
    return files


def _plain(path: str) -> str:
    return os.path.expanduser(path.removeprefix("file://")).replace(os.sep, "/")


def _walk(folder: str, glob: Glob, states: States, above: frozenset[str]) -> Iterator[str]:
    """The paths that match. `glob.glob` would pass over an unreadable folder in silence."""
    real = os.path.realpath(folder)
    if real in above:  # a link to a folder that is being walked
        return
    with os.scandir(folder or ".") as scan:
        entries = list(scan)
    for entry in entries:
        if not entry.is_dir():
            if glob.ends_with(states, entry.name):
                yield folder + entry.name
        elif glob.goes_deeper(following := glob.advance(states, entry.name)):
            yield from _walk(f"{folder}{entry.name}/", glob, following, above | {real})
