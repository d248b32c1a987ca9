"""The output of a file write, and the names of its files: final, staged and hidden."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from datafun.connectors.branches import feeders_of
from datafun.connectors.files.hive import PART
from datafun.engine.roles import Sharding
from datafun.engine.steps import Plan
from datafun.formats.base import WriteOptions
from datafun.formats.registry import Format, output_format
from datafun.storage.base import Storage
from datafun.storage.compression import Codec, split_compression
from datafun.storage.local import LocalStorage, create_private, shared_mode
from datafun.storage.routing import storage_for
from datafun.values import arguments
from datafun.values.hashes import digest
from datafun.values.reprs import public_url

#: Ends the name of a staged file that has been written again with the final fields.
REWRITTEN = "-rewritten"
#: Ends the name of a staged file whose rows wait for their partition's turn.
WAITING = "-waiting"
MARK_FORMAT = 1
#: A shard's number has five digits in a name.
_MOST_SHARDS = 99_999


class ShardId(NamedTuple):
    number: int
    total: int

    @property
    def label(self) -> str:
        return f"{self.number:05}-of-{self.total:05}-"


def shard_of(plan: Plan) -> ShardId | None:
    """Which share of its data a plan gives. A shard of a shard is one of more shards."""
    shard = None
    for feeder in feeders_of(plan):
        shard = _shard_after(feeder, shard)
    shard = _shard_after(plan, shard)
    if shard and shard.total > _MOST_SHARDS:
        return None
    return shard


def _shard_after(plan: Plan, shard: ShardId | None) -> ShardId | None:
    for step in plan.steps:
        shards = {shard, *(_shard_after(inner, None) for inner in step.inputs)} - {None}
        shard = shards.pop() if len(shards) == 1 else None  # several together are no one shard
        if isinstance(step, Sharding) and step.count > 1:
            outer = shard or ShardId(0, 1)
            shard = ShardId(outer.number * step.count + step.index, outer.total * step.count)
    return shard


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
    shard: ShardId | None = None

    @property
    def folder(self) -> str:
        return self.path[: self.path.rfind("/") + 1]

    @property
    def name(self) -> str:
        name = self.path.removeprefix(self.folder)
        return name.replace(PART, self.shard.label + PART) if self.shard else name

    @property
    def _plain_name(self) -> str:
        """The name for the hidden files that all its parts share."""
        return self.name.replace(PART, "part")

    @property
    def has_parts(self) -> bool:
        return PART in self.name

    @property
    def is_local(self) -> bool:
        return isinstance(self.storage, LocalStorage)

    @property
    def is_appendable(self) -> bool:
        """Whether a file can be cut back to a checkpoint and continued."""
        return self.format.appendable and self.is_local

    @property
    def columns(self) -> tuple[str, ...]:
        """The names in `columns=`, which not every format takes."""
        return getattr(self.options, "columns", None) or ()

    @property
    def lock_path(self) -> str:
        from tempfile import gettempdir

        if self.is_local:
            return f"{self.folder}.{self.name}.lock"
        return os.path.join(gettempdir(), f"datafun-{digest(self.folder + self.name)}.lock")

    @property
    def checkpoint_path(self) -> str:
        return f"{self.folder}.{self._plain_name}.checkpoint"

    @property
    def manifest_path(self) -> str:
        return f"{self.folder}.datafun/{self._plain_name}.manifest"

    @property
    def latest_write_path(self) -> str:
        """A file that lists the partitions of a shard's latest write to a lake."""
        return f"{self.folder}.datafun/{self._plain_name}.latest"

    @property
    def overtaken_path(self) -> str:
        """An empty file that says a plain write has come since the checkpoint."""
        return self.checkpoint_path + ".old"

    def renames_path(self, token: str) -> str:
        """A file that is there while the output needs that write's staged files to be whole."""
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
        label = self.shard.label if self.shard and not self.has_parts else ""
        return f"{MARK_FORMAT}/{self.name}/{label}{part}"

    def create_hidden(self, path: str, to_replace: tuple[str, ...] = ()) -> BinaryIO:
        """A file for rows, as private as those in `to_replace`, or else for its user only."""
        if not self.is_local:
            return self.storage.create(path)
        return create_private(path, shared_mode(to_replace) if to_replace else 0)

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


def checked_target(
    path: str, format: str | None, rows_per_file: int | None, storage_options: Any, **given: Any
) -> Target:
    """`given` holds the options of the format."""
    shown = public_url(path)
    file_format, options = output_format(path, format, given)
    if PART in path.rpartition("/")[0] or path.count(PART) > 1:
        raise ValueError(f"{shown} may hold {PART} only once, and only in the file's name")
    if rows_per_file is not None:
        arguments.integer("rows_per_file", rows_per_file, 1)
        if PART not in path:
            raise ValueError(f'rows_per_file needs {PART} in the path, as in "part-{PART}.jsonl"')
    storage = storage_for(path, storage_options, for_writing=True)
    codec = split_compression(path)[1]
    return Target(storage, storage.target(path), file_format, codec, options, rows_per_file)
