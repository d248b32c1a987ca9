"""An index as a sink. It has no transactions, so what has been written stays after an error."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from datafun.connectors import driver
from datafun.connectors.elk.client import Server
from datafun.connectors.elk.documents import IdOption
from datafun.connectors.elk.index import Index
from datafun.connectors.elk.long_numbers import keeps_long_numbers
from datafun.connectors.elk.writer import IndexWriter
from datafun.connectors.envelope import Envelope
from datafun.connectors.sink import (
    Receipt,
    ResumableSink,
    Sink,
    SinkWriter,
    Written,
    checkpoint_interval,
)
from datafun.engine.context import StepContext
from datafun.engine.failures import OnError
from datafun.engine.steps import Plan
from datafun.errors import CheckpointError, DataError, ServiceError
from datafun.storage.temporary_files import AtomicFile, exclusively
from datafun.values import arguments
from datafun.values.arguments import Resume
from datafun.values.hashes import digest
from datafun.values.reprs import shorten

#: No index has such a name, and a server would read many of them as a pattern or another request.
_NO_INDEX = re.compile(r'[\\/*?"<>|,#:\s]|^[-_+]|^\.{0,2}$')


def write_elk(
    plan: Plan,
    index: str,
    *,
    id: IdOption,
    resume: Resume,
    checkpoint_every: float,
    on_error: OnError,
    progress: bool | None,
    **connection: Any,
) -> Written:
    """Check the arguments of `Dataset.write_elk`, and carry it out."""
    options: dict[str, Any] = {
        "name": "write_elk",
        "index": _index_name(index),
        "id": _id_option(id),
        "on_error": arguments.error_policy(on_error),
        "trusts_input": resume == "anyway",
        "server": Server.of(SimpleNamespace(**connection)),
    }
    sink: IndexSink
    if arguments.resume(resume):
        sink = ResumableIndexSink(every=checkpoint_interval(checkpoint_every), **options)
    else:
        sink = IndexSink(**options)
    token = keeps_long_numbers.set(True)
    try:
        return driver.write(plan, sink, progress, trusts_input=resume == "anyway")
    finally:
        keeps_long_numbers.reset(token)


def _index_name(index: Any) -> str:
    if not isinstance(index, str):
        raise TypeError(f"index must be the name of one index, not {shorten(index)}")
    if _NO_INDEX.search(index):
        raise ValueError(
            f"index must name one index, alias or data stream, not {shorten(index)}. A name has no "
            'space and none of \\/*?"<>|,#: and does not begin with -, _ or +.'
        )
    return index


def _id_option(id: Any) -> IdOption:
    if id is None or isinstance(id, str):
        return id
    if not callable(id):
        raise TypeError(f"id must be a field's name or a function, not {shorten(id)}")
    function: Callable[[Any], Any] = arguments.plain_function("id", id)
    return function


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexSink(Sink):
    kind = "Elk"
    server: Server
    index: str
    id: IdOption
    trusts_input: bool = False

    @property
    def detail(self) -> str:
        return self.index

    @property
    def refuses_rows(self) -> bool:
        return True

    def prepared(self, elements: list[Any]) -> list[Any]:
        """A function in `id=` gets each element as it is."""
        return elements

    def _connect(self) -> Index:
        return Index(self.server, self.index)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        return IndexWriter(context, self._connect(), self.id, saved, self.trusts_input)

    def publish(self, receipts: list[Receipt]) -> Written:
        rows = sum(receipt.rows for receipt in receipts)
        with closing(self._connect()) as index:
            try:
                index.refresh()
            except ServiceError as error:
                error.add_note(f"datafun: {rows:,} documents are written, but not yet searchable")
                raise
        self.discard()  # the write has ended, so it needs no checkpoint
        if any(receipt.staged for receipt in receipts):
            raise DataError(
                "The hits come from several indexes or routings, and some found their _id taken in "
                f"{self.index!r}. All were sent, but of hits that share an _id only one stays. To "
                """keep all, give id=lambda hit: f"{hit['_index']}/{hit['_id']}". If one """
                'document for each _id is right, as when a copy is repeated, give id="_id".'
            )
        return Written(rows, paths=[])


def _state_folder() -> Path:
    """A folder that does not depend on the working one and, unlike a cache, is not cleared."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "datafun", "write_elk")


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableIndexSink(IndexSink, ResumableSink):
    """A local file holds the checkpoint.

    It is a pickle, so it must not lie where all who can write to a cluster could plant one. It
    need not commit with the rows, since their ids make repeats harmless.
    """

    def settings(self) -> dict[str, Any]:
        return {"id": "a function" if callable(self.id) else self.id}

    @property
    def _key(self) -> str:
        return digest([self.server.address, self.index])

    @property
    def _checkpoint_path(self) -> Path:
        return _state_folder() / f"{self._key}.checkpoint"

    @property
    def address(self) -> str:
        return f"elk://{self._key}"

    @property
    def how_to_start_again(self) -> str:
        return f"To start again, delete {self._checkpoint_path}."

    @contextmanager
    def lock(self) -> Iterator[None]:
        _state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        refusal = f"Another run is writing to {self.index!r} with resume=True. Wait for its end."
        with exclusively(str(self._checkpoint_path.with_suffix(".lock")), refusal):
            yield

    def load(self) -> bytes | None:
        if not self._checkpoint_path.exists():
            return None
        return self._checkpoint_path.read_bytes()

    def commit(self, envelope: bytes) -> None:
        with closing(AtomicFile(str(self._checkpoint_path))) as checkpoint:
            checkpoint.file.write(envelope)
            checkpoint.keep()

    def can_go_on(self, envelope: Envelope) -> bool:
        then = envelope.writer["uuids"]
        with closing(self._connect()) as index:
            now = index.uuids()
            if then and now is not None and set(now).isdisjoint(then):
                raise CheckpointError(
                    f"The index that {self.index!r} named at the checkpoint is gone, and with it "
                    "the documents that were written."
                )
            index.refresh()  # so that a search finds what was written after the checkpoint
        return True

    def discard(self) -> None:
        """The next run then writes every document again."""
        self._checkpoint_path.unlink(missing_ok=True)
