"""A temporary folder for what one pass keeps of its input files, which its workers share."""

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
    """The folder is made when it is first needed. A worker that cannot see it makes its own."""

    def __init__(self, folder: str = "") -> None:
        self._folder = folder
        self._lock = Lock()
        self._removal: finalize[Any, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self._folder,)

    def exists(self) -> bool:
        return os.path.isdir(self._folder)

    def make(self) -> None:
        from tempfile import mkdtemp

        with self._lock:
            if not self.exists():
                self._folder = mkdtemp(prefix="datafun-")
                self._removal = finalize(self, _remove, self._folder, os.getpid())

    def path(self, file: File) -> str:
        """A name in the folder for this version of the file."""
        self.make()
        return os.path.join(self._folder, digest(repr((file.location, file.size, file.version))))

    def clear(self) -> None:
        if self._removal:
            self._removal()
