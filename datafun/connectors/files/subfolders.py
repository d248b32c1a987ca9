"""A look below a folder, at a fixed cost, for data that reading the folder passes over."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from datafun.connectors.files.table_folders import MARKER_FOLDERS
from datafun.errors import DatafunError
from datafun.formats.hive import is_field_folder
from datafun.storage.base import Storage

_MOST_LISTINGS = 8


def data_below(
    folder: str, storage: Storage, is_data: Callable[[str], bool], reads_field_folders: bool
) -> str | None:
    """A data file in a subfolder; or the subfolder, where looking into it may be costly."""
    waiting = deque(filter(_is_folder, _visible(folder, storage)))
    if reads_field_folders:
        waiting = deque(each for each in waiting if not is_field_folder(each.removeprefix(folder)))
    if waiting and not storage.lists_in_pages:
        return waiting[0]
    for _ in range(_MOST_LISTINGS):
        if not waiting:
            break
        paths = _visible(waiting.popleft(), storage)
        for path in paths:
            if not _is_folder(path) and is_data(path):
                return path
        subfolders = list(filter(_is_folder, paths))
        # Down one branch first, as partitions such as year=/month=/ keep their files at the end.
        waiting.extendleft(subfolders[:1])
        waiting.extend(subfolders[1:])
    return None


def has_field_folder(folder: str, storage: Storage) -> bool:
    subfolders = filter(_is_folder, _visible(folder, storage))
    return any(is_field_folder(each.removeprefix(folder)) for each in subfolders)


def _is_folder(path: str) -> bool:
    return path.endswith("/")


def _visible(folder: str, storage: Storage) -> list[str]:
    with suppress(OSError, DatafunError):  # the user may be allowed only the files they asked for
        return [
            folder + name
            for name in sorted(storage.first_names(folder))
            if not name.startswith(".") and name.rstrip("/") not in MARKER_FOLDERS
        ]
    return []
