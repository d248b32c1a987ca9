"""The fsspec file system that a URL is in."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from threading import get_ident
from typing import Any

from datafun.errors import NoFilesError
from datafun.storage.chained_urls import chain_of

#: These have no folders to make, and their `makedirs` would create the bucket.
_WITH_BUCKETS = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}


def _protocol(url: str) -> str:
    return url.partition("://")[0] if "://" in url else "file"


def _forget_listings(system: Any) -> None:
    """fsspec keeps them for the life of the process. Not all systems take `use_listings_cache`."""
    system.invalidate_cache()
    system.dircache.clear()


class Systems:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        #: An archive closes when its system is collected, and opening it reads its whole index.
        self._archives: dict[object, Any] = {}
        self._found_buckets: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Systems, (self._options,)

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
        """It is where the bytes of a chain come from."""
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
