"""What an output's folder holds already: the parts of an earlier write, and other files.

A part carries a mark. Where the storage keeps none, a hidden manifest lists the parts.
"""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

from datafun.connectors.files.hive import PART, SHARD
from datafun.connectors.files.target import MARK_FORMAT, ShardId, Target
from datafun.errors import DataError
from datafun.formats.registry import format_of
from datafun.storage.base import Storage
from datafun.values.reprs import public_url

MANIFEST_FORMAT = 1
#: A lower number has zeros before it, which a date or an id seldom has.
_FIRST_UNPADDED = 100_000
#: What stands for `{part}` in a name.
_NUMBER = re.compile(rf"(?:{SHARD.pattern})?([0-9]{{6}}|[1-9][0-9]{{6,}})")
_PART_ENDING = re.compile(r"(?<![0-9])0[0-9]{5}(\.\w+)+$")

_Numbers = dict[ShardId | None, set[int]]


class FolderContents:
    """The names in folders. Each is listed once, however many outputs lie in it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._names: dict[str, set[str]] = {}
        self._indexes: dict[tuple[str, int, int], dict[tuple[str, str], _Numbers]] = {}

    def names(self, folder: str) -> set[str]:
        if folder not in self._names:
            self._names[folder] = set(self._storage.names(folder))
        return self._names[folder]

    def has(self, output: Target, part: int) -> bool:
        return output.final(part).removeprefix(output.folder) in self.names(output.folder)

    def numbers(self, output: Target) -> _Numbers:
        """The numbers of the files that are named as the output's parts, by their shard."""
        before, _, after = replace(output, shard=None).name.partition(PART)
        key = output.folder, len(before), len(after)
        if key not in self._indexes:
            self._indexes[key] = self._index(*key)
        return self._indexes[key].get((before, after), {})

    def _index(self, folder: str, before: int, after: int) -> dict[tuple[str, str], _Numbers]:
        """The numbered names, by their first `before` characters and their last `after`."""
        index: dict[tuple[str, str], _Numbers] = defaultdict(lambda: defaultdict(set))
        for name in self.names(folder):
            end = len(name) - after
            if found := _NUMBER.fullmatch(name, before, end):
                shard = ShardId(int(found[1]), int(found[2])) if found[1] else None
                index[name[:before], name[end:]][shard].add(int(found[3]))
        return index


@dataclass
class StaleParts:
    """The files with an output's names that its new parts do not replace."""

    target: Target
    #: The parts that we surely wrote, with their manifests, in the order in which they can go.
    ours: list[str] = field(default_factory=list)
    #: The files that only have such names.
    doubtful: list[str] = field(default_factory=list)

    def remove(self) -> None:
        for path in self.ours:
            self.target.storage.remove(path)

    def refuse_doubtful(self) -> None:
        if not self.doubtful:
            return
        paths = list(map(public_url, self.doubtful))
        shown = paths if len(paths) <= 10 else [*paths[:9], "...", paths[-1]]
        raise DataError(
            f"{self.target.options.path}: {len(paths):,} file(s) are named like further parts, and "
            f"their rows would stay among the new ones: {', '.join(shown)}. Nothing shows that "
            "datafun wrote them, so it does not remove them. Delete or move them, and write again."
        )


def find_stale_parts(target: Target, count: int, contents: FolderContents) -> StaleParts:
    """A shard replaces only its own parts. Any other write replaces those of all shards too."""
    stale = StaleParts(target)
    if not target.has_parts:
        return stale
    for shard, numbers in contents.numbers(target).items():
        if shard == target.shard:
            _sort_out(target, numbers, count, stale)
        elif target.shard is None:
            of_shard = replace(target, shard=shard)
            _sort_out(of_shard, numbers, 0, stale)
            stale.ours.append(of_shard.manifest_path)
    stale.doubtful.sort()
    return stale


def _sort_out(target: Target, numbers: set[int], count: int, stale: StaleParts) -> None:
    """Add the parts from `count` on. The last is first, so that a crash leaves no gap."""
    storage = target.storage
    surplus = sorted((number for number in numbers if number >= count), reverse=True)
    marks = {number: storage.mark_of(target.final(number)) for number in surplus}
    seals = _read_manifest(target) if None in marks.values() else []
    for part, mark in marks.items():
        if mark is None:
            seal = storage.seal(target.final(part))
            is_ours = seal is not None and part < len(seals) and seal == seals[part]
        else:
            is_ours = _is_own_mark(target, mark, part)
        if is_ours:
            stale.ours.append(target.final(part))
        elif part < _FIRST_UNPADDED or all(n in numbers for n in range(count, part)):
            stale.doubtful.append(target.final(part))


