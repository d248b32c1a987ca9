"""Sources as lists of partitions, each read in batches from a position.

That one idea serves sharding, shuffling, parallel reads, progress and resuming.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from datafun.engine.context import Listed, Scope, StepContext
from datafun.engine.demand import POSITION, Everything
from datafun.engine.proofs import Proof, Prover
from datafun.engine.raw_batches import NOTHING_YET, BlockDecoder, OpenBatch, RawBatch, RawBatches
from datafun.engine.steps import Block, Cursor, Source, Step
from datafun.engine.tables import ArrowTable, BlockTable
from datafun.errors import CheckpointError
from datafun.values.arrow_rows import dicts_of
from datafun.values.origins import Origin

P = TypeVar("P")
#: A filter's selectivity is judged mostly by this many of the latest records.
_SELECTIVITY_WINDOW = 4096
GO_ON_ANYWAY = 'give resume="anyway" to go on from the same position'


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedSource(Source, Generic[P]):
    """A source made of parts that can each be read alone, such as files.

    A subclass needs only `partitions` and `read`.
    """

    #: The name of the dataset class that stands for this source.
    class_name: str

    @property
    def kind(self) -> str:
        return self.class_name

    @abstractmethod
    def partitions(self, context: StepContext) -> Sequence[P]:
        """List the whole partitions, in order."""

    @abstractmethod
    def read(self, partition: P, start: Any, context: StepContext) -> RawBatches:
        """Read a partition from its beginning or, if `start` is not `None`, from that start."""

    # --- Checkpoints and progress

    def identify(self, partition: P) -> Any:
        """Give builtins that change when a whole partition does: a name, and then any others."""
        return None

    @property
    def needs_proof(self) -> bool:
        """Whether only its items show a change. A batch with `hash_item` says so for itself."""
        return False

    def held_data(self) -> Any:
        """Give the collection that holds all the source's elements, if there is one."""
        return None

    def weight(self, partition: P) -> int:
        """Give a partition's size, in any unit, for a progress bar."""
        return 1

    def after_whole_pass(self, context: StepContext) -> None:
        """This is called once a pass has read every record, in this process or in workers."""

    # --- Dividing the work

    def divide(self, partition: P) -> Sequence[P]:
        """Cut a partition into pieces of a fixed size, if it can be cut."""
        return [partition]

    def bundle(self, pieces: Sequence[P], for_workers: bool) -> Sequence[P]:
        """Join those of the chosen pieces that are small enough to be read together."""
        return pieces

    def is_bounded(self, partition: P) -> bool:
        """Whether a piece is small enough for a worker to send back all its elements at once."""
        return False

    # --- Only for a source that `narrows`

    def can_read_again(self, partition: P) -> bool:
        """Whether a second read of the partition does no harm. If so, it must be hashable."""
        return False

    def can_give_tables(self, partitions: Sequence[P]) -> bool:
        """Whether the types that each partition declares fit the values of the others."""
        return True

    # --- What the engine calls

    def list_now(self, context: StepContext) -> Listed:
        """List the partitions afresh, with what a checkpoint knows them by."""
        partitions = self.partitions(context)
        return Listed(partitions, list(map(self.identify, partitions)))

    def list_partitions(self, context: StepContext, is_resumed: bool = False) -> Sequence[P]:
        """List the whole partitions, and note them for the run's checkpoints."""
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

    def still_gives(self, proof: Proof, scope: Scope) -> bool:
        """Read again what the proof was made from, and say whether it is the same."""
        context = StepContext(self, replace(scope, pauses=False))
        partitions = self.list_partitions(context, is_resumed=True)
        if proof.partition >= len(partitions):
            return False
        batches = self.read(partitions[proof.partition], proof.start, context)
        with context.resources, closing(batches):
            return proof.fits(chain.from_iterable(batch.items for batch in batches))


def refuse_other_input(source: Step, scope: Scope, difference: str) -> None:
    """Raise about a source that has changed since the checkpoint, unless the user trusts it."""
    if not scope.trusts_input:
        raise CheckpointError(
            f"The input of step {scope.labels[source]!r} is not what the checkpoint was made from: "
            f"{difference}. Restore it, start again, or {GO_ON_ANYWAY}."
        )
    scope.reading.stopped.add(source)  # records may be missed, so `Incremental` must not move on


