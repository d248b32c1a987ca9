"""The last parts of an earlier, longer output, told from other files with such names."""

import re
from dataclasses import dataclass, field

from datafun.errors import warn
from datafun.sinks.file_names import PART, Target
from datafun.util.reprs import public_url

#: The longest that one write is taken to need between publishing two parts.
_MOST_SECONDS_APART = 300
#: A lower number has zeros before it, which a date or an id seldom has.
_FIRST_UNPADDED = 100_000


def publishing_order(count: int) -> list[int]:
    """Part 0 comes last, so that the times of an output's parts have a known end."""
    return [*range(1, count), 0]


@dataclass
class StaleParts:
    target: Target
    ours: list[int] = field(default_factory=list)
    doubtful: list[int] = field(default_factory=list)

    def remove(self) -> None:
        for part in reversed(self.ours):  # a crash leaves the numbering unbroken
            self.target.storage.remove(self.target.final(part))

    def warn_of_doubtful(self) -> None:
        paths = [public_url(self.target.final(part)) for part in self.doubtful]
        if paths:
            shown = ", ".join(paths if len(paths) <= 10 else [*paths[:9], "...", paths[-1]])
            warn(
                f"{self.target.options.path}: kept {len(paths):,} file(s) named like further "
                f"parts, as nothing shows that datafun wrote them: {shown}. If they are from an "
                "earlier run, delete them, or a glob will read their rows too."
            )


def find_stale_parts(target: Target, count: int) -> StaleParts:
    """Look before `count` new parts replace the first old ones."""
    stale = StaleParts(target)
    numbers = _numbers(target) if target.has_parts else set()
    marks = {n: target.storage.mark_of(target.final(n)) for n in sorted(numbers) if n >= count}
    together = _published_together(target, numbers) if None in marks.values() else range(0)
    for part, mark in marks.items():
        if part in together if mark is None else _is_own_mark(target, mark, part):
            stale.ours.append(part)
        elif part < _FIRST_UNPADDED or all(n in numbers for n in range(count, part)):
            stale.doubtful.append(part)
    return stale


def _numbers(target: Target) -> set[int]:
    before, _, after = map(re.escape, target.name.partition(PART))
    pattern = re.compile(rf"{before}([0-9]{{6}}|[1-9][0-9]{{6,}}){after}")
    matches = map(pattern.fullmatch, target.storage.names(target.folder))
    return {int(found[1]) for found in matches if found}


def _is_own_mark(target: Target, mark: str, part: int) -> bool:
    """Publishing may lower a part's number. One with a higher number is the user's copy."""
    name, _, number = mark.rpartition("/")
    return name == target.name and number.isdecimal() and int(number) >= part


def _published_together(target: Target, numbers: set[int]) -> range:
    """Without marks: the unbroken numbers from 0, while their times fit `publishing_order`."""
    if 0 not in numbers:
        return range(0)
    end = target.storage.modified(target.final(0))
    count, previous = 1, None
    while count in numbers:
        time = target.storage.modified(target.final(count))
        if time is not None and end is not None:
            if time > end or time < (previous or time):
                break
            previous = time
        count += 1
    if previous is not None and end is not None and end - previous > _MOST_SECONDS_APART:
        return range(1)
    return range(count)
