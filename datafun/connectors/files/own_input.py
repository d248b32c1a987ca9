"""A write whose output is among the files that it reads.

To rewrite files in place is fine. To write beside them, where the next run would read both, is not.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from datafun.connectors.branches import feeders_of
from datafun.connectors.files.hive import PART, PLACEHOLDER, SHARD, glob_of, is_field_folder
from datafun.connectors.files.listing import Listing
from datafun.connectors.files.source import FileSource
from datafun.engine.steps import Plan
from datafun.errors import DataError, DatafunError
from datafun.storage.base import File
from datafun.storage.compression import split_compression
from datafun.storage.paths import MAGIC, Glob, split
from datafun.values.reprs import public_url


def place_of(path: str) -> str:
    """One spelling for all the paths that lead to the same file or folder."""
    path = path.removeprefix("file://")
    if "://" in path:
        return re.sub("://+", "://", path).rstrip("/")
    return os.path.realpath(os.path.expanduser(path)).replace(os.sep, "/")


def _folder_place(folder: str) -> str:
    return place_of(folder).rstrip("/") + "/"


class _Output:
    """The names that a write to a path may give its files."""

    def __init__(self, path: str) -> None:
        self.shown = public_url(path)
        self.has_fields = bool(PLACEHOLDER.search(path))
        #: A path such as "{country}.csv" fits files of any name.
        self.is_distinctive = not self.has_fields or glob_of(path) is not None
        before_fields = PLACEHOLDER.split(path)[0]
        folder = before_fields[: before_fields.rfind("/") + 1]
        self.folder = _folder_place(folder)
        self.path = self.folder + path.removeprefix(folder)
        if not self.has_fields and PART not in path:
            self.path = place_of(path)
        pattern = "[^/]*".join(map(re.escape, PLACEHOLDER.split(self.path)[::2]))
        number = f"(?:{SHARD.pattern})?[0-9]{{6,7}}"
        self._pattern = re.compile(pattern.replace(re.escape(PART), number))

    def fits(self, place: str) -> bool:
        return bool(self._pattern.fullmatch(place))

    @property
    def example(self) -> str:
        return PLACEHOLDER.sub("0", self.path).replace(PART, "000000")


def rewritten_files(plan: Plan, path: str) -> frozenset[str]:
    """The places of the output's files whose rows the plan reads, to write them back.

    It raises if one of the plan's sources finds both the output and other files.
    """
    output = _Output(path)
    plans = [*feeders_of(plan), plan]
    main_sources = {source for each in plans for source in _main_sources(each)}
    rewritten: set[str] = set()
    for step in (step for each in plans for step in each.walk()):
        if isinstance(step, FileSource):
            found = _output_listed_by(step.listing, output)
            if step in main_sources:
                rewritten.update(found)
    return frozenset(rewritten)


def named_lookalikes(plan: Plan, path: str) -> frozenset[str]:
    """The places of named input files that fit a path such as "{country}.csv".

    Only the records show whether they are the output's own.
    """
    output = _Output(path)
    if output.is_distinctive:
        return frozenset()
    places: list[str] = []
    for each in (*feeders_of(plan), plan):
        for source in _main_sources(each):
            if isinstance(source, FileSource):
                places += (
                    place_of(name) for name in source.listing.paths if not MAGIC.search(name)
                )
    return frozenset(filter(output.fits, places))


def _main_sources(plan: Plan) -> Iterator[object]:
    """A plan's sources, less those that a node only consults, as `merge` does its second."""
    yield plan.source
    for inner in plan.source.inputs:
        yield from _main_sources(inner)


def _output_listed_by(listing: Listing, output: _Output) -> list[str]:
    """A list of paths is often made by a pattern, so it may not mix the output with others."""
    found = {pattern: _output_found_by(pattern, listing, output) for pattern in listing.paths}
    own = [place for places in found.values() for place in places]
    if not own:
        return []
    for pattern, places in found.items():
        if not places and (others := _listed(listing, pattern)):
            raise DataError(
                f"{output.shown} is among the files of its own input, beside others such as "
                f"{public_url(others[0].path)}. Each run would add their rows again. Leave the "
                "output out of the list, or write to another folder. If you mean to add to it, "
                "write load(output).concat(load(others))."
            )
    return own


def _output_found_by(pattern: str, listing: Listing, output: _Output) -> list[str]:
    spelled_folder, segments = split(glob_of(pattern) or pattern)
    folder = _folder_place(spelled_folder)
    is_glob = bool(glob_of(pattern) or MAGIC.search(pattern))
    globs = [segments] if is_glob else [["*"], ["*=*", "**"]]
    below = output.example.removeprefix(folder)
    matches = output.example.startswith(folder) and any(Glob(g).matches(below) for g in globs)
    is_same_tree = folder.startswith(output.folder) or output.folder.startswith(folder)
    # A pattern may find some of the output's files, though not the example.
    may_find_parts = is_glob and PART in output.path and output.folder.startswith(folder)
    may_find_some = may_find_parts or (output.has_fields and is_same_tree)
    if not (matches or may_find_some or output.fits(folder[:-1])):
        return []
    files = _listed(listing, pattern)
    if not output.is_distinctive:
        files = [file for file in files if not file.named]
    places = [place_of(file.location) for file in files]
    own = [place for place in places if output.fits(place)]
    others = [place for place in places if not output.fits(place)]
    will_match = matches and _would_be_read(listing, output.path.removeprefix(folder))
    if not is_glob and "/" in below:  # a folder with files of its own does not stand for others
        will_match = will_match and any("/" in each.removeprefix(folder) for each in others)
    if others and (own or will_match):
        raise DataError(
            f"{output.shown} would be among the files of its own input, {public_url(pattern)}, "
            f"beside others such as {public_url(others[0])}. Each run would then read the rows of "
            "the one before. Write to another folder, or load a pattern that leaves the output out."
        )
    return own


def _listed(listing: Listing, pattern: str) -> list[File]:
    try:
        return replace(listing, paths=(pattern,)).data_files(lambda doubt: None)
    except (DatafunError, OSError):  # the pass says what is wrong with them
        return []


def _would_be_read(listing: Listing, path: str) -> bool:
    """Whether a file that the pattern matches is surely read. `path` is below its folder."""
    fixed_folders = (name for name in path.split("/")[:-1] if not PLACEHOLDER.search(name))
    if any(map(is_field_folder, fixed_folders)):  # `where=` may leave it out
        return False
    names = path.lower(), split_compression(path)[0]
    return listing.endings is None or any(name.endswith(listing.endings) for name in names)
