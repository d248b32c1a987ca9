"""Which storage a path belongs to."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from datafun.storage.archives.zip import ZipStorage
from datafun.storage.base import Storage
from datafun.storage.local import LocalStorage
from datafun.storage.paths import archive_url, chain_of, is_in_tar
from datafun.values import arguments
from datafun.values.reprs import shorten

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]
#: Options that only fsspec's own zip file system, or gcsfs, understands.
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
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        return (path_text(paths),)
    if isinstance(paths, set | frozenset):
        paths = sorted(paths)
    return tuple(map(path_text, paths))


def scheme(path: str) -> str:
    if "://" in path and (found := re.match(r"([A-Za-z][\w+.:-]+)://", path)):
        return found[1].lower()
    return "file"


def storage_for(path: str, options: Mapping[str, Any] | None, for_writing: bool = False) -> Storage:
    """The storage of a path. A remote one is imported only when a path needs it."""
    options = options or {}
    if is_in_tar(path):
        return _tar_storage(path, options)
    match scheme(path):
        case "file":
            return LocalStorage()
        case "gs" | "gcs":
            return _gcs_storage(options, for_writing)
        case "http" | "https":
            from datafun.storage.web.storage import WebStorage

            return WebStorage(options)
        case "zip" if _is_plain_zip(path, options):
            return ZipStorage(_storage_of_archive(archive_url(path), options))
        case _:
            from datafun.storage.fsspec_storage import FsspecStorage

            return FsspecStorage(options)


def _gcs_storage(options: Mapping[str, Any], for_writing: bool) -> Storage:
    from datafun.storage.gcs.client import GCSOptions
    from datafun.storage.gcs.storage import GCSStorage

    arguments.known_options("storage_options", options, vars(GCSOptions()))
    given = GCSOptions(**options)
    # What a write reads back is staged, and not worth keeping.
    return GCSStorage(replace(given, cache=False) if for_writing else given)


def _is_plain_zip(url: str, options: Mapping[str, Any]) -> bool:
    """Whether a `zip://` chain has no further links, and no options, that only fsspec knows."""
    archive = archive_url(url)
    return bool(archive) and "::" not in archive and _FOR_FSSPEC.isdisjoint(options)


def _storage_of_archive(url: str, options: Mapping[str, Any]) -> Storage:
    is_chain = "::" in url
    if is_chain:
        return storage_for(url, options)
    # As in fsspec, a link's options may stand under its protocol.
    return storage_for(url, options.get(scheme(url), options))


def _tar_storage(url: str, options: Mapping[str, Any]) -> Storage:
    from datafun.storage.archives.tar import TarStorage
    from datafun.storage.fsspec_storage import FsspecStorage

    archive = archive_url(url)
    if "tar" in options:
        raise TypeError(
            'tar:// takes no storage_options={"tar": ...}. If the archive is compressed, end its '
            "name so, as in .tar.gz."
        )
    # A cache in front of the chain keeps the archive, unless that is on this machine already.
    if scheme(archive) != "file" and (cache := chain_of(url).before):
        return TarStorage(FsspecStorage(options), cache)
    if scheme(archive) in ("gs", "gcs") and scheme(archive) in options:  # those of gcsfs
        return TarStorage(FsspecStorage(options[scheme(archive)]))
    return TarStorage(_storage_of_archive(archive, options))
