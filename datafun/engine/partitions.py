"""Sources as lists of partitions, each read in batches from a position.

That one idea serves sharding, shuffling, parallel reads, progress and resuming.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from datafun.engine.context import StepContext
from datafun.engine.steps import Block, Cursor, Source
from datafun.util.counting import Counted
from datafun.util.origins import Origin

P = TypeVar("P")

#: Takes what is wrong with the current record, and its raw text. Raises, or counts it.
Reject: TypeAlias = Callable[[str, Any], None]
Decode: TypeAlias = Callable[[Iterator[Any], Reject], Block]


@dataclass(slots=True)
class RawBatch:
    """Some raw records of a partition. `decode` takes them one by one, and reads no further."""

    items: Iterable[Any]
    #: Where reading can begin again, in builtins. RawBatches that share one are counted from it.
    start: Any = None
    decode: Decode | None = None
    path: str | None = None
    #: The line on which each item begins.
    lines: Sequence[int] | None = None
    lines_before: Callable[[], int] | None = None
    #: How much of the partition lies before this batch's end.
    fraction: float | None = None
    #: The start that follows the first n items, where the source has one for each.
    after: Callable[[int], Any] | None = None


RawBatches: TypeAlias = Generator[RawBatch, None, None]


class OpenBatch:
    """A batch being decoded, which knows how far it has got."""

    def __init__(self, batch: RawBatch, skip: int = 0) -> None:
        self.batch = batch
        self.items = Counted(batch.items)
        self.items.skip(skip)

    def elements(self, context: StepContext) -> Block:
        if self.batch.decode is None:
            return self.items.iterator

        def reject(problem: str, raw: Any) -> None:
            context.reject(problem, raw, self.origin())

        return self.batch.decode(self.items.iterator, reject)

    def origin(self) -> Origin | None:
        batch = self.batch
        if batch.path is None:
            return None
        line = batch.lines[self.items.count - 1] if batch.lines else None
        return batch.path, line, batch.lines_before


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSource(Source, Generic[P]):
    #: The name of the dataset class that stands for this source.
    class_name: str

    @property
    def kind(self) -> str:
        return self.class_name

    def is_bounded(self, partition: P) -> bool:
        """Whether a piece is small enough for its elements to travel in one lot."""
        return False

    @abstractmethod
    def partitions(self, context: StepContext) -> Sequence[P]:
        """The whole partitions, in order."""

    @abstractmethod
    def read(self, partition: P, start: Any, context: StepContext) -> RawBatches:
        """A partition from its beginning or, if `start` is not `None`, from a batch's start."""

    def divide(self, partition: P) -> Sequence[P]:
        """The partition in pieces of a fixed size, where it has any."""
        return [partition]

    def identify(self, partition: P) -> Any:
        """Builtins that change when a whole partition's content does: a name, then any others."""
        return None

    def weight(self, partition: P) -> int:
        return 1

    def after_whole_pass(self, context: StepContext) -> None:
        """One pass has read every record, in this process or in workers."""

    def list_partitions(self, context: StepContext) -> Sequence[P]:
        """The whole partitions, which are noted for checkpoints."""
        partitions = self.partitions(context)
        context.scope.inputs[self] = list(map(self.identify, partitions))
        return partitions

    def list_pieces(self, context: StepContext) -> list[P]:
        return [piece for whole in self.list_partitions(context) for piece in self.divide(whole)]

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return PartitionCursor(self, context, saved)


class PartitionCursor(Cursor):
    """Its position is a partition, a batch's start in it, and a count of items from there."""

    _index: int
    _start: Any
    _count: int

    def __init__(self, source: PartitionedSource[Any], context: StepContext, saved: Any) -> None:
        self._source, self._context = source, context
        self._partitions: Sequence[Any] = ()
        self._index, self._start, self._count = saved or (0, None, 0)
        self._is_resumed = bool(saved)
        self._open: OpenBatch | None = None
        self._weight_read = self._weight_now = self._weight_total = 0

    def _list(self) -> Sequence[Any]:
        """What to read where the planner has made no choice."""
        return self._source.list_partitions(self._context)

    def blocks(self) -> Generator[Any, None, None]:
        chosen = self._context.demand.partitions
        partitions = self._list() if chosen is None or chosen.pieces is None else chosen.pieces
        self._partitions = partitions
        weights = [self._source.weight(partition) for partition in partitions]
        self._weight_read, self._weight_total = sum(weights[: self._index]), sum(weights)
        while self._index < len(partitions):
            self._weight_now = weights[self._index]
            yield from self._read(partitions[self._index])
            self._weight_read += self._weight_now
            self._index, self._start, self._count = self._index + 1, None, 0
        self._exhausted()

    def _exhausted(self) -> None:
        if not self._is_resumed and not self._context.scope.partition_shards:
            self._source.after_whole_pass(self._context)

    def _read(self, partition: Any) -> Iterator[Any]:
        with closing(self._batches(partition)) as batches:
            for opened in batches:
                yield opened.elements(self._context)

    def _batches(self, partition: Any) -> Generator[OpenBatch, None, None]:
        skip, self._count = self._count, 0
        with closing(self._source.read(partition, self._start, self._context)) as batches:
            for batch in batches:
                if self._open and batch.start == self._start:
                    self._count += self._open.items.count
                else:
                    self._start, self._count = batch.start, 0
                self._open = OpenBatch(batch, skip)
                skip -= self._open.items.count
                if not skip:
                    yield self._open
        self._open = None

    def save(self) -> Any:
        taken = self._open.items.count if self._open else 0
        if taken and self._open and self._open.batch.after:
            return self._index, self._open.batch.after(taken), 0
        return self._index, self._start, self._count + taken

    def locate(self) -> Origin | None:
        return self._open.origin() if self._open else None

    def fraction(self) -> float | None:
        current = self._open
        within = current.batch.fraction if current else None
        if current and (length := self._source.length()):
            return (self._count + current.items.count) / length
        if not self._weight_total or (within is None and len(self._partitions) == 1):
            return None
        return (self._weight_read + (within or 0) * self._weight_now) / self._weight_total
