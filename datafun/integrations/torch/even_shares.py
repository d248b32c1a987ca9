"""`to_torch(even=...)`: a process with too few elements takes the last ones of those with too many.

A loader batches each worker's elements apart. So it is the same worker of every rank that gets as
many, and the ranks then have as many batches too.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

from datafun.engine.context import Reading, StepContext
from datafun.engine.demand import NO_FIELDS, Demand, Wanted
from datafun.engine.failures import Failure
from datafun.engine.loader_processes import LoaderProcess
from datafun.engine.passes import Pass
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.errors import RunError
from datafun.values.origins import Origin


class Slice(NamedTuple):
    """Some neighbouring elements of one share. Checkpoints store it as a tuple."""

    #: The index of the process whose share that is.
    owner: int
    start: int
    stop: int
    #: No element follows them, but failures may.
    is_last: bool = False
    is_padding: bool = False


def _quotas(counts: dict[int, int], ranks: int, pads: bool) -> dict[int, int]:
    """Give the number of elements that each process is to have."""
    each_rank, left_over = divmod(sum(counts.values()), ranks)
    if pads and left_over:
        each_rank += 1
    workers = len(counts) // ranks
    return {owner: len(range(at // ranks, each_rank, workers)) for at, owner in enumerate(counts)}


def _slices_of(process: LoaderProcess, counts: dict[int, int], pads: bool) -> list[Slice]:
    """`counts` has the lengths of the shares that are evened together, by their owners' indexes."""
    quotas = _quotas(counts, process.ranks, pads)
    spare = deque(
        Slice(owner, quotas[owner], count, is_last=True)
        for owner, count in counts.items()
        if count > quotas[owner]
    )
    padding = cycle(
        [Slice(owner, 0, count, is_padding=True) for owner, count in counts.items() if count]
    )
    taken = {}
    for owner, count in counts.items():
        lacking = quotas[owner] - count
        taken[owner] = [Slice(owner, 0, min(count, quotas[owner]), is_last=lacking >= 0)]
        while lacking > 0:
            part = spare.popleft() if spare else next(padding)
            end = part.start + lacking
            if end < part.stop:
                spare.appendleft(part._replace(start=end))
                part = part._replace(stop=end, is_last=False)
            taken[owner].append(part)
            lacking -= part.stop - part.start
    return taken[process.index]


@dataclass(frozen=True, eq=False, kw_only=True)
class EvenShare(Source):
    kind = "EvenShare"
    traits = Traits(passes_records=True)
    loader_process: LoaderProcess
    even: str
    #: The length of every process's share, if those are known without counting.
    counts: dict[int, int] | None

    def settings(self) -> dict[str, Any]:
        return {"even": self.even}

    def slices(self, counts: dict[int, int]) -> list[Slice]:
        return _slices_of(self.loader_process, counts, pads=self.even == "pad")

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _EvenCursor(self, context, saved)

    def length(self) -> int | None:
        if self.counts is None:
            return None
        return sum(each.stop - each.start for each in self.slices(self.counts))


class _EvenCursor(Cursor):
    #: The state of the pass that a checkpoint left open.
    _inner: Any

    def __init__(self, source: EvenShare, context: StepContext, saved: Any) -> None:
        self._source = source
        self._context = context
        left, self._inner = saved or (None, None)
        #: The slices that are yet to be given, or `None` until the shares have been counted.
        self._left = None if left is None else deque(Slice(*each) for each in left)
        #: How many elements of the first of those have been given.
        self._given = 0
        self._pass: Pass | None = None
        #: The failures among elements that are skipped or repeated are another pass's.
        self._is_muted = False
        context.resources.callback(self._close)

    def _close(self) -> None:
        if self._pass:
            self._pass.close()

    def _report(self, failure: Failure) -> None:
        if not self._is_muted:
            self._context.scope.report(failure)

    def _count(self, owner: LoaderProcess) -> int:
        scope = replace(
            self._context.scope, reads_for=owner, report=lambda _: None, reading=Reading()
        )
        demand = Demand(origins=False, wanted=Wanted(NO_FIELDS))
        with Pass(self._source.inputs[0], scope, demand=demand) as counting:
            return sum(1 for _ in counting.elements())

    def _counts(self) -> dict[int, int]:
        own = self._source.loader_process
        peers = (replace(own, rank=rank) for rank in range(own.ranks))
        return self._source.counts or {peer.index: self._count(peer) for peer in peers}

    def blocks(self) -> Iterator[Block]:
        if self._left is None:
            self._left = deque(self._source.slices(self._counts()))
        while self._left:
            part = self._left[0]
            owner = self._source.loader_process.at(part.owner)
            scope = replace(self._context.scope, reads_for=owner, report=self._report)
            demand = self._context.demand.of_input()
            is_begun = self._inner is not None
            self._pass = Pass(self._source.inputs[0], scope, self._inner, demand)
            self._inner = None
            with self._pass:
                yield self._elements(self._pass.elements(), part, is_begun)
            self._left.popleft()
            self._pass = None
            self._given = 0

    def _elements(self, elements: Block, part: Slice, is_begun: bool) -> Block:
        if not is_begun:
            self._is_muted = True
            deque(islice(elements, part.start), maxlen=0)
        self._is_muted = part.is_padding
        wanted = part.stop - part.start
        for element in islice(elements, wanted):
            self._given += 1
            yield element
        has_too_few = self._given < wanted
        has_too_many = part.is_last and bool(list(islice(elements, 1)))
        if has_too_few or has_too_many:
            raise RunError(
                f"even={self._source.even!r} counted another number of elements than it then got. "
                "The input and the steps must give as many on each pass of an epoch."
            )

    def save(self) -> Any:
        if self._left is None:
            return None
        if self._pass is None:
            return list(map(tuple, self._left)), self._inner
        first, *others = self._left
        left = first._replace(start=first.start + self._given), *others
        return list(map(tuple, left)), self._pass.save()

    def locate(self) -> Origin | None:
        return self._pass.locate() if self._pass else None

    def recall(self) -> dict[str, Any] | None:
        return self._pass.recall() if self._pass else None
