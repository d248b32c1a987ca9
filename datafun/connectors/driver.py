"""The one write loop, for every sink: plain, resumable, or in the workers of `parallel`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from datafun.concurrency.progress import bar, watched_pass
from datafun.connectors.sink import Receipt, RunState, Sink, SinkWriter, WriteCheckpoint, Written
from datafun.engine import checkpoints
from datafun.engine.context import StepContext
from datafun.engine.delivery import delivering, report_earlier_run
from datafun.engine.demand import Demand
from datafun.engine.failures import Journal, Reporter
from datafun.engine.passes import Pass, run_stats
from datafun.engine.roles import Reducing
from datafun.engine.runs import Checkpointed, stats_in
from datafun.engine.steps import Block, Plan
from datafun.engine.tables import Table
from datafun.engine.tally import Stats
from datafun.errors import CheckpointError
from datafun.storage.base import DamagedError
from datafun.values.chunks import ChunkSize
from datafun.values.origins import Locate, Origin

_CHUNK_ROWS, _CHUNK_BYTES, _CHUNK_SECONDS = 256, 1024 * 1024, 0.1
#: The most of a write's time that goes on checkpoints.
_CHECKPOINT_SHARE = 0.05


def write(plan: Plan, sink: Sink, progress: bool | None) -> Written:
    refusals = Reporter({sink.name: sink.on_error})
    output = (sink.kind, sink.detail) if sink.detail else object()
    with delivering(output, plan), sink.lock(), ExitStack() as ending:
        ending.callback(refusals.warn_of_skipped)
        if sink.checkpoint_every is not None:
            return _ResumableWrite(plan, sink, sink.checkpoint_every, refusals).run(progress)
        try:
            receipts, stats = _write_once(plan, sink, progress, refusals)
            return _with_stats(sink.publish(receipts), sink, stats, refusals.failures[sink.name])
        except BaseException:
            sink.discard()
            raise


def _with_stats(written: Written, sink: Sink, stats: Stats, refused: int) -> Written:
    own = {"step": sink.name, "in": stats[-1]["out"], "out": written.rows, "failures": refused}
    return written._with_stats(Stats([*stats, own]))


class _Chunk:
    """The rows on their way to a writer. If there is `locate`, each with its origin."""

    def __init__(self, sink: Sink, writer: SinkWriter, locate: Locate | None) -> None:
        self._sink, self._writer, self._locate = sink, writer, locate
        self.rows: list[Any] = []
        self._origins: list[Origin | None] = []

    def fill(self, block: Block, size: int) -> None:
        taken = islice(block, size - len(self.rows))
        if self._locate is None:
            self.rows += taken
            return
        for row in taken:
            self.rows.append(row)
            self._origins.append(self._locate())

    def write(self) -> int:
        rows, origins, self.rows, self._origins = self.rows, self._origins, [], []
        if not rows:
            return 0
        rows = self._sink.prepared(rows)
        return self._writer.write_located(rows, origins) if origins else self._writer.write(rows)


def _feed(
    blocks: Iterable[Block | Table], sink: Sink, writer: SinkWriter, locate: Locate | None = None
) -> Iterator[None]:
    """Write in chunks, which stay small for large or slow rows. Yields whenever none is held."""
    size = ChunkSize(most_items=_CHUNK_ROWS, most_bytes=_CHUNK_BYTES, most_seconds=_CHUNK_SECONDS)
    chunk, began = _Chunk(sink, writer, locate), monotonic()
    for number, block in enumerate(blocks):
        if isinstance(block, Table):
            chunk.write()
            write_table(block, writer)
            began = monotonic()
            continue
        is_full = True
        while is_full:
            wanted = min(size.items, writer.room or size.items)
            chunk.fill(block, wanted)
            count = len(chunk.rows)
            is_full = count == wanted
            if count and (is_full or monotonic() - began > _CHUNK_SECONDS):
                size.learn(count, size=chunk.write(), seconds=monotonic() - began)
            elif count or number == 0:  # a resumed pass opens with an empty block
                continue
            yield
            began = monotonic()
    chunk.write()


def write_table(table: Table, writer: SinkWriter) -> None:
    while (room := writer.room) and room < len(table):
        writer.write_arrow(table.slice(0, room))
        table = table.slice(room)
    if len(table):
        writer.write_arrow(table)


def _write_all(
    blocks: Iterable[Block | Table], sink: Sink, writer: SinkWriter, locate: Locate | None = None
) -> Receipt:
    for _ in _feed(blocks, sink, writer, locate):
        pass
    return writer.finish()


def _context_of(sink: Sink, plan: Plan, current: Pass, refusals: Reporter) -> StepContext:
    scope = replace(current.scope, labels={sink: sink.name}, report=refusals)
    known_fields = partial(plan.known_fields, current.scope)
    return StepContext(sink, scope, locate=current.locate, known_fields=known_fields)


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
            yield _write_all(blocks, self.sink, writer)


def _write_once(
    plan: Plan, sink: Sink, progress: bool | None, refusals: Reporter
) -> tuple[list[Receipt], Stats]:
    reducer = _WritePartition(sink=sink, name=sink.name) if sink.writes_partitions else None
    receipts: list[Receipt] = []
    writer: SinkWriter | None = None

    def so_far() -> int:
        return writer.rows if writer else sum(receipt.rows for receipt in receipts)

    asked = Demand(
        origins=sink.refuses_rows, reducer=reducer, takes_tables=sink.takes_tables, stats=True
    )
    with watched_pass(plan, sink.name, progress, so_far, asked) as current:
        if current.is_reduced:
            receipts += current.elements()
        if sink.omits_empty_parts:  # only here are the source's fields known
            receipts[:] = (receipt for receipt in receipts if receipt.rows)
        if not receipts:  # also where workers found no partition, as that still makes an output
            context = _context_of(sink, plan, current, refusals)
            locate = current.locate if sink.refuses_rows else None
            with closing(sink.open(context, None, None)) as writer:
                receipts.append(_write_all(current.blocks_or_tables(), sink, writer, locate))
    return receipts, run_stats(current.scope)


def _blocks_of(run: Checkpointed) -> Iterator[Block]:
    """Release 1.0 wrote a named tuple as an array, so a file that it began goes on that way."""
    blocks = run.current.blocks_to_hold()
    return blocks if run.revision > 1 else (map(_unnamed, each) for each in blocks)


def _unnamed(element: Any) -> Any:
    return tuple(element) if isinstance(element, tuple) else element


class _ResumableWrite:
    """One checkpoint holds the run, the output and the dead letters."""

    def __init__(self, plan: Plan, sink: Sink, every: float, refusals: Reporter) -> None:
        self._plan, self._sink, self._every, self._refusals = plan, sink, every, refusals
        policies: list[object] = [step.on_error for step in (*plan.walk(), sink)]
        self._journals = {each.path: each for each in policies if isinstance(each, Journal)}

    def run(self, progress: bool | None) -> Written:
        with self._refusing():
            saved = self._sink.load_checkpoint()
            if saved:
                state, plan = checkpoints.matched(saved.run_state.run, self._plan)
        if saved and saved.run_state.skipped:
            self._refusals.skipped[self._sink.name] = saved.run_state.skipped
        if saved:
            self._refusals.failures[self._sink.name] = saved.run_state.run.get("refused", 0)
        if saved and saved.receipt:
            report_earlier_run(plan, state)
            receipt, stats = saved.receipt, stats_in(state, plan)
        else:
            try:
                receipt, stats = self._write(saved, progress)
            except DamagedError:
                self._sink.spoil_checkpoint()
                raise
        with self._refusing():
            written = self._sink.publish([receipt])
        return _with_stats(written, self._sink, stats, self._refusals.failures[self._sink.name])

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError as error:
            raise CheckpointError(f"{error} {self._sink.how_to_start_again}") from None

    def _write(self, saved: WriteCheckpoint | None, progress: bool | None) -> tuple[Receipt, Stats]:
        with self._refusing():
            state, locates = saved.run_state.run if saved else None, self._sink.refuses_rows
            run = Checkpointed(self._plan, state, pauses=True, demand=Demand(origins=locates))
        context = _context_of(self._sink, run.plan, run.current, self._refusals)
        locate = run.current.locate if locates else None
        with (
            closing(run),
            closing(self._sink.open(context, saved.writer if saved else None, None)) as writer,
        ):
            if saved:
                self._rewind_journals(saved.run_state.dead_letters)
            self._commit(run, writer)
            due = monotonic() + self._every
            with bar(self._sink.name, progress, lambda: writer.rows, run.current.fraction):
                for _ in _feed(_blocks_of(run), self._sink, writer, locate):
                    if (began := monotonic()) >= due and writer.can_commit():
                        self._commit(run, writer)
                        spent = monotonic() - began
                        due = monotonic() + max(self._every, spent / _CHECKPOINT_SHARE)
                receipt = writer.finish()
            self._commit(run, writer)
        return receipt, run.stats()

    def _rewind_journals(self, sizes: dict[str, int]) -> None:
        for path, size in sizes.items():
            if path in self._journals:
                self._journals[path]._rewind(size)

    def _commit(self, run: Checkpointed, writer: SinkWriter) -> None:
        writer.settle()
        state = run.state() | {"refused": self._refusals.failures[self._sink.name]}
        sizes = {path: journal._mark() for path, journal in self._journals.items()}
        writer.commit(RunState(state, sizes, self._refusals.skipped.get(self._sink.name)))
