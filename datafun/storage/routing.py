"""Which storage a path belongs to."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from datafun.storage.base import Storage
from datafun.storage.chained_urls import chain_of
from datafun.storage.local import LocalStorage
from datafun.storage.zip_archives import ZipStorage
from datafun.values import arguments
from datafun.values.reprs import shorten

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]
_FOR_FSSPEC = frozenset({"zip", "target_options", "gs", "gcs"})


def path_text(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be text or a Path, not {shorten(path)}")
    if not os.fspath(path):
        raise ValueError("path is empty")
    return os.fsdecode(path)


def path_list(paths: Any) -> tuple[str, ...]:
    if type(paths) is str:
        return (path_text(paths),)
    several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | os.PathLike)
    given = sorted(paths) if isinstance(paths, set | frozenset) else paths
    return tuple(map(path_text, given if several else [paths]))


def scheme(path: str) -> str:
    found = "://" in path and re.match(r"([A-Za-z][\w+.:-]+)://", path)
    return found[1].lower() if found else "file"


def storage_for(path: str, options: Mapping[str, Any] | None, for_writing: bool = False) -> Storage:
    """A remote storage is imported only when a path needs it."""
    match scheme(path):
        case "file":
            return LocalStorage()
        case "gs" | "gcs":
            return _gcs_storage(options or {}, for_writing)
        case "http" | "https":
            from datafun.storage.web.storage import WebStorage

            return WebStorage(options or {})
        case "zip" if archive := _plain_archive(path, options or {}):
            # As in fsspec, a link's options may stand under its protocol.
            own = (options or {}).get(scheme(archive), options)
            return ZipStorage(storage_for(archive, own))
        case _:
            from datafun.storage.fsspec_storage import FsspecStorage

            return FsspecStorage(options or {})


def _gcs_storage(options: Mapping[str, Any], for_writing: bool) -> Storage:
    from datafun.storage.gcs.client import GCSOptions
    from datafun.storage.gcs.storage import GCSStorage

    arguments.known_options("storage_options", options, vars(GCSOptions()))
    given = GCSOptions(**options)
    # What a write reads back is staged, and not worth keeping.
    return GCSStorage(replace(given, cache=False) if for_writing else given)


def _plain_archive(url: str, options: Mapping[str, Any]) -> str | None:
    """Where the zip is, unless the chain has more links, or options, that only fsspec knows."""
    archive = chain_of(url).after.removeprefix("::")
    is_for_fsspec = "::" in archive or not _FOR_FSSPEC.isdisjoint(options)
    return None if is_for_fsspec else archive
