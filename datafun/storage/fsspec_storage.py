"""URLs that datafun has no storage of its own for, such as `s3://`, through fsspec."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from io import RawIOBase
from pathlib import Path
from threading import get_ident
from typing import Any, BinaryIO, TypeAlias, cast
from zlib import crc32

from datafun.errors import NoFilesError
from datafun.storage.base import BLOCK, File, Pieces, Storage, changed
from datafun.storage.paths import MAGIC, Glob, States, chain_of, folder_url, split_at_real_folder
from datafun.values.hashes import digest
from datafun.values.reprs import public_url

#: What fsspec says of a file or folder.
Info: TypeAlias = Mapping[str, Any]

#: Checkpoints store the first of these that a file has, so the list cannot grow.
_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "last_modified")
#: `blob_id` is Hugging Face's, and `CRC` a zip member's.
_FINGERPRINT_FIELDS = (*_VERSION_FIELDS, "Last-Modified", "created", "blob_id", "CRC")
#: These have no folders to make, and their `makedirs` would create the bucket.
_WITH_BUCKETS = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}
_ABSENT = (FileNotFoundError, NotADirectoryError)
_FOLDER: Info = {"type": "directory"}
#: Under a stamp of another format, the file is fetched again.
_STAMP_FORMAT = 1


def version_in(info: Info) -> str | None:
    return next((str(info[name]) for name in _VERSION_FIELDS if name in info), None)


def fingerprint_in(info: Info) -> tuple[str, str] | None:
    """The best field that changes with the content, and its value."""
    for name in _FINGERPRINT_FIELDS:
        if value := info.get(name):
            return name, str(value.timestamp() if isinstance(value, datetime) else value)
    return None


def differs(file: File, info: Info) -> bool:
    """Whether `info` shows another version of the file than the one that was listed."""
    size = info.get("size")
    if size is not None and file.size is not None and size != file.size:
        return True
    now = fingerprint_in(info)
    if not now or not file.fingerprint:
        return False
    is_same_field = now[0] == file.fingerprint[0]
    return bool(is_same_field and now != file.fingerprint)


def _protocol(url: str) -> str:
    return url.partition("://")[0] if "://" in url else "file"


def _forget_listings(system: Any) -> None:
    """fsspec keeps listings until the process ends. Not all systems take `use_listings_cache`."""
    system.invalidate_cache()
    system.dircache.clear()


class _FileSystems:
    """Finds the fsspec file system that a URL is in."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        #: An archive closes when its system is collected, and opening it reads its whole index.
        self._archives: dict[object, Any] = {}
        self._found_buckets: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return _FileSystems, (self._options,)

    def locate(self, url: str) -> tuple[Any, str]:
        """The file system, which remembers no listing, and the path in it."""
        from fsspec.archive import AbstractArchiveFileSystem
        from fsspec.core import strip_protocol, url_to_fs

        before, own, after = chain_of(url)
        key = os.getpid(), get_ident(), before, _protocol(own), after
        if key in self._archives:
            return self._archives[key], strip_protocol(own)
        options = dict(self._options)
        if before or after:
            self._prepare_last_link(url.rpartition("::")[2], options)
        if not before and self.has_buckets(url) and "://" not in url.partition("::")[2]:
            system = url_to_fs(url.partition("::")[0], **options)[0]  # `::` is part of the key
            path = system._strip_protocol(url)
        else:
            system, path = url_to_fs(url, **options)
        if isinstance(system, AbstractArchiveFileSystem) or (before and after):
            self._archives[key] = system
        _forget_listings(system)
        return system, path

    def close_archives(self) -> None:
        self._archives.clear()

    @staticmethod
    def _prepare_last_link(url: str, options: dict[str, Any]) -> None:
        """Make the link that a chain's bytes come from behave as it would alone."""
        from fsspec.core import url_to_fs

        protocol = _protocol(url)
        if protocol in ("http", "https"):
            from datafun.storage.web.client import system_options

            options[protocol] = system_options(options.get(protocol, {}))
        elif protocol != "file":
            _forget_listings(url_to_fs(url, **options.get(protocol, {}))[0])

    def has_buckets(self, url: str) -> bool:
        return _protocol(chain_of(url).own) in _WITH_BUCKETS

    def check_bucket(self, url: str) -> None:
        if not self.has_buckets(url):
            return
        system, path = self.locate(url)
        bucket = path.lstrip("/").partition("/")[0]
        if bucket in self._found_buckets:
            return
        try:
            with suppress(PermissionError):  # the user's rights may cover only a prefix
                system.info(bucket)
        except FileNotFoundError:
            raise NoFilesError(
                f"The bucket {bucket!r} does not exist. Check its name, or create it."
            ) from None
        self._found_buckets.add(bucket)

    def make_folder_for(self, url: str) -> None:
        if self.has_buckets(url):
            self.check_bucket(url)
        else:
            system, path = self.locate(url)
            system.makedirs(posixpath.dirname(path), exist_ok=True)


