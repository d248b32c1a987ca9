"""Ranges of numbers in a path, such as `s-{000..127}.tar`, which expand as in a shell."""

import re
from collections.abc import Iterator
from math import prod

from datafun.values.reprs import public_url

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