def refuse_other_shards(target: Target, contents: FolderContents) -> None:
    """Raise if a shard would replace another's file, or join parts that hold the same rows."""
    if target.shard is None:
        return
    if not target.has_parts:
        _refuse_shared_file(target, target.shard)
        return
    for shard, numbers in contents.numbers(target).items():
        is_sibling = shard is not None and shard.total == target.shard.total
        if not is_sibling and min(numbers) < _FIRST_UNPADDED:
            example = replace(target, shard=shard).final(min(numbers))
            raise DataError(
                f"{target.options.path} has parts that were not written by {target.shard.total} "
                f"shards, such as {public_url(example)}. A shard replaces only its own, so their "
                "rows would stay among the new ones. Delete them first, or write to another folder."
            )


def _refuse_shared_file(target: Target, shard: ShardId) -> None:
    mark = target.storage.mark_of(target.path) or ""
    found = SHARD.match(mark.rpartition("/")[2])
    if found and int(found[2]) == shard.total and int(found[1]) != shard.number:
        raise DataError(
            f"{public_url(target.path)} holds shard {int(found[1])} of {shard.total}, which shard "
            f"{shard.number} would replace. Put {PART} in the name, and each shard gets files of "
            "its own. Or, to replace it, delete it first."
        )


def refuse_neighbours(target: Target, contents: FolderContents) -> None:
    """Where a partition is a folder, whoever reads it gets the rows of all its files.

    What another write has put there under its own name was added on purpose.
    """
    format = format_of(target.name)
    name_pattern = re.escape(replace(target, shard=None).name)
    own = re.compile(name_pattern.replace(re.escape(PART), f"(?:{SHARD.pattern})?[0-9]{{6}}"))
    found = []
    for name in contents.names(target.folder):
        is_data = format and format_of(name) == format and not name.startswith((".", "_"))
        if is_data and not own.fullmatch(name) and not _is_of_a_write(target, name):
            found.append(name)
    if found:
        raise DataError(
            f"{public_url(target.folder)} has {len(found):,} file(s) of unknown origin, "
            f"such as {min(found)}, and their rows would stay among the new ones. To "
            "replace the partition, delete them first. To add to it, spell out its folder in the "
            "path."
        )


def _is_of_a_write(target: Target, name: str) -> bool:
    """Whether a file in the output's folder is as a write left it, and is no copy."""
    mark = target.storage.mark_of(target.folder + name)
    if mark is None:  # the storage keeps no marks, so only a part's name can tell
        return not target.has_parts or bool(_PART_ENDING.search(name))
    written_as = re.escape(mark.removeprefix(f"{MARK_FORMAT}/").rpartition("/")[0])
    return bool(re.fullmatch(written_as.replace(re.escape(PART), "[0-9]{6,}"), name))


def write_manifest(target: Target, count: int) -> None:
    """List the parts where they carry no marks. Call it once the stale parts have gone."""
    storage = target.storage
    if not target.has_parts or storage.mark_of(target.final(0)) is not None:
        return
    if count == 1 and target.shard is None:  # any later write replaces that part
        storage.remove(target.manifest_path)
        return
    seals = [storage.seal(target.final(part)) for part in range(count)]
    storage.write_bytes(
        target.manifest_path, json.dumps({"format": MANIFEST_FORMAT, "seals": seals}).encode()
    )


def _read_manifest(target: Target) -> list[str | None]:
    """Give each part's seal, or none if the manifest is missing or damaged."""
    with suppress(ValueError, LookupError, TypeError):
        manifest = json.loads(target.storage.read_bytes(target.manifest_path) or b"")
        if manifest["format"] == MANIFEST_FORMAT:
            return list(manifest["seals"])
    return []


def _is_own_mark(target: Target, mark: str, part: int) -> bool:
    """Publishing may lower a part's number. One with a higher number is the user's copy.

    A mark of a later format fits no name, so its part is never removed.
    """
    name, _, number = mark.removeprefix(f"{MARK_FORMAT}/").rpartition("/")
    return name == target.name and number.isdecimal() and int(number) >= part
