"""What every storage provides."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from io import RawIOBase
from typing import Any, BinaryIO, ClassVar, NoReturn, TypeAlias

from datafun.errors import RunError, ServiceError
from datafun.values.reprs import public_url

#: How much is read and decoded at a time. Larger blocks fall out of the CPU's cache.
BLOCK = 64 * 1024

#: `bz2` has no error of its own, and raises an `OSError` with this text.
BZIP2_DAMAGE = "Invalid data stream"

Pieces: TypeAlias = Generator[bytes, None, None]


@dataclass(frozen=True)
class File:
    """A file as it was listed."""

    storage: "Storage" = field(compare=False, repr=False)
    location: str = field(repr=False)
    size: int | None = None
    #: Changes when the content does: a modification time or a generation.
    version: Any = None
    #: The user named this very file, so no filter on extensions applies.
    named: bool = False
    #: The stored bytes are gzipped, whatever the name says.
    gzipped: bool = False
    #: What else the storage needs to know this version again. Not part of `identity`.
    fingerprint: Any = field(default=None, repr=False, kw_only=True)
    #: Reading the file uses it up.
    is_pipe: bool = field(default=False, kw_only=True)
    #: The `name=value` folders above it that its records get as fields.
    folder_fields: tuple[tuple[str, str | None], ...] = field(
        default=(), compare=False, kw_only=True
    )
    #: Another file of its source has all of `columns=`, so those that it lacks are `None`.
    may_lack_columns: bool = field(default=False, compare=False, kw_only=True)
    #: It is read as plain lines, so it may be a web page.
    may_be_html: bool = field(default=False, compare=False, kw_only=True)

    @property
    def path(self) -> str:
        return public_url(self.location) if "://" in self.location else self.location

    @property
    def order(self) -> tuple[str, ...]:
        """The key by which a listing is sorted."""
        return (self.location,)

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a checkpoint stores to know the file again."""
        return self.path, self.size, self.version

    @property
    def is_known_by_fingerprint(self) -> bool:
        """Whether the file's `version` may stay the same when its content changes."""
        return self.version is None

    @property
    def lasting_fingerprint(self) -> str | None:
        """The fingerprint as text that a later run can compare, if there is such."""
        return str(self.fingerprint) if self.fingerprint else None

    @property
    def data_version(self) -> tuple[str, list[Any] | None]:
        """The file's name, and all that would show a change. That is `None` if nothing would."""
        version = self.lasting_fingerprint if self.is_known_by_fingerprint else self.version
        if version is None or self.is_pipe:
            return self.path, None
        place = self.location if "://" in self.location else os.path.abspath(self.location)
        return self.path, [place, self.size, str(version), str(self.folder_fields)]


class DamagedError(ServiceError):
    """A check at a file's end has failed, so the records already given may be wrong."""


def changed(file: File) -> RunError:
    return RunError(
        f"{file.path} was replaced or changed after it was listed, so its records could be of "
        "two versions. Run again once it is written, or read a copy."
    )


class Storage(ABC):
    """A place where files are kept. Each pass has storages of its own."""

    #: Several readers can each seek to their own range of a file, at no cost.
    divisible: ClassVar[bool] = False
    #: `open` does not copy the whole file, so each of its pieces may open it.
    seeks_cheaply: ClassVar[bool] = True

    @abstractmethod
    def find(self, pattern: str) -> list[File]:
        """The file of that name, else the files in that folder, else the glob's matches."""

    @abstractmethod
    def open(self, file: File) -> BinaryIO:
        """The file, seekable. If it is not the listed version, reading or closing it raises."""

    def open_sparse(self, file: File) -> BinaryIO:
        """As `open`, for a reader that picks its ranges: nothing is read ahead."""
        return self.open(file)

    def stream(self, file: File, offset: int) -> Pieces:
        """The file from `offset` on, in pieces of at most `BLOCK` bytes."""
        with self.open(file) as opened:
            if offset:
                opened.seek(offset)
            while piece := opened.read(BLOCK):
                yield piece

    def confirm(self, opened: BinaryIO) -> None:  # noqa: B027
        """Check an open file, where that is possible, once all that matters of it is read."""

    def confirm_piece(self, opened: BinaryIO, number: int, count: int) -> None:  # noqa: B027
        """As `confirm`, for one of `count` pieces, which several processes may read."""

    def release(self) -> None:  # noqa: B027
        """Close what is kept open between files, such as an archive. The storage stays usable."""

    def where(self, path: str) -> str:
        """Words that say where a path was looked for."""
        return ""

    def target(self, path: str) -> str:
        """Where writing to `path` must end up."""
        return path

    def for_one_file(self, path: str) -> "Storage":
        """Where to stage a write that makes only this file, and cannot be resumed."""
        return self

    @abstractmethod
    def create(self, path: str) -> BinaryIO:
        """A new file, with any folders that it needs."""

    def read_bytes(self, path: str) -> bytes | None:
        """A small file's content, if it is there."""
        for file in self.find(path):
            if file.named:
                return b"".join(self.stream(file, 0))
        return None

    def write_bytes(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)
            self.sync(file)

    def mark(self, opened: BinaryIO, text: str) -> None:  # noqa: B027
        """Attach text to a file whose last byte is written, before its `sync`."""

    def mark_of(self, path: str) -> str | None:
        """The text that `mark` attached to a file, or `None` if the storage keeps no marks.

        It is empty if the file has no mark, or has changed since it was marked.
        """
        return None

    def seal(self, path: str) -> str | None:
        """Text that changes whenever the file does, for a storage that keeps no marks."""
        return None

    @abstractmethod
    def modified(self, path: str) -> float | None:
        """When the file got its content, in seconds since 1970, if the storage knows."""

    def sync(self, opened: BinaryIO) -> None:  # noqa: B027
        """Make what was written survive a crash, where closing does not."""

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Move a file to `target`, replacing any that is there."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The names in a folder, hidden ones too. `folder` is empty or ends with a slash."""

    def first_names(self, folder: str) -> list[str]:
        """Some or all of `names`, with a slash after each folder's."""
        return []

    def hidden_names(self, folder: str) -> list[str]:
        return [name for name in self.names(folder) if name.startswith(".")]


class ReadOnlyStorage(Storage):
    """A storage whose `target` refuses every path, and says why."""

    @abstractmethod
    def target(self, path: str) -> NoReturn: ...

    def create(self, path: str) -> NoReturn:
        self.target(path)

    def rename(self, source: str, target: str) -> NoReturn:
        self.target(target)

    def remove(self, path: str) -> NoReturn:
        self.target(path)

    def modified(self, path: str) -> None:
        return None

    def names(self, folder: str) -> list[str]:
        return []


class RangedReader(RawIOBase):
    """A seekable file of a known size, of which each read asks for a range of bytes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._place = 0

    @abstractmethod
    def _range(self, begin: int, end: int) -> bytes:
        """The bytes of a range, which is never empty and lies within the file."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._place, os.SEEK_END: self._size}
        self._place = origins[whence] + offset
        return self._place

    def readinto(self, buffer: Any) -> int:
        end = min(self._place + len(buffer), self._size)
        if self._place >= end:
            return 0
        data = self._range(self._place, end)
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
