"""An index as a resumable sink.

The checkpoint is a local file: it is a pickle, so it must not lie where all who can write to a
cluster could plant one. It need not commit with the rows, since their ids make repeats harmless.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from datafun.connectors.checkpointing import check_settings, marking_dead_letters, unpickled
from datafun.connectors.elk.delivery import Destination
from datafun.connectors.elk.documents import Naming
from datafun.connectors.elk.sink import IndexSink, new_naming
from datafun.connectors.elk.writer import IndexWriter, Tally
from datafun.connectors.sink import Receipt, RunState, SinkWriter, WriteCheckpoint, Written
from datafun.engine.context import StepContext
from datafun.errors import CheckpointError
from datafun.storage.atomic_file import AtomicFile
from datafun.storage.file_lock import exclusively
from datafun.values.hashes import digest
from datafun.values.pickling import dumps_by_name

FORMAT = 1


def _state_folder() -> Path:
    """The same from any working folder and, unlike a cache, not one that is cleared."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "datafun", "write_elk")


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableIndexSink(IndexSink):
    every: float

    @property
    def checkpoint_every(self) -> float:
        return self.every

    @property
    def _key(self) -> str:
        return digest([self.server.address, self.index])

    @property
    def checkpoint_path(self) -> Path:
        return _state_folder() / f"{self._key}.checkpoint"

    @property
    def how_to_start_again(self) -> str:
        return f"To start again, delete {self.checkpoint_path}."

    def settings(self) -> dict[str, Any]:
        return {"id": "a function" if callable(self.id) else self.id}

    @contextmanager
    def lock(self) -> Iterator[None]:
        _state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        refusal = f"Another run is writing to {self.index!r} with resume=True. Wait for its end."
        lock_path = str(self.checkpoint_path.with_suffix(".lock"))
        with marking_dead_letters(f"elk://{self._key}"), exclusively(lock_path, refusal):
            yield

    def spoil_checkpoint(self) -> None:
        """The next run writes every document again, under the same id."""
        self.checkpoint_path.unlink(missing_ok=True)

    def load_checkpoint(self) -> WriteCheckpoint | None:
        if not self.checkpoint_path.exists():
            return None
        saved = unpickled(self.checkpoint_path.read_bytes(), FORMAT)
        check_settings(saved, self.settings())
        with closing(self._connect()) as index:
            uuids = index.uuids()
            if saved["uuids"] and uuids is not None and set(uuids).isdisjoint(saved["uuids"]):
                raise CheckpointError(
                    f"The index that {self.index!r} named at the checkpoint is gone, and with it "
                    "the documents that were written."
                )
            index.refresh()  # so that a search finds what was written after the checkpoint
        run_state = RunState(saved["run"], saved["dead_letters"], saved["skipped"])
        receipt = Receipt(saved["tally"]["written"]) if saved["is_complete"] else None
        return WriteCheckpoint(run_state, saved, receipt)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        naming = Naming(**saved["naming"]) if saved else new_naming()
        tally = Tally(**saved["tally"]) if saved else Tally()
        destination = Destination(self._connect(), is_resumed=saved is not None)
        return _ResumableWriter(self, context, destination, naming, tally)

    def publish(self, receipts: list[Receipt]) -> Written:
        written = super().publish(receipts)
        self.checkpoint_path.unlink()
        return written


class _ResumableWriter(IndexWriter):
    def __init__(
        self,
        sink: ResumableIndexSink,
        context: StepContext,
        destination: Destination,
        naming: Naming,
        tally: Tally,
    ) -> None:
        super().__init__(context, destination, sink.id, naming, tally)
        self._sink, self._is_complete = sink, False

    def can_commit(self) -> bool:
        return True

    def commit(self, run_state: RunState) -> None:
        saved = {
            "format": FORMAT,
            "settings": self._sink.settings(),
            "run": run_state.run,
            "dead_letters": run_state.dead_letters,
            "skipped": run_state.skipped,
            "naming": asdict(self._naming),
            "tally": asdict(self._tally),
            "uuids": self._destination.index.uuids() if self.rows else None,
            "is_complete": self._is_complete,
        }
        with closing(AtomicFile(str(self._sink.checkpoint_path))) as checkpoint:
            checkpoint.file.write(dumps_by_name(saved))
            checkpoint.keep()

    def finish(self) -> Receipt:
        receipt = super().finish()
        self._is_complete = True
        return receipt
