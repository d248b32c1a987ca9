"""What a path may hold: the links of a chained URL, wildcards, and ranges of numbers."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from math import prod
from typing import NamedTuple, TypeAlias

from datafun.values.reprs import public_url

#: Only these end a path at `::`. Elsewhere it may be part of a name, or of an IPv6 address.
_CONTAINERS = "zip|tar|libarchive|dir|reference"
_WRAPPERS = r"(?:\w+(?:cache|cached)(?:://)?::|cached::)*"
_CHAIN = re.compile(rf"({_WRAPPERS})(?:((?:{_CONTAINERS})://.*?)(::.*)|(.*))", re.DOTALL)


class ChainedURL(NamedTuple):
    """A URL in three parts, which add up to it. A plain path or URL has only `own`."""

    #: Links with no path of their own, such as `simplecache::`.
    before: str
    #: The link that names the file.
    own: str
    #: Where the archive that holds it lies.
    after: str


def chain_of(url: str) -> ChainedURL:
    found = _CHAIN.fullmatch(url) if "::" in url else None
    if not found:
        return ChainedURL("", url, "")
    return ChainedURL(found[1], found[2] or found[4], found[3] or "")


def archive_url(url: str) -> str:
    """The path or URL of the archive that holds a file. It is empty if none does."""
    return chain_of(url).after.removeprefix("::")


def is_in_tar(url: str) -> bool:
    chain = chain_of(url)
    return bool(chain.after) and chain.own.startswith("tar://")


def member_name(stored: str) -> str:
    """A member's name as it stands in a chain, where `::` would end it."""
    return re.sub(r"^(\.?/)+", "", stored).replace("::", "%3A%3A")


def folder_url(url: str, levels: int) -> str:
    """The URL as the user wrote it, less its last `levels` segments, and ending with a slash."""
    for _ in range(levels):
        url = url[: url.rstrip("/").rfind("/") + 1]
    return url if url.endswith("/") else url + "/"


def below(folder: str, pattern: str) -> str:
    """The path of something in a folder, which may be in an archive."""
    before, own, after = chain_of(folder)
    inside = own if own.endswith("://") else own.rstrip("/") + "/"
    return before + inside + pattern + after


_NOTE = re.compile(
    r"(?i)((.*[-_ ])?readme|licen[cs]e|copying)(\.(txt|md|rst))?|thumbs\.db|desktop\.ini"
)


def is_note(path: str) -> bool:
    """Whether a file is named as a README or a licence is, which lie beside data and hold none."""
    return bool(_NOTE.fullmatch(chain_of(path).own.rpartition("/")[2]))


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


RANGE = re.compile(r"\{([0-9]{1,100})\.\.([0-9]{1,100})\}")
_MOST_PATHS = 1_000_000


def expanded(path: str) -> Iterator[str]:
    counts = (abs(int(last) - int(first)) + 1 for first, last in RANGE.findall(path))
    if prod(counts) > _MOST_PATHS:
        raise ValueError(
            f"{public_url(path)} stands for over {_MOST_PATHS:,} paths. Check its ranges, or use *."
        )
    return _expanded("", path)


def _expanded(done: str, rest: str) -> Iterator[str]:
    found = RANGE.search(rest)
    if not found:
        yield done + rest
        return
    ends = found.groups()
    is_padded = any(len(end) > 1 and end.startswith("0") for end in ends)
    width = max(map(len, ends)) if is_padded else 1
    first, last = map(int, ends)
    step = 1 if first <= last else -1
    before = done + rest[: found.start()]
    for number in range(first, last + step, step):
        yield from _expanded(f"{before}{number:0{width}}", rest[found.end() :])
