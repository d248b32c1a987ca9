"""The members of tar archives as files, wherever the archive is stored.

Members are read in the order of their names, and a compressed archive can only be read forward.
So it is streamed while the two orders agree, and from then on read from an unpacked copy.
"""

import errno
import os
import posixpath
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple, NoReturn, cast

from datafun.errors import DataError, NoFilesError, RunError
from datafun.storage.archives.base import ArchiveStorage, OpenArchive
from datafun.storage.archives.tar_stream import Header, TarStream
from datafun.storage.base import (
    BLOCK,
    File,
    Pieces,
    RangedReader,
    Storage,
    changed,
)
from datafun.storage.compression import CODECS, GZIP, Codec, split_compression
from datafun.storage.local import LocalStorage
from datafun.storage.paths import (
    MAGIC,
    Glob,
    archive_url,
    chain_of,
    folder_url,
    member_name,
    split_at_real_folder,
)
from datafun.storage.temporary_files import AtomicFile, Scratch
from datafun.values.reprs import public_url

#: Names a member's fingerprint that is its archive's version. Checkpoints store it.
_ARCHIVE_VERSION = "archive version"
#: A longer chain of links is taken for a loop.
_MOST_LINKS = 40


class _Entry(NamedTuple):
    """A member's place in the uncompressed archive."""

    begin: int
    size: int
    modified: float
    #: Why it cannot be read.
    problem: str | None
    #: The name that it points to, if it is a symbolic link.
    target: str | None = None


@dataclass(frozen=True, kw_only=True)
class _TarMember(File):
    """A file in a tar. It carries its place, so that no reader needs the index again."""

    archive: File = field(compare=False, repr=False)
    entry: _Entry = field(compare=False, repr=False)

    @property
    def is_known_by_fingerprint(self) -> bool:
        # Its own time is whatever the packer chose.
        return self.fingerprint is not None and self.fingerprint[0] == _ARCHIVE_VERSION


class _Index:
    """An archive's members by name. Making it reads every header, and so finds any damage."""

    def __init__(self, archive: File) -> None:
        self.archive = archive
        self.version = _version_of(archive)
        self.entries: dict[str, _Entry] = {}
        with _streamed_for_headers(archive) as stream:
            for header in stream.headers(self._refuse_joined):
                if name := _plain(header.name):  # of two with one name, the later is the newer
                    self.entries[name] = self._entry(name, header)

    def _refuse_joined(self, offset: int) -> NoReturn:
        raise DataError(
            f"{self.archive.path} goes on after an archive's end, at byte {offset:,}. If it is "
            "damaged, get it again; if archives were joined there, pack them as one."
        )

    def _entry(self, name: str, header: Header) -> _Entry:
        entry = _Entry(header.begin, header.size, header.modified, header.problem())
        if header.is_hard_link:
            linked = self.entries.get(_plain(header.link_target), entry)
            return linked._replace(modified=entry.modified)
        if header.is_link:
            target = posixpath.join(posixpath.dirname(name), header.link_target)
            return entry._replace(target=_plain(posixpath.normpath(target)))
        return entry

    def followed(self, name: str) -> _Entry:
        """The entry of that name or, for a symbolic link, the one that it leads to."""
        entry = self.entries[name]
        for _ in range(_MOST_LINKS):
            if entry.target is None or entry.target not in self.entries:
                break
            entry = self.entries[entry.target]
        return entry

    @cached_property
    def folders(self) -> set[str]:
        folders = {""}
        for name in self.entries:
            while (name := name.rpartition("/")[0]) not in folders:
                folders.add(name)
        return folders


def _plain(name: str) -> str:
    """A name as it stands in a URL, with no segment that is empty or `.`."""
    return member_name("/".join(part for part in name.split("/") if part not in ("", ".")))


def _version_of(archive: File) -> str | None:
    """Text that changes when the archive does. Checkpoints store it."""
    if isinstance(archive.storage, LocalStorage):
        version = os.path.getmtime(archive.location)
    elif isinstance(archive.fingerprint, tuple):  # a field's name, and its value
        version = archive.fingerprint[1]
    else:
        version = archive.fingerprint or archive.version
    return f"{archive.size} {version}" if version else None


