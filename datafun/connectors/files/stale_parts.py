"""The last parts of an earlier, longer output, told from other files with such names.

A part carries a mark. Where the storage keeps none, a hidden manifest lists the parts.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from datafun.connectors.files.hive import PART
from datafun.connectors.files.target import MARK_FORMAT, Target
from datafun.errors import warn
from datafun.values.reprs import public_url

MANIFEST_FORMAT = 1
#: A lower number has zeros before it, which a date or an id seldom has.
_FIRST_UNPADDED = 100_000


@dataclass
class StaleParts:
    target: Target
    #: The numbers of the parts that we surely wrote, and of the files that only have such names.
    ours: list[int] = field(default_factory=list)
    doubtful: list[int] = field(default_factory=list)

    def remove(self) -> None:
        for part in reversed(self.ours):  # a crash leaves the numbering unbroken
            self.target.storage.remove(self.target.final(part))

    def warn_of_doubtful(self) -> None:
        paths = [public_url(self.target.final(part)) for part in self.doubtful]
        shown = paths if len(paths) <= 10 else [*paths[:9], "...", paths[-1]]
        warn(
            f"{self.target.options.path}: kept {len(paths):,} file(s) named like further parts, as "
            f"nothing shows that datafun wrote them: {', '.join(shown)}. If they are from an "
            "earlier run, delete them, or a glob will read their rows too."
        )


def find_stale_parts(target: Target, count: int) -> StaleParts:
    """Find the files with parts' names that `count` new parts do not replace."""
    stale = StaleParts(target)
    if not target.has_parts:
        return stale
    storage = target.storage
    numbers = _numbers(target)
    marks = {n: storage.mark_of(target.final(n)) for n in sorted(numbers) if n >= count}
    seals = _read_manifest(target) if None in marks.values() else []
    for part, mark in marks.items():
        if mark is None:
            seal = storage.seal(target.final(part))
            is_ours = seal is not None and part < len(seals) and seal == seals[part]
        else:
            is_ours = _is_own_mark(target, mark, part)
        if is_ours:
            stale.ours.append(part)
        elif part < _FIRST_UNPADDED or all(n in numbers for n in range(count, part)):
            stale.doubtful.append(part)
    return stale


def write_manifest(target: Target, count: int) -> None:
    """List the parts where they carry no marks. Call it once the stale parts have gone."""
    storage = target.storage
    if not target.has_parts or storage.mark_of(target.final(0)) is not None:
        return
    if count == 1:  # any later write replaces that part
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


def _numbers(target: Target) -> set[int]:
    before, _, after = map(re.escape, target.name.partition(PART))
    pattern = re.compile(rf"{before}([0-9]{{6}}|[1-9][0-9]{{6,}}){after}")
    matches = map(pattern.fullmatch, target.storage.names(target.folder))
    return {int(found[1]) for found in matches if found}


def _is_own_mark(target: Target, mark: str, part: int) -> bool:
    """Publishing may lower a part's number. One with a higher number is the user's copy.

    A mark of a later format fits no name, so its part is kept with a warning.
    """
    name, _, number = mark.removeprefix(f"{MARK_FORMAT}/").rpartition("/")
    return name == target.name and number.isdecimal() and int(number) >= part
