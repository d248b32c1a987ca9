"""Any other URL, through fsspec."""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from io import RawIOBase
from typing import Any, BinaryIO, cast
from zlib import crc32

from datafun.storage.base import BLOCK, File, Pieces, Storage, changed
from datafun.storage.chained_urls import chain_of, folder_url
from datafun.storage.fsspec_caches import drop_stale_copy
from datafun.storage.fsspec_lookups import Info, entries, look_up, walk
from datafun.storage.fsspec_systems import Systems
from datafun.storage.globs import MAGIC, Glob, split_at_real_folder
from datafun.storage.versions import differs, fingerprint, version
from datafun.values.reprs import public_url


@dataclass(frozen=True, kw_only=True)
class _Listed(File):
    """Its `location` only names it. It is opened by these."""

    #: The URL that found it, which says what file system it is in.
    pattern: str = field(compare=False, repr=False)
    #: Its path there.
    listed_path: str = field(compare=False, repr=False)


def _is_real_folder(system: Any, path: str) -> bool:
    return "*" not in path and system.isdir(path)  # a system may refuse such a name


class _CheckedAtEnd(RawIOBase):
    """A file that is fetched in ranges, of which fsspec does not pin the version."""

    def __init__(self, opened: BinaryIO, check: Callable[[], None]) -> None:
        self._opened, self._check = opened, check

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._opened.seek(offset, whence)
        return self._opened.tell()

    def read(self, size: int = -1, /) -> bytes:
        return self._opened.read(size)

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._opened.close()
        if kind is None or issubclass(kind, Exception):  # a change may be the error's cause
            self._check()


class FsspecStorage(Storage):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._systems = Systems(options)

    def release(self) -> None:
        self._systems.close_archives()

    def _file(self, url: str, pattern: str, path: str, info: Mapping[str, Any]) -> File:
        return _Listed(
            self,
            url,
            info.get("size"),
            version(info),
            named=url == pattern,
            fingerprint=fingerprint(info),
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
        found = look_up(system, path, public_url(pattern), self._systems.has_buckets(pattern))
        if found and found["type"] != "directory":
            return [self._file(pattern, pattern, path, found)]
        if found:
            folder, segments, levels = posixpath.join(path, ""), ["*"], 0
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
        return walk(system, folder, glob, glob.start)

    def _place_of(self, file: File) -> tuple[Any, str]:
        listed = cast(_Listed, file)
        return self._systems.locate(listed.pattern)[0], listed.listed_path

    def _has_changed(self, file: File) -> bool:
        system, path = self._place_of(file)
        return differs(file, system.info(path))

    def _check(self, file: File) -> None:
        if self._has_changed(file):
            raise changed(file)

    def _open(self, file: File) -> BinaryIO:
        system, path = self._place_of(file)
        drop_stale_copy(system, path, file)
        return cast(BinaryIO, system.open(path, "rb"))

    def open(self, file: File) -> BinaryIO:
        self._check(file)
        return cast(BinaryIO, _CheckedAtEnd(self._open(file), partial(self._check, file)))

    def open_sparse(self, file: File) -> BinaryIO:
        from fsspec.caching import BaseCache, BytesCache, ReadAheadCache

        opened = self.open(file)
        inner: Any = getattr(opened, "_opened", None)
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
                size, checksum = size + len(piece), crc32(piece, checksum)
                yield piece
        if offset + size < (file.size or 0) and self._has_changed(file):
            raise changed(file)
        # A log that has only grown still holds what was read.
        if self._has_changed(file) and self._checksum(file, offset, size) != checksum:
            raise changed(file)

    def _checksum(self, file: File, offset: int, size: int) -> int:
        checksum = 0
        with closing(self._pieces(file, offset)) as pieces:
            for piece in pieces:
                checksum = crc32(piece[:size], checksum)
                if (size := size - len(piece)) <= 0:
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
        found = fingerprint(info)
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
        return [posixpath.basename(info["name"]) for info in entries(system, path)]

    def first_names(self, folder: str) -> list[str]:
        system, path = self._systems.locate(folder)
        return [
            posixpath.basename(info["name"].rstrip("/")) + "/" * (info["type"] == "directory")
            for info in system.ls(path, detail=True)
            if info["name"].strip("/") != path.strip("/")
        ]
