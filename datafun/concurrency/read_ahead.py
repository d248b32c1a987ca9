"""The one queue of work that is done before its turn.

Concurrent steps, `prefetch`, `parallel` and jobs all take input ahead of their reader. This queue
then gives the outputs, the failures and any error in the order that a serial run would have.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, ClassVar, TypeAlias

from datafun.concurrency.worker import Ticket
from datafun.values.chunks import Counted
from datafun.values.origins import Origin, Trail
from datafun.values.sizes import live_size

#: A longer run of failures is not held back, as it would fill memory.
MOST_FAILURES = 10_000
_MOST_BYTES = 128 * 1024**2
#: Sizes are measured for one chunk in this many.
_MEASURE_EVERY = 64

Origins: TypeAlias = list[Origin | None] | Trail


@dataclass(slots=True)
class Inputs:
    values: list[Any]
    origins: Origins | None = None


@dataclass(slots=True)
class Outputs:
    values: list[Any] | range
    origins: Origins | None = None


@dataclass(slots=True)
class Failed:
    """A failure for its `on_error`."""

    failure: Any
    #: The call that failed. A checkpoint keeps that, and a resumed run tries it again.
    call: Inputs | None = None


@dataclass(slots=True)
class Raised:
    """An error that ends the run, once all before it has been delivered."""

    error: BaseException
    call: Inputs | None = None


@dataclass(slots=True)
class Stored:
    """Some of a chunk's results, which are loaded only in their turn. Its chunk `is_rerun`."""

    load: Callable[[], "list[Finished]"]


Finished: TypeAlias = Outputs | Failed | Raised | Stored


class Pending:
    """A chunk that is with a worker."""

    #: A checkpoint keeps its inputs, rather than wait for its outputs.
    is_rerun: ClassVar[bool] = False

    def __init__(self, inputs: Inputs, ticket: Ticket) -> None:
        self.inputs, self.ticket = inputs, ticket
        self._finished: list[Finished] | None = None

    def unpack(self, result: Any) -> list[Finished]:
        """What the worker's result holds, in order. Not abstract, which would slow `isinstance`."""
        raise NotImplementedError

    def wait(self) -> list[Finished]:
        if self._finished is None:
            self._finished = self.unpack(self.ticket.result())
        return self._finished


Entry: TypeAlias = Finished | Pending


