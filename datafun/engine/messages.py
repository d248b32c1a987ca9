"""The four messages that steps exchange."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Message:
    """`sender` and `receiver` are step names; only `Dataset.trace` fills them in."""

    sender: str | None = field(default=None, compare=False, repr=False, kw_only=True)
    receiver: str | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(slots=True)
class StartOfStream(Message):
    """Forward, once: a pass begins. Each round of a `repeat` has its own `epoch`."""

    epoch: int = 0


@dataclass(slots=True)
class PullStream(Message):
    """Backward: send more."""


@dataclass(slots=True)
class Stream(Message):
    """Forward: data. A `DatasetNode` and a trace see one element in `data`."""

    data: Any


@dataclass(slots=True)
class EndOfStream(Message):
    """Forward, once: there is no more."""
