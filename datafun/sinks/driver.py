"""The one write loop, for every sink: plain, resumable, or in the workers of `parallel`."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Any

from datafun.engine import checkpoints
from datafun.engine.context import StepContext
from datafun.engine.failures import Journal
from datafun.engine.passes import Pass
from datafun.engine.plan import Plan
from datafun.engine.runs import Checkpointed
from datafun.engine.steps import Block, Reducing
from datafun.engine.tables import Table
from datafun.errors import CheckpointError
from datafun.runtime.progress import bar, watched_pass
from datafun.sinks.base import Receipt, RunState, Sink, SinkWriter, WriteCheckpoint, Written
from datafun.util.chunk_size import ChunkSize

_CHUNK_ROWS, _CHUNK_BYTES, _CHUNK_SECONDS = 256, 1024 * 1024, 0.1
#: The most of a write's time that goes on checkpoints.
_CHECKPOINT_SHARE = 0.05


def write(plan: Plan, sink: Sink, progress: bool | None) -> Written:
    with sink.lock():
        if sink.checkpoint_every is not None:
            return _ResumableWrite(plan, sink, sink.checkpoint_every).run(progress)
        try:
            return sink.publish(_write_once(plan, sink, progress))
        except BaseException:
            sink.discard()
            raise


def _feed(blocks: Iterable[Block | Table], writer: SinkWriter) -> Iterator[None]:
    """Write in chunks, which stay small for large or slow rows. Yields whenever none is held."""
    size = ChunkSize(most_items=_CHUNK_ROWS, most_bytes=_CHUNK_BYTES, most_seconds=_CHUNK_SECONDS)
    chunk: list[Any] = []
    began = monotonic()
    for number, block in enumerate(blocks):
        if isinstance(block, Table):
            if chunk:
                writer.write(chunk)
                chunk = []
            _write_table(block, writer)
            began = monotonic()
            continue
        is_full = True
        while is_full:
            wanted = min(size.items, writer.room or size.items)
            chunk += islice(block, wanted - len(chunk))
            is_full = len(chunk) == wanted
            if chunk and (is_full or monotonic() - began > _CHUNK_SECONDS):
                written_bytes = writer.write(chunk)
                size.learn(len(chunk), size=written_bytes, seconds=monotonic() - began)
                chunk = []
            elif chunk or number == 0:  # a resumed pass opens with an empty block
                continue
            yield
            began = monotonic()
    if chunk:
        writer.write(chunk)


def _write_table(table: Table, writer: SinkWriter) -> None:
    while (room := writer.room) and room < len(table):
        writer.write_arrow(table.slice(0, room))
        table = table.slice(room)
    if len(table):
        writer.write_arrow(table)


def _write_all(blocks: Iterable[Block | Table], writer: SinkWriter) -> Receipt:
    for _ in _feed(blocks, writer):
        pass
    return writer.finish()


def _context_of(sink: Sink, current: Pass) -> StepContext:
    return StepContext(sink, current.scope, locate=current.locate)


@dataclass(frozen=True, eq=False, kw_only=True)
class _WritePartition(Reducing):
    """A sink's work in a worker. Its partial results are receipts."""

    kind = "WritePartition"
    sink: Sink

    @property
    def holds_elements(self) -> bool:
        return True

    @property
    def needs_whole_partitions(self) -> bool:
        return True

    @property
    def takes_tables(self) -> bool:
        return self.sink.takes_tables

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        return self.partials_of_blocks(iter([elements]), context, partition)

    def partials_of_blocks(
        self, blocks: Iterator[Block | Table], context: StepContext, partition: int | None
    ) -> Block:
        with closing(self.sink.open(context, None, partition)) as writer:
            yield _write_all(blocks, writer)


def _write_once(plan: Plan, sink: Sink, progress: bool | None) -> list[Receipt]:
    reducer = _WritePartition(sink=sink, name=sink.name) if sink.writes_partitions else None
    receipts: list[Receipt] = []
    writer: SinkWriter | None = None

    def so_far() -> int:
        return writer.rows if writer else sum(receipt.rows for receipt in receipts)

    with watched_pass(plan, sink.name, progress, so_far, reducer, sink.takes_tables) as current:
        if current.is_reduced:
            receipts += current.elements()
        if not receipts:  # also where workers found no partition, as that still makes an output
            with closing(sink.open(_context_of(sink, current), None, None)) as writer:
                receipts.append(_write_all(current.blocks_or_tables(), writer))
    return receipts


class _ResumableWrite:
    """One checkpoint holds the run, the output and the dead letters."""

    def __init__(self, plan: Plan, sink: Sink, every: float) -> None:
        self._plan, self._sink, self._every = plan, sink, every
        policies: list[object] = [step.on_error for step in plan.walk()]
        self._journals = {each.path: each for each in policies if isinstance(each, Journal)}

    def run(self, progress: bool | None) -> Written:
        with self._refusing():
            saved = self._sink.load_checkpoint()
            if saved:
                checkpoints.check_chain(saved.run_state.run, self._plan)
        receipt = saved.receipt if saved else None
        receipt = receipt or self._write(saved, progress)
        with self._refusing():
            return self._sink.publish([receipt])

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError as error:
            raise CheckpointError(f"{error} {self._sink.how_to_start_again}") from None

    def _write(self, saved: WriteCheckpoint | None, progress: bool | None) -> Receipt:
        with self._refusing():
            run = Checkpointed(self._plan, saved.run_state.run if saved else None, pauses=True)
        context = _context_of(self._sink, run.current)
        with (
            closing(run),
            closing(self._sink.open(context, saved.writer if saved else None, None)) as writer,
        ):
            if saved:
                self._rewind_journals(saved.run_state.dead_letters)
            self._commit(run, writer)
            due = monotonic() + self._every
            with bar(self._sink.name, progress, lambda: writer.rows, run.current.fraction):
                for _ in _feed(run.current.blocks_to_hold(), writer):
                    if (began := monotonic()) >= due and writer.can_commit():
                        self._commit(run, writer)
                        spent = monotonic() - began
                        due = monotonic() + max(self._every, spent / _CHECKPOINT_SHARE)
                receipt = writer.finish()
            self._commit(run, writer)
        return receipt

    def _rewind_journals(self, sizes: dict[str, int]) -> None:
        for path, size in sizes.items():
            if path in self._journals:
                self._journals[path]._rewind(size)

    def _commit(self, run: Checkpointed, writer: SinkWriter) -> None:
        state = run.state()
        sizes = {path: journal._mark() for path, journal in self._journals.items()}
        writer.commit(RunState(state, sizes))
