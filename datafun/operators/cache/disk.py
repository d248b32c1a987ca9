"""`cache(path=...)`: a completed pass in a file, for other processes and days.

A pass that reads it all fills it as it goes. One that needs its pieces, such as a shard, has it
filled first.
"""

import atexit
import gc
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from math import ceil
from threading import RLock
from time import sleep
from typing import Any, Self
from weakref import WeakKeyDictionary

from datafun.engine.cancellation import Cancelled, current_cancellation
from datafun.engine.context import StepContext
from datafun.engine.failures import CachedFailure, FailureLog, unpack_failure
from datafun.engine.fluent import KeepsState
from datafun.engine.partitions import PartitionedSource
from datafun.engine.planner.dividing import check_zipped_shards
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.engine.roles import Caching
from datafun.engine.steps import Plan, Source, Step
from datafun.engine.traits import Traits
from datafun.errors import CheckpointError, RunError, warn
from datafun.operators.cache.file import CacheFile, DamagedCacheError, Index
from datafun.operators.cache.fill import DiskFill
from datafun.operators.cache.folder import CacheFolder, Claim, keeping_in, remove_cache
from datafun.operators.cache.frames import Frame
from datafun.operators.cache.key import CacheKey, key_of, note_filled
from datafun.storage.routing import path_text, scheme
from datafun.values.hashes import digest
from datafun.values.reprs import listing, public_url, shorten

_POLL_SECONDS = 0.05
#: The latest filling in this process, by the path that it is for.
_fills: dict[str, DiskFill] = {}
#: The file that each living step has last used.
_used: WeakKeyDictionary[Step, str] = WeakKeyDictionary()


@atexit.register
def _end_waiting_fills() -> None:
    for fill in list(_fills.values()):
        fill.end_if_unread()


@contextmanager
def removing_if_damaged(path: str) -> Iterator[None]:
    try:
        yield
    except DamagedCacheError as error:
        remove_cache(path)
        raise DamagedCacheError(f"{error} Run again to make it anew.") from None


def _check_cancelled() -> None:
    cancellation = current_cancellation.get()
    if cancellation and cancellation.is_cancelled:
        raise Cancelled


def _tidy_after_filling(plan: Plan, key: CacheKey, folder: CacheFolder) -> None:
    note_filled(plan, key)
    if len(_used) > 1:
        gc.collect()  # a step that nothing uses any more may wait in a cycle
    folder.remove_outdated(set(_used.values()))


