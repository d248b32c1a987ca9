"""One meaning of a glob, for folders that are walked and for flat listings of objects."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from typing import TypeAlias

MAGIC = re.compile(r"[*?[]")

#: The segments that the next name may match. The index past the last means "matched".
States: TypeAlias = frozenset[int]


def _fits(name: str, segment: str) -> bool:
    visible = segment.startswith(".") or not name.startswith(".")
    return visible and (name == segment or fnmatchcase(name, segment))


class Glob:
    """Matches a path one name at a time. As in a shell, wildcards pass over hidden names."""

    def __init__(self, segments: Sequence[str]) -> None:
        self._segments = [*segments, "*"] if segments[-1] == "**" else list(segments)
        self.start = self._reachable({0})

    def _reachable(self, states: set[int]) -> States:
        for i, segment in enumerate(self._segments):
            if i in states and segment == "**":
                states.add(i + 1)
        return frozenset(states)

    def advance(self, states: States, name: str) -> States:
        following = set()
        for i in states - {len(self._segments)}:
            segment = self._segments[i]
            if _fits(name, segment):
                following.add(i if segment == "**" else i + 1)
        return self._reachable(following)

    def ends_with(self, states: States, name: str) -> bool:
        """Whether a last name completes the match. This is faster than `advance` and `matched`."""
        return len(self._segments) - 1 in states and _fits(name, self._segments[-1])

    def matched(self, states: States) -> bool:
        return len(self._segments) in states

    def goes_deeper(self, states: States) -> bool:
        return bool(states - {len(self._segments)})

    def matches(self, path: str) -> bool:
        return self.matched(reduce(self.advance, path.split("/"), self.start))


def split(pattern: str) -> tuple[str, list[str]]:
    """The folder above the first wildcard, and the segments below. No wildcard means a folder."""
    magic = MAGIC.search(pattern)
    if not magic:
        folder = pattern.rstrip("/") + "/" if pattern else ""
        return folder, ["*"]
    cut = pattern.rfind("/", 0, magic.start()) + 1
    segments = pattern[cut:].split("/")
    return pattern[:cut], [*filter(None, segments[:-1]), segments[-1] or "*"]


def split_at_real_folder(pattern: str, is_folder: Callable[[str], bool]) -> tuple[str, list[str]]:
    """As `split`, but the name of a folder that exists, such as `run[1]`, is no wildcard."""
    folder, segments = split(pattern)
    while len(segments) > 1 and is_folder(folder + segments[0]):
        folder += segments.pop(0) + "/"
    return folder, segments
