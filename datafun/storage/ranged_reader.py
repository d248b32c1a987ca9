"""A remote file as a seekable one, of which each read asks for a range."""

import os
from abc import abstractmethod
from io import RawIOBase
from typing import Any


class RangedReader(RawIOBase):
    def __init__(self, size: int) -> None:
        self._size, self._place = size, 0

    @abstractmethod
    def _range(self, begin: int, end: int) -> bytes:
        """It is not empty, and lies within the file."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        end = min(self._place + len(buffer), self._size)
        if self._place >= end:
            return 0
        data = self._range(self._place, end)
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
