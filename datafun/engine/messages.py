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
    """The message that begins a pass. `DatasetNode.start` receives it.

    Attributes:
        epoch: The epoch given to `Dataset.open`, or 0. Each round of `repeat` has its own.
        sender: In a `Dataset.trace`, the name of the step that sent it. Otherwise `None`.
        receiver: In a trace, the name of the step that got it. Otherwise `None`.

    Example:
        >>> class WithEpoch(dfn.DatasetNode):
        ...     def start(self, message):
        ...         return {"epoch": message.epoch}
        ...
        ...     def compute(self, stream, state):
        ...         return dfn.Stream((state["epoch"], stream.data))
        >>> list(dfn.load(["a"]).then(WithEpoch()).open(epoch=3))
        [(3, 'a')]
    """

    epoch: int = 0


@dataclass(slots=True)
class PullStream(Message):
    """The message that asks the step before for more.

    Return it from `DatasetNode.compute` to pass nothing on for an element.

    Attributes:
        sender: In a `Dataset.trace`, the name of the step that sent it. Otherwise `None`.
        receiver: In a trace, the name of the step that got it. Otherwise `None`.

    Example:
        >>> class Positive(dfn.DatasetNode):
        ...     def compute(self, stream, state):
        ...         return stream if stream.data > 0 else dfn.PullStream()
        >>> dfn.load([1, -2, 3]).then(Positive()).collect()
        [1, 3]
    """


@dataclass(slots=True)
class Stream(Message):
    """The message that carries an element to the next step.

    `DatasetNode.compute` receives one for each element, and returns one to pass a value on.

    Attributes:
        data: The element.
        sender: In a `Dataset.trace`, the name of the step that sent it. Otherwise `None`.
        receiver: In a trace, the name of the step that got it. Otherwise `None`.

    Example:
        >>> class Upper(dfn.DatasetNode):
        ...     def compute(self, stream, state):
        ...         return dfn.Stream(stream.data.upper())
        >>> dfn.load(["a", "b"]).then(Upper()).collect()
        ['A', 'B']
    """

    data: Any


@dataclass(slots=True)
class EndOfStream(Message):
    """The message that says that there are no more elements.

    Return it from `DatasetNode.compute` to end the pass early.

    Attributes:
        sender: In a `Dataset.trace`, the name of the step that sent it. Otherwise `None`.
        receiver: In a trace, the name of the step that got it. Otherwise `None`.

    Example:
        >>> class UntilBlank(dfn.DatasetNode):
        ...     def compute(self, stream, state):
        ...         return stream if stream.data else dfn.EndOfStream()
        >>> dfn.load(["a", "", "b"]).then(UntilBlank()).collect()
        ['a']
    """
