"""Staged files kept on this machine, for a storage on which an upload is all or nothing."""

import os
from collections.abc import Callable
from typing import BinaryIO

from datafun.storage.base import File, Storage


class LocalStaging(Storage):
    """`rename` uploads. The files have no names on disk, so a killed write leaves none."""

    def __init__(self, upload: Callable[[BinaryIO, str], None]) -> None:
        self._upload = upload
        self._files: dict[str, BinaryIO] = {}

    def _reopened(self, path: str) -> BinaryIO:
        """Closing this leaves the file."""
        opened = os.fdopen(os.dup(self._files[path].fileno()), "r+b")
        opened.seek(0)
        return opened

    def create(self, path: str) -> BinaryIO:
        from tempfile import TemporaryFile

        self._files[path] = TemporaryFile(buffering=0)  # noqa: SIM115
        return self._reopened(path)

    def find(self, pattern: str) -> list[File]:
        return [File(self, pattern, named=True)] if pattern in self._files else []

    def open(self, file: File) -> BinaryIO:
        return self._reopened(file.location)

    def modified(self, path: str) -> None:
        return None

    def rename(self, source: str, target: str) -> None:
        with self._reopened(source) as content:
            self._upload(content, target)
        self.remove(source)

    def remove(self, path: str) -> None:
        if path in self._files:
            self._files.pop(path).close()

    def names(self, folder: str) -> list[str]:
        return [path.removeprefix(folder) for path in self._files]
