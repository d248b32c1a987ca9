"""A cache's folder: its files' names, who may fill, and what may be deleted."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from time import monotonic
from typing import Any, BinaryIO

from datafun.errors import RunError
from datafun.operators.cache.file import SIGNATURE, CacheFile, size_if_paused
from datafun.storage.temporary_files import AtomicFile

#: No one waits longer for a filling that waits for its reader, who may be waiting for them.
STALL_SECONDS = 5.0
_WHOLE = re.compile(r"datafun-([0-9a-f]{16})-[0-9a-f]{32}\.cache")
_STAGED = re.compile(r"(\.datafun-[0-9a-f]{16}-[0-9a-f]{32}\.\d+\.tmp)(\.lock)?")
_REPORTED = ".reported"


@contextmanager
def keeping_in(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot keep the cache in {folder}: {error.strerror or error}. Make room, or give "
            "another path=."
        ) from error


def _remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.remove(path)


@dataclass(frozen=True)
class Claim:
    """The right to a staged file. It ends with its process, however that ends."""

    path: str
    lock: Any

    @classmethod
    def attempt(cls, path: str) -> "Claim | None":
        from filelock import FileLock, Timeout

        lock = FileLock(path + ".lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return None
        _remove(path)  # a killed process may have left it
        return cls(path, lock)

    def release(self) -> None:
        if self.lock.is_locked:
            _remove(self.path, self.path + ".lock")
            self.lock.release()


class CacheFolder:
    def __init__(self, folder: str, name: str) -> None:
        self.folder = folder
        self._name = name
        self.path = os.path.join(folder, name + ".cache")
        #: For each staged file whose filling is paused: its size, and since when.
        self._paused: dict[str, tuple[int | None, float]] = {}

    @property
    def is_there(self) -> bool:
        return os.path.exists(self.path)

    def open_whole(self) -> CacheFile | None:
        """Open the finished cache, if there is one. It is not deleted while it is open."""
        try:
            file = CacheFile.open(self.path)
        except FileNotFoundError:
            return None
        try:
            mark_in_use(file.opened)
            file.load_index()
        except BaseException:
            file.close()
            raise
        if self.is_there:
            return file
        file.close()
        return None

    def claim(self) -> Claim | None:
        """Claim a file to fill, or give `None` while another filling is worth waiting for."""
        os.makedirs(self.folder, exist_ok=True)
        for number in count():
            staged = os.path.join(self.folder, f".{self._name}.{number}.tmp")
            claim = Claim.attempt(staged)
            if claim or not self._is_stalled(staged):
                break
        return claim

    def _is_stalled(self, staged: str) -> bool:
        size = size_if_paused(staged)
        earlier_size, since = self._paused.get(staged, (None, 0.0))
        if size is None or size != earlier_size:
            self._paused[staged] = size, monotonic()
            return False
        return monotonic() - since > STALL_SECONDS

    def publish(self, staged: str) -> None:
        """Give a filled file its name. One that came first stays, as others may be reading it."""
        try:
            os.link(staged, self.path)
        except FileExistsError:
            pass
        except OSError:  # not every file system has links
            if not self.is_there:
                os.replace(staged, self.path)

    def remove_unfinished(self) -> None:
        staged = filter(None, map(_STAGED.fullmatch, os.listdir(self.folder)))
        for name in {found[1] for found in staged}:
            with suppress(OSError):  # another user's
                if claim := Claim.attempt(os.path.join(self.folder, name)):
                    claim.release()

    def remove_outdated(self, wanted: Collection[str]) -> None:
        """Delete the other caches of this outline, unless they are wanted or being read."""
        outline = self._name.split("-")[1]
        for found in filter(None, map(_WHOLE.fullmatch, os.listdir(self.folder))):
            path = os.path.join(self.folder, found[0])
            if found[1] == outline and path != self.path and path not in wanted:
                with suppress(OSError):
                    _remove_unless_in_use(path)

    def reported(self, file: CacheFile) -> int:
        """Count the cache's failures that some run has reported."""
        with suppress(OSError, ValueError), open(self.path + _REPORTED, "rb") as opened:
            token, number = opened.read().split()
            if token.decode() == file.token.hex():
                return max(int(number), file.notes.reported)
        return file.notes.reported

    def note_reported(self, file: CacheFile, number: int) -> None:
        if number > self.reported(file) and self.is_there:
            with suppress(OSError):  # in a folder that is read-only, each run reports them
                note = AtomicFile(self.path + _REPORTED)
                try:
                    note.file.write(f"{file.token.hex()} {number}\n".encode())
                    note.keep()
                finally:
                    note.close()

    def has_another(self, stem: str) -> bool:
        """Tell whether the folder has another whole cache whose name begins with `stem`."""
        names = set(filter(_WHOLE.fullmatch, os.listdir(self.folder)))
        return any(name.startswith(stem) for name in names - {os.path.basename(self.path)})


def remove_cache(path: str) -> None:
    _remove(path, path + _REPORTED)


def mark_in_use(opened: BinaryIO) -> None:
    if sys.platform != "win32":  # there no open file can be deleted
        import fcntl

        with suppress(OSError):
            fcntl.flock(opened, fcntl.LOCK_SH)


def _remove_unless_in_use(path: str) -> None:
    with open(path, "r+b") as opened:
        if opened.read(len(SIGNATURE)) != SIGNATURE:
            return
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_cache(path)
            return
    remove_cache(path)
