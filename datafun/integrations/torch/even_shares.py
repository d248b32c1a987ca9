"""`to_torch(even=...)`: a seat with too few elements takes the last ones of those with too many.

A loader batches each worker's elements apart. So it is the same worker of every rank that gets as
many, and the ranks then have as many batches too.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

from datafun.engine.context import StepContext
from datafun.engine.demand import Demand
from datafun.engine.failures import Failure
from datafun.engine.passes import Pass
from datafun.engine.reading import Reading
from datafun.engine.seats import Seat
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.engine.wanted import NO_FIELDS, Wanted
from datafun.errors import RunError
from datafun.values.origins import Origin


class Stretch(NamedTuple):
    """Some neighbouring elements of one seat's share."""

    seat: int
    start: int
    stop: int
    #: No element follows them, but failures may.
    is_last: bool = False
    is_padding: bool = False


def _quotas(seats: list[int], ranks: int, total: int, pads: bool) -> dict[int, int]:
    each_rank, left_over = divmod(total, ranks)
    if pads and left_over:
        each_rank += 1
    workers = len(seats) // ranks
    return {seat: len(range(at // ranks, each_rank, workers)) for at, seat in enumerate(seats)}


def stretches_of(own: Seat, counts: dict[int, int], pads: bool) -> list[Stretch]:
    """`counts` has the lengths of the shares that are evened together, by their seats' indexes."""
    quotas = _quotas(list(counts), own.ranks, sum(counts.values()), pads)
    spare = deque(
        Stretch(s, quotas[s], n, is_last=True) for s, n in counts.items() if n > quotas[s]
    )
    padding = cycle([Stretch(s, 0, n, is_padding=True) for s, n in counts.items() if n])
    taken = {}
    for seat, count in counts.items():
        lacking = quotas[seat] - count
        taken[seat] = [Stretch(seat, 0, min(count, quotas[seat]), is_last=lacking >= 0)]
        while lacking > 0:
            stretch = spare.popleft() if spare else next(padding)
            if (end := stretch.start + lacking) < stretch.stop:
                spare.appendleft(stretch._replace(start=end))
                stretch = stretch._replace(stop=end, is_last=False)
            taken[seat].append(stretch)
            lacking -= stretch.stop - stretch.start
    return taken[own.index]


@dataclass(frozen=True, eq=False, kw_only=True)
class EvenShare(Source):
    kind = "EvenShare"
    traits = Traits(passes_records=True)
    seat: Seat
    even: str
    #: Of every seat's share, if they are known without counting.
    counts: dict[int, int] | None

    def settings(self) -> dict[str, Any]:
        return {"even": self.even}

    def stretches(self, counts: dict[int, int]) -> list[Stretch]:
        return stretches_of(self.seat, counts, pads=self.even == "pad")

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _EvenCursor(self, context, saved)

    def length(self) -> int | None:
        if self.counts is None:
            return None
        return sum(each.stop - each.start for each in self.stretches(self.counts))


class _EvenCursor(Cursor):
    #: The state of the pass that a checkpoint left open.
    _inner: Any

    def __init__(self, source: EvenShare, context: StepContext, saved: Any) -> None:
        self._source, self._context = source, context
        left, self._inner = saved or (None, None)
        #: What it has yet to give. `None` until the shares have been counted.
        self._left = None if left is None else deque(Stretch(*each) for each in left)
        #: How many it has given of the first of those.
        self._given = 0
        self._pass: Pass | None = None
        #: The failures among elements that are skipped or repeated are another pass's.
        self._is_muted = False
        context.resources.callback(lambda: self._pass.close() if self._pass else None)

    def _report(self, failure: Failure) -> None:
        if not self._is_muted:
            self._context.scope.report(failure)

    def _count(self, seat: Seat) -> int:
        scope = replace(
            self._context.scope, stand_in=seat, report=lambda _: None, reading=Reading()
        )
        demand = Demand(origins=False, wanted=Wanted(NO_FIELDS))
        with Pass(self._source.inputs[0], scope, demand=demand) as counting:
            return sum(1 for _ in counting.elements())

    def _counts(self) -> dict[int, int]:
        own = self._source.seat
        peers = (replace(own, rank=rank) for rank in range(own.ranks))
        return self._source.counts or {seat.index: self._count(seat) for seat in peers}

    def blocks(self) -> Iterator[Block]:
        if self._left is None:
            self._left = deque(self._source.stretches(self._counts()))
        while self._left:
            stretch, inner = self._left[0], self._inner
            seat = self._source.seat.at(stretch.seat)
            scope = replace(self._context.scope, stand_in=seat, report=self._report)
            demand = self._context.demand.of_input()
            self._pass, self._inner = Pass(self._source.inputs[0], scope, inner, demand), None
            with self._pass:
                yield self._elements(self._pass.elements(), stretch, is_begun=inner is not None)
            self._left.popleft()
            self._pass, self._given = None, 0

    def _elements(self, elements: Block, stretch: Stretch, is_begun: bool) -> Block:
        if not is_begun:
            self._is_muted = True
            deque(islice(elements, stretch.start), maxlen=0)
        self._is_muted = stretch.is_padding
        wanted = stretch.stop - stretch.start
        for element in islice(elements, wanted):
            self._given += 1
            yield element
        if self._given < wanted or (stretch.is_last and list(islice(elements, 1))):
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
