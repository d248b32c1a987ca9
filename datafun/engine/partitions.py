"""Sources as lists of partitions, each read in batches from a position.

That one idea serves sharding, shuffling, parallel reads, progress and resuming.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

from datafun.engine.context import StepContext
from datafun.engine.failures import Place
from datafun.engine.steps import Block, Cursor, Source
from datafun.util.counting import Counted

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
        return self.batch.decode(
            self.items.iterator, lambda problem, raw: context.reject(problem, raw, self.place())
        )

    def place(self) -> Place | None:
        batch = self.batch
        if batch.path is None:
            return None
        line = batch.lines[self.items.count - 1] if batch.lines else None
        return Place(batch.path, line, batch.lines_before)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSource(Source, Generic[P]):
    #: The name of the dataset class that stands for this source.
    class_name: str

    @property
    def kind(self) -> str:
        return self.class_name

    @property
    def portable(self) -> bool:
        """Whether another process can read a partition."""
        return False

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

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return PartitionCursor(self, context, saved)


class Layout:
    """A pass's partitions. Until reading begins, nodes may select among them and reorder them."""

    def __init__(self, source: PartitionedSource[Any], context: StepContext) -> None:
        self._source, self._context = source, context
        self._arranged: list[Any] | None = None

    @cached_property
    def whole(self) -> Sequence[Any]:
        partitions = self._source.partitions(self._context)
        self._context.scope.inputs[self._source] = list(map(self._source.identify, partitions))
        return partitions

    @property
    def pieces(self) -> list[Any]:
        if self._arranged is None:
            self._arranged = [piece for whole in self.whole for piece in self._source.divide(whole)]
        return self._arranged

    def arrange(self, pieces: list[Any]) -> None:
        self._arranged = pieces

    @property
    def to_read(self) -> Sequence[Any]:
        return self.whole if self._arranged is None else self._arranged


class PartitionCursor(Cursor):
    """Its position is a partition, a batch's start in it, and a count of items from there."""

    layout: Layout
    _index: int
    _start: Any
    _count: int

    def __init__(self, source: PartitionedSource[Any], context: StepContext, saved: Any) -> None:
        self._source, self._context = source, context
        self.layout = Layout(source, context)
        self._index, self._start, self._count = saved or (0, None, 0)
        self._open: OpenBatch | None = None
        self._weight_read = self._weight_now = self._weight_total = 0

    def blocks(self) -> Generator[Any, None, None]:
        partitions = self.layout.to_read
        weights = [self._source.weight(partition) for partition in partitions]
        self._weight_read, self._weight_total = sum(weights[: self._index]), sum(weights)
        while self._index < len(partitions):
            self._weight_now = weights[self._index]
            yield from self._read(partitions[self._index])
            self._weight_read += self._weight_now
            self._index, self._start, self._count = self._index + 1, None, 0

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

    def locate(self) -> Place | None:
        return self._open.place() if self._open else None

    def fraction(self) -> float | None:
        current = self._open
        within = current.batch.fraction if current else None
        if current and (length := self._source.length()):
            return (self._count + current.items.count) / length
        if not self._weight_total or (within is None and len(self.layout.to_read) == 1):
            return None
        return (self._weight_read + (within or 0) * self._weight_now) / self._weight_total
