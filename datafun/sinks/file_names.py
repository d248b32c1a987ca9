"""The names of an output's files: final, staged, and its lock."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from datafun.formats.base import WriteOptions
from datafun.formats.compression import Codec
from datafun.formats.registry import Format
from datafun.serialize.digest import digest
from datafun.storage.base import Storage
from datafun.storage.local import LocalStorage

PART = "{part}"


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

    @property
    def has_parts(self) -> bool:
        return PART in self.name

    @property
    def is_local(self) -> bool:
        return isinstance(self.storage, LocalStorage)

    @property
    def lock_path(self) -> str:
        from tempfile import gettempdir

        if self.is_local:
            return f"{self.folder}.{self.name}.lock"
        return os.path.join(gettempdir(), f"datafun-{digest(self.path)}.lock")

    def existing(self) -> set[str]:
        """The paths in the output's folder."""
        return {self.folder + name for name in self.storage.names(self.folder)}

    def final(self, part: int) -> str:
        return self.folder + self.name.replace(PART, f"{part:06}")

    def staged(self, part: int) -> str:
        return f"{self.folder}.{self.final(part).removeprefix(self.folder)}.{self.token}.tmp"

    def remove_stale(self, parts: int) -> list[str]:
        """Remove an earlier, longer output's last parts, and give the paths that remain."""
        if self.has_parts:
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
