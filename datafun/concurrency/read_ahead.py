"""The one queue of work that is done before its turn.

Concurrent steps, `prefetch`, `parallel` and jobs all take input ahead of their reader. This queue
then gives the outputs, the failures and any error in the order that a serial run would have.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, ClassVar, TypeAlias

from datafun.concurrency.workers import FutureLike
from datafun.engine.context import Scope
from datafun.engine.failures import pack_failure, unpack_failure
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
    """A chunk of elements for a worker."""

    values: list[Any]
    origins: Origins | None = None


@dataclass(slots=True)
class Outputs:
    """A chunk of elements that are ready to be given."""

    values: list[Any] | range
    origins: Origins | None = None


@dataclass(slots=True)
class Failed:
    """A failure that waits for its turn to be reported."""

    failure: Any
    #: The call that failed. A checkpoint keeps that, and a resumed run tries it again.
    call: Inputs | None = None


@dataclass(slots=True)
class Raised:
    """An error that ends the run, once all before it has been delivered."""

    error: BaseException
    call: Inputs | None = None


@dataclass(slots=True)
class Deferred:
    """Results that are loaded only in their turn. Their chunk must have `is_rerun`."""

    load: Callable[[], "list[Finished]"]


Finished: TypeAlias = Outputs | Failed | Raised | Deferred


class Pending:
    """A chunk that is with a worker."""

    #: A checkpoint keeps its inputs, rather than wait for its outputs.
    is_rerun: ClassVar[bool] = False

    def __init__(self, inputs: Inputs, future: FutureLike) -> None:
        self.inputs = inputs
        self.future = future
        self._finished: list[Finished] | None = None

    def unpack(self, result: Any) -> list[Finished]:
        """List what the worker's result holds, in order. An ABC here would slow `isinstance`."""
        raise NotImplementedError

    def wait(self) -> list[Finished]:
        if self._finished is None:
            self._finished = self.unpack(self.future.result())
        return self._finished


Entry: TypeAlias = Finished | Pending


