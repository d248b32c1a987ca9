"""Remote objects checked against their crc32c, and kept on disk once whole.

Cache format 1: `gcs-1/<hash of the URL>/<generation>-<crc32c>/<the name, made safe>`.
"""

import os
import re
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, cast

from datafun.storage.base import BLOCK, DamagedError, File, Pieces, RangedReader
from datafun.storage.temporary_files import AtomicFile, caching_in


class Range(NamedTuple):
    begin: int
    end: int
    crc32c: int


def crc32c_of(pieces: Iterable[bytes], before: int = 0) -> int:
    from google_crc32c import extend

    for piece in pieces:
        before = extend(before, piece)
    return before


def _followed_by(before: int, following: Range) -> int:
    """The checksum of some bytes and the range after them, from the checksums of each.

    A CRC is linear, so zeros can stand in for the range's bytes.
    """
    blocks, rest = divmod(following.end - following.begin, BLOCK)
    zeros = [bytes(BLOCK)] * blocks + [bytes(rest)]
    return crc32c_of(zeros, before) ^ crc32c_of(zeros) ^ following.crc32c


class FetchedRanges:
    """The checksums of an object's ranges, which add up to its own, whoever fetched them.

    Processes append to the same two files, each line in one write. Those go when the pass ends.
    """

    def __init__(self, path: str) -> None:
        self._ranges_path = path + ".ranges"
        self._pieces_path = path + ".pieces"

    def add(self, fetched: Range) -> None:
        with suppress(FileNotFoundError), open(self._ranges_path, "a") as file:
            file.write(" ".join(map(str, fetched)) + "\n")

    def ranges(self) -> list[Range]:
        with suppress(FileNotFoundError), open(self._ranges_path) as file:
            return sorted({Range(*map(int, line.split())) for line in file})
        return []

    def is_last_piece(self, number: int, count: int) -> bool:
        """Notes that a piece has been read, and tells one reader only that all now are."""
        with suppress(FileNotFoundError):
            with open(self._pieces_path, "a+") as file:
                file.write(f"{number}\n")
                file.seek(0)
                if len(set(file)) < count:
                    return False
            os.remove(self._pieces_path)
            return True
        return False

    def whole_crc32c(self, size: int, fetch: Callable[[int, int], Iterable[bytes]]) -> int:
        """The object's checksum. It fetches what lies between the ranges, and forgets them."""
        ranges = self.ranges()
        checksum = 0
        reached = 0
        with suppress(FileNotFoundError):
            os.remove(self._ranges_path)
        for each in ranges:
            if each.begin >= reached:
                checksum = crc32c_of(fetch(reached, each.begin), checksum)
                checksum = _followed_by(checksum, each)
                reached = each.end
        return crc32c_of(fetch(reached, size), checksum)


@dataclass(frozen=True)
class RemoteFile(File, ABC):
    crc32c: str | None = None

    @abstractmethod
    def fetch(self, begin: int, end: int) -> Pieces:
        """A range of the stored bytes, unchecked."""

    @abstractmethod
    def expected_crc32c(self) -> str | None:
        """The object's checksum. Ask after a download, which may bring what the listing lacks."""


def _damaged(file: RemoteFile) -> DamagedError:
    return DamagedError(
        f"{file.path} failed its crc32c check: it was damaged on the way, so the records read "
        "from it may be wrong. Run again."
    )


def _check(file: RemoteFile, checksum: int) -> None:
    expected = file.expected_crc32c()
    if expected and checksum != int.from_bytes(b64decode(expected)):
        raise _damaged(file)


