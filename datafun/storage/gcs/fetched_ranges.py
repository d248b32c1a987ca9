"""The checksums of an object's ranges, which add up to its own, whoever fetched them."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from datafun.storage.base import BLOCK


class Range(NamedTuple):
    begin: int
    end: int
    crc32c: int


def crc32c_of(pieces: Iterable[bytes], before: int = 0) -> int:
    from google_crc32c import extend

    for piece in pieces:
        before = extend(before, piece)
    return before


def _followed_by(before: int, following: Range) -> int:
    """A CRC is linear, so zeros can stand in for the bytes."""
    blocks, rest = divmod(following.end - following.begin, BLOCK)
    zeros = [bytes(BLOCK)] * blocks + [bytes(rest)]
    return crc32c_of(zeros, before) ^ crc32c_of(zeros) ^ following.crc32c


class FetchedRanges:
    """Processes append to the same files, each line in one write. They go when the pass ends."""

    def __init__(self, path: str) -> None:
        self._ranges_path, self._pieces_path = path + ".ranges", path + ".pieces"

    def add(self, fetched: Range) -> None:
        with suppress(FileNotFoundError), open(self._ranges_path, "a") as file:
            file.write(" ".join(map(str, fetched)) + "\n")

    def ranges(self) -> list[Range]:
        with suppress(FileNotFoundError), open(self._ranges_path) as file:
            return sorted({Range(*map(int, line.split())) for line in file})
        return []

    def is_last_piece(self, number: int, count: int) -> bool:
        """Notes that it has been read. Only one reader gets a yes."""
        with suppress(FileNotFoundError):
            with open(self._pieces_path, "a+") as file:
                file.write(f"{number}\n")
                file.seek(0)
                if len(set(file)) < count:
                    return False
            os.remove(self._pieces_path)
            return True
        return False

    def whole_crc32c(self, size: int, fetch: Callable[[int, int], Iterable[bytes]]) -> int:
        """What lies between the ranges is fetched. They are then forgotten."""
        ranges, checksum, reached = self.ranges(), 0, 0
        with suppress(FileNotFoundError):
            os.remove(self._ranges_path)
        for each in ranges:
            if each.begin >= reached:
                checksum = _followed_by(crc32c_of(fetch(reached, each.begin), checksum), each)
                reached = each.end
        return crc32c_of(fetch(reached, size), checksum)
