"""The names of an output's files: final, staged, and its lock."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from datafun.formats.base import WriteOptions
from datafun.formats.compression import Codec
from datafun.formats.hive import PART
from datafun.formats.registry import Format
from datafun.storage.base import Storage
from datafun.storage.local import LocalStorage
from datafun.values.hashes import digest

#: After a staged file's name: the same rows with the final fields; rows that wait for their files.
REWRITTEN, WAITING = "-rewritten", "-waiting"
MARK_FORMAT = 1


@dataclass(frozen=True)
class Target:
    storage: Storage
    path: str
    format: Format
    codec: Codec | None
    options: WriteOptions
    rows_per_file: int | None
    #: Tells this write's staged files from another's.
    token: str = ""

    @property
    def folder(self) -> str:
        return self.path[: self.path.rfind("/") + 1]

    @property
    def name(self) -> str:
        return self.path.removeprefix(self.folder)

    @property
    def _plain_name(self) -> str:
        """For the hidden files that all its parts share."""
        return self.name.replace(PART, "part")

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

    @property
    def checkpoint_path(self) -> str:
        return f"{self.folder}.{self._plain_name}.checkpoint"

    @property
    def manifest_path(self) -> str:
        return f"{self.folder}.datafun/{self._plain_name}.manifest"

    @property
    def overtaken_path(self) -> str:
        """An empty file that says a plain write has come since the checkpoint."""
        return self.checkpoint_path + ".old"

    def renames_path(self, token: str) -> str:
        """It is there while that write's staged files are needed to make the output whole."""
        return f"{self.folder}.{self._plain_name}.{token}.renames"

    def existing(self) -> set[str]:
        """The paths in the output's folder."""
        return {self.folder + name for name in self.storage.names(self.folder)}

    def final(self, part: int) -> str:
        return self.folder + self.name.replace(PART, f"{part:06}")

    def staged(self, part: int) -> str:
        return f"{self.folder}.{self.final(part).removeprefix(self.folder)}.{self.token}.tmp"

    def mark(self, part: int) -> str:
        """What a part carries to show that a write of this output made it."""
        return f"{MARK_FORMAT}/{self.name}/{part}"

    def staged_files(self, hidden_names: list[str]) -> dict[str, list[str]]:
        """The paths that any write of this output has staged, by its token."""
        name = re.escape(self.name).replace(re.escape(PART), "[0-9]{6,}")
        pattern = re.compile(rf"\.{name}\.(\w+)\.tmp(?:{REWRITTEN}|{WAITING})?")
        renames = re.compile(rf"\.{re.escape(self._plain_name)}\.(\w+)\.renames(?:\.tmp)?")
        paths: dict[str, list[str]] = {}
        for hidden in hidden_names:
            if found := pattern.fullmatch(hidden) or renames.fullmatch(hidden):
                paths.setdefault(found[1], []).append(self.folder + hidden)
        return paths

    def discard(self) -> None:
        """Remove this write's staged files, unless it has begun to rename them."""
        with suppress(Exception):  # the error that stopped the write matters more
            staged = self.staged_files(self.storage.hidden_names(self.folder)).get(self.token, [])
            if self.renames_path(self.token) not in staged:
                for path in staged:
                    self.storage.remove(path)