class CacheAccess:
    """One run's use of a cache on disk: finding it, waiting for it or filling it, and reading it.

    All the passes of a run share this object, and so read the same elements.
    """

    def __init__(self, context: StepContext, folder: str, version: Any) -> None:
        self._step = context.step
        self._resources = context.scope.resources
        self._folder_path = folder
        self._version = version
        self._plan = context.step.inputs[0]
        self._log = FailureLog(context.step)
        self._lock = RLock()
        self._file: CacheFile | None = None
        self._fill: DiskFill | None = None

    @cached_property
    def _key(self) -> CacheKey:
        key = key_of(self._plan, self._version)
        if self._version is None and key.unversioned:
            raise RunError(
                f"{key.unversioned} has no time or version that would show a change, so the "
                "cache could give old elements. Give cache version=, and change that when the "
                "data changes."
            )
        if self._version is None and key.opaque:
            raise RunError(
                f"Step {self._step.name!r} cannot look into objects of type "
                f"{listing(sorted(key.opaque))}, which the steps before it use, so it could give "
                "old elements. Give cache version=, and change that when they or their data change."
            )
        return key

    @cached_property
    def folder(self) -> CacheFolder:
        return CacheFolder(self._folder_path, self._key.name)

    @property
    def _is_filling(self) -> bool:
        return self._fill is not None and not self._fill.is_complete

    def _enter(self, context: StepContext) -> CacheFile:
        with self._lock:
            if self._file is None:
                folder = self.folder
                _used[self._step] = folder.path
                with keeping_in(folder.folder):
                    while not (file := self._whole() or self._join(context)):
                        _check_cancelled()
                        sleep(_POLL_SECONDS)
                self._file = file
                self._resources.callback(self._note_reported)
            return self._file

    def _note_reported(self) -> None:
        if self._file and not self._is_filling:
            self.folder.note_reported(self._file, self._log.reported)

    def _whole(self) -> CacheFile | None:
        try:
            file = self.folder.open_whole()
        except DamagedCacheError as error:
            remove_cache(self.folder.path)
            if self.folder.is_there:
                raise DamagedCacheError(f"{error} Delete it, or give another path=.") from None
            warn(f"{error} It is made again.")
            return None
        if file:
            self._resources.callback(file.close)
            self._log.reported = max(self._log.reported, self.folder.reported(file))
        return file

    def _join(self, context: StepContext) -> CacheFile | None:
        fill = _fills.get(self.folder.path)
        if not (fill and fill.join()):
            claim = self.folder.claim()
            fill = self._begin(claim, context) if claim else None
        if not fill:
            return None
        self._fill = fill
        fill.counter.lend(context.scope.counter, self._resources, self._plan.walk())
        self._resources.callback(self._leave, fill)
        return fill.file

    def _begin(self, claim: Claim, context: StepContext) -> DiskFill | None:
        folder = self.folder
        fill = None
        try:
            if not folder.is_there:  # the claim's last holder may just have finished
                self._warn_of_changed_iterables()
                folder.remove_unfinished()
                on_end = partial(_tidy_after_filling, self._plan, self._key, folder)
                fill = _fills[folder.path] = DiskFill(folder, claim, context, on_end)
        finally:
            if fill is None:
                claim.release()
        return fill

    def _warn_of_changed_iterables(self) -> None:
        """Warn if only a user's iterable differs from that of a cache in the folder.

        The key cannot go by the iterable's class and the version alone, as another object of that
        class may hold other paths.
        """
        key = self._key
        if key.iterables and self.folder.has_another(key.stem):
            warn(
                f"Step {self._step.name!r} is made again with the same version, as the "
                f"{listing(sorted(key.iterables))} before it differs from last time. If it "
                "draws a seed when it is made, give it one, such as seed=0; or give load a "
                "function that makes it."
            )

    def _leave(self, fill: DiskFill) -> None:
        fill.leave()
        if (fill.is_broken or fill.is_complete) and _fills.get(self.folder.path) is fill:
            _fills.pop(self.folder.path, None)

    def complete(self, context: StepContext) -> CacheFile:
        """Fill the cache to its end, and send on the failures that still wait."""
        file = self._enter(context)
        first = bisect_right(file.index.failures, self._log.reported) - 1
        for number in self._frame_numbers(first, context):
            if number is not None and self._has_unreported(number):
                for _, failure in self._failures(number, self._frame(number), context):
                    context.scope.report(failure)
        return self._published if self._fill else file

    @cached_property
    def _published(self) -> CacheFile:
        """The whole cache in the folder, which is another process's if that finished first."""
        if file := self._whole():
            return file
        raise RunError(f"The cache {self.folder.path} was deleted as it was made. Run again.")

    def _frame_numbers(self, number: int, context: StepContext) -> Iterator[int | None]:
        """Yield the frames' numbers from `number` on, filling as needed. `None` is a pause."""
        file = self._enter(context)
        while True:
            _check_cancelled()
            if fill := self._fill:
                fill.advance(number, self._log.reported)
            has_ended = not self._is_filling
            if shards := file.notes.partition_shards:
                steps = self._plan.walk()
                labels = context.scope.labels
                check_zipped_shards(context.scope, {labels[steps[each]] for each in shards})
            if number < file.index.frames:
                yield number
                number += 1
            elif has_ended:
                return
            else:
                yield None

    def _frame(self, number: int) -> Frame:
        with self._lock, removing_if_damaged(self.folder.path):
            assert self._file
            return Frame((self._fill or self._file).frame(number))

    def _has_unreported(self, number: int) -> bool:
        assert self._file
        failures = self._file.index.failures
        return failures[number + 1] > max(failures[number], self._log.reported)

    def _failures(
        self, number: int, frame: Frame, context: StepContext
    ) -> Iterator[tuple[int, CachedFailure]]:
        """Yield a frame's unreported failures, each after the number of elements before it."""
        assert self._file
        labels = context.scope.labels
        of_input = replace(context.scope, labels={step: labels[step] for step in self._plan.walk()})
        for place, (at, packed) in enumerate(frame.failures(), self._file.index.failures[number]):
            if place >= self._log.reported:
                failure = unpack_failure(packed, of_input)
                yield at, CachedFailure(**vars(failure), log=self._log, number=place + 1)

    def read(self, start: int, context: StepContext) -> RawBatches:
        """Yield the elements from number `start` on, and report each failure in its turn."""
        index = self._enter(context).index
        unreported = bisect_right(index.failures, self._log.reported) - 1
        for number in self._frame_numbers(min(index.frame_of(start), unreported), context):
            if number is None:
                yield RawBatch([], start)
                continue
            first, end = index.elements[number : number + 2]
            if end > start or self._has_unreported(number):
                for batch in self._batches(number, first, max(start - first, 0), context):
                    batch.fraction = (
                        self._fill.fraction() if self._fill else end / index.elements[-1]
                    )
                    yield batch
            if end <= start or end == first:
                yield RawBatch([], start)
            start = max(start, end)

    def _batches(self, number: int, first: int, begin: int, context: StepContext) -> RawBatches:
        frame = self._frame(number)
        failures = self._failures(number, frame, context) if self._has_unreported(number) else ()
        for at, failure in failures:
            if at > begin:
                yield frame.batch(range(begin, at), first + begin)
                begin = at
            context.scope.report(failure)
        if begin < frame.length:
            yield frame.batch(range(begin, frame.length), first + begin)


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
    """The step of a cache on disk.

    Its one whole partition is the run's `CacheAccess`. A position is the number of an element.
    """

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

    def partitions(self, context: StepContext) -> Sequence[CacheAccess]:
        if listed := context.scope.sources.listed.get(self):
            return listed.partitions
        return [CacheAccess(context, self.folder, self.version)]

    def identify(self, partition: CacheAccess) -> Any:
        return "its version", digest(self.version)

    def list_pieces(self, context: StepContext, is_resumed: bool = False) -> list[Any]:
        [access] = self.list_partitions(context, is_resumed)
        if context.scope.only_explains:
            return [access] * _PIECES
        file = access.complete(context)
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
        """Refuse to resume with another length, as the pieces would then begin elsewhere."""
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
        if isinstance(partition, CacheAccess):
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
    waiting = list(plan.steps)
    seen = set()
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
