"""Blocks cut short by time, so that a pass's reader gets control though no element comes.

Between two blocks every step's state is whole, so that is where a checkpoint can be taken.
"""

from itertools import islice
from time import monotonic
from typing import Any

from datafun.engine.messages import Message, PullStream, Stream
from datafun.engine.stages import Receive
from datafun.engine.steps import Block
from datafun.values.chunks import ChunkSize, Counted

#: This stands in place of an element, where a block has ended.
PAUSE = object()
#: A block that pauses is cut after about this time, or this many elements.
PAUSE_SECONDS = 0.05
_MOST_ELEMENTS = 4096


class Pausing:
    """Makes a stage send each block in slices that take about `PAUSE_SECONDS`.

    The pass's reader so gets control though no element comes out. Between two blocks every step's
    state is whole, so that is where a checkpoint can be taken.
    """

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._size = ChunkSize(most_items=_MOST_ELEMENTS, most_seconds=PAUSE_SECONDS)
        self._block: Block = iter(())
        self._slice = Counted[Any](())
        self._slice_size = 1
        self._began = 0.0

    def __call__(self, message: Message) -> Message:
        if isinstance(message, PullStream) and (given := self._slice.count):
            self._size.learn(given, seconds=monotonic() - self._began)
            if given == self._slice_size:  # the block may have more
                return self._next_slice()
        answer = self._receive(message)
        if not isinstance(answer, Stream):
            return answer
        self._block = answer.data
        return self._next_slice()

    def _next_slice(self) -> Stream:
        self._slice_size = self._size.items
        self._began = monotonic()
        self._slice = Counted(islice(self._block, self._slice_size))
        return Stream(self._slice.iterator)