class Downloads:
    """Reads objects through the cache in `folder`, which is `None` if nothing is to be kept."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder

    def path(self, file: RemoteFile) -> str:
        from hashlib import sha256

        url = sha256(file.location.encode()).hexdigest()[:32]
        version = f"{int(file.version or 0)}-{b64decode(file.crc32c or '').hex()}"
        name = re.sub(r"^\.|^$|[^\w.=+ -]", "_", file.location.rpartition("/")[2][-60:])
        return os.path.join(self.folder or "", "gcs-1", url, version, name)

    def kept(self, file: RemoteFile) -> BinaryIO | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.folder and os.path.getsize(self.path(file)) == file.size:
                return open(self.path(file), "rb", buffering=0)
        return None

    def download(self, file: RemoteFile) -> AtomicFile | None:
        if not self.folder:
            return None
        with caching_in(self.folder):
            return AtomicFile(self.path(file))

    def keep(self, file: RemoteFile, download: AtomicFile) -> None:
        from shutil import rmtree

        with caching_in(self.folder or ""):
            download.keep()
        versions = os.path.dirname(os.path.dirname(self.path(file)))
        for name in os.listdir(versions):
            generation = name.partition("-")[0]
            if generation.isdigit() and int(generation) < int(file.version or 0):
                rmtree(os.path.join(versions, name), ignore_errors=True)

    def stream(self, file: RemoteFile, offset: int) -> Pieces:
        if kept := self.kept(file):
            with kept:
                kept.seek(offset)
                yield from iter(lambda: kept.read(BLOCK), b"")
            return
        with closing(file.fetch(offset, file.size or 0)) as fetched:
            pieces = fetched if offset else self._checked(file, fetched)
            for piece in pieces:
                for at in range(0, len(piece), BLOCK):
                    yield piece[at : at + BLOCK]

    def _checked(self, file: RemoteFile, pieces: Iterable[bytes]) -> Pieces:
        """The last piece waits for the check, so a small object never gives a wrong record."""
        checksum = 0
        bytes_left = file.size or 0
        piece = b""
        with ExitStack() as stack:
            if download := self.download(file):
                stack.callback(download.close)
            for piece in pieces:
                checksum = crc32c_of([piece], checksum)
                if download:
                    with caching_in(self.folder or ""):
                        download.file.write(piece)
                bytes_left -= len(piece)
                if bytes_left:
                    yield piece
            _check(file, checksum)
            if download:
                self.keep(file, download)
        yield piece

    def open(self, file: RemoteFile, of_pass: FetchedRanges) -> BinaryIO:
        return self.kept(file) or cast(BinaryIO, RangedFile(file, self, of_pass))


class RangedFile(RangedReader):
    """An object that is fetched as it is read, into a sparse file that `confirm` completes."""

    def __init__(self, file: RemoteFile, downloads: Downloads, of_pass: FetchedRanges) -> None:
        from tempfile import TemporaryFile

        super().__init__(file.size or 0)
        self._file = file
        self._downloads = downloads
        self._of_pass = of_pass
        #: The beginnings and ends of what `_copy` holds, in order and with gaps between them.
        self._fetched: list[tuple[int, int]] = []
        self._own_ranges: set[Range] = set()
        self._closing = ExitStack()
        self._download = downloads.download(file)
        self._copy = self._download.file if self._download else TemporaryFile()  # noqa: SIM115
        self._closing.callback((self._download or self._copy).close)

    def _range(self, begin: int, end: int) -> bytes:
        self._fetch(begin, end)
        self._copy.seek(begin)
        return self._copy.read(end - begin)

    def _fetch(self, begin: int, end: int) -> None:
        """Fetch what is still missing of a range."""
        if begin >= end:
            return
        touching = [
            (first, last) for first, last in self._fetched if first <= end and last >= begin
        ]
        reached = begin
        for first, last in [*touching, (end, end)]:
            if reached < first:
                self._fetch_anew(reached, first)
            reached = max(reached, last)
        joined_begin = min([begin, *(first for first, _ in touching)])
        apart = set(self._fetched) - set(touching)
        self._fetched = sorted([*apart, (joined_begin, reached)])

    def _fetch_anew(self, begin: int, end: int) -> None:
        checksum = 0
        self._copy.seek(begin)
        with caching_in(self._downloads.folder or "the temporary folder"):
            for piece in self._file.fetch(begin, end):
                self._copy.write(piece)
                checksum = crc32c_of([piece], checksum)
        fetched = Range(begin, end, checksum)
        self._own_ranges.add(fetched)
        self._of_pass.add(fetched)

    def _crc32c(self, begin: int, end: int) -> int:
        self._copy.seek(begin)
        return crc32c_of(self._copy.read(min(BLOCK, end - at)) for at in range(begin, end, BLOCK))

    def confirm(self) -> None:
        self._fetch(0, self._size)
        _check(self._file, self._crc32c(0, self._size))
        # Rows may have come with a footer that was fetched earlier.
        for begin, end, checksum in set(self._of_pass.ranges()) - self._own_ranges:
            if self._crc32c(begin, end) != checksum:
                raise _damaged(self._file)
        if self._download:
            self._downloads.keep(self._file, self._download)

    def confirm_piece(self, number: int, count: int) -> None:
        if self._of_pass.is_last_piece(number, count):
            _check(self._file, self._of_pass.whole_crc32c(self._size, self._file.fetch))

    def close(self) -> None:
        self._closing.close()
        super().close()
