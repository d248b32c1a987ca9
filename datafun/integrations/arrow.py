"""`to_arrow`, and Arrow's stream protocol. Both learn the schema from all the records first."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import RawIOBase
from time import monotonic
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary, finalize

from datafun.connectors import driver
from datafun.connectors.sink import Receipt, Sink, SinkWriter, Written
from datafun.engine.context import StepContext, nowhere
from datafun.engine.partitions import PartitionedSource
from datafun.engine.runs import run_scope
from datafun.engine.steps import Plan
from datafun.engine.tables import ArrowTable
from datafun.errors import collecting_warnings
from datafun.formats.arrow.builder import TableBuilder
from datafun.formats.arrow.table_writer import TableWriter
from datafun.formats.base import SchemaWriteOptions
from datafun.values.arrow_rows import dicts_of
from datafun.values.tape import Tape


def to_arrow(plan: Plan, schema: Any, progress: bool | None) -> Any:
    """Run the plan, and give its records as one `pyarrow.Table`."""
    tables: list[Any] = []
    builder = _run(plan, tables.append, schema, progress)
    return builder.joined(tables)


def arrow_c_stream(plan: Plan, requested_schema: object) -> object:
    """A stream's schema comes first, so the records wait in a temporary file for the last."""
    return _stream_of(plan).__arrow_c_stream__(requested_schema)


class _Tables(TableWriter):
    """A writer that hands on each table, in the schema so far, where a format would encode it."""

    title = "Arrow"

    def __init__(self, options: SchemaWriteOptions, keep: Callable[[Any], None]) -> None:
        super().__init__(options, lambda data: None)
        self._keep = keep

    def open_file(self, sink: RawIOBase, first: Any) -> Any:
        return RawIOBase()

    def write_table(self, file: Any, table: Any) -> None:
        self._keep(table)

    def read_back(self, opened: BinaryIO) -> Iterator[Any]:
        raise AssertionError("Nothing is rewritten")


class _Writer(SinkWriter):
    def __init__(self, tables: _Tables) -> None:
        self._tables = tables

    @property
    def rows(self) -> int:  # type: ignore[override]
        return self._tables.written

    def write(self, rows: list[Any]) -> int:
        self._tables.write(rows)
        self._tables.written += len(rows)
        return self._tables.taken_bytes or 0

    def write_arrow(self, table: ArrowTable) -> None:
        if self._tables.write_arrow(table):
            self._tables.written += len(table)
        else:
            self.write(list(dicts_of(table.batch)))

    def finish(self) -> Receipt:
        self._tables.end_file()
        return Receipt(self.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ArrowSink(Sink):
    kind = "Arrow"
    tables: _Tables

    @property
    def takes_tables(self) -> bool:
        return True

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        self.tables.known_fields = context.known_fields
        return _Writer(self.tables)

    def publish(self, receipts: list[Receipt]) -> Written:
        return Written(receipts[0].rows, [])


def _run(
    plan: Plan, keep: Callable[[Any], None], schema: Any, progress: bool | None
) -> TableBuilder:
    tables = _Tables(SchemaWriteOptions(path="to_arrow", schema=schema), keep)
    driver.write(plan, _ArrowSink(tables=tables, name="to_arrow"), progress)
    tables.known_fields = nowhere  # which would keep the plan alive
    return tables.builder


class _Spool:
    """One pass's tables, on disk."""

    def __init__(self, plan: Plan, inputs: list[Any]) -> None:
        self.inputs = inputs
        tape = Tape()
        finalize(self, tape.close)
        self._tape = tape
        self._builder = _run(plan, lambda table: tape.write([table]), schema=None, progress=None)
        self.schema = self._builder.schema
        self.made_at = monotonic()

    def batches(self) -> Iterator[Any]:
        for table in self._tape:
            yield from self._builder.conformed(table).to_batches()


#: DuckDB asks for up to three streams for one query, and reads only the last. So that the
#: dataset runs once, a pass that nothing has read serves again for a moment.
_latest: "WeakKeyDictionary[Plan, _Spool]" = WeakKeyDictionary()
_FRESH_SECONDS = 5


def _inputs_of(plan: Plan) -> list[Any]:
    """Identify the inputs that would show a change. To list any other might take a query."""
    with collecting_warnings([]), run_scope(plan) as scope:  # the pass gives the warnings
        inputs = []
        for step in scope.steps:
            if isinstance(step, PartitionedSource) and step.has_data_versions and not step.listener:
                with suppress(FileNotFoundError):  # the pass says so, or an earlier step makes it
                    listed = step.list_now(StepContext(step, scope))
                    inputs.append((listed.identities, listed.fingerprints))
        return inputs


def _stream_of(plan: Plan) -> Any:
    from pyarrow import RecordBatchReader

    spool = _latest.get(plan)
    is_fresh = spool is not None and monotonic() <= spool.made_at + _FRESH_SECONDS
    inputs = _inputs_of(plan)
    if spool is None or not is_fresh or inputs != spool.inputs:
        spool = _latest[plan] = _Spool(plan, inputs)

    def batches() -> Iterator[Any]:
        _latest.pop(plan, None)
        yield from spool.batches()

    return RecordBatchReader.from_batches(spool.schema, batches())
