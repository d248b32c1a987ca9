"""`map`, `filter` and `flat_map` with several calls under way at once."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from datafun.engine.context import StepContext
from datafun.engine.failures import Failure
from datafun.engine.held_failures import pack_failure, unpack_failure
from datafun.engine.steps import Block, Node
from datafun.engine.traits import Traits
from datafun.runtime.concurrent.options import Calls
from datafun.util.origins import Locate, Origin, Place

if TYPE_CHECKING:
    from datafun.runtime.concurrent.pools import Crew, Outcome

#: In place of an input, from a source that has none yet: finished results are then not held back.
IDLE = object()
#: A longer run of failures is reported out of turn, rather than fill memory.
_MOST_HELD_FAILURES = 10_000


@dataclass(eq=False)
class _Chunk:
    """Inputs that travel together, after the failures that earlier steps had before them."""

    failures: list[Failure] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)
    places: list[Origin | None] = field(default_factory=list)
    ticket: Any = None
    outcomes: "list[Outcome] | None" = None
    #: The outputs that a checkpoint left, in place of inputs.
    outputs: deque[Any] = field(default_factory=deque)
    #: How many inputs have been dealt with.
    done: int = 0
    #: How many of the first input's outputs were given before a checkpoint.
    skip: int = 0


class _Flight:
    """The work under way. It also takes the failures of earlier steps, to report them in turn."""

    crew: "Crew"

    def __init__(self, report: Callable[[Failure], None]) -> None:
        self.report = report
        self.sent: deque[_Chunk] = deque()
        self.finished: SimpleQueue[_Chunk] | None = None
        self.gathering = _Chunk()
        self.current = _Chunk()
        self.place: Origin | None = None
        #: What an earlier step raised, to be raised once the inputs before it are dealt with.
        self.error: Exception | None = None

    def __call__(self, failure: Failure) -> None:
        if self.gathering.inputs:
            self.send()
        if self.sent:
            self.gathering.failures.append(failure)
            if len(self.gathering.failures) >= _MOST_HELD_FAILURES:
                self.report_all(self.gathering)
        else:
            self.report_all(self.gathering)
            self.report(failure)

    def report_all(self, chunk: _Chunk) -> None:
        failures, chunk.failures = chunk.failures, []
        for failure in failures:
            self.report(failure)

    def send(self) -> None:
        chunk, self.gathering = self.gathering, _Chunk()
        self.sent.append(chunk)
        if chunk.inputs:
            chunk.ticket = self.crew.submit(chunk.inputs)
        if finished := self.finished:
            if chunk.inputs:
                self.crew.future(chunk.ticket).add_done_callback(lambda _: finished.put(chunk))
            else:
                finished.put(chunk)

    def has_finished(self) -> bool:
        if self.finished:
            return not self.finished.empty()
        return not self.sent[0].inputs or self.crew.future(self.sent[0].ticket).done()

    def take(self) -> _Chunk:
        self.current = self.finished.get() if self.finished else self.sent[0]
        self.sent.remove(self.current)
        return self.current

    def outcomes(self, chunk: _Chunk) -> "list[Outcome]":
        if chunk.outcomes is None:
            chunk.outcomes = self.crew.outcomes(chunk.ticket) if chunk.inputs else []
        return chunk.outcomes


@dataclass(frozen=True, eq=False, kw_only=True)
class Concurrent(Node):
    """Runs for a `map`, `filter` or `flat_map`, whose checkpoints it shares."""

    kind = "Concurrent"
    traits = Traits(holds_failures=True)
    f: Callable[[Any], Any]
    calls: Calls
    #: The outputs for an input and the function's result.
    outputs_of: Callable[[Any, Any], Iterable[Any]]

    def hold(self, failure: Failure, state: _Flight, context: StepContext) -> None:
        state(failure)

    def locator(self, state: _Flight, before: Any) -> Locate:
        return lambda: state.place

    def start(self, context: StepContext, saved: Any) -> _Flight:
        from datafun.runtime.concurrent.pools import hire

        flight = _Flight(context.scope.report)
        flight.crew = hire(self.f, self.calls, context.label, context.resources)
        flight.finished = None if self.calls.ordered else SimpleQueue()
        saved = saved or {}
        # A serial flat_map's state is taken up too.
        held: Any = saved.get("held") or [("outputs", saved.get("rest", ()))]
        if "sent" in saved:
            held = [("input", (saved["element"], None, None))]
        for kind, value in held if saved else ():
            chunk = flight.gathering
            if kind == "outputs":
                chunk.outputs += value
            elif kind == "failure":
                chunk.failures.append(unpack_failure(value, context.scope))
            else:
                chunk.inputs, chunk.skip = [value[0]], saved.get("sent", 0)
                chunk.places = [(value[1], value[2], None) if value[1] else None]
            flight.send()
        return flight

    def process(self, elements: Block, state: _Flight, context: StepContext) -> Block:
        crew, locate, end = state.crew, context.locate, object()
        while True:
            while state.sent and (len(state.sent) >= crew.window or state.has_finished()):
                yield from self._deliver(state.take(), state, context)
            try:
                element = next(elements, end)
            except Exception as error:
                state.error = error
                yield from self.finish(state, context)
                raise
            if element is end:
                return
            if element is IDLE:
                if state.gathering.inputs:
                    state.send()
                continue
            state.gathering.inputs.append(element)
            state.gathering.places.append(locate())
            if len(state.gathering.inputs) >= crew.chunk or len(state.sent) < crew.width:
                state.send()

    def finish(self, state: _Flight, context: StepContext) -> Block:
        state.send()
        while state.sent:
            yield from self._deliver(state.take(), state, context)

    def _deliver(self, chunk: _Chunk, state: _Flight, context: StepContext) -> Block:
        state.report_all(chunk)
        outputs = chunk.outputs
        while outputs:
            yield outputs.popleft()
        for element, place, (error, result) in zip(
            chunk.inputs, chunk.places, state.outcomes(chunk), strict=True
        ):
            chunk.done, state.place = chunk.done + 1, place
            if error:
                state.report(self._failure(error, element, place, context))
                continue
            outputs += self.outputs_of(element, result)
            while chunk.skip and outputs:
                chunk.skip, _ = chunk.skip - 1, outputs.popleft()
            while outputs:
                yield outputs.popleft()

    def _failure(
        self, error: Exception, element: Any, place: Origin | None, context: StepContext
    ) -> Failure:
        if context.step.on_error == "raise":
            context.blame(error, element, place)
            raise error
        return context.failure(error, element, place)

    def save(self, state: _Flight, context: StepContext) -> Any:
        """Waits for the calls under way, and keeps their results: a call may change its input."""
        if state.error:
            raise state.error
        if state.gathering.inputs or state.gathering.failures:
            state.send()
        held: list[tuple[str, Any]] = []
        for chunk in state.current, *state.sent:
            held += [("failure", pack_failure(each, context.scope)) for each in chunk.failures]
            held.append(("outputs", list(chunk.outputs)))
            left = list(zip(chunk.inputs, chunk.places, state.outcomes(chunk), strict=True))
            for element, place, (error, result) in left[chunk.done :]:
                if not error:
                    held.append(("outputs", list(self.outputs_of(element, result))[chunk.skip :]))
                else:
                    held.append(
                        ("input", (element, place and place[0], place and Place(*place).line))
                    )
        held = [entry for entry in held if entry[1]]
        return {"held": held} if held else None
