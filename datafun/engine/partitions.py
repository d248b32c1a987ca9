"""Sources as lists of partitions, each read in batches from a position.

That one idea serves sharding, shuffling, parallel reads, progress and resuming.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeAlias, TypeVar

from datafun.engine.context import Listed, StepContext
from datafun.engine.narrowed import POSITION, BlockDecoder, Survival
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.tables import Offer, Table
from datafun.engine.wanted import Everything
from datafun.values.arrow_rows import dicts_of
from datafun.values.chunks import Counted
from datafun.values.origins import LinesBefore, Origin

P = TypeVar("P")

#: Takes what is wrong with the current record, and its raw text. Raises, or counts it.
Reject: TypeAlias = Callable[[str, Any], None]
Decode: TypeAlias = Callable[[Iterator[Any], Reject], Block]


@dataclass(slots=True)
class RawBatch:
    """Some raw records of a partition. `decode` takes them one by one, and reads no further."""

    items: Iterable[Any]
    #: Where reading can begin again, in builtins. Batches that share it are counted together.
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
    #: A faster way to decode it, which can also leave fields out.
    block_decoder: BlockDecoder | None = None
    #: Its items are a sequence that is far cheaper to send to a worker whole than one by one.
    is_packed: bool = False
    #: Packed items that pickle as their place in a file, for a worker on this machine.
    stored_items: Sequence[Any] | None = None
    #: In place of `path`, where each item has its own.
    paths: Sequence[str | None] | None = None
    #: Where the data can change unseen: a hash of the item at an index, as it was read.
    landmark: Callable[[int], str] | None = None


RawBatches: TypeAlias = Generator[RawBatch, None, None]
#: From a source that is waiting for input. It has no place in the partition.
NOTHING_YET = RawBatch(())


class OpenBatch:
    """A batch being decoded, which knows how far it has got."""

    def __init__(self, batch: RawBatch, skip: int = 0) -> None:
        self.batch = batch
        self.items = Counted(batch.items)
        self.items.skip(skip)
        self.is_narrowed = False

    def at_once(self, fields: tuple[str, ...] | None, as_list: bool) -> Iterable[Any] | None:
        """Its elements, if its block decoder can give them. They then stand for the raw items."""
        batch = self.batch
        assert batch.block_decoder
        assert isinstance(batch.items, Sequence)
        rows = batch.block_decoder.rows(batch.items, fields)
        if rows is not None:
            rows = list(rows) if as_list else rows
            self.give(rows, is_narrowed=fields is not None)
        return rows

    def give(self, rows: Iterable[Any], is_narrowed: bool) -> None:
        taken = self.items.count
        self.items, self.is_narrowed = Counted(rows), is_narrowed
        self.items.skip(taken)

    def one_by_one(self, context: StepContext) -> Block:
        if self.batch.decode is None:
            return self.items.iterator

        def reject(problem: str, raw: Any) -> None:
            context.reject(problem, raw, self.origin())

        return self.batch.decode(self.items.iterator, reject)

    def whole(self) -> Any:
        batch = self.batch
        return batch.block_decoder.whole(batch.items, self.items.count - 1)  # type: ignore[union-attr, arg-type]

    def origin(self) -> Origin | None:
        batch = self.batch
        path = batch.paths[self.items.count - 1] if batch.paths else batch.path
        if path is None:
            return None
        line = batch.lines[self.items.count - 1] if batch.lines else None
        return path, line or None, batch.lines_before

    def offer_rest(self, table: Table) -> Offer:
        """All of its items count as taken from now on."""
        batch, taken = self.batch, self.items.count
        self.items = Counted((), taken=len(table))
        origin_of = partial(_origin_of, batch.path, batch.lines, batch.lines_before, taken)
        return Offer(table.slice(taken) if taken else table, None, origin_of)


def _origin_of(
    path: str | None, lines: Sequence[int] | None, lines_before: LinesBefore, first: int, row: int
) -> Origin | None:
    return None if path is None else (path, lines[first + row] if lines else None, lines_before)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSource(Source, Generic[P]):
    #: The name of the dataset class that stands for this source.
    class_name: str

    @property
    def kind(self) -> str:
        return self.class_name

    def is_bounded(self, partition: P) -> bool:
        """Whether a piece is small enough for a worker to send back all its elements at once."""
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

    def bundle(self, pieces: Sequence[P], for_workers: bool) -> Sequence[P]:
        """What is read, given the chosen pieces: small ones may be read together."""
        return pieces

    def can_read_again(self, partition: P) -> bool:
        """Whether reading it a second time, from a position, does no harm. It is then hashable."""
        return False

    def can_give_tables(self, partitions: Sequence[P]) -> bool:
        """No partition declares a type that another's values may not fit."""
        return True

    def weight(self, partition: P) -> int:
        return 1

    def after_whole_pass(self, context: StepContext) -> None:
        """One pass has read every record, in this process or in workers."""

    def list_now(self, context: StepContext) -> Listed:
        partitions = self.partitions(context)
        return Listed(partitions, list(map(self.identify, partitions)))

    def list_partitions(self, context: StepContext, is_resumed: bool = False) -> Sequence[P]:
        """The whole partitions, which are noted for checkpoints."""
        listed = context.scope.sources.listed
        # A saved position holds for the listing that its checkpoint was checked against.
        if not (is_resumed and self in listed):
            listed[self] = self.list_now(context)
        return listed[self].partitions

    def list_pieces(self, context: StepContext, is_resumed: bool = False) -> list[P]:
        wholes = self.list_partitions(context, is_resumed)
        return [piece for whole in wholes for piece in self.divide(whole)]

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return PartitionCursor(self, context, saved)