class TarStorage(ArchiveStorage):
    def __init__(self, outer: Storage, cache: str = "", scratch: Scratch | None = None) -> None:
        super().__init__(outer)
        #: The link, such as `simplecache::`, through which `outer` reads an archive.
        self._cache = cache
        self._scratch = scratch or Scratch()
        self._indexes: dict[str, _Index] = {}
        #: A compressed archive that nobody is reading, by process id.
        self._idle_streams: dict[int, _OpenStream] = {}
        #: The compressed archives that have been streamed. None is streamed twice.
        self._streamed: set[File] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return TarStorage, (self._outer, self._cache, self._scratch)

    def release(self) -> None:
        self._indexes.clear()
        self._streamed.clear()
        if idle := self._idle_streams.pop(os.getpid(), None):
            idle.close()
        self._scratch.clear()
        super().release()

    def target(self, path: str) -> NoReturn:
        raise ValueError(
            f"{public_url(path)} is in a tar archive, which cannot be written to. Write the "
            "file, and pack it afterwards."
        )

    def find(self, pattern: str) -> list[File]:
        index = self._index(archive_url(pattern))
        if index is None:
            return []
        before, own, after = chain_of(pattern)
        path = _plain(own.removeprefix("tar://"))
        if path in index.entries:
            return [self._member(index, path, pattern, named=True)]
        if path in index.folders:
            folder = posixpath.join(path, "")
            glob = Glob(["*"])
            url = folder_url(own, levels=0)
        elif MAGIC.search(path):
            folder, segments = split_at_real_folder(path, index.folders.__contains__)
            glob = Glob(segments)
            url = folder_url(own, levels=len(segments))
        else:
            return []
        inside = (name.removeprefix(folder) for name in index.entries if name.startswith(folder))
        return [
            self._member(index, folder + name, before + url + name + after, named=False)
            for name in filter(glob.matches, inside)
        ]

    def _index(self, url: str) -> _Index | None:
        if url in self._indexes:
            return self._indexes[url]
        found = self._outer.find(self._cache + url)
        if not found:
            return None
        archive = found[0]
        if not archive.named:
            raise NoFilesError(
                f"{public_url(url)} is a folder or a pattern, and tar:// takes one archive. "
                "Give a list of such paths."
            )
        if archive.is_pipe:
            raise DataError(f"{archive.path} is a pipe, and tar:// reads it twice. Save it.")
        index = self._indexes[url] = _Index(archive)
        self._has_listed = True
        if _compressions(archive):
            self._scratch.make()  # now, so that the workers share it
        return index

    def _member(self, index: _Index, name: str, url: str, named: bool) -> File:
        entry = index.followed(name)
        modified = index.entries[name].modified
        fingerprint = None
        if index.version:
            fingerprint = _ARCHIVE_VERSION, index.version
        elif modified:
            fingerprint = "mtime", str(modified)
        return _TarMember(
            self,
            url,
            entry.size,
            str(modified),
            named,
            fingerprint=fingerprint,
            archive=index.archive,
            entry=entry,
        )

    def stream(self, file: File, offset: int) -> Pieces:
        member = _readable(file)
        begin = member.entry.begin + offset
        end = member.entry.begin + member.entry.size
        if begin >= end:
            return
        with self._reader_at(member, begin) as reader:
            for at in range(begin, end, BLOCK):
                yield _read_exactly(reader, min(BLOCK, end - at), member.archive)

    def open(self, file: File) -> BinaryIO:
        member = _readable(file)
        return cast(BinaryIO, _MemberFile(member, self._seekable(member)))

    @contextmanager
    def _reader_at(self, member: _TarMember, offset: int) -> Iterator[TarStream | BinaryIO]:
        opened = self._stream_before(member.archive, offset)
        if opened is None:
            with self._seekable(member) as archive:
                archive.seek(offset)
                yield archive
            return
        try:
            opened.stream.skip_to(offset)
            yield opened.stream
        except GeneratorExit:  # a reader that stops early leaves the stream fit for the next
            self._put_back(opened)
            raise
        except BaseException:
            opened.close()
            raise
        self._put_back(opened)

    def _put_back(self, opened: "_OpenStream") -> None:
        if self._idle_streams.setdefault(os.getpid(), opened) is not opened:
            opened.close()

    def _stream_before(self, archive: File, offset: int) -> "_OpenStream | None":
        """A stream that has not passed `offset`, if streaming is the way to read the archive."""
        if idle := self._idle_streams.pop(os.getpid(), None):
            if idle.archive == archive and idle.stream.offset <= offset:
                return idle
            idle.close()
        if not _compressions(archive) or archive in self._streamed:
            return None
        # Each task of a worker would stream from the start, where all can share one copy.
        if not self._has_listed and self._scratch.exists():
            return None
        self._streamed.add(archive)
        return _OpenStream(archive)

    def _seekable(self, member: _TarMember) -> AbstractContextManager[BinaryIO]:
        """The member's whole archive, uncompressed."""
        if _compressions(member.archive):
            return open(self._unpacked_copy(member.archive), "rb")
        return self._opened(member.archive, member.entry.size)

    def _unpacked_copy(self, archive: File) -> str:
        from filelock import FileLock

        self._streamed.add(archive)
        path = self._scratch.path(archive)
        if not os.path.exists(path):
            with FileLock(path + ".lock"):
                if not os.path.exists(path):  # or another worker has made it meanwhile
                    _unpack(archive, path)
        return path


