"""Any other URL, through fsspec."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from io import RawIOBase
from typing import Any, BinaryIO, cast
from zlib import crc32

from datafun.errors import ServiceError
from datafun.storage.base import BLOCK, File, Pieces, Storage, changed
from datafun.storage.globs import Glob, split
from datafun.util.reprs import public_url

_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "last_modified")
#: Checkpoints store the first of those above, so that list cannot grow.
_FINGERPRINT_FIELDS = (*_VERSION_FIELDS, "Last-Modified", "created")


def _fingerprint(info: Mapping[str, Any]) -> tuple[str, str] | None:
    """The best field that changes with the content, and its value."""
    for name in _FINGERPRINT_FIELDS:
        if value := info.get(name):
            return name, str(value.timestamp() if isinstance(value, datetime) else value)
    return None


def _differs(file: File, info: Mapping[str, Any]) -> bool:
    sizes = file.size, info.get("size")
    if None not in sizes and sizes[0] != sizes[1]:
        return True
    listed, now = file.fingerprint, _fingerprint(info)
    return bool(listed and now and listed[0] == now[0] and listed != now)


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
        self._options = options

    def _locate(self, url: str) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        return cast(tuple[Any, str], url_to_fs(url, **self._options))

    def _file(self, url: str, info: Mapping[str, Any], named: bool = False) -> File:
        version = next((str(info[name]) for name in _VERSION_FIELDS if name in info), None)
        return File(self, url, info.get("size"), version, named, fingerprint=_fingerprint(info))

    def find(self, pattern: str) -> list[File]:
        system, path = self._locate(pattern)
        if system.isfile(path):
            return [self._file(pattern, system.info(path), named=True)]
        folder, segments = split(path)
        if system.isdir(path):
            folder, segments = posixpath.join(path, ""), ["*"]
        depth = None if "**" in segments else len(segments)
        found = system.find(folder, maxdepth=depth, detail=True)
        glob = Glob(segments)
        # What the URL has around its path: a protocol, maybe a host, maybe an outer URL.
        before, _, after = pattern.partition(path.lstrip("/"))
        return [
            self._file(before + name.lstrip("/") + after.lstrip("/"), info)
            for name, info in found.items()
            if glob.matches(name.removeprefix(folder))
        ]

    def _has_changed(self, file: File) -> bool:
        system, path = self._locate(file.location)
        system.invalidate_cache(path)
        return _differs(file, system.info(path))

    def _check(self, file: File) -> None:
        if self._has_changed(file):
            raise changed(file)

    def _open(self, file: File) -> BinaryIO:
        system, path = self._locate(file.location)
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
            yield from iter(partial(opened.read, BLOCK), b"")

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
        system, path = self._locate(path)
        system.makedirs(posixpath.dirname(path), exist_ok=True)
        return cast(BinaryIO, system.open(path, "wb"))

    def seal(self, path: str) -> str | None:
        system, path = self._locate(path)
        system.invalidate_cache(path)
        info = system.info(path)
        fingerprint = _fingerprint(info)
        return f"{info.get('size')} {fingerprint[1]}" if fingerprint else None

    def modified(self, path: str) -> float | None:
        system, path = self._locate(path)
        try:
            return cast(float, system.modified(path).timestamp())
        except NotImplementedError:
            return None

    def rename(self, source: str, target: str) -> None:
        system, path = self._locate(source)
        moved = self._locate(target)[1]
        if posixpath.dirname(moved) != posixpath.dirname(path):
            system.makedirs(posixpath.dirname(moved), exist_ok=True)
        # `mv` would read brackets in a name as a glob.
        try:
            system.cp_file(path, moved)
        except NotImplementedError:
            system.mv(path, moved)
        else:
            system.rm_file(path)

    def remove(self, path: str) -> None:
        system, path = self._locate(path)
        with suppress(FileNotFoundError):
            system.rm_file(path)

    def names(self, folder: str) -> list[str]:
        system, path = self._locate(folder)
        found = system.ls(path, detail=False) if system.isdir(path) else []
        return [posixpath.basename(name) for name in found]

    def first_names(self, folder: str) -> list[str]:
        system, path = self._locate(folder)
        return [
            posixpath.basename(info["name"].rstrip("/")) + "/" * (info["type"] == "directory")
            for info in system.ls(path, detail=True)
            if info["name"].strip("/") != path.strip("/")
        ]


class WebStorage(FsspecStorage):
    """A web address names one file, which can only be read. Its `?` is no wildcard."""

    def _locate(self, url: str) -> tuple[Any, str]:
        from aiohttp import ClientTimeout
        from fsspec.implementations.http import HTTPFileSystem

        # aiohttp's default would cut off any download after five minutes.
        timeout = ClientTimeout(total=None, sock_connect=30, sock_read=60)
        client = {"timeout": timeout, **self._options.get("client_kwargs", {})}
        return HTTPFileSystem(**{**self._options, "client_kwargs": client}), url

    def find(self, pattern: str) -> list[File]:
        system, url = self._locate(pattern)
        with _explained(url):
            try:
                return [self._file(url, system.info(url), named=True)]
            except FileNotFoundError as error:  # fsspec's word for any failure
                if error.__cause__ and getattr(error.__cause__, "status", None) != 404:
                    raise error.__cause__ from None
        return []

    def stream(self, file: File, offset: int) -> Pieces:
        system, url = self._locate(file.location)
        with _explained(url), system.open(url, "rb", block_size=0) as opened:
            if _answer_differs(file, opened.r.headers):
                raise changed(file)
            while piece := opened.read(BLOCK):  # not every server takes ranges
                if offset < len(piece):
                    yield piece[offset:]
                offset = max(offset - len(piece), 0)

    def _has_changed(self, file: File) -> bool:
        return [(now.size, now.fingerprint) for now in self.find(file.location)] != [
            (file.size, file.fingerprint)
        ]

    def open(self, file: File) -> BinaryIO:
        with _explained(file.location):
            opened = self._open(file)
            with suppress(ValueError):
                opened.seek(-1, 2)
                opened.read(1)
                return cast(BinaryIO, _CheckedAtEnd(opened, partial(self._check, file)))
        from tempfile import TemporaryFile

        opened.close()
        copy = TemporaryFile()  # noqa: SIM115 - the server takes no ranges
        copy.writelines(self.stream(file, 0))
        return copy

    def first_names(self, folder: str) -> list[str]:
        return []

    def target(self, path: str) -> str:
        raise ValueError(f"{public_url(path)} is a web address, which cannot be written to")


def _answer_differs(file: File, headers: Mapping[str, str]) -> bool:
    """An answer that is made or compressed for each request cannot be compared."""
    is_made_now = "Date" in headers and headers.get("Last-Modified") == headers["Date"]
    if not file.fingerprint or "Content-Encoding" in headers:
        return False
    if is_made_now and "ETag" not in headers:
        return False
    length = headers.get("Content-Length")
    versions = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    return _differs(file, {"size": int(length) if length else None, **versions})


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """aiohttp's own errors show the URL's query, which may be a signature."""
    from aiohttp import ClientError, ClientResponseError

    try:
        yield
    except (ClientError, TimeoutError) as error:
        if isinstance(error, ClientResponseError):
            answer = f"{error.status} {error.message}"
        else:
            answer = f"{type(error).__name__}: {error}".replace(url, public_url(url))
        raise ServiceError(f"GET {public_url(url)} failed: {answer}") from None
