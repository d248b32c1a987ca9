"""Writes to files, as releases 1.0 and 1.1 named and published them."""

import pickle
from dataclasses import replace

from datafun.connectors.files.sink import ResumableFileSink
from datafun.connectors.files.target import Target
from datafun.connectors.sink import ResumableSink
from datafun.engine import checkpoints
from datafun.errors import CheckpointError
from datafun.formats.registry import Format
from datafun.values.shapes import ShapeLimits

#: The releases had no limits. Some depth is still needed to stop a value that holds itself.
_NO_LIMITS = ShapeLimits(nesting=200, counts_keys=False)


def was_begun_without_shard(target: Target) -> bool:
    """Whether the output's checkpoint is of a release that put no shard in a part's name."""
    try:
        stored = pickle.loads(target.storage.read_bytes(target.checkpoint_path) or b"")
        return not checkpoints.is_current(stored["run"])
    except (CheckpointError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
        return False


def sink_as_in_1_1(sink: ResumableSink) -> ResumableSink:
    """The releases lacked some refusals, whose remedies need another chain than the one begun."""
    if isinstance(sink, ResumableFileSink):
        target = replace(sink.target, format=_without_limits(sink.target.format))
        sink = replace(sink, rewritten=frozenset(), lookalikes=frozenset())
        return replace(sink, target=target, requires_columns=False)
    return sink


def _without_limits(format: Format) -> Format:
    if not hasattr(format.writer, "limits"):
        return format
    writer = type(format.writer.__name__, (format.writer,), {"limits": _NO_LIMITS})
    return replace(format, import_classes=lambda: (format.reader, writer))