class PartitionCursor(Cursor):
    """Its position is a partition, a batch's start in it, and a count of items from there.

    The landmark of the last of those items follows, if the source has landmarks.
    """

    _index: int
    _start: Any
    _count: int
    _is_for_workers = False

    def __init__(self, source: PartitionedSource[Any], context: StepContext, saved: Any) -> None:
        self._source, self._context = source, context
        self._partitions: Sequence[Any] = ()
        wanted = context.demand.wanted.fields
        self._fields = None if isinstance(wanted, Everything) else tuple(sorted(wanted))
        self._survival = Survival()
        self._tables = context.demand.tables
        self._offer: Offer | None = None
        self._index, self._start, self._count, *landmark = saved or (0, None, 0)
        #: Gives that of the last item before the open batch.
        self._landmark: Callable[[], str] | None = partial(str, *landmark) if landmark else None
        self._is_resumed = bool(saved)
        self._open: OpenBatch | None = None
        self._weight_read = self._weight_now = self._weight_total = 0

    def _list(self) -> Sequence[Any]:
        """What to read where the planner has made no choice."""
        return self._source.list_partitions(self._context, self._is_resumed)

    def blocks(self) -> Generator[Any, None, None]:
        chosen = self._context.demand.partitions
        partitions = self._list() if chosen is None or chosen.pieces is None else chosen.pieces
        partitions = self._partitions = self._source.bundle(partitions, self._is_for_workers)
        is_for_sink = self._tables and not self._tables.is_for_a_node
        if is_for_sink and not self._source.can_give_tables(partitions):
            self._tables = None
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

    def _read(self, partition: Any) -> Generator[Any, None, None]:
        with closing(self._batches(partition)) as batches:
            for opened in batches:
                yield self._elements(opened, partition)

    def _elements(self, opened: OpenBatch, partition: Any) -> Block:
        decoder, wanted = opened.batch.block_decoder, self._context.demand.wanted
        if decoder is None or not self._context.scope.optimizes:
            return opened.one_by_one(self._context)
        fields = self._fields
        if self._context.demand.tables:
            if (rows_of_table := self._offer_table(opened, decoder)) is not None:
                return rows_of_table
            fields = None  # these records go to the sink themselves
        if wanted.is_late and not self._survival.is_below(decoder.break_even):
            fields = None
        if wanted.carries_position and not self._source.can_read_again(partition):
            fields = None
        rows = opened.at_once(fields, as_list=wanted.carries_position)
        self._survival.items += len(opened.batch.items)  # type: ignore[arg-type]
        if rows is None:
            return opened.one_by_one(self._context)
        if fields is not None and wanted.carries_position:
            number, start = self._rereader_number(partition), self._start
            for count, row in enumerate(rows, self._count):
                row[POSITION] = number, start, count
        return opened.items.iterator

    def _offer_table(self, opened: OpenBatch, decoder: BlockDecoder) -> Block | None:
        """Offer the batch as a table, and give the rows that the steps must see, if it can."""
        steps = self._tables
        if steps is None:
            return None
        decode = (
            decoder.table if steps.picks_rows or steps.is_for_a_node else decoder.table_to_write
        )
        if (batch := decode(opened.batch.items)) is None:  # type: ignore[arg-type]
            return None
        if (columns := steps.columns_of(batch)) is None:
            return None
        table = Table(columns, decoder.declares_types)
        if not steps.picks_rows:
            self._offer = opened.offer_rest(table)
            return iter(())
        opened.give(list(dicts_of(batch, self._fields)), is_narrowed=True)
        self._offer = Offer(table, opened.items.iterator)
        return opened.items.iterator

    def take_offer(self) -> Offer | None:
        offer, self._offer = self._offer, None
        return offer

    def _rereader_number(self, partition: Any) -> int:
        scope = self._context.scope
        number = hash((id(self._source), partition))
        if number not in scope.sources.rereaders:
            context = StepContext(self._context.step, replace(scope, optimizes=False))
            scope.sources.rereaders[number] = partial(_read_again, self._source, partition, context)
        return number

    def recall(self) -> Any:
        self._survival.recalled += 1
        opened = self._open
        return opened.whole() if opened and opened.is_narrowed else None

    def _batches(self, partition: Any) -> Generator[OpenBatch, None, None]:
        skip, self._count = self._count, 0
        expected = self._landmark() if skip and self._landmark else None
        batches = self._source.read(partition, self._start, self._context)
        with closing(batches):
            for batch in batches:
                if batch is NOTHING_YET:
                    if not skip:  # until then, `save` would not give the place to resume from
                        yield OpenBatch(batch)
                    continue
                if self._open and batch.start == self._start:
                    self._count += self._open.items.count
                    self._landmark = self._last_landmark()
                else:
                    self._start, self._count = batch.start, 0
                self._open = OpenBatch(batch, skip)
                skip -= self._open.items.count
                if skip:
                    continue
                if expected:
                    self._check_landmark(expected)
                    expected = None
                yield self._open
        self._open = None
        if expected:
            self._report_moved_records()

    def _last_landmark(self) -> Callable[[], str] | None:
        opened = self._open
        if opened and opened.items.count and opened.batch.landmark:
            return partial(opened.batch.landmark, opened.items.count - 1)
        return self._landmark

    def _check_landmark(self, expected: str) -> None:
        found = self._last_landmark()
        if found and found() != expected:
            self._report_moved_records()

    def _report_moved_records(self) -> None:
        context = self._context
        context.scope.reading.stopped.add(context.step)  # so that `Incremental` does not move on
        context.warn_once(
            f"Step {context.label!r} resumes by counting records, but the one that it had last "
            "given is not at its place. So the data has changed since the checkpoint, and records "
            "may now be missed or repeated. To be sure of all, read it again from the start. "
            "Incremental does so in its next run.",
            "moved",
        )

    def save(self) -> Any:
        taken = self._open.items.count if self._open else 0
        if taken and self._open and self._open.batch.after:
            return self._index, self._open.batch.after(taken), 0
        position = self._index, self._start, self._count + taken
        landmark = self._last_landmark() if self._count + taken else None
        return (*position, landmark()) if landmark else position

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


def _read_again(
    source: PartitionedSource[Any], partition: Any, context: StepContext, start: Any, count: int
) -> Any:
    """The element of the item that follows so many from a batch's start."""
    cursor = PartitionCursor(source, context, (0, start, count))
    with closing(cursor._read(partition)) as blocks:
        return next(chain.from_iterable(blocks))
