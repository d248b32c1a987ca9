"""What zip and tar share: an archive lies in another storage, and is kept open between members."""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from typing import Any, BinaryIO

from datafun.errors import DatafunError
from datafun.storage.base import BLOCK, File, ReadOnlyStorage, Storage
from datafun.storage.paths import archive_url

_READ_AHEAD = 1024**2


class OpenArchive:
    """An archive as a seekable `file`, which is closed by `close` or when this is collected."""

    def __init__(self, archive: File, read_ahead: int = _READ_AHEAD) -> None:
        from gzip import GzipFile

        self.archive = archive
        stack = ExitStack()
        # A worker's copy of a storage is dropped, not released.
        self.close = weakref.finalize(self, _close, stack)
        self.file: Any = stack.enter_context(archive.storage.open_sparse(archive))
        if not archive.storage.divisible:  # one request then serves many small members
            self.file = BufferedReader(self.file, read_ahead)
            stack.callback(self.file.detach)
        if archive.gzipped:
            self.file = stack.enter_context(GzipFile(fileobj=self.file, mode="rb"))


def _close(stack: ExitStack) -> None:
    # The members have been delivered, and a finalizer has nobody to raise to.
    with suppress(DatafunError, OSError):
        stack.close()


class ArchiveStorage(ReadOnlyStorage):
    """Finds URLs such as `zip://in/*.csv::data.zip`, whose archive is a file of `outer`."""

    def __init__(self, outer: Storage) -> None:
        self._outer = outer
        #: A remote archive that nobody is reading, by process id.
        self._idle: dict[int, OpenArchive] = {}
        #: False in a worker's copy of the storage, which may read a single member.
        self._has_listed = False

    def release(self) -> None:
        if idle := self._idle.pop(os.getpid(), None):
            idle.close()
        self._outer.release()

    def where(self, path: str) -> str:
        return self._outer.where(archive_url(path))

    @contextmanager
    def _opened(self, archive: File, member_bytes: int) -> Iterator[BinaryIO]:
        """The archive, for one caller alone to read a member that takes up `member_bytes` in it."""
        opened = self._idle.pop(os.getpid(), None)
        if opened and opened.archive != archive:
            opened.close()
            opened = None
        if not opened:
            needed = _READ_AHEAD if self._has_listed else member_bytes + BLOCK
            opened = OpenArchive(archive, min(needed, _READ_AHEAD))
        try:
            yield opened.file
        except BaseException:
            opened.close()
            raise
        is_local = archive.storage.divisible  # and so opens again at no cost
        if is_local or self._idle.setdefault(os.getpid(), opened) is not opened:
            opened.close()