class ReadAhead:
    """One thread may `put` while another delivers.

    Args:
        report: takes each failure in its turn.
        most: the chunks that fill it. Fewer do if they are large, but never under `least`.
        submit: sends inputs to a worker, where they are `gather`ed.
        ordered: if false, chunks are delivered as they finish, and failures at once.
    """

    def __init__(
        self,
        report: Callable[[Any], object],
        most: int,
        least: int | None = None,
        submit: Callable[[Inputs], Pending] | None = None,
        ordered: bool = True,
    ) -> None:
        self._report, self._submit = report, submit
        self._most, self._least = most, least or most
        self._entries: deque[Entry] = deque()
        self._finished: SimpleQueue[Pending] | None = None if ordered else SimpleQueue()
        self.gathered: list[Any] = []
        self._gathered_origins: list[Origin | None] = []
        # Each count has one writer, so that two threads need no lock.
        self._chunks_put = self._chunks_taken = self._failures_put = self._failures_taken = 0
        self._input_bytes = self._output_bytes = 0.0
        self._delivery = _Delivery()

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def chunks(self) -> int:
        return self._chunks_put - self._chunks_taken

    @property
    def failures(self) -> int:
        return self._failures_put - self._failures_taken

    @property
    def is_full(self) -> bool:
        chunks = self._chunks_put - self._chunks_taken
        if chunks < self._least:
            return False
        size = chunks * (self._input_bytes + self._output_bytes)
        return chunks >= self._most or size > _MOST_BYTES

    @property
    def is_ready(self) -> bool:
        """Whether `deliver` has something to give without waiting."""
        if not self._entries:
            return False
        if self._finished is not None and self.chunks:
            return not self._finished.empty()
        first = self._entries[0]
        return not isinstance(first, Pending) or first.ticket.done()

    def put(self, entry: Entry) -> None:
        if type(entry) is Failed:
            self._failures_put += 1
        elif type(entry) is not Raised:
            self._chunks_put += 1
        self._entries.append(entry)

    def gather(self, element: Any, origin: Origin | None) -> None:
        """Add an input to the next chunk."""
        self.gathered.append(element)
        self._gathered_origins.append(origin)

    def send(self) -> None:
        """Submit the inputs that have been gathered, if there are any."""
        if not self.gathered:
            return
        inputs = Inputs(self.gathered, self._gathered_origins)
        self.gathered, self._gathered_origins = [], []
        if self._chunks_put % _MEASURE_EVERY == 0:
            self._input_bytes = live_size(inputs.values)
        assert self._submit
        self.put_call(self._submit(inputs))

    def put_call(self, pending: Pending) -> None:
        self.put(pending)
        if (finished := self._finished) is not None:
            pending.ticket.add_done_callback(lambda _: finished.put(pending))

    def hold(self, failure: Any) -> None:
        """Report an earlier step's failure after the outputs of the inputs taken so far."""
        if self._finished is not None:
            self._report(failure)
            return
        self.send()
        if not self._entries:
            self._report(failure)
            return
        self.put(Failed(failure))
        if self.failures >= MOST_FAILURES:
            self.report_held()

    def report_held(self) -> None:
        """Report the failures now, out of turn."""
        held = [entry.failure for entry in self._entries if type(entry) is Failed]
        self._entries = deque(entry for entry in self._entries if type(entry) is not Failed)
        self._failures_taken += len(held)
        for failure in held:
            self._report(failure)

    def deliver(self) -> Iterator[Iterator[Any]]:
        """Take the next entry, and give its outputs in blocks, reporting its failures between."""
        if self._finished is not None and self.chunks:
            entry: Entry = self._finished.get()
            self._entries.remove(entry)
        else:
            entry = self._entries.popleft()
        if type(entry) is Failed:
            self._failures_taken += 1
        elif type(entry) is not Raised:
            self._chunks_taken += 1
        if not isinstance(entry, Pending):
            return self._delivery.of(entry, [entry], self._report)
        parts = entry.wait()
        if self._chunks_taken % _MEASURE_EVERY == 1:
            self._output_bytes = live_size([part.values for part in parts if type(part) is Outputs])
        return self._delivery.of(entry, parts, self._report)

    def deliver_all(self) -> Iterator[Iterator[Any]]:
        self.send()
        while self._entries:
            yield from self.deliver()

    def locate(self) -> Origin | None:
        """Where the last output given came from."""
        return self._delivery.origin()

    @property
    def given(self) -> tuple[int, int]:
        """The outputs and the failures of the entry that is part delivered, if one is."""
        return self._delivery.given if self._delivery.entry else (0, 0)

    def undelivered(self) -> list[Entry]:
        """The entries in order, beginning with one that is part delivered."""
        current = self._delivery.entry
        return [current, *self._entries] if current else list(self._entries)

    def remainder(self) -> Iterator[Inputs | Outputs | Failed]:
        """What a checkpoint keeps. It waits for calls under way, as one may change its input."""
        self.send()
        current = self._delivery.entry
        for entry in self.undelivered():
            if isinstance(entry, Pending) and entry.is_rerun:
                yield entry.inputs
                continue
            if entry is current:
                parts = self._delivery.rest()
            else:
                parts = entry.wait() if isinstance(entry, Pending) else [entry]
            for part in parts:
                if isinstance(part, Outputs):
                    yield part
                elif isinstance(part, Stored):
                    raise AssertionError("A chunk with stored results is kept as its inputs")
                elif part.call:
                    yield part.call
                elif isinstance(part, Failed):
                    yield part
                else:
                    raise part.error

    def restore(self, remainder: list[Inputs | Outputs | Failed]) -> None:
        for part in remainder:
            if isinstance(part, Inputs):
                assert self._submit
                self.put(self._submit(part))
            else:
                self.put(part)


class _Delivery:
    """The entry that is being given out."""

    def __init__(self) -> None:
        self._entry: Entry | None = None
        self._parts: deque[Finished] = deque()
        self._outputs, self._giving = Outputs([]), Counted[Any](())
        self._outputs_before = self._failures = 0

    def of(
        self, entry: Entry, parts: list[Finished], report: Callable[[Any], object]
    ) -> Iterator[Iterator[Any]]:
        self._entry, self._failures = entry, 0
        self._outputs_before = -self._giving.count
        self._parts += parts
        return self._blocks(report)

    def _blocks(self, report: Callable[[Any], object]) -> Iterator[Iterator[Any]]:
        while self._parts:
            part = self._parts.popleft()
            if isinstance(part, Outputs):
                self._outputs_before += self._giving.count
                self._outputs, self._giving = part, Counted(part.values)
                yield self._giving.iterator
                part.values = []  # so that they can be freed while the next entry is awaited
            elif isinstance(part, Failed):
                self._failures += 1
                report(part.failure)
            elif isinstance(part, Stored):
                self._parts.extendleft(reversed(part.load()))
            else:
                raise part.error
        self._entry = None

    @property
    def entry(self) -> Entry | None:
        """`None` once all of it has been given."""
        has_more = self._parts or self._giving.count < len(self._outputs.values)
        return self._entry if has_more else None

    @property
    def given(self) -> tuple[int, int]:
        return self._outputs_before + self._giving.count, self._failures

    def rest(self) -> list[Finished]:
        return [outputs_between(self._outputs, self._giving.count), *self._parts]

    def origin(self) -> Origin | None:
        origins = self._outputs.origins
        return origins[self._giving.count - 1] if origins else None


def outputs_between(outputs: Outputs, begin: int, end: int | None = None) -> Outputs:
    """A slice of them."""
    values, origins = outputs.values[begin:end], outputs.origins
    if not origins:
        return Outputs(values)
    return Outputs(values, [origins[at] for at in range(begin, begin + len(values))])
