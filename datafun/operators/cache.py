"""`cache`: the one step whose memory outlives a run.

A failure before the cache is reported once. It waits in the cache until that has happened, since a
reader that is ahead of its own consumer may be closed before the failure's turn comes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.planner.check import check_zipped_shards
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.errors import warn
from datafun.operators.cache_disk import disk_cache
from datafun.operators.cache_store import CacheStore, Fill, Kept
from datafun.util.counting import Counted
from datafun.util.origins import Origin

if TYPE_CHECKING:
    from datafun.dataset import Dataset

_PATH = re.compile(r"[/\\]|^[.~]|\.(jsonl?|csv|parquet|arrow|pkl|pickle|db|cache)$")


@dataclass(frozen=True, eq=False, kw_only=True)
class Cache(Source):
    kind = "CacheDatasetSource"
    store: CacheStore = field(default_factory=CacheStore)

    @property
    def traits(self) -> Traits:
        if any(step.traits.is_random for step in self.inputs[0].walk()):
            why = "what it holds differs on each pass. Give sampling a seed."
            return Traits(keeps_input=True, why_not_resumable=why)
        return Traits(keeps_input=True)

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _CacheCursor(self.store, context, saved)

    @property
    def failures_reported(self) -> int:
        fill = self.store.fill
        return fill.log.reported if fill else 0

    def length(self) -> int | None:
        filled = self.store.filled
        return self.inputs[0].length() if filled is None else len(filled.elements)


class _CacheCursor(Cursor):
    def __init__(self, store: CacheStore, context: StepContext, saved: Any) -> None:
        self._store, self._context = store, context
        given, heard_below = saved or (0, 0)
        self._to_skip: int = given
        #: From release 1.0: it had reported the failures among this many first elements.
        self._heard_below: float = heard_below
        self._kept = Kept()
        self._fill: Fill | None = None
        #: Of the element that comes next.
        self._index = 0
        #: How many of the failures at an index it has sent on.
        self._sent_at = self._sent = 0
        self._has_ended = False
        self._whole: Counted[Any] | None = None

    def blocks(self) -> Iterator[Block]:
        self._kept = self._store.filled or self._join().kept
        if fill := self._store.fill:
            self._context.scope.reading.kept[self._context.step] = fill.reading
        self._check_shards()
        if self._kept.is_complete and not self._kept.unreported:
            self._whole = Counted(self._kept.elements)
            self._whole.skip(self._to_skip)
            yield self._whole.iterator
            return
        while not self._has_ended:
            yield self._until_pause()

    def _join(self) -> Fill:
        self._fill = self._store.join(self._context)
        plan, scope = self._context.step.inputs[0], self._context.scope
        self._fill.tally.lend(scope.tally, scope.resources, plan.walk())
        self._context.resources.callback(self._store.leave, self._fill, plan)
        return self._fill

    def _check_shards(self) -> None:
        check_zipped_shards(self._context.scope, self._kept.partition_shards)

    def _until_pause(self) -> Block:
        kept, elements = self._kept, self._kept.elements
        while True:
            if self._index == len(elements) and self._fill:
                self._advance(self._fill)
            # Read first: another reader may add to the cache while failures are sent on.
            was_complete, length = kept.is_complete, len(elements)
            if self._index in kept.unreported:
                self._send_failures()
            if self._index == length:
                self._has_ended = was_complete
                return
            self._index += 1
            if self._index > self._to_skip:
                yield elements[self._index - 1]

    def _advance(self, fill: Fill) -> None:
        try:
            fill.advance(self._index)
        except Exception:
            self._send_failures()
            raise
        if self._kept.partition_shards:
            self._check_shards()

    def _send_failures(self) -> None:
        scope, unreported = self._context.scope, self._kept.unreported
        is_heard = self._index < self._heard_below
        waiting = unreported.get(self._index, [])
        if self._sent_at != self._index:
            self._sent_at, self._sent = self._index, 0
        while self._sent < len(waiting):
            step, failure = waiting[self._sent]
            self._sent += 1
            if not failure.is_reported:
                is_silent = failure.is_silent or is_heard
                scope.report(replace(failure, step=scope.labels[step], is_silent=is_silent))
        is_final = self._index < len(self._kept.elements) or self._kept.is_complete
        if is_final and all(failure.is_reported for _, failure in waiting):
            unreported.pop(self._index, None)

    @property
    def _given(self) -> int:
        return self._whole.count if self._whole else max(self._index, self._to_skip)

    def save(self) -> Any:
        return self._given, self._heard_below

    def locate(self) -> Origin | None:
        origins = self._kept.origins
        return origins[self._given - 1] if 0 < self._given <= len(origins) else None

    def fraction(self) -> float | None:
        if self._kept.is_complete and self._kept.elements:
            return self._given / len(self._kept.elements)
        upstream = self._fill.upstream if self._fill else None
        return upstream.fraction() if upstream else None


class CacheMethods(Fluent[T]):
    def cache(
        self,
        name: str = "cache",
        *,
        path: str | PathLike[str] | None = None,
        version: str | int | None = None,
    ) -> "Dataset[T]":
        """Keep the elements, in memory or on disk, so that the earlier steps run only once.

        A cache in memory does not copy its elements, so do not change them in place. A cache on
        disk also serves other processes and later runs. It is made again when the earlier steps,
        their input files, their functions' code or `version` change.

        Args:
            name: The step's name in errors, summaries and diagrams.
            path: A local folder to keep the elements in, in place of memory. They are pickled, so
                use only a folder that you trust.
            version: With `path`, a text or number that you change when the data changes. It is
                required after a source whose changes cannot be seen, such as a query, an API or a
                generator.

        Example:
            >>> once = dfn.load(iter([1, 2])).cache()
            >>> once.collect(), once.collect()
            ([1, 2], [1, 2])
            >>> dfn.load(range(3)).map(str).cache(path="texts").collect()
            ['0', '1', '2']
        """
        if path is not None:
            return self._from(disk_cache(self._plan, path, version, name))
        if version is not None:
            raise ValueError("version= is for a cache on disk. Give path= too.")
        if isinstance(name, PathLike) or _PATH.search(str(name)):
            warn(
                f"cache() keeps its elements in memory, and {str(name)!r} is only the step's name. "
                f"To keep them on disk, give path={str(name)!r}."
            )
        return self._from(Cache(inputs=(self._plan,), name=name))
