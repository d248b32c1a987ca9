"""The one write loop, for every sink: plain, resumable, or in the workers of `parallel`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from datafun.concurrency.progress import bar, watched_pass
from datafun.connectors.envelope import Envelope, load_envelope
from datafun.connectors.sink import Receipt, ResumableSink, Sink, SinkWriter, Written
from datafun.engine import checkpoints
from datafun.engine.context import StepContext
from datafun.engine.counters import Stats
from datafun.engine.delivery import delivering, report_earlier_run
from datafun.engine.demand import Demand
from datafun.engine.failures import Journal, Reporter, resumable_output
from datafun.engine.passes import Pass
from datafun.engine.roles import Reducing
from datafun.engine.runs import Checkpointed, check_same_elements, run_stats, stats_in
from datafun.engine.steps import Block, Plan
from datafun.engine.tables import ArrowTable
from datafun.errors import CheckpointError
from datafun.storage.base import DamagedError
from datafun.values.chunks import ChunkSize
from datafun.values.origins import Locate, Origin

_CHUNK_ROWS = 256
_CHUNK_BYTES = 1024 * 1024
#: A writer of columns pays for each in every chunk, so a chunk of very wide rows may be larger.
_CHUNK_BYTES_PER_FIELD = 1024
#: How long rows may be waited for. The writer's own time does not count, as fewer rows may not
#: shorten it.
_CHUNK_SECONDS = 0.1
#: The most of a write's time that goes on checkpoints.
_CHECKPOINT_SHARE = 0.05


def write(plan: Plan, sink: Sink, progress: bool | None, trusts_input: bool = False) -> Written:
    """If it `trusts_input`, a resumed write goes on though its input has changed."""
    refusals = Reporter({sink.name: sink.on_error})
    output = (sink.kind, sink.detail) if sink.detail else object()
    with delivering(output, plan), sink.lock(), ExitStack() as ending:
        ending.callback(refusals.warn_of_skipped)
        if isinstance(sink, ResumableSink):
            ending.callback(resumable_output.reset, resumable_output.set(sink.address))
            written, stats = _ResumableWrite(plan, sink, refusals, progress, trusts_input).run()
        else:
            written, stats = _write_plainly(plan, sink, refusals, progress)
    sink_stats = {
        "step": sink.name,
        "in": stats[-1]["out"],
        "out": written.rows,
        "failures": refusals.failures[sink.name],
    }
    return written._with_stats(Stats([*stats, sink_stats]))


# From blocks to a writer


class _Chunk:
    """The rows on their way to a writer, with their origins if there is a `locate`."""

    def __init__(self, sink: Sink, writer: SinkWriter, locate: Locate | None) -> None:
        self._sink = sink
        self._writer = writer
        self._locate = locate
        self.rows: list[Any] = []
        self._origins: list[Origin | None] = []

    @property
    def width(self) -> int:
        first = self.rows[0]
        return len(first) if isinstance(first, dict) else 1

    def fill(self, block: Block, size: int) -> None:
        taken = islice(block, size - len(self.rows))
        if self._locate is None:
            self.rows += taken
            return
        for row in taken:
            self.rows.append(row)
            self._origins.append(self._locate())

    def write(self) -> int:
        """Empty the chunk into the writer, and give its size in bytes."""
        if not self.rows:
            return 0
        rows = self._sink.prepared(self.rows)
        origins = self._origins
        self.rows = []
        self._origins = []
        if self._locate is None:
            return self._writer.write(rows)
        return self._writer.write_located(rows, origins)


def _feed(
    blocks: Iterable[Block | ArrowTable], sink: Sink, writer: SinkWriter, locate: Locate | None
) -> Iterator[None]:
    """Write in chunks, which stay small for large or slow rows. Yields whenever no row is held."""
    size = ChunkSize(most_items=_CHUNK_ROWS, most_bytes=_CHUNK_BYTES, most_seconds=_CHUNK_SECONDS)
    chunk = _Chunk(sink, writer, locate)
    began = monotonic()
    for number, block in enumerate(blocks):
        if isinstance(block, ArrowTable):
            chunk.write()
            if len(block):
                writer.write_arrow(block)
            began = monotonic()
            continue
        is_full = True
        while is_full:
            wanted = min(size.items, writer.room or size.items)
            chunk.fill(block, wanted)
            count = len(chunk.rows)
            is_full = count == wanted
            if count:
                if not is_full and monotonic() - began <= _CHUNK_SECONDS:
                    break  # the next block adds to it
                waited = monotonic() - began
                size.most_bytes = max(_CHUNK_BYTES, _CHUNK_BYTES_PER_FIELD * chunk.width)
                size.learn(count, size=chunk.write(), seconds=waited)
            elif number == 0:
                break  # a resumed pass opens with an empty block
            yield
            began = monotonic()
    chunk.write()


def _write_all(
    blocks: Iterable[Block | ArrowTable], sink: Sink, writer: SinkWriter, locate: Locate | None
) -> Receipt:
    for _ in _feed(blocks, sink, writer, locate):
        pass
    return writer.finish()


def _context_of(sink: Sink, plan: Plan, current: Pass, refusals: Reporter) -> StepContext:
    scope = replace(current.scope, labels={sink: sink.name}, report=refusals)
    known_fields = partial(plan.known_fields, current.scope)
    return StepContext(sink, scope, locate=current.locate, known_fields=known_fields)


# Plain writes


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
        self, blocks: Iterator[Block | ArrowTable], context: StepContext, partition: int | None
    ) -> Block:
        with closing(self.sink.open(context, None, partition)) as writer:
            yield _write_all(blocks, self.sink, writer, None)


def _write_plainly(
    plan: Plan, sink: Sink, refusals: Reporter, progress: bool | None
) -> tuple[Written, Stats]:
    try:
        receipts, stats = _stage(plan, sink, refusals, progress)
        return sink.publish(receipts), stats
    except BaseException:
        sink.discard()
        raise


def _stage(
    plan: Plan, sink: Sink, refusals: Reporter, progress: bool | None
) -> tuple[list[Receipt], Stats]:
    receipts: list[Receipt] = []
    writer: SinkWriter | None = None

    def rows_so_far() -> int:
        return writer.rows if writer else sum(receipt.rows for receipt in receipts)

    reducer = _WritePartition(sink=sink, name=sink.name) if sink.writes_partitions else None
    demand = Demand(
        origins=sink.refuses_rows, reducer=reducer, takes_tables=sink.takes_tables, stats=True
    )
    with watched_pass(plan, sink.name, progress, rows_so_far, demand) as current:
        if current.is_reduced:
            receipts += (each for each in current.elements() if each.rows or each.staged)
        # Where workers have staged nothing, the caller makes the empty output, since only the
        # caller knows the source's fields.
        if not receipts:
            context = _context_of(sink, plan, current, refusals)
            locate = current.locate if sink.refuses_rows else None
            with closing(sink.open(context, None, None)) as writer:
                receipts.append(_write_all(current.blocks_or_tables(), sink, writer, locate))
    return receipts, run_stats(current.scope)


# Resumable writes


class _ResumableWrite:
    """A write that commits an `Envelope` before its first row, every so often, and at its end."""

    def __init__(
        self,
        plan: Plan,
        sink: ResumableSink,
        refusals: Reporter,
        progress: bool | None,
        trusts_input: bool,
    ) -> None:
        self._plan = plan
        self._sink = sink
        self._refusals = refusals
        self._progress = progress
        self._trusts_input = trusts_input
        policies: list[object] = [step.on_error for step in (*plan.walk(), sink)]
        self._journals = {each.path: each for each in policies if isinstance(each, Journal)}

    def run(self) -> tuple[Written, Stats]:
        with self._saying_how_to_start_again():
            saved = self._load()
        if saved and saved.receipt:
            receipt = saved.receipt
            stats = self._recall_finished_run(saved)
        else:
            try:
                receipt, stats = self._write(saved)
            except DamagedError:
                self._spoil()
                raise
        with self._saying_how_to_start_again():
            return self._sink.publish([receipt]), stats

    @contextmanager
    def _saying_how_to_start_again(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError as error:
            raise CheckpointError(f"{error} {self._sink.how_to_start_again}") from None

    def _load(self) -> Envelope | None:
        saved = load_envelope(self._sink)
        if saved and not checkpoints.is_current(saved.run):
            from datafun.stored.writes import sink_for

            self._sink = sink_for(self._sink, saved.run)
        return saved

    def _recall_finished_run(self, saved: Envelope) -> Stats:
        with self._saying_how_to_start_again():
            state, plan = checkpoints.matched(saved.run, self._plan)
            if not self._trusts_input:
                check_same_elements(state, plan)
        self._restore_refusals(saved)
        report_earlier_run(plan, state)
        return stats_in(state, plan)

    def _restore_refusals(self, saved: Envelope) -> None:
        self._refusals.failures[self._sink.name] = saved.refused
        if saved.skipped:
            self._refusals.skipped[self._sink.name] = saved.skipped

    def _rewind_journals(self, saved: Envelope) -> None:
        for path, size in saved.dead_letters.items():
            if path in self._journals:
                self._journals[path]._rewind(size)

    def _write(self, saved: Envelope | None) -> tuple[Receipt, Stats]:
        sink = self._sink
        run_state = saved.run if saved else None
        writer_state = saved.writer if saved else None
        demand = Demand(origins=sink.refuses_rows)
        with self._saying_how_to_start_again():
            run = Checkpointed(
                self._plan, run_state, pauses=True, demand=demand, trusts_input=self._trusts_input
            )
        context = _context_of(sink, run.plan, run.current, self._refusals)
        with closing(run), closing(sink.open(context, writer_state, None)) as writer:
            if saved:
                self._restore_refusals(saved)
                self._rewind_journals(saved)
            self._commit(run, writer)
            with bar(sink.name, self._progress, lambda: writer.rows, run.current.fraction):
                self._feed_and_commit(run, writer)
                receipt = writer.finish()
            self._commit(run, writer, receipt)
        return receipt, run.stats()

    def _feed_and_commit(self, run: Checkpointed, writer: SinkWriter) -> None:
        sink = self._sink
        locate = run.current.locate if sink.refuses_rows else None
        due = monotonic() + sink.every
        for _ in _feed(run.current.blocks_to_hold(), sink, writer, locate):
            began = monotonic()
            if began >= due and self._commit(run, writer):
                spent = monotonic() - began
                due = monotonic() + max(sink.every, spent / _CHECKPOINT_SHARE)

    def _commit(
        self, run: Checkpointed, writer: SinkWriter, receipt: Receipt | None = None
    ) -> bool:
        """Take a checkpoint, unless the writer puts it off. Gives whether one was taken."""
        sink = self._sink
        # The writer and the run come first, as saving them may still report failures.
        writer_state = writer.save()
        if writer_state is None:
            return False
        run_state = run.state()
        dead_letters = {path: journal._mark() for path, journal in self._journals.items()}
        envelope = Envelope(
            sink=sink.kind,
            settings=sink.settings(),
            run=run_state,
            dead_letters=dead_letters,
            refused=self._refusals.failures[sink.name],
            skipped=self._refusals.skipped.get(sink.name),
            writer=writer_state,
            receipt=receipt,
        )
        sink.commit(envelope.to_bytes())
        return True

    def _spoil(self) -> None:
        """Rows of a damaged file may have been written, so no run may go on from the checkpoint."""
        self._sink.discard()
        if kept := load_envelope(self._sink):
            self._sink.commit(replace(kept, is_spoiled=True).to_bytes())