def _readable(file: File) -> _TarMember:
    member = cast(_TarMember, file)
    if member.entry.problem:
        raise DataError(f"{member.path} {member.entry.problem}")
    return member


def _read_exactly(reader: TarStream | BinaryIO, size: int, archive: File) -> bytes:
    data = reader.read(size)
    if len(data) < size:  # the archive was whole when it was indexed
        raise changed(archive)
    return data


class _MemberFile(RangedReader):
    def __init__(self, member: _TarMember, opening: AbstractContextManager[BinaryIO]) -> None:
        super().__init__(member.entry.size)
        self._member = member
        self._closing = ExitStack()
        self._archive = self._closing.enter_context(opening)

    def _range(self, begin: int, end: int) -> bytes:
        self._archive.seek(self._member.entry.begin + begin)
        return _read_exactly(self._archive, end - begin, self._member.archive)

    def close(self) -> None:
        self._closing.close()
        super().close()


class _OpenStream:
    """A compressed archive as a `stream`, which is closed by `close` or when this is collected."""

    def __init__(self, archive: File) -> None:
        pieces = _decompressed(archive)
        self.archive = archive
        self.stream = TarStream(pieces, 0, archive.path)
        self.close = weakref.finalize(self, pieces.close)


@contextmanager
def _streamed_for_headers(archive: File) -> Iterator[TarStream]:
    """The archive as a stream that seeks past the members' content, unless it is compressed."""
    if _compressions(archive):
        with closing(_OpenStream(archive)) as compressed:
            yield compressed.stream
        return
    with closing(OpenArchive(archive)) as plain:
        pieces = iter(partial(plain.file.read, BLOCK), b"")
        yield TarStream(pieces, 0, archive.path, plain.file.seek)


def _unpack(archive: File, path: str) -> None:
    try:
        with closing(AtomicFile(path)) as copy, closing(_decompressed(archive)) as pieces:
            copy.file.writelines(pieces)
            copy.keep(is_durable=False)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RunError(
            f"Cannot unpack {archive.path} in {os.path.dirname(path)}: {error.strerror}. Set "
            "TMPDIR to a folder with more room, or decompress the archive first."
        ) from error


def _compressions(archive: File) -> list[Codec]:
    """The archive's compressions, from the outermost."""
    name, codec = split_compression(archive.path)
    if name.endswith(".lzma"):
        codec = CODECS["xz"]  # whose decompressor reads the older format too
    found = [codec] if codec else []
    if archive.gzipped and codec is not GZIP:
        return [GZIP, *found]
    return found


def _decompressed(archive: File) -> Pieces:
    with closing(archive.storage.stream(archive, 0)) as pieces:
        for codec in _compressions(archive):
            pieces = codec.decompress(pieces, archive.path)
        yield from pieces
