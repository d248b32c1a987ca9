"""A temporary folder for what one pass learns of remote files, which its workers share."""

import os
from threading import Lock
from typing import Any
from weakref import finalize

from datafun.storage.base import File
from datafun.values.hashes import digest


def _remove(folder: str, owner: int) -> None:
    from shutil import rmtree

    if os.getpid() == owner:  # not in a fork
        rmtree(folder, ignore_errors=True)


class Scratch:
    """Made when it is first needed. A worker that cannot see it makes its own."""

    def __init__(self, folder: str = "") -> None:
        self._folder, self._lock = folder, Lock()
        self._removal: finalize[Any, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self._folder,)

    def path(self, file: File) -> str:
        from tempfile import mkdtemp

        with self._lock:
            if not os.path.isdir(self._folder):
                self._folder = mkdtemp(prefix="datafun-")
                self._removal = finalize(self, _remove, self._folder, os.getpid())
        return os.path.join(self._folder, digest(repr((file.location, file.size, file.version))))

    def clear(self) -> None:
        if self._removal:
            self._removal()
