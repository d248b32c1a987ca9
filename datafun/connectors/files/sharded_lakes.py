"""Shards that write one lake.

A shard with no row for a partition does not touch it, so its earlier part would stay among the
others' new ones. Shards cannot tell which of their writes belong together, and so delete nothing
on a guess: they refuse a partition that an earlier run is known to have filled.
"""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from datafun.connectors.files.stale_parts import FolderContents
from datafun.connectors.files.target import ShardId, Target
from datafun.errors import DataError
from datafun.values.reprs import public_url

LATEST_FORMAT = 1


class _LatestWrite(NamedTuple):
    #: The paths of its partitions, below the lake's folder.
    outputs: frozenset[str]
    is_finished: bool


def record_latest_write(lake: Target, outputs: list[Target], is_finished: bool) -> None:
    """Call it before the renames too, as another shard may see the parts as soon as they come."""
    stored = {
        "format": LATEST_FORMAT,
        "outputs": [output.path.removeprefix(lake.folder) for output in outputs],
        "is_finished": is_finished,
    }
    path = lake.latest_write_path
    lake.storage.write_bytes(path + ".tmp", json.dumps(stored).encode())
    lake.storage.rename(path + ".tmp", path)


def _latest_write(lake: Target, shard: ShardId) -> _LatestWrite:
    """If the record is missing or damaged, no part counts as of the latest write."""
    data = lake.storage.read_bytes(replace(lake, shard=shard).latest_write_path)
    with suppress(ValueError, LookupError, TypeError):
        stored = json.loads(data or b"")
        if stored["format"] == LATEST_FORMAT:
            return _LatestWrite(frozenset(stored["outputs"]), stored["is_finished"])
    return _LatestWrite(frozenset(), is_finished=True)


def refuse_earlier_runs(lake: Target, outputs: list[Target], contents: FolderContents) -> None:
    """Raise if a partition has this shard's finished part, or one that another has left behind."""
    # All is listed before any record is read, so no record is older than a part that was seen.
    found = [(output, contents.numbers(output)) for output in outputs]
    latest_of = cache(partial(_latest_write, lake))
    for output, numbers in found:
        for shard in filter(None, numbers):
            latest = latest_of(shard)
            is_latest = output.path.removeprefix(lake.folder) in latest.outputs
            if not is_latest or (shard == lake.shard and latest.is_finished):
                part = replace(output, shard=shard).final(min(numbers[shard]))
                raise DataError(
                    f"{public_url(part)} is from an earlier run. Shards cannot replace a partition "
                    "of a lake, as one that now has no row for it would leave its old rows there. "
                    "Delete the partitions that are to be replaced, and then run every shard. Or "
                    "spell out the partition's folder in the path, or write without shard, using "
                    "parallel()."
                )
