"""Copies kept by `simplecache::` and its kin, which fsspec does not compare with the file."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from datafun.storage.base import File
from datafun.values.hashes import digest

#: Under a stamp of another format, the file is fetched again.
_FORMAT = 1


def drop_stale_copy(system: Any, path: str, file: File) -> None:
    """A hidden file beside the copy holds a digest of the version that it was made from."""
    from fsspec.implementations.cached import CachingFileSystem, SimpleCacheFileSystem

    if not isinstance(system, CachingFileSystem):
        return
    folder, name = system.storage[-1], system.hash_name(system._strip_protocol(path))
    stamp = Path(folder, f".datafun-{digest(name)}")
    version = f"{_FORMAT} " + digest(f"{file.path} {file.size} {file.lasting_fingerprint}")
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