def _entries(system: Any, folder: str) -> list[Info]:
    try:
        found = system.ls(folder, detail=True)
    except _ABSENT:
        return []
    return [info for info in found if info["name"].strip("/") != folder.strip("/")]


def _holds_anything(system: Any, path: str) -> bool:
    with suppress(PermissionError):  # the user may be allowed only the file
        return bool(_entries(system, path))
    return False


def _is_unlisted(system: Any, path: str) -> bool:
    """Whether the path's folder can be listed, and lacks it."""
    folder = posixpath.dirname(path.rstrip("/"))
    with suppress(PermissionError):
        names = (info["name"].strip("/") for info in _entries(system, folder))
        return bool(folder) and path.strip("/") not in names
    return False


def _look_up(system: Any, path: str, url: str, has_buckets: bool) -> Info | None:
    """What lies at a path, or `None`. `url` is the path as the user wrote it.

    fsspec's `isfile`, `exists` and `walk` are avoided, as they take any error for absence.
    """
    if not path:
        return _FOLDER
    if "*" in path:  # a system may refuse such a name. Listing will raise what else is wrong.
        return system.info(path) if system.isfile(path) else None
    try:
        info: Info = system.info(path)
    except _ABSENT:
        return None
    except PermissionError as error:
        # S3 says so of an absent key too, unless the whole bucket may be listed.
        if _holds_anything(system, path):
            return _FOLDER
        if _is_unlisted(system, path):
            return None
        error.add_note(f"datafun: cannot read {url}. Check that the credentials have access.")
        raise
    if not has_buckets or info["type"] == "directory":
        return info
    # An object may have a folder's name. Some tools mark each folder with an empty one.
    if url.endswith("/"):
        return _FOLDER if _entries(system, path) else info
    return _FOLDER if not info.get("size") and _holds_anything(system, path) else info


def _walk(system: Any, folder: str, glob: Glob, states: States) -> Iterator[Info]:
    """The files below a folder, leaving out subfolders that the glob cannot lead through."""
    for info in _entries(system, folder):
        if info["type"] != "directory":
            yield info
            continue
        inner = glob.advance(states, posixpath.basename(info["name"].rstrip("/")))
        if glob.goes_deeper(inner):
            yield from _walk(system, info["name"], glob, inner)


def _drop_stale_copy(system: Any, path: str, file: File) -> None:
    """Remove what `simplecache::` and its kin keep of another version, which they never check.

    A hidden stamp beside the copy holds a digest of the version that it was made from.
    """
    from fsspec.implementations.cached import CachingFileSystem, SimpleCacheFileSystem

    if not isinstance(system, CachingFileSystem):
        return
    folder = system.storage[-1]
    name = system.hash_name(system._strip_protocol(path))
    stamp = Path(folder, f".datafun-{digest(name)}")
    version = f"{_STAMP_FORMAT} " + digest(f"{file.path} {file.size} {file.lasting_fingerprint}")
    with suppress(FileNotFoundError):
        if stamp.read_text() == version:
            return
    with suppress(FileNotFoundError):
        if isinstance(system, SimpleCacheFileSystem):
            os.remove(os.path.join(folder, name))
        else:
            system.pop_from_cache(path)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.write_text(version)


