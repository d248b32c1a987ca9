"""Bounded queues of blocks between steps that run at the same time.

A producer puts a block, then waits for room. If its wait would close a circle of waits, it moves
the full queue to disk instead, so no graph deadlocks.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from threading import Condition
from typing import Any

from datafun.engine.cancellation import Cancelled
from datafun.engine.context import StepContext
from datafun.engine.stages import PAUSE_SECONDS
from datafun.engine.steps import Block, Cursor, Source
from datafun.engine.traits import Traits
from datafun.errors import RunError
from datafun.values.chunks import Counted
from datafun.values.tape import Tape

#: The most elements in a block.
BLOCK_ELEMENTS = 8192
#: How many full blocks a queue holds before its producers wait.
QUEUE_BLOCKS = 3


class Waiter:
    """A step that may wait for others: for input, or for room in their inboxes."""

    def __init__(self, changed: Condition) -> None:
        self.changed = changed
        self.inboxes: list[Inbox] = []
        self.waits_for_room_in: Inbox | None = None

    def _awaited(self) -> Iterator["Waiter"]:
        """Give the steps that this one is waiting for."""
        if self.waits_for_room_in and self.waits_for_room_in.is_full:
            yield self.waits_for_room_in.owner
        for inbox in self.inboxes:
            if inbox.is_awaited and inbox.is_empty:
                yield from inbox.producers

    def _is_in_a_circle(self) -> bool:
        reached: set[Waiter] = set()
        frontier = list(self._awaited())
        while frontier and self not in reached:
            other = frontier.pop()
            if other not in reached:
                reached.add(other)
                frontier += other._awaited()
        return self in reached

    def wait_for_room(self, inbox: "Inbox") -> None:
        with self.changed:
            self.waits_for_room_in = inbox
            while inbox.is_full:
                if self._is_in_a_circle():
                    inbox.move_to_disk()
                else:
                    self.changed.wait()
            self.waits_for_room_in = None


class Inbox:
    """The queue that one parameter of a step reads, from any number of producers."""

    def __init__(self, owner: Waiter) -> None:
        self.owner = owner
        self._changed = owner.changed
        owner.inboxes.append(self)
        self.producers: set[Waiter] = set()
        self.is_awaited = False
        self.is_closed = False
        self._is_cancelled = False
        #: Each block, with the part of a full block's room that it takes.
        self._blocks: deque[tuple[list[Any], float]] = deque()
        self._load = 0.0
        #: The blocks that were moved to disk, which come first, and how far they have been read.
        self._tape = Tape()
        self._tape_read = 0
        #: The block that is being read, and how many elements were taken before it.
        self._current: list[Any] = []
        self._taking = Counted[Any](())
        self._taken_before = 0

    @property
    def is_full(self) -> bool:
        return self._load >= QUEUE_BLOCKS

    @property
    def is_empty(self) -> bool:
        return not self._blocks and not self._tape.end

    @property
    def taken(self) -> int:
        return self._taken_before + self._taking.count

    def put(self, block: list[Any], load: float) -> None:
        with self._changed:
            if not self.is_closed:
                self._blocks.append((block, load))
                self._load += load
                self._changed.notify_all()

    def move_to_disk(self) -> None:
        while self._blocks:
            self._tape.write(self._blocks.popleft()[0])
        self._load = 0
        self._changed.notify_all()

    def get(self, timeout: float | None = None) -> Block | None:
        """Give the next block: an empty one if none comes in time, and `None` at the end."""
        with self._changed:
            self.is_awaited = True
            self._changed.notify_all()  # a waiting producer may now be in a circle
            has_news = self._changed.wait_for(
                lambda: not self.is_empty or not self.producers or self.is_closed, timeout
            )
            self.is_awaited = False
            if not has_news:
                return iter(())
            if self._is_cancelled:
                raise Cancelled
            if self.is_closed:
                raise RunError(
                    "This dataset reads the input of a step or branch that has ended. Run it "
                    "inside that function, or return it alone, and it is run to a list."
                )
            if self.is_empty:
                return None
            self._current = self._next_block()
            # In one statement, as another thread may read `taken` without the lock.
            self._taken_before, self._taking = self.taken, Counted(self._current)
            return self._taking.iterator

    def _next_block(self) -> list[Any]:
        block: list[Any]
        if self._tape.end:
            block, self._tape_read = self._tape.read(self._tape_read)
            if self._tape_read == self._tape.end:
                self._tape.close()
                self._tape_read = 0
            return block
        block, load = self._blocks.popleft()
        self._load -= load
        if not self._blocks:
            self._load = 0  # so that errors of rounding do not add up
        return block

    def close(self, cancel: bool = False) -> None:
        with self._changed:
            self.is_closed = True
            self._load = 0
            self._blocks.clear()
            self._tape.close()
            if cancel:
                self._is_cancelled = True
                self._taken_before, self._taking = self.taken, Counted(())
                self._current.clear()  # its reader stops at the next element
            self._changed.notify_all()


@dataclass(frozen=True, eq=False, kw_only=True)
class InboxSource(Source):
    """A source that reads an inbox."""

    kind = "Inlet"
    traits = Traits(
        one_shot=True,
        stops_itself=True,
        why_not_resumable=(
            "a branch's input is read once. Resume the dataset that feeds it, outside the flow."
        ),
    )
    inbox: Inbox
    #: Numbers the passes, of which only the first can read.
    passes: Iterator[int]

    @classmethod
    def of(cls, inbox: Inbox, name: str) -> "InboxSource":
        return cls(inbox=inbox, passes=count(), name=name)

    def open(self, context: StepContext, saved: Any) -> Cursor:
        if next(self.passes):
            raise RunError(
                f"The input {context.label!r} is a one-shot dataset, which an earlier pass has "
                "used. Call fork() on it for several results, or cache()."
            )
        context.resources.callback(self.inbox.close)
        return _InboxCursor(self.inbox, PAUSE_SECONDS if context.scope.urgency else None)


class _InboxCursor(Cursor):
    def __init__(self, inbox: Inbox, timeout: float | None) -> None:
        self._inbox = inbox
        self._timeout = timeout

    def blocks(self) -> Iterator[Block]:
        return iter(lambda: self._inbox.get(self._timeout), None)

    def save(self) -> None:
        return None