class ReadAhead:
    """A bounded queue of chunks and failures. One thread may `put` while another delivers.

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
        self._report = report
        self._submit = submit
        self._most = most
        self._least = least or most
        self._entries: deque[Entry] = deque()
        #: If the queue is not ordered, this gets each chunk as it finishes.
        self._finished: SimpleQueue[Pending] | None = None if ordered else SimpleQueue()
        #: The inputs of the next chunk.
        self.gathered: list[Any] = []
        self._gathered_origins: list[Origin | None] = []
        # Each count has one writer, so that two threads need no lock.
        self._chunks_put = self._chunks_taken = 0
        self._failures_put = self._failures_taken = 0
        #: The sizes of the latest chunk that was measured.
        self._input_bytes = self._output_bytes = 0.0
        self._current = _CurrentEntry()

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
        return not isinstance(first, Pending) or first.future.done()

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
        self.gathered = []
        self._gathered_origins = []
        if self._chunks_put % _MEASURE_EVERY == 0:
            self._input_bytes = live_size(inputs.values)
        assert self._submit
        self.put_call(self._submit(inputs))

    def put_call(self, pending: Pending) -> None:
        self.put(pending)
        if (finished := self._finished) is not None:
            pending.future.add_done_callback(lambda _: finished.put(pending))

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
            return self._current.start(entry, [entry], self._report)
        parts = entry.wait()
        if self._chunks_taken % _MEASURE_EVERY == 1:
            self._output_bytes = live_size([part.values for part in parts if type(part) is Outputs])
        return self._current.start(entry, parts, self._report)

    def deliver_all(self) -> Iterator[Iterator[Any]]:
        self.send()
        while self._entries:
            yield from self.deliver()

    def locate(self) -> Origin | None:
        """Say where the last output given came from."""
        return self._current.origin()

    @property
    def given(self) -> tuple[int, int]:
        """How many outputs and failures have been given of an entry that is part delivered."""
        return self._current.given if self._current.entry else (0, 0)

    def undelivered(self) -> list[Entry]:
        """List the entries in order, beginning with one that is part delivered."""
        current = self._current.entry
        return [current, *self._entries] if current else list(self._entries)

    def remainder(self) -> Iterator[Inputs | Outputs | Failed]:
        """Give what a checkpoint keeps. This waits for calls, as one may change its input."""
        self.send()
        current = self._current.entry
        for entry in self.undelivered():
            if isinstance(entry, Pending) and entry.is_rerun:
                yield entry.inputs
                continue
            if entry is current:
                parts = self._current.rest()
            elif isinstance(entry, Pending):
                parts = entry.wait()
            else:
                parts = [entry]
            for part in parts:
                if isinstance(part, Outputs):
                    yield part
                elif isinstance(part, Deferred):
                    raise AssertionError("A chunk with deferred results is kept as its inputs")
                elif part.call:
                    yield part.call
                elif isinstance(part, Failed):
                    yield part
                else:
                    raise part.error

    def restore(self, remainder: list[Inputs | Outputs | Failed]) -> None:
        """Queue what `remainder` gave, and submit its inputs again."""
        for part in remainder:
            if isinstance(part, Inputs):
                assert self._submit
                self.put(self._submit(part))
            else:
                self.put(part)


class _CurrentEntry:
    """The entry that is being given out."""

    def __init__(self) -> None:
        self._entry: Entry | None = None
        self._parts: deque[Finished] = deque()
        #: The part whose values are being taken.
        self._outputs = Outputs([])
        self._giving = Counted[Any](())
        #: How many outputs and failures the entry's earlier parts have given.
        self._outputs_before = 0
        self._failures = 0

    def start(
        self, entry: Entry, parts: list[Finished], report: Callable[[Any], object]
    ) -> Iterator[Iterator[Any]]:
        self._entry = entry
        self._failures = 0
        self._outputs_before = -self._giving.count  # those are of the entry before
        self._parts += parts
        return self._blocks(report)

    def _blocks(self, report: Callable[[Any], object]) -> Iterator[Iterator[Any]]:
        while self._parts:
            part = self._parts.popleft()
            if isinstance(part, Outputs):
                self._outputs_before += self._giving.count
                self._outputs = part
                self._giving = Counted(part.values)
                yield self._giving.iterator
                part.values = []  # so that they can be freed while the next entry is awaited
            elif isinstance(part, Failed):
                self._failures += 1
                report(part.failure)
            elif isinstance(part, Deferred):
                self._parts.extendleft(reversed(part.load()))
            else:
                raise part.error
        self._entry = None

    @property
    def entry(self) -> Entry | None:
        """The entry, or `None` once all of it has been given."""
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
    """Slice some outputs, with their origins."""
    values = outputs.values[begin:end]
    origins = outputs.origins
    if not origins:
        return Outputs(values)
    return Outputs(values, [origins[at] for at in range(begin, begin + len(values))])


def save_held(queue: ReadAhead, scope: Scope) -> list[Any]:
    """Give all that a queue has not delivered, as a checkpoint stores it."""
    stored: list[Any] = []
    for part in queue.remainder():
        if isinstance(part, Failed):
            stored.append(("failure", pack_failure(part.failure, scope)))
        elif part.values:
            kind = "inputs" if isinstance(part, Inputs) else "outputs"
            stored.append((kind, part.values, saved_origins(part.origins or ())))
    return stored


def saved_origins(origins: Iterable[Origin | None]) -> list[Origin | None]:
    return list(map(_saved_origin, origins))


def _saved_origin(origin: Origin | None) -> Origin | None:
    """A line in the middle of a file is left out, as the lines before it are not counted yet."""
    if origin is None:
        return None
    path, line, lines_before = origin
    if lines_before:
        return path, None, None
    return path, line, None


def restore_held(queue: ReadAhead, stored: list[Any], scope: Scope) -> None:
    """Queue what `save_held` gave."""
    remainder: list[Inputs | Outputs | Failed] = []
    for entry in stored:
        match entry:
            case "failure", packed:
                remainder.append(Failed(unpack_failure(packed, scope)))
            case "inputs", values, origins:
                remainder.append(Inputs(values, origins))
            case "outputs", values, origins:
                remainder.append(Outputs(values, origins))
    queue.restore(remainder)
