"""An output's files: written under hidden names, and renamed once all are whole."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Any, BinaryIO

from datafun.formats.base import WriteOptions
from datafun.formats.compression import Codec
from datafun.formats.registry import Format
from datafun.storage.base import Storage

PART = "{part}"
_CHUNK_ROWS, _CHUNK_BYTES, _CHUNK_SECONDS = 256, 1024 * 1024, 0.1


@dataclass(frozen=True)
class Target:
    storage: Storage
    path: str
    format: Format
    codec: Codec | None
    options: WriteOptions
    rows_per_file: int | None
    #: Tells this write's staged files from another's.
    token: str = field(default_factory=lambda: os.urandom(6).hex())

    @property
    def folder(self) -> str:
        return self.path[: self.path.rfind("/") + 1]

    @property
    def name(self) -> str:
        return self.path.removeprefix(self.folder)

    def final(self, part: int) -> str:
        return self.folder + self.name.replace(PART, f"{part:06}")

    def staged(self, part: int) -> str:
        return f"{self.folder}.{self.final(part).removeprefix(self.folder)}.{self.token}.tmp"

    def publish(self, parts: Sequence[int]) -> list[str]:
        """These staged parts, numbered anew from 0. The others are removed."""
        for number, part in enumerate(parts):
            self.storage.rename(self.staged(part), self.final(number))
        if PART in self.name:
            self.discard()
        return self.remove_stale(len(parts))

    def remove_stale(self, parts: int) -> list[str]:
        """Remove an earlier, longer output's last parts, and give the paths that remain."""
        if PART in self.name:
            before, _, after = map(re.escape, self.name.partition(PART))
            for name in self.storage.names(self.folder):
                found = re.fullmatch(rf"{before}([0-9]{{6}}|[1-9][0-9]{{6,}}){after}", name)
                if found and int(found[1]) >= parts:
                    self.storage.remove(self.folder + name)
        return [self.final(part) for part in range(parts)]

    def discard(self) -> None:
        """Remove this write's staged files."""
        own = re.escape(f".{self.name}.{self.token}.tmp").replace(re.escape(PART), r"\d{6,}")
        with suppress(Exception):  # the error that stopped the write matters more
            for name in self.storage.names(self.folder):
                if re.fullmatch(own, name):
                    self.storage.remove(self.folder + name)


class StagedFiles:
    """Writes elements to a target's staged files, beginning with number `part`."""

    def __init__(self, target: Target, part: int = 0) -> None:
        self.target, self.part = target, part
        self.writer = target.format.writer(target.options, self._emit)
        self.rows_in_file = self.bytes_encoded = 0
        self.file: BinaryIO | None = None
        self._first = part
        self._compressor: Any = None

    @property
    def room(self) -> int | None:
        """How many more rows the current file takes."""
        most = self.target.rows_per_file
        return None if most is None else most - self.rows_in_file

    def _emit(self, data: bytes) -> None:
        if self.file is None:
            self.file = self.target.storage.create(self.target.staged(self.part))
        if self._compressor is None and self.target.codec:
            self._compressor = self.target.codec.new_compressor()
        self.bytes_encoded += len(data)
        self.file.write(self._compressor.compress(data) if self._compressor else data)

    def write(self, elements: list[Any]) -> None:
        """Takes no more than `room`."""
        self.writer.write(elements)
        self.writer.written += len(elements)
        self.rows_in_file += len(elements)
        if self.room == 0:
            self._end_file()

    def write_all(self, elements: Iterator[Any]) -> None:
        for _ in feed(elements, self):
            pass
        self.finish()

    def sync(self) -> None:
        """End the compressed member, so that the file is valid as far as it goes."""
        if self.file:
            if self._compressor:
                self.file.write(self._compressor.flush())
                self._compressor = None
            self.target.storage.sync(self.file)

    def _end_file(self) -> None:
        self.writer.end_file()
        if self.file is None:
            self._emit(b"")
        self.sync()
        if self.file:
            self.file.close()
        self.file, self.part, self.rows_in_file = None, self.part + 1, 0

    def finish(self) -> None:
        """No elements at all still make one file."""
        if self.rows_in_file or self.part == self._first:
            self._end_file()

    def save(self) -> dict[str, Any]:
        """Call `sync` first."""
        return {
            "part": self.part,
            "bytes": self.file.tell() if self.file else None,
            "rows_in_file": self.rows_in_file,
            "written": self.writer.written,
            "writer": self.writer.save(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.part, self.rows_in_file = saved["part"], saved["rows_in_file"]
        self.writer.written = saved["written"]
        self.writer.restore(saved["writer"])
        if saved["bytes"] is not None:
            self.file = open(self.target.staged(self.part), "r+b")  # noqa: SIM115
            self.file.truncate(self.file.seek(saved["bytes"]))

    def close(self) -> None:
        """Write no more, whether or not `finish` has been called."""
        self.writer.abandon()
        if self.file:
            with suppress(Exception):
                self.file.close()


@dataclass(frozen=True)
class Written:
    """What `write` wrote."""

    rows: int
    paths: list[str]


def feed(elements: Iterator[Any], files: StagedFiles) -> Iterator[None]:
    """Write in chunks, which stay small for large or slow elements; pause after each."""
    size = 1
    while True:
        began, encoded = monotonic(), files.bytes_encoded
        if not (chunk := list(islice(elements, min(size, files.room or size)))):
            return
        files.write(chunk)
        heavy = not files.writer.emits_in_bursts and files.bytes_encoded - encoded > _CHUNK_BYTES
        heavy = heavy or monotonic() - began > _CHUNK_SECONDS
        size = max(size // 2, 1) if heavy else min(size * 2, _CHUNK_ROWS)
        yield
