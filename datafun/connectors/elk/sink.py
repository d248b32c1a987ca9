"""An index as a sink. It has no transactions, so what has been written stays after an error."""

from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from datafun.connectors.elk.client import Server
from datafun.connectors.elk.delivery import Destination
from datafun.connectors.elk.documents import IdOption, Naming
from datafun.connectors.elk.index import Index
from datafun.connectors.elk.writer import IndexWriter, Tally
from datafun.connectors.sink import Receipt, Sink, SinkWriter, Written
from datafun.engine.context import StepContext
from datafun.errors import ServiceError


def new_naming() -> Naming:
    return Naming(token=token_hex(10))


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexSink(Sink):
    kind = "WriteElk"
    server: Server
    index: str
    id: IdOption

    @property
    def detail(self) -> str:
        return self.index

    @property
    def refuses_rows(self) -> bool:
        return True

    def lock(self) -> AbstractContextManager[object]:
        return nullcontext()

    def _connect(self) -> Index:
        return Index(self.server, self.index)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        destination = Destination(self._connect(), is_resumed=False)
        return IndexWriter(context, destination, self.id, new_naming(), Tally())

    def publish(self, receipts: list[Receipt]) -> Written:
        rows = sum(receipt.rows for receipt in receipts)
        with closing(self._connect()) as index:
            try:
                index.refresh()
            except ServiceError as error:
                error.add_note(f"datafun: {rows:,} documents are written, but not yet searchable")
                raise
        return Written(rows, paths=[])

    def discard(self) -> None:
        """A document that has been replaced cannot be brought back."""

    def prepared(self, elements: list[Any]) -> list[Any]:
        """A function in `id=` takes them as they are."""
        return elements
