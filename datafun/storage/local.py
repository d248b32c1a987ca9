"""Files on this machine."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from datafun.storage.base import File, Storage
from datafun.storage.globs import Glob, States, split


class LocalStorage(Storage):
    divisible = True

    def find(self, pattern: str) -> list[File]:
        pattern = _plain(pattern)
        if os.path.isdir(pattern):
            folder, segments = os.path.join(pattern, ""), ["*"]
        elif os.path.exists(pattern):
            return [self._file(pattern, named=True)]
        else:
            folder, segments = split(pattern)
            while len(segments) > 1 and os.path.isdir(folder + segments[0]):
                folder += segments.pop(0) + "/"  # a real folder, though it looks like a glob
        if not os.path.isdir(folder or "."):
            return []
        glob = Glob(segments)
        return [self._file(path) for path in _walk(folder, glob, glob.start, frozenset())]

    def _file(self, path: str, named: bool = False) -> File:
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return File(self, path, size, status.st_mtime_ns, named)

    def open(self, file: File) -> BinaryIO:
        return open(file.location, "rb", buffering=0)

    def where(self, path: str) -> str:
        return "" if os.path.isabs(_plain(path)) else f" in {os.getcwd()}"

    def target(self, path: str) -> str:
        path = _plain(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is a folder or a device. Name a file to write.")
        return os.path.realpath(path) if os.path.islink(path) else path

    def create(self, path: str) -> BinaryIO:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open(path, "wb")

    def sync(self, opened: BinaryIO) -> None:
        opened.flush()
        os.fsync(opened.fileno())

    def rename(self, source: str, target: str) -> None:
        with suppress(FileNotFoundError):  # a private file stays private
            os.chmod(source, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(source, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(path)

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder or ".") if os.path.isdir(folder or ".") else []


def _plain(path: str) -> str:
    return os.path.expanduser(path.removeprefix("file://")).replace(os.sep, "/")


def _walk(folder: str, glob: Glob, states: States, above: frozenset[str]) -> Iterator[str]:
    """Not `glob.glob`, which passes over an unreadable folder in silence."""
    real = os.path.realpath(folder)
    if real in above:  # a link to a folder that is being walked
        return
    with os.scandir(folder or ".") as scan:
        entries = list(scan)
    for entry in entries:
        following = glob.advance(states, entry.name)
        if not entry.is_dir():
            if glob.matched(following):
                yield folder + entry.name
        elif glob.goes_deeper(following):
            yield from _walk(f"{folder}{entry.name}/", glob, following, above | {real})
