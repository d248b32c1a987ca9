"""What every resumable sink does with its checkpoint, a pickled dict with a `format`."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from datafun.engine.checkpoints import differing_setting
from datafun.engine.failures import resumable_output
from datafun.errors import CheckpointError


def unpickled(data: bytes, latest_format: int) -> dict[str, Any]:
    try:
        saved: dict[str, Any] = pickle.loads(data)
        is_newer = saved["format"] > latest_format
    except Exception as error:
        raise CheckpointError(f"The checkpoint cannot be read: {error!r}.") from None
    if is_newer:
        raise CheckpointError("The checkpoint is from a newer datafun. Upgrade.")
    return saved


def check_settings(saved: dict[str, Any], settings: dict[str, Any]) -> None:
    if difference := differing_setting(saved["settings"], settings):
        name, then, _ = difference
        raise CheckpointError(f"The write was begun with {name}={then}.")


@contextmanager
def marking_dead_letters(output: str) -> Iterator[None]:
    """They then name this output, so that resuming it takes back only its own."""
    token = resumable_output.set(output)
    try:
        yield
    finally:
        resumable_output.reset(token)
