"""A local file that appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from datafun.errors import RunError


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
