"""`cache(path=...)`: a completed pass in a file, for other processes and days.

A pass that reads it all fills it as it goes. One that needs its pieces, such as a shard, has it
filled first.
"""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.fluent import KeepsState
from datafun.engine.partitions import PartitionedSource, RawBatches
from datafun.engine.roles import Caching
from datafun.engine.steps import Plan, Source, Step
from datafun.engine.traits import Traits
from datafun.errors import CheckpointError, RunError
from datafun.operators.cache.file import CacheFile, Index
from datafun.operators.cache.frames import Frame
from datafun.operators.cache.visit import Visit, removing_if_damaged
from datafun.storage.routing import path_text, scheme
from datafun.values.hashes import digest
from datafun.values.reprs import public_url, shorten

#: The number of pieces is a multiple of this, which most numbers of workers divide. It depends on
#: the number of elements alone, so that machines that each fill their own cache agree.
_PIECES = 240
_PIECE_ELEMENTS = 8192
_BOUNDED_BYTES = 32 * 1024**2


@dataclass(frozen=True)
class _Piece:
    path: str
    token: bytes
    begin: int
    end: int
    index: Index


@dataclass(frozen=True, eq=False, kw_only=True)
class DiskCache(PartitionedSource[Any], Caching, KeepsState):
    """Its one whole partition is the run's `Visit`. A position is the number of an element."""

    class_name: str = "DiskCache"
    folder: str
    #: The folder as the user wrote it.
    shown_path: str = field(compare=False)
    version: str | int | None

    @cached_property  # or each cache would ask every earlier one again
    def traits(self) -> Traits:
        is_random = any(step.traits.is_random for plan in self.inputs for step in plan.walk())
        why = "what it holds differs each time it is made. Give sampling a seed."
        return Traits(
            portable=True,
            narrows=True,
            why_not_resumable=why if is_random else None,
        )

    @property
    def detail(self) -> str:
        return self.shown_path

    def pickled_state(self) -> dict[str, Any]:
        return {"folder": self.folder}  # a copy may be loaded in another working folder

    def with_state(self, state: dict[str, Any]) -> Self:
        return replace(self, folder=state["folder"])

    def partitions(self, context: StepContext) -> Sequence[Visit]:
        if listed := context.scope.sources.listed.get(self):
            return listed.partitions
        return [Visit(context, self.folder, self.version)]

    def identify(self, partition: Visit) -> Any:
        return "its version", digest(self.version)

    def list_pieces(self, context: StepContext, is_resumed: bool = False) -> list[Any]:
        [visit] = self.list_partitions(context, is_resumed)
        if context.scope.only_explains:
            return [visit] * _PIECES
        file = visit.complete(context)
        length = file.index.elements[-1]
        self._check_length(length, context)
        rounds = ceil(length / (_PIECES * _PIECE_ELEMENTS))
        count = min(length, rounds * _PIECES)
        edges = [length * number // count for number in range(count)] + [length]
        return [
            _Piece(file.path, file.token, begin, end, file.index.around(begin, end))
            for begin, end in pairwise(edges)
        ]

    def _check_length(self, length: int, context: StepContext) -> None:
        """Pieces of another length would not begin where a checkpoint's did."""
        earlier = context.scope.reading.progress.setdefault(self, length)
        if earlier != length:
            raise CheckpointError(
                f"Step {context.label!r} had {earlier:,} elements when the checkpoint was made, "
                f"and has {length:,} now. Restore the steps before it, or start again."
            )

    def is_bounded(self, partition: Any) -> bool:
        return isinstance(partition, _Piece) and self.weight(partition) <= _BOUNDED_BYTES

    def weight(self, partition: Any) -> int:
        if not isinstance(partition, _Piece):
            return 1
        index = partition.index
        per_element = (index.offsets[-1] - index.offsets[0]) / (
            index.elements[-1] - index.elements[0]
        )
        return int(per_element * (partition.end - partition.begin))

    def read(self, partition: Any, start: Any, context: StepContext) -> RawBatches:
        if isinstance(partition, Visit):
            return partition.read(start or 0, context)
        return _read_piece(partition, partition.begin if start is None else start)


def _read_piece(piece: _Piece, start: int) -> RawBatches:
    with removing_if_damaged(piece.path), closing(_opened(piece)) as file:
        file.check_token(piece.token)
        file.index = index = piece.index
        for number in range(index.frame_of(start), index.frames):
            first, end = index.elements[number : number + 2]
            if span := range(max(start, first) - first, min(piece.end, end) - first):
                yield Frame(file.frame(number)).batch(span, first + span.start)


def _opened(piece: _Piece) -> CacheFile:
    try:
        return CacheFile.open(piece.path)
    except FileNotFoundError:
        raise RunError(
            f"The cache {piece.path} is gone, or is not on this machine. Run again; for workers "
            "on other machines, give it a path that they share."
        ) from None


def disk_cache(plan: Plan, path: Any, version: Any, name: str) -> DiskCache:
    text = path_text(path)
    if scheme(text) != "file":
        raise ValueError(
            f"A cache's path must be a local folder, not {public_url(text)}. To keep elements in "
            "a bucket, write them there."
        )
    if isinstance(version, bool) or not isinstance(version, str | int | None):
        raise TypeError(f"version must be text or an integer, not {shorten(version)}")
    _check_input(plan, version)
    folder = os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    return DiskCache(inputs=(plan,), folder=folder, shown_path=text, version=version, name=name)


def _check_input(plan: Plan, version: str | int | None) -> None:
    for step in plan.walk():
        if step.listener:
            raise ValueError(
                "A cache on disk cannot follow Incremental, whose elements differ in each run. "
                "Put it before, or use cache() in memory."
            )
    if version is None and (source := _first_unversioned(plan)):
        raise ValueError(
            f"Nothing shows when the data of step {source.name!r} changes, so a cache on disk "
            'could give old elements. Give it version=, such as version="2024-06-01", and change '
            "that when the data changes."
        )


def _first_unversioned(plan: Plan) -> Step | None:
    waiting, seen = list(plan.steps), set()
    while waiting:
        step = waiting.pop()
        if step in seen or isinstance(step, DiskCache):  # that has been through this check
            continue
        seen.add(step)
        if isinstance(step, Caching):  # a cache in memory may hold what the files held hours ago
            return step
        if isinstance(step, Source) and not step.inputs and not step.has_data_versions:
            return step
        waiting += (each for inner in step.inputs for each in inner.steps)
    return None