class PartitionReader:
    """Reads a source's partitions as raw batches, and keeps the position that a checkpoint saves.

    A position is a partition's index, a batch's start in that, and a count of the items taken
    since. A hash of the last of those items follows, if the source hashes its records.
    """

    def __init__(self, source: PartitionedSource[Any], context: StepContext, saved: Any) -> None:
        self._source = source
        self._context = context
        self._is_resumed = bool(saved)
        index, start, count, *saved_hash = saved or (0, None, 0)
        self.index: int = index
        self._start: Any = start
        #: How many items lie between `_start` and the open batch.
        self._count: int = count
        #: Gives the hash of the last of those.
        self._earlier_hash: Callable[[], str] | None = None
        if saved_hash:
            self._earlier_hash = partial(str, *saved_hash)
        self._open: OpenBatch | None = None
        self._prover: Prover | None = None
        #: By its `id`, each whole partition's index in the source's listing.
        self._listed_at: dict[int, int] = {}
        self._partition_count = 0
        self._total_weight = 0
        self._finished_weight = 0
        self._current_weight = 0

    def partitions_to_read(self, for_workers: bool) -> Sequence[Any]:
        """List what the planner has chosen or, if it has made no choice, everything."""
        choice = self._context.demand.partitions
        pieces: Sequence[Any]
        if choice is not None and choice.pieces is not None:
            pieces = choice.pieces
        elif for_workers:
            pieces = self._source.list_pieces(self._context, self._is_resumed)
        else:
            pieces = self._source.list_partitions(self._context, self._is_resumed)
        scope = self._context.scope
        if scope.proves_elements and (listed := scope.sources.listed.get(self._source)):
            self._listed_at = {id(whole): at for at, whole in enumerate(listed.partitions)}
        return self._source.bundle(pieces, for_workers)

    def number_in_proof(self, partition: Any) -> int | None:
        """Give the index by which a `Proof` knows a partition, if the run takes checkpoints."""
        return self._listed_at.get(id(partition))

    def remaining(self, partitions: Sequence[Any]) -> Iterator[Any]:
        """Give the partitions from the position on. Each counts as read when the next is asked."""
        weights = [self._source.weight(partition) for partition in partitions]
        self._partition_count = len(partitions)
        self._finished_weight = sum(weights[: self.index])
        self._total_weight = sum(weights)
        while self.index < len(partitions):
            self._current_weight = weights[self.index]
            yield partitions[self.index]
            self._finished_weight += self._current_weight
            self.index += 1
            self._start = None
            self._count = 0

    def batches(self, partition: Any) -> Generator[OpenBatch, None, None]:
        """Read a partition from the position on, passing over the items taken before it."""
        to_skip = self._count
        self._count = 0
        expected_hash = None
        if to_skip and self._earlier_hash:
            expected_hash = self._earlier_hash()
        with closing(self._source.read(partition, self._start, self._context)) as batches:
            for batch in batches:
                if batch is NOTHING_YET:
                    if not to_skip:  # until then, `save` would not give the place to resume from
                        yield OpenBatch(batch)
                    continue
                opened = self._move_to(self._proving(batch, partition), to_skip)
                to_skip -= opened.items.count
                if to_skip:
                    continue
                if expected_hash:
                    self._check_last_hash(expected_hash)
                    expected_hash = None
                yield opened
        self._open = None
        if expected_hash:  # the partition has become too short to hold that record
            self._report_moved_records()
        if self._prover:
            self._prover.note_end()
            self._prover = None

    def _proving(self, batch: RawBatch, partition: Any) -> RawBatch:
        """Have the batch's items go into the source's proof as they are taken, if it needs one."""
        number = self.number_in_proof(partition)
        if number is None or not (batch.hash_item or self._source.needs_proof):
            return batch
        if self._prover is None or self._prover.start != batch.start:
            progress = self._context.scope.reading.progress
            self._prover = Prover(progress, self._source, number, batch.start)
        return replace(batch, items=self._prover.watching(batch.items))

    def _move_to(self, batch: RawBatch, skip: int) -> OpenBatch:
        if self._open and batch.start == self._start:
            self._count += self._open.items.count
            self._earlier_hash = self._last_hash()
        else:
            self._start = batch.start
            self._count = 0
        self._open = OpenBatch(batch, skip)
        return self._open

    def _last_hash(self) -> Callable[[], str] | None:
        """Give a function that hashes the item taken last. Only a checkpoint pays for a call."""
        opened = self._open
        if opened and opened.items.count and opened.batch.hash_item:
            return partial(opened.batch.hash_item, opened.items.count - 1)
        return self._earlier_hash

    def _check_last_hash(self, expected: str) -> None:
        last_hash = self._last_hash()
        if last_hash and last_hash() != expected:
            self._report_moved_records()

    def _report_moved_records(self) -> None:
        difference = "the record that it had last given is not at its place"
        refuse_other_input(self._source, self._context.scope, difference)

    def note_end(self) -> None:
        """Tell the source that all its records have been read, unless this pass had only some."""
        if not self._is_resumed and not self._context.scope.partition_shards:
            self._source.after_whole_pass(self._context)

    def save(self) -> Any:
        opened = self._open
        taken = opened.items.count if opened else 0
        if opened and taken and opened.batch.after:
            return self.index, opened.batch.after(taken), 0
        count = self._count + taken
        if count and (last_hash := self._last_hash()):
            return self.index, self._start, count, last_hash()
        return self.index, self._start, count

    def fraction(self) -> float | None:
        opened = self._open
        if opened and (length := self._source.length()):
            return (self._count + opened.items.count) / length
        if not self._total_weight:
            return None
        of_partition = opened.batch.fraction if opened else None
        if of_partition is None and self._partition_count == 1:
            return None
        weight_read = self._finished_weight + (of_partition or 0) * self._current_weight
        return weight_read / self._total_weight


