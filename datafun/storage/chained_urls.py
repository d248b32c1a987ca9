"""fsspec's chained URLs, such as `zip://in/a.csv::s3://bucket/data.zip`."""

import re
from typing import NamedTuple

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
