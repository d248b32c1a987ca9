"""Any other URL, through fsspec."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from datafun.errors import ServiceError
from datafun.storage.base import BLOCK, File, Pieces, Storage
from datafun.storage.globs import Glob, split
from datafun.util.reprs import public_url

_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "last_modified")


class FsspecStorage(Storage):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options

    def _locate(self, url: str) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        return cast(tuple[Any, str], url_to_fs(url, **self._options))

    def _file(self, url: str, info: Mapping[str, Any], named: bool = False) -> File:
        version = next((str(info[name]) for name in _VERSION_FIELDS if name in info), None)
        return File(self, url, info.get("size"), version, named)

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

    def open(self, file: File) -> BinaryIO:
        system, path = self._locate(file.location)
        return cast(BinaryIO, system.open(path, "rb"))

    def create(self, path: str) -> BinaryIO:
        system, path = self._locate(path)
        system.makedirs(posixpath.dirname(path), exist_ok=True)
        return cast(BinaryIO, system.open(path, "wb"))

    def rename(self, source: str, target: str) -> None:
        system, path = self._locate(source)
        # `mv` would read brackets in a name as a glob.
        try:
            system.cp_file(path, self._locate(target)[1])
        except NotImplementedError:
            system.mv(path, self._locate(target)[1])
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
            while piece := opened.read(BLOCK):  # not every server takes ranges
                if offset < len(piece):
                    yield piece[offset:]
                offset = max(offset - len(piece), 0)

    def open(self, file: File) -> BinaryIO:
        with _explained(file.location):
            opened = super().open(file)
            with suppress(ValueError):
                opened.seek(-1, 2)
                opened.read(1)
                return opened
        from tempfile import TemporaryFile

        opened.close()
        copy = TemporaryFile()  # noqa: SIM115 - the server takes no ranges
        copy.writelines(self.stream(file, 0))
        return copy

    def target(self, path: str) -> str:
        raise ValueError(f"{public_url(path)} is a web address, which cannot be written to")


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
