"""The checkpoint of a resumable write, which has one layout whatever the sink."""

import pickle
from dataclasses import dataclass
from typing import Any

from datafun.connectors.sink import Receipt, ResumableSink
from datafun.engine.checkpoints import differing_setting
from datafun.errors import CheckpointError
from datafun.values.pickling import dumps_by_name

FORMAT = 4


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """It is stored as a pickled dict of its fields, with a `format`."""

    #: The sink's `kind` and `settings()`.
    sink: str
    settings: dict[str, Any]
    #: The checkpoint of the run.
    run: dict[str, Any]
    #: The size of each `DeadLetters` file.
    dead_letters: dict[str, int]
    #: How many records the sink has refused.
    refused: int
    #: How many of those it has skipped, and the first cause.
    skipped: tuple[int, str] | None
    #: What `SinkWriter.save` gave.
    writer: dict[str, Any]
    #: Set once all the rows are written, and only publishing is left.
    receipt: Receipt | None
    #: The rows may be wrong, so no later run may go on from here.
    is_spoiled: bool = False

    def to_bytes(self) -> bytes:
        stored = {"format": FORMAT, **vars(self)}
        if self.receipt:
            stored["receipt"] = vars(self.receipt)
        return dumps_by_name(stored)


def load_envelope(sink: ResumableSink) -> Envelope | None:
    """The checkpoint from which this sink's write goes on, if there is one."""
    data = sink.load()
    if data is None:
        return None
    envelope = _decoded(data, sink)
    if envelope.sink != sink.kind:
        raise CheckpointError("The checkpoint is of a write to another kind of output.")
    if envelope.is_spoiled:
        raise CheckpointError(
            "The write read a file that was damaged on the way, so its rows may be wrong."
        )
    if not sink.can_go_on(envelope):
        return None
    _check_settings(envelope.settings, sink.settings())
    return envelope


def _decoded(data: bytes, sink: ResumableSink) -> Envelope:
    try:
        stored = pickle.loads(data)
        if stored["format"] == FORMAT:
            return _from_stored(stored)
        if stored["format"] < FORMAT:
            from datafun.stored.writes import upgraded_envelope

            return upgraded_envelope(stored, sink)
    except Exception as error:
        raise CheckpointError(f"The checkpoint cannot be read: {error!r}.") from None
    raise CheckpointError("The checkpoint is from a newer datafun. Upgrade.")


def _from_stored(stored: dict[str, Any]) -> Envelope:
    fields = {name: value for name, value in stored.items() if name != "format"}
    if fields["receipt"]:
        fields["receipt"] = Receipt(**fields["receipt"])
    return Envelope(**fields)


def _check_settings(then: dict[str, Any], now: dict[str, Any]) -> None:
    difference = differing_setting(then, now)
    if difference is None:
        return
    name, shown, _ = difference
    if isinstance(then.get(name), dict):  # it is in our own terms, which would tell a user little
        raise CheckpointError(f"The write was begun with another {name}.")
    raise CheckpointError(f"The write was begun with {name}={shown}.")
