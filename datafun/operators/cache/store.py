"""What `cache` keeps, and the one pass that fills it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import RLock
from typing import Any, Self

from datafun.engine.cancellation import context_with
from datafun.engine.context import Reading, Scope, StepContext
from datafun.engine.counters import SharedCounter
from datafun.engine.failures import CachedFailure, Failure, FailureLog
from datafun.engine.passes import Pass
from datafun.engine.roles import may_reuse_elements
from datafun.engine.runs import run_scope
from datafun.engine.stages import PAUSE
from datafun.engine.steps import Block, Plan, Step
from datafun.errors import RunError
from datafun.values.origins import Trail
from datafun.values.snapshots import quickest_copier, snapshot


@dataclass
class Kept:
    """What a cache holds."""

    elements: list[Any] = field(default_factory=list)
    origins: Trail = field(default_factory=Trail)
    #: The labels of the shards that divided its input by partition.
    partition_shards: set[str] = field(default_factory=set)
    #: By the number of elements before them: failures that no run has reported, and their steps.
    unreported: dict[int, list[tuple[Step, CachedFailure]]] = field(default_factory=dict)
    is_complete: bool = False

    @cached_property
    def copier(self) -> Callable[[Block], Block]:
        """The function that gives a pass its own copies, once the cache is complete."""
        return quickest_copier(self.elements)

    def as_builtins(self) -> dict[str, Any]:
        """Describe a complete cache for a dataset's pickle. Line 0 stands for an unknown one."""
        origins = []
        for stretch in self.origins.stretches():
            # To number the lines of a byte range, all of the file before it would have to be read.
            if stretch.lines is None or stretch.lines_before:
                origins.append((stretch.path, [0] * (stretch.end - stretch.begin)))
            else:
                origins.append((stretch.path, list(stretch.lines)))
        shards = sorted(self.partition_shards)
        return {"elements": self.elements, "origins": origins, "partition_shards": shards}

    @classmethod
    def from_builtins(cls, stored: dict[str, Any]) -> Self:
        origins = Trail((path, line, None) for path, lines in stored["origins"] for line in lines)
        return cls(stored["elements"], origins, set(stored["partition_shards"]), is_complete=True)


class Fill:
    """One pass over the input, shared by all who read it while it lasts."""

    def __init__(self, context: StepContext) -> None:
        self.kept = Kept()
        self.log = FailureLog(context.step)
        self.is_broken = False
        self.readers = 0
        self.reading = Reading()
        #: Its sources keep proofs of their elements in `reading`.
        self.has_proofs = context.scope.proves_elements
        self.counter = SharedCounter(context.step.inputs[0].walk())
        self.upstream: Pass | None = None
        self._lock = RLock()
        # Stopping one reader must not end the pass that the others share.
        self._shared_context = context_with(None)
        self._rest = self._run(context.step.inputs[0], context.scope)

    def _run(self, plan: Plan, outer: Scope) -> Generator[None, None, None]:
        """Run the input, yielding after each element and at pauses, so no failure waits long."""
        kept = self.kept
        must_copy = may_reuse_elements(plan)
        with run_scope(plan) as own:
            scope = replace(
                own,
                report=partial(self._note, own),
                partition_shards=kept.partition_shards,
                pauses=True,
                needs_whole_batches=True,  # any reader may stop before the error
                urgency=outer.urgency,
                later_steps=outer.later_steps,
                meter=outer.meter,
                proves_elements=outer.proves_elements,
                counter=self.counter,
                reading=self.reading,
            )
            with Pass(plan, scope) as self.upstream:
                for element in self.upstream.elements_and_pauses():
                    if element is not PAUSE:
                        kept.origins.append(self.upstream.locate())
                        kept.elements.append(snapshot(element) if must_copy else element)
                    yield

    def _note(self, scope: Scope, failure: Failure) -> None:
        if not isinstance(failure, CachedFailure):  # else an earlier cache has numbered it
            self.log.met += 1
            failure = CachedFailure(**vars(failure), log=self.log, number=self.log.met)
        waiting = self.kept.unreported.setdefault(len(self.kept.elements), [])
        waiting.append((scope.step_labelled(failure.step), failure))

    def advance(self, index: int) -> None:
        """Read on towards the element at `index`, unless another reader has."""
        with self._lock:
            if index < len(self.kept.elements) or self.kept.is_complete:
                return
            if self.is_broken:
                raise RunError("The pass that was filling this cache failed. Run it again.")
            try:
                self._shared_context.run(next, self._rest)
            except StopIteration:
                self.kept.is_complete = True
                self.upstream = None
            except BaseException:
                self.is_broken = True
                raise

    def abandon(self) -> None:
        self._rest.close()


class CacheStore:
    def __init__(self, kept: Kept | None = None) -> None:
        self._lock = RLock()
        self.fill: Fill | None = None
        self._kept = kept

    @property
    def filled(self) -> Kept | None:
        fill = self.fill
        return fill.kept if fill and fill.kept.is_complete else self._kept

    def join(self, context: StepContext) -> Fill:
        with self._lock:
            if self.fill is None or self.fill.is_broken:
                self.fill = Fill(context)
            self.fill.readers += 1
            return self.fill

    def leave(self, fill: Fill, plan: Plan) -> None:
        with self._lock:
            fill.readers -= 1
            if fill.readers or fill.kept.is_complete or fill is not self.fill:
                return
            # A one-shot input cannot start again, so its pass waits for the next reader.
            if not any(step.traits.one_shot for step in plan.walk()):
                self.fill = None
                fill.abandon()

    def __reduce__(self) -> tuple[Any, ...]:
        filled = self.filled
        return CacheStore, (replace(filled, unreported={}) if filled else None,)
