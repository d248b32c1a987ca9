"""The members of zip archives as files, wherever the archive is stored."""

import re
import struct
import zlib
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, cast

from datafun.errors import DataError
from datafun.storage.archives.base import ArchiveStorage, OpenArchive
from datafun.storage.base import BLOCK, BZIP2_DAMAGE, File, Pieces, Storage
from datafun.storage.paths import Glob, archive_url, chain_of, member_name, split
from datafun.values.reprs import public_url

if TYPE_CHECKING:
    from zipfile import ZipInfo

#: What file managers add to an archive.
_CLUTTER = re.compile(r"(?i)(^|/)(__MACOSX/|(\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini)$)")
#: A member's signature, and the lengths of the name and the extra field that come before the data.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
#: The signature and the count of members in the record that follows the index, and in Zip64's.
_END = struct.Struct("<4s6xH")
_END_64 = struct.Struct("<4s28xQ")
_ENCRYPTED = 1


@dataclass(frozen=True, kw_only=True)
class Member(File):
    """A file in a zip. It carries its entry in the index, so that no reader needs the index."""

    archive: File = field(compare=False, repr=False)
    name: str = field(compare=False, repr=False)
    entry: "ZipInfo" = field(compare=False, repr=False)
    #: A name in its path begins with a dot, and no pattern has asked for that.
    is_hidden: bool = field(compare=False)

    @property
    def path(self) -> str:
        return f"zip://{self.name}::{self.archive.path}"

    @property
    def order(self) -> tuple[str, ...]:
        return self.archive.location, self.name


def is_zip(path: str) -> bool:
    return chain_of(public_url(path)).own.lower().endswith(".zip")


class ZipStorage(ArchiveStorage):
    seeks_cheaply = False

    def __init__(self, outer: Storage) -> None:
        super().__init__(outer)
        #: The latest pattern's URL of archives, and the members of each of them by name.
        self._indexed_url: str | None = None
        self._indexes: list[dict[str, Member]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipStorage, (self._outer,)

    def release(self) -> None:
        self._indexed_url = None
        self._indexes = []
        super().release()

    def members(self, archive: File) -> list[Member]:
        """An archive's files, less what file managers add."""
        from zipfile import BadZipFile, ZipFile

        if archive.is_pipe:
            raise DataError(f"{archive.path} is a pipe, and a zip is read from its end. Save it.")
        try:
            with closing(OpenArchive(archive)) as opened, ZipFile(opened.file) as zipped:
                entries = zipped.infolist()
                if not _is_whole_index(len(entries), opened.file):
                    raise BadZipFile("its index does not list as many members as it should")
        except (BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            raise DataError(
                f"{archive.path} is not a whole zip archive ({error}). If it is damaged or cut "
                "short, get it again; if it is no archive, rename it."
            ) from None
        self._has_listed = True
        members: dict[str, Member] = {}
        for entry in entries:
            name = member_name(entry.filename.replace("\\", "/"))
            if not name or name.endswith("/") or _CLUTTER.search(name):
                continue
            if name in members:
                raise DataError(
                    f"{archive.path} has two members named {name}, and one may be an old version "
                    "of the other. Unpack the one that you want."
                )
            members[name] = Member(
                self,
                f"zip://{name}::{archive.location}",
                entry.file_size,
                entry.CRC,
                archive=archive,
                name=name,
                entry=entry,
                is_hidden="/." in "/" + name,
            )
        return list(members.values())

    def find(self, pattern: str) -> list[File]:
        url = archive_url(pattern)
        if url != self._indexed_url:
            self._indexes = [
                {member.name: member for member in self.members(archive)}
                for archive in self._outer.find(url)
            ]
            self._indexed_url = url
        inside = chain_of(pattern).own.removeprefix("zip://").lstrip("/")
        return [member for index in self._indexes for member in _matches(index, inside)]

    def stream(self, file: File, offset: int) -> Pieces:
        """A member is unpacked from its start whatever the offset, so its checksum covers all."""
        member = cast(Member, file)
        with self._opened(member.archive, member.entry.compress_size) as opened:
            for piece in _unpacked(member, opened):
                if offset < len(piece):
                    yield piece[offset:]
                offset = max(offset - len(piece), 0)

    def open(self, file: File) -> BinaryIO:
        """A temporary copy of the member, as each step back in it would unpack it again."""
        from tempfile import TemporaryFile

        with ExitStack() as on_error, closing(self.stream(file, 0)) as pieces:
            copy = on_error.enter_context(TemporaryFile())
            copy.writelines(pieces)
            copy.seek(0)
            on_error.pop_all()
        return copy

    def target(self, path: str) -> NoReturn:
        raise ValueError(f"{public_url(path)} is in a zip archive, which cannot be written to")


def _is_whole_index(count: int, after_index: BinaryIO) -> bool:
    """Whether the archive says that it has `count` members.

    `zipfile` does not check that, and a damaged length makes it take entries for a comment.
    """
    end = after_index.read(_END_64.size)
    if end.startswith(b"PK\x06\x06"):
        return bool(_END_64.unpack(end)[1] == count)
    # Without Zip64, packers let a count that is too large wrap around, or stop at the most.
    return _END.unpack_from(end)[1] in (count % 2**16, min(count, 2**16 - 1))


def _matches(index: dict[str, Member], pattern: str) -> list[Member]:
    if pattern in index:
        return [_asked_for(index[pattern], named=True)]
    folder, segments = split(pattern)
    glob = Glob([*folder.split("/")[:-1], *segments])
    return [_asked_for(each, named=False) for name, each in index.items() if glob.matches(name)]


def _asked_for(member: Member, named: bool) -> Member:
    """Checkpoints store the checksum of a member that a URL finds as its fingerprint."""
    return replace(member, named=named, is_hidden=False, version=None, fingerprint=member.version)


def _unpacked(member: Member, archive: BinaryIO) -> Pieces:
    from lzma import LZMAError
    from zipfile import BadZipFile, ZipExtFile

    if member.entry.flag_bits & _ENCRYPTED:
        raise DataError(f"{member.path} is encrypted. Unpack it with its password first.")
    try:
        archive.seek(member.entry.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))
        if signature != b"PK\x03\x04":
            raise BadZipFile("it is not where the index says")
        archive.read(sum(lengths))
        with ZipExtFile(archive, "r", member.entry) as unpacking:
            while piece := unpacking.read(BLOCK):
                yield piece
    except NotImplementedError:
        raise DataError(
            f"{member.path} is packed by a method that Python lacks, such as Deflate64. "
            "Unpack it first."
        ) from None
    except (BadZipFile, EOFError, struct.error, zlib.error, LZMAError, OSError) as error:
        if isinstance(error, OSError) and str(error) != BZIP2_DAMAGE:
            raise
        raise DataError(
            f"{member.path} is damaged ({str(error) or 'it ends early'}), or the archive changed "
            "while it was read. Get it again."
        ) from None
