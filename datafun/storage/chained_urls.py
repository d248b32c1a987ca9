"""fsspec's chained URLs, such as `zip://in/a.csv::s3://bucket/data.zip`."""

import re
from typing import NamedTuple

#: Only these end a path at `::`. Elsewhere it may be part of a name, or of an IPv6 address.
_CONTAINERS = "zip|tar|libarchive|dir|reference"
_WRAPPERS = r"(?:\w+(?:cache|cached)(?:://)?::|cached::)*"
_CHAIN = re.compile(rf"({_WRAPPERS})(?:((?:{_CONTAINERS})://.*?)(::.*)|(.*))", re.DOTALL)


class Chain(NamedTuple):
    #: Links with no path of their own, such as `simplecache::`.
    before: str
    #: The link that names the file.
    own: str
    #: Where the archive that holds it lies.
    after: str


def chain_of(url: str) -> Chain:
    found = _CHAIN.fullmatch(url) if "::" in url else None
    if not found:
        return Chain("", url, "")
    return Chain(found[1], found[2] or found[4], found[3] or "")
