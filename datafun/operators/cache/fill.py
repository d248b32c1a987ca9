"""The one pass that fills a cache on disk, shared by all in this process who read it meanwhile."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from threading import RLock
from time import monotonic
from typing import Any

from datafun.engine.cancellation import context_with
from datafun.engine.context import Scope, StepContext
from datafun.engine.counters import SharedCounter
from datafun.engine.failures import CachedFailure, Failure, pack_failure
from datafun.engine.passes import Pass
from datafun.engine.runs import run_scope
from datafun.engine.steps import Plan, Step
from datafun.errors import RunError
from datafun.formats.frames import lineage_of
from datafun.operators.cache.file import CacheFile, State
from datafun.operators.cache.folder import CacheFolder, Claim, keeping_in, mark_in_use
from datafun.operators.cache.frames import can_store, encode_frame
from datafun.values.chunks import ChunkSize
from datafun.values.origins import Trail
from datafun.values.reprs import shorten

_FRAME_ELEMENTS = 1024
_FRAME_BYTES = 256 * 1024
_FRAME_SECONDS = 1.0
_END = object()


def _refuse_shares(plan: Plan, context: StepContext) -> None:
    """A cache serves every process, but a PyTorch dataset may give this one only its share."""
    for step in plan.walk():
        if _may_give_a_share(step):
            raise RunError(
                f"Step {context.scope.labels[step]!r} reads a PyTorch IterableDataset in one of "
                f"several workers or ranks, so step {context.label!r} could keep one share as if "
                "it were the whole. Fill the cache first in a single process, as with count()."
            )


def _may_give_a_share(step: Step) -> bool:
    lineage = lineage_of(getattr(step, "data", None))
    if ("datasets", "IterableDataset") in lineage or ("datasets", "IterableColumn") in lineage:
        # Hugging Face's holds any rank that it was split for, so that is in the cache's key.
        is_read_whole = getattr(step, "read_with", None) is not None  # by `to_torch`
        return _has_other_workers() and not is_read_whole
    if ("torch", "IterableDataset") in lineage:
        return _has_other_workers() or _has_other_ranks()
    return False


def _has_other_workers() -> bool:
    torch_data = sys.modules.get("torch.utils.data")
    worker = torch_data.get_worker_info() if torch_data else None
    return worker is not None and worker.num_workers > 1


def _has_other_ranks() -> bool:
    from torch import distributed

    if distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return os.environ.get("WORLD_SIZE", "1") != "1"


class DiskFill:
    """Each `advance` adds a frame. Frames begin small, so that `take` reads little ahead."""

    def __init__(
        self, folder: CacheFolder, claim: Claim, context: StepContext, on_end: Callable[[], None]
    ) -> None:
        plan = context.step.inputs[0]
        _refuse_shares(plan, context)
        self._folder = folder
        self._claim = claim
        self._on_end = on_end
        self.file = CacheFile.create(claim.path)
        mark_in_use(self.file.opened)
        self.is_complete = False
        self.is_broken = False
        self._readers = 1
        self._pid = os.getpid()
        self._lock = RLock()
        self._is_one_shot = any(step.traits.one_shot for step in plan.walk())
        self.counter = SharedCounter(plan.walk())
        self._elements: list[Any] = []
        self._origins = Trail()
        self._failures: list[Any] = []
        self._noted: Counter[Step] = Counter()
        self._size = ChunkSize(most_items=_FRAME_ELEMENTS, most_bytes=_FRAME_BYTES)
        self._upstream: Pass | None = None
        # Stopping one reader must not end the pass that the others share.
        self._shared_context = context_with(None)
        self._rest = self._run(plan, context.scope)

    def _run(self, plan: Plan, outer: Scope) -> Generator[None, None, None]:
        """Run the cache's input, and yield after each frame."""
        try:
            with run_scope(plan) as own:
                scope = replace(
                    own,
                    report=partial(self._note, own),
                    pauses=True,
                    urgency=outer.urgency,
                    later_steps=outer.later_steps,
                    meter=outer.meter,
                    counter=self.counter,
                )
                with Pass(plan, scope) as self._upstream:
                    yield from self._frames(self._upstream)
        except Exception:
            if self._elements or self._failures:  # what came before the error is still given
                self._add_frame()
                yield
            raise
        if self._elements or self._failures:
            self._add_frame()
            yield

    def _frames(self, upstream: Pass) -> Generator[None, None, None]:
        elements = self._elements
        locate = upstream.locate
        size = self._size
        deadline = monotonic() + _FRAME_SECONDS
        for block in upstream.blocks_to_hold():
            scope = upstream.scope
            self.file.notes.partition_shards = sorted(map(scope.number_of, scope.partition_shards))
            # An empty block means an idle source, and a later step may be waiting for the frame.
            is_awaited = bool(scope.urgency)
            for element in block:
                is_awaited = False
                elements.append(element)
                self._origins.append(locate())
                if len(elements) >= size.items:
                    self._add_frame()
                    yield
                    deadline = monotonic() + _FRAME_SECONDS
            if is_awaited or monotonic() > deadline or len(self._failures) >= _FRAME_ELEMENTS:
                self._add_frame()
                yield
                deadline = monotonic() + _FRAME_SECONDS

    def _note(self, scope: Scope, failure: Failure) -> None:
        if isinstance(failure, CachedFailure):  # each reader of an earlier cache sends it
            if failure.is_reported or failure.number <= self._noted[failure.log.cache]:
                return
            self._noted[failure.log.cache] = failure.number
        element = failure.element if can_store(failure.element) else shorten(failure.element)
        plain = Failure(failure.error, element, failure.step, failure.path, failure.line)
        self._failures.append((len(self._elements), pack_failure(plain, scope)))

    def _add_frame(self) -> None:
        elements = self._elements.copy()
        origins = self._origins
        failures = self._failures
        self._elements.clear()
        self._origins = Trail()
        self._failures = []
        if elements or failures:
            data = encode_frame(elements, origins, failures)
            with keeping_in(self._folder.folder):
                self.file.add_frame(data, len(elements), len(failures))
            if elements:
                self._size.learn(len(elements), size=len(data))

    def advance(self, frames: int, reported: int) -> None:
        """Add a frame, unless another reader has already gone past so many frames."""
        with self._lock:
            if frames < self.file.index.frames or self.is_complete:
                return
            if self.is_broken:
                raise RunError("The pass that was filling this cache failed. Run it again.")
            try:
                self._advance(reported)
            except BaseException:
                self.is_broken = True
                self._stop()
                raise

    def _advance(self, reported: int) -> None:
        self.file.set_state(State.WORKING)
        has_ended = self._shared_context.run(next, self._rest, _END) is _END
        if not has_ended:
            self.file.set_state(State.PAUSED)
            return
        self.file.notes.reported = reported
        with keeping_in(self._folder.folder):
            self.file.finish()
            self._folder.publish(self._claim.path)
        self.is_complete = True
        self._on_end()
        self._claim.release()

    def frame(self, number: int) -> bytes:
        with self._lock:
            return self.file.frame(number)

    def fraction(self) -> float | None:
        return self._upstream.fraction() if self._upstream else None

    def join(self) -> bool:
        """Add a reader, unless the filling has ended or is a copy in a forked process."""
        if self._pid != os.getpid():
            return False
        with self._lock:
            if self.is_broken or self.is_complete:
                return False
            self._readers += 1
            return True

    def leave(self) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            self._readers -= 1
            has_ended = self.is_broken or self.is_complete
            # A one-shot input cannot start again, so its pass waits for the next reader.
            if has_ended or not self._is_one_shot:
                self.end_if_unread()

    def end_if_unread(self) -> None:
        if not self._readers and self._pid == os.getpid():
            self.is_broken = not self.is_complete
            self.file.close()
            self._stop()

    def _stop(self) -> None:
        try:
            self._rest.close()
        finally:
            self._claim.release()
