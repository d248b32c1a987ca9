"""What lies at a path. Not by `isfile`, `exists` or `walk`, which take any error for absence."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from datafun.storage.globs import Glob, States

Info: TypeAlias = Mapping[str, Any]
_ABSENT = (FileNotFoundError, NotADirectoryError)
_FOLDER: Info = {"type": "directory"}


def entries(system: Any, folder: str) -> list[Info]:
    try:
        found = system.ls(folder, detail=True)
    except _ABSENT:
        return []
    return [info for info in found if info["name"].strip("/") != folder.strip("/")]


def _holds_anything(system: Any, path: str) -> bool:
    with suppress(PermissionError):  # the user may be allowed only the file
        return bool(entries(system, path))
    return False


def _is_unlisted(system: Any, path: str) -> bool:
    folder = posixpath.dirname(path.rstrip("/"))
    with suppress(PermissionError):
        names = (info["name"].strip("/") for info in entries(system, folder))
        return bool(folder) and path.strip("/") not in names
    return False


def look_up(system: Any, path: str, url: str, has_buckets: bool) -> Info | None:
    """`None` if nothing is there. `url` is the path as the user wrote it."""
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
        return _FOLDER if entries(system, path) else info
    return _FOLDER if not info.get("size") and _holds_anything(system, path) else info


def walk(system: Any, folder: str, glob: Glob, states: States) -> Iterator[Info]:
    """The files below a folder, leaving out subfolders that the glob cannot lead through."""
    for info in entries(system, folder):
        if info["type"] != "directory":
            yield info
            continue
        inner = glob.advance(states, posixpath.basename(info["name"].rstrip("/")))
        if glob.goes_deeper(inner):
            yield from walk(system, info["name"], glob, inner)
