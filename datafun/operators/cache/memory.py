"""`cache()`: the one step whose memory outlives a run.

A failure before the cache is reported once. It waits in the cache until that has happened, since a
reader that is ahead of its own consumer may be closed before the failure's turn comes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

from datafun.engine.context import Reading, Scope, StepContext
from datafun.engine.failures import CachedFailure
from datafun.engine.fluent import KeepsState
from datafun.engine.passes import Pass
from datafun.engine.planner.dividing import check_zipped_shards
from datafun.engine.proofs import Proof, Prover
from datafun.engine.roles import Caching
from datafun.engine.steps import Block, Cursor, Plan
from datafun.engine.traits import NO_TRAITS, Traits
from datafun.errors import warn
from datafun.operators.cache.store import CacheStore, Fill, Kept
from datafun.values.chunks import Counted
from datafun.values.origins import Origin
from datafun.values.snapshots import snapshots

_LIKE_A_PATH = re.compile(r"[/\\]|^[.~]|\.(jsonl?|csv|parquet|arrow|pkl|pickle|db|cache)$")


@dataclass(frozen=True, eq=False, kw_only=True)
class Cache(Caching, KeepsState):
    kind = "CacheDatasetSource"
    store: CacheStore = field(default_factory=CacheStore)

    @classmethod
    def of(cls, plan: Plan, name: str) -> Self:
        if isinstance(name, PathLike) or _LIKE_A_PATH.search(str(name)):
            warn(
                f"cache() keeps its elements in memory, and {str(name)!r} is only the step's name. "
                f"To keep them on disk, give path={str(name)!r}."
            )
        return cls(inputs=(plan,), name=name)

    @cached_property  # or each cache would ask every earlier one again
    def traits(self) -> Traits:
        if any(step.traits.is_random for step in self.inputs[0].walk()):
            why = "what it holds differs on each pass. Give sampling a seed."
            return Traits(why_not_resumable=why)
        return NO_TRAITS

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return CacheCursor(self.store, context, saved)

    def still_gives(self, proof: Proof, scope: Scope) -> bool:
        apart = replace(
            scope,
            report=lambda failure: None,  # it waits in the cache for the run itself
            reading=Reading(),
            counter=None,
            pauses=False,
            proves_elements=False,
        )
        with Pass(Plan(self), apart) as again:
            return proof.fits(again.elements())

    def pickled_state(self) -> dict[str, Any]:
        filled = self.store.filled
        return {} if filled is None else filled.as_builtins()

    def with_state(self, state: dict[str, Any]) -> Self:
        if not state:
            return self
        return replace(self, store=CacheStore(Kept.from_builtins(state)))

    @property
    def failures_reported(self) -> int:
        fill = self.store.fill
        return fill.log.reported if fill else 0

    def length(self) -> int | None:
        filled = self.store.filled
        return self.inputs[0].length() if filled is None else len(filled.elements)


class CacheCursor(Cursor):
    def __init__(self, store: CacheStore, context: StepContext, saved: Any) -> None:
        self._store = store
        self._context = context
        self._to_skip: int = saved[0] if saved else 0
        self._kept = Kept()
        self._fill: Fill | None = None
        #: The index of the element that comes next.
        self._index = 0
        #: An index, and how many of the failures there have been sent on.
        self._sent_at = 0
        self._sent = 0
        self._has_ended = False
        self._whole: Counted[Any] | None = None
        self._prover: Prover | None = None

    def blocks(self) -> Iterator[Block]:
        self._kept = self._store.filled or self._join().kept
        if fill := self._store.fill:
            self._context.scope.reading.kept[self._context.step] = fill.reading
        self._check_shards()
        scope = self._context.scope
        # Where another run has read the input, only the elements can show what that was.
        if scope.proves_elements and not (fill and fill.has_proofs):
            self._prover = Prover(scope.reading.progress, self._context.step, 0, None)
        if self._kept.is_complete and not self._kept.unreported:
            yield self._kept.copier(self._rest_of_whole())
        else:
            while not self._has_ended:
                yield snapshots(self._until_pause())
        if self._prover:
            self._prover.note_end()

    def _rest_of_whole(self) -> Block:
        elements = self._kept.elements
        self._whole = Counted(self._prover.watching(elements) if self._prover else elements)
        self._whole.skip(self._to_skip)
        return self._whole.iterator

    def _join(self) -> Fill:
        self._fill = self._store.join(self._context)
        plan = self._context.step.inputs[0]
        scope = self._context.scope
        self._fill.counter.lend(scope.counter, scope.resources, plan.walk())
        self._context.resources.callback(self._store.leave, self._fill, plan)
        return self._fill

    def _check_shards(self) -> None:
        check_zipped_shards(self._context.scope, self._kept.partition_shards)

    def _until_pause(self) -> Block:
        kept = self._kept
        elements = self._kept.elements
        while True:
            if self._index == len(elements) and self._fill:
                self._advance(self._fill)
            # Read first: another reader may add to the cache while failures are sent on.
            was_complete = kept.is_complete
            length = len(elements)
            if self._index in kept.unreported:
                self._send_failures()
            if self._index == length:
                self._has_ended = was_complete
                return
            if self._prover:
                self._prover.take_in([elements[self._index]])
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
        unreported = self._kept.unreported
        waiting = unreported.get(self._index, [])
        if self._sent_at != self._index:
            self._sent_at = self._index
            self._sent = 0
        while self._sent < len(waiting):
            step, failure = waiting[self._sent]
            self._sent += 1
            if not failure.is_reported:
                self._report(replace(failure, step=self._context.scope.labels[step]))
        is_final = self._index < len(self._kept.elements) or self._kept.is_complete
        if is_final and all(failure.is_reported for _, failure in waiting):
            unreported.pop(self._index, None)

    def _report(self, failure: CachedFailure) -> None:
        self._context.scope.report(failure)

    @property
    def _given(self) -> int:
        return self._whole.count if self._whole else max(self._index, self._to_skip)

    def save(self) -> Any:
        return (self._given,)

    def locate(self) -> Origin | None:
        origins = self._kept.origins
        return origins[self._given - 1] if 0 < self._given <= len(origins) else None

    def fraction(self) -> float | None:
        if self._kept.is_complete and self._kept.elements:
            return self._given / len(self._kept.elements)
        upstream = self._fill.upstream if self._fill else None
        return upstream.fraction() if upstream else None