@dataclass(frozen=True, kw_only=True)
class _FsspecFile(File):
    """A file whose `location` only names it. It is opened by `pattern` and `listed_path`."""

    #: The URL that found it, which says what file system it is in.
    pattern: str = field(compare=False, repr=False)
    #: Its path there.
    listed_path: str = field(compare=False, repr=False)


def _is_real_folder(system: Any, path: str) -> bool:
    return "*" not in path and system.isdir(path)  # a system may refuse such a name


class _CheckedAtEnd(RawIOBase):
    """An open file that is checked for a change on exit, as fsspec does not pin its version."""

    def __init__(self, opened: BinaryIO, check: Callable[[], None]) -> None:
        self.opened = opened
        self._check = check

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self.opened.seek(offset, whence)
        return self.opened.tell()

    def read(self, size: int = -1, /) -> bytes:
        return self.opened.read(size)

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.opened.close()
        if kind is None or issubclass(kind, Exception):  # a change may be the error's cause
            self._check()


class FsspecStorage(Storage):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._systems = _FileSystems(options)

    def release(self) -> None:
        self._systems.close_archives()

    def _file(self, url: str, pattern: str, path: str, info: Info) -> File:
        return _FsspecFile(
            self,
            url,
            info.get("size"),
            version_in(info),
            named=url == pattern,
            fingerprint=fingerprint_in(info),
            pattern=pattern,
            listed_path=path,
        )

    def find(self, pattern: str) -> list[File]:
        before, own, after = chain_of(pattern)
        try:
            system, path = self._systems.locate(pattern)
        except FileNotFoundError as error:
            if "*" in after:  # archives may well match it, so it must not count as missing
                error.add_note("datafun: this chain takes one archive. Give a list of such paths.")
            elif after:
                return []
            raise
        found = _look_up(system, path, public_url(pattern), self._systems.has_buckets(pattern))
        if found and found["type"] != "directory":
            return [self._file(pattern, pattern, path, found)]
        if found:
            folder = posixpath.join(path, "")
            segments = ["*"]
            levels = 0
        elif MAGIC.search(path):
            folder, segments = split_at_real_folder(
                path.rstrip("/"), partial(_is_real_folder, system)
            )
            levels = len(segments)
        else:
            return []
        glob = Glob(segments)
        url = before + folder_url(own, levels)
        files = []
        for info in self._below(pattern, folder, segments):
            name = info["name"]
            below = name.lstrip("/").removeprefix(folder.lstrip("/"))
            is_placeholder = not below or below.endswith("/")
            if not is_placeholder and glob.matches(below):
                files.append(self._file(url + below + after, pattern, name, info))
        return files

    def _below(self, pattern: str, folder: str, segments: list[str]) -> Iterable[Info]:
        system = self._systems.locate(pattern)[0]
        depth = None if "**" in segments else len(segments)
        is_one_listing = depth is None and self._systems.has_buckets(pattern)
        if is_one_listing or chain_of(pattern).after:
            return cast(Iterable[Info], system.find(folder, maxdepth=depth, detail=True).values())
        glob = Glob(segments)
        return _walk(system, folder, glob, glob.start)

    def _place_of(self, file: File) -> tuple[Any, str]:
        listed = cast(_FsspecFile, file)
        return self._systems.locate(listed.pattern)[0], listed.listed_path

    def _has_changed(self, file: File) -> bool:
        system, path = self._place_of(file)
        return differs(file, system.info(path))

    def _check(self, file: File) -> None:
        if self._has_changed(file):
            raise changed(file)

    def _open(self, file: File) -> BinaryIO:
        system, path = self._place_of(file)
        _drop_stale_copy(system, path, file)
        return cast(BinaryIO, system.open(path, "rb"))

    def open(self, file: File) -> BinaryIO:
        self._check(file)
        return cast(BinaryIO, _CheckedAtEnd(self._open(file), partial(self._check, file)))

    def open_sparse(self, file: File) -> BinaryIO:
        from fsspec.caching import BaseCache, BytesCache, ReadAheadCache

        opened = self.open(file)
        inner: Any = cast(_CheckedAtEnd, opened).opened
        # Not by `cache_type=`, which not every file system takes.
        if isinstance(cache := getattr(inner, "cache", None), ReadAheadCache | BytesCache):
            inner.cache = BaseCache(cache.blocksize, cache.fetcher, cache.size)
        return opened

    def _pieces(self, file: File, offset: int) -> Pieces:
        with self._open(file) as opened:
            if offset:
                opened.seek(offset)
            try:
                yield from iter(partial(opened.read, BLOCK), b"")
            except OSError:  # a change may be the cause
                self._check(file)
                raise

    def stream(self, file: File, offset: int) -> Pieces:
        self._check(file)
        size = checksum = 0
        with closing(self._pieces(file, offset)) as pieces:
            for piece in pieces:
                size += len(piece)
                checksum = crc32(piece, checksum)
                yield piece
        if not self._has_changed(file):
            return
        # A log that has only grown still holds what was read.
        has_shrunk = offset + size < (file.size or 0)
        if has_shrunk or self._checksum(file, offset, size) != checksum:
            raise changed(file)

    def _checksum(self, file: File, offset: int, size: int) -> int:
        checksum = 0
        with closing(self._pieces(file, offset)) as pieces:
            for piece in pieces:
                checksum = crc32(piece[:size], checksum)
                size -= len(piece)
                if size <= 0:
                    break
        return checksum

    def create(self, path: str) -> BinaryIO:
        self._systems.make_folder_for(path)
        system, path = self._systems.locate(path)
        return cast(BinaryIO, system.open(path, "wb"))

    def read_bytes(self, path: str) -> bytes | None:
        self._systems.check_bucket(path)
        return super().read_bytes(path)

    def seal(self, path: str) -> str | None:
        system, path = self._systems.locate(path)
        info = system.info(path)
        found = fingerprint_in(info)
        return f"{info.get('size')} {found[1]}" if found else None

    def modified(self, path: str) -> float | None:
        system, path = self._systems.locate(path)
        try:
            return cast(float, system.modified(path).timestamp())
        except NotImplementedError:
            return None

    def rename(self, source: str, target: str) -> None:
        system, path = self._systems.locate(source)
        moved = self._systems.locate(target)[1]
        if posixpath.dirname(moved) != posixpath.dirname(path):
            self._systems.make_folder_for(target)
        # `mv` would read brackets in a name as a glob.
        try:
            system.cp_file(path, moved)
        except NotImplementedError:
            system.mv(path, moved)
        else:
            system.rm_file(path)

    def remove(self, path: str) -> None:
        system, path = self._systems.locate(path)
        with suppress(FileNotFoundError):
            system.rm_file(path)

    def names(self, folder: str) -> list[str]:
        self._systems.check_bucket(folder)  # a write lists first, so it fails before the work
        system, path = self._systems.locate(folder)
        return [posixpath.basename(info["name"]) for info in _entries(system, path)]

    def first_names(self, folder: str) -> list[str]:
        system, path = self._systems.locate(folder)
        names = []
        for info in system.ls(path, detail=True):
            if info["name"].strip("/") != path.strip("/"):
                name = posixpath.basename(info["name"].rstrip("/"))
                names.append(name + "/" if info["type"] == "directory" else name)
        return names