class _Selectivity:
    """The share of recent records that passed a filter, and so were wanted whole."""

    def __init__(self) -> None:
        self.decoded = 0.0
        self.recalled = 0.0

    def is_below(self, share: float) -> bool:
        if self.decoded > _SELECTIVITY_WINDOW:
            self.decoded /= 2
            self.recalled /= 2
        return self.recalled < share * self.decoded


class PartitionCursor(PartitionReader, Cursor):
    """Decodes each raw batch in the cheapest form that the later steps allow."""

    def __init__(self, source: PartitionedSource[Any], context: StepContext, saved: Any) -> None:
        super().__init__(source, context, saved)
        fields = context.demand.wanted.fields
        self._fields = None if isinstance(fields, Everything) else tuple(sorted(fields))
        self._selectivity = _Selectivity()
        self._table_steps = context.demand.tables
        self._block_table: BlockTable | None = None

    def blocks(self) -> Generator[Block, None, None]:
        partitions = self.partitions_to_read(for_workers=False)
        is_for_sink = self._table_steps and not self._table_steps.is_for_a_node
        if is_for_sink and not self._source.can_give_tables(partitions):
            self._table_steps = None
        for partition in self.remaining(partitions):
            yield from self.blocks_of(partition)
        self.note_end()

    def blocks_of(self, partition: Any) -> Generator[Block, None, None]:
        with closing(self.batches(partition)) as batches:
            for opened in batches:
                yield self._decode(opened, partition)

    def _decode(self, opened: OpenBatch, partition: Any) -> Block:
        decoder = opened.batch.block_decoder
        block = None
        if decoder is not None and self._context.scope.optimizes:
            block = self._decode_as_table(opened, decoder)
            if block is None:
                block = self._decode_as_rows(opened, decoder, partition)
        if block is None:
            return opened.decode_one_by_one(self._context)
        return block

    def _decode_as_table(self, opened: OpenBatch, decoder: BlockDecoder) -> Block | None:
        """Keep the batch's table for `take_table`, and give the rows that the steps must see."""
        steps = self._table_steps
        if steps is None:
            return None
        if steps.picks_rows or steps.is_for_a_node:
            whole = decoder.table(opened.batch.sequence)
        else:
            whole = decoder.table_to_write(opened.batch.sequence)
        if whole is None:
            return None
        columns = steps.columns_of(whole)
        if columns is None:
            return None
        table = ArrowTable(columns, decoder.declares_types)
        if not steps.picks_rows:
            self._block_table = opened.give_table(table)
            return iter(())
        rows = opened.give_rows(list(dicts_of(whole, self._fields)), is_narrowed=True)
        self._block_table = BlockTable(table, rows)
        return rows

    def _decode_as_rows(
        self, opened: OpenBatch, decoder: BlockDecoder, partition: Any
    ) -> Block | None:
        fields = self._fields_to_decode(decoder, partition)
        rows = decoder.rows(opened.batch.sequence, fields)
        self._selectivity.decoded += len(opened.batch.sequence)
        if rows is None:
            return None
        if self._context.demand.wanted.carries_position:
            rows = list(rows)
            if fields is not None:
                self._add_positions(rows, partition)
        return opened.give_rows(rows, is_narrowed=fields is not None)

    def _fields_to_decode(self, decoder: BlockDecoder, partition: Any) -> tuple[str, ...] | None:
        """Choose the fields for the next batch. `None` stands for all of them."""
        demand = self._context.demand
        if demand.tables:  # the batch has no table, so its records go to the sink themselves
            return None
        if demand.wanted.is_late and not self._selectivity.is_below(decoder.break_even):
            return None
        if demand.wanted.carries_position and not self._source.can_read_again(partition):
            return None
        return self._fields

    def _add_positions(self, rows: list[Any], partition: Any) -> None:
        """Mark narrowed records, so that `StepContext.whole` can read any of them again."""
        scope = self._context.scope
        number = hash((id(self._source), partition))
        if number not in scope.sources.rereaders:
            context = StepContext(self._context.step, replace(scope, optimizes=False))
            scope.sources.rereaders[number] = partial(_read_again, self._source, partition, context)
        start = self._start
        for count, row in enumerate(rows, self._count):
            row[POSITION] = number, start, count

    def take_table(self) -> BlockTable | None:
        block_table = self._block_table
        self._block_table = None
        return block_table

    def recall(self) -> Any:
        self._selectivity.recalled += 1
        opened = self._open
        return opened.whole() if opened and opened.is_narrowed else None

    def locate(self) -> Origin | None:
        return self._open.origin() if self._open else None


def _read_again(
    source: PartitionedSource[Any], partition: Any, context: StepContext, start: Any, count: int
) -> Any:
    """Decode the item that follows `count` others from a batch's start."""
    cursor = PartitionCursor(source, context, (0, start, count))
    with closing(cursor.blocks_of(partition)) as blocks:
        return next(chain.from_iterable(blocks))
