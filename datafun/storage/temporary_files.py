"""Local aids of a run: a file that appears whole or not at all, a lock and a scratch folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any, BinaryIO
from weakref import finalize

from datafun.errors import RunError
from datafun.storage.base import File
from datafun.values.hashes import digest


class AtomicFile:
    """A file that is written under a hidden name, for its user only, and removed unless kept."""

    def __init__(self, path: str) -> None:
        from tempfile import mkstemp

        folder = os.path.dirname(path) or "."
        os.makedirs(folder, exist_ok=True)
        handle, self._hidden = mkstemp(prefix=".", suffix=".tmp", dir=folder)
        self._path = path
        self.file: BinaryIO = os.fdopen(handle, "w+b")

    def keep(self, is_durable: bool = True) -> None:
        """Give the file its name. If it `is_durable`, its content survives a crash."""
        self.file.flush()
        if is_durable:
            os.fsync(self.file.fileno())
        self.file.close()
        os.replace(self._hidden, self._path)

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self.file.close()
        with suppress(FileNotFoundError):
            os.remove(self._hidden)


@contextmanager
def caching_in(folder: str) -> Iterator[None]:
    """Explain an error of the disk as one of the download cache in `folder`."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        raise RunError(
            f"Cannot keep downloads in {folder}: {error.strerror}. "
            "Give another download_path=, or cache=False."
        ) from error


@contextmanager
def exclusively(path: str, refusal: str, timeout: float = 0) -> Iterator[None]:
    """Hold the lock file at `path`, or raise a `RunError` with `refusal` as its message."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(timeout=timeout)
    except Timeout:
        raise RunError(refusal) from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held: filelock does not accept a removed file
            os.remove(path)
        lock.release()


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
