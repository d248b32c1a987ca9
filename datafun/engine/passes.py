"""One pass over a plan: the loop that carries the messages."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from datafun.engine.cancellation import Cancelled, current_cancellation
from datafun.engine.context import Scope, StepContext, nowhere
from datafun.engine.failures import Place, Reporter
from datafun.engine.fusion import Inline
from datafun.engine.messages import EndOfStream, Message, PullStream, Stream
from datafun.engine.meter import MeteredStage
from datafun.engine.plan import Plan
from datafun.engine.replay import Recomputed, RecomputedStage
from datafun.engine.stages import FusedStage, NodeStage, SourceStage, Stage
from datafun.engine.steps import Block, Cursor, Node, Source
from datafun.errors import CheckpointError


class Pass:
    """Owns all that changes while a plan runs. `saved` is what an earlier `save` gave."""

    #: The most steps in one generated function.
    fused_steps = 100

    def __init__(self, plan: Plan, scope: Scope, saved: dict[str, Any] | None = None) -> None:
        self._plan, self._scope = plan, scope
        self._cancellation = current_cancellation.get()
        self.fused_steps = 1 if scope.meter else self.fused_steps
        self._stages: list[Stage] = []
        self._contexts: list[StepContext] = []
        self._cursor: Cursor | None = None
        self._locate: Any = nowhere
        self.layout: Any = None
        # Steps before one that has ended take no part in a restored pass.
        ended = saved["ended"] if saved else None
        self._first = ended or 0
        try:
            self._start(saved["steps"] if saved else [None] * len(plan.steps))
        except BaseException:
            self.close()
            raise
        self._opening: tuple[int, Message] | None = None
        if ended is not None:
            self._opening = 0, EndOfStream()
        elif saved:
            # An empty block lets each node give out what it was in the middle of.
            self._opening = 1, Stream(iter(()))

    def _start(self, states: list[Any]) -> None:
        """Carry `StartOfStream` forward: each step makes or restores its state."""
        waiting: list[tuple[Inline, StepContext]] = []
        for declared, step, state, scope in self._with_scopes(states)[self._first :]:
            if waiting and (len(waiting) == self.fused_steps or not isinstance(step, Inline)):
                self._add(FusedStage(waiting))
                waiting = []
            close_upstream = partial(self._close_first, len(self._contexts))
            context = StepContext(declared, scope, self._locate, self.layout, self.fraction)
            self._contexts.append(context)
            if isinstance(step, Source):
                self._add(head := SourceStage(step, context, state))
                self._cursor = head.cursor
                self._locate, self.layout = head.cursor.locate, head.cursor.layout
            elif isinstance(step, Inline):
                waiting.append((step, context))
            else:
                kind: Any = RecomputedStage if isinstance(step, Recomputed) else NodeStage
                self._add(stage := kind(step, context, state, close_upstream))
                self._locate = step.locator(stage.state, self._locate)
                self.layout = self.layout if step.passes_layout(stage.state) else None
        if waiting:
            self._add(FusedStage(waiting))

    def _with_scopes(self, states: list[Any]) -> list[tuple[Any, Any, Any, Scope]]:
        """Each declared step, the one that runs for it, its state, and its scope."""
        scope, found = self._scope, []
        for declared, state in reversed(list(zip(self._plan.steps, states, strict=True))):
            step = declared.restoring(state) if isinstance(declared, Node) else declared
            if (
                isinstance(step, Node)
                and (report := step.listener(scope, state)) is not scope.report
            ):
                scope = replace(scope, report=report)
            found.append((declared, step, state, scope))
        return found[::-1]

    def _add(self, stage: Stage) -> None:
        self._stages.append(MeteredStage(stage, self._scope.meter) if self._scope.meter else stage)

    def pull(self) -> Block | None:
        """Send `PullStream` back, and carry messages until one reaches the caller."""
        if self._cancellation and self._cancellation.is_cancelled:
            raise Cancelled
        stages = self._stages
        at, message = self._opening or (len(stages) - 1, PullStream())
        self._opening = None
        while at < len(stages):
            message = stages[at].receive(message)
            at += -1 if isinstance(message, PullStream) else 1
        return message.data if isinstance(message, Stream) else None

    def blocks(self) -> Generator[Block, None, None]:
        with self:
            while (block := self.pull()) is not None:
                yield block

    def elements(self) -> Generator[Any, None, None]:
        with self:
            while (block := self.pull()) is not None:
                yield from block

    def locate(self) -> Place | None:
        place: Place | None = self._locate()
        return place

    def fraction(self) -> float | None:
        return self._cursor.fraction() if self._cursor else None

    def save(self) -> dict[str, Any]:
        """The state of each declared step, and the last that has had its `EndOfStream`."""
        stages = self._stages
        start = max(
            (i for i, stage in enumerate(stages) if stage.ended or stage.recomputed), default=0
        )
        states = [state for stage in stages[start:] for state in stage.save()]
        before = len(self._plan.steps) - len(states)
        if stages[start].recomputed:
            _check_repeatable(Plan(self._plan.source, self._plan.nodes[:before]), self._scope)
            return {"steps": [None] * before + states, "ended": None}
        restored_at_end = self._opening is not None and isinstance(self._opening[1], EndOfStream)
        ended = before if stages[start].ended or restored_at_end else None
        return {"steps": [None] * before + states, "ended": ended}

    def _close_first(self, count: int) -> None:
        with ExitStack() as closing:  # one failing clean-up must not stop the others
            for context in self._contexts[:count]:
                closing.callback(context.resources.close)

    def close(self) -> None:
        self._close_first(len(self._contexts))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def _check_repeatable(plan: Plan, scope: Scope) -> None:
    for step in plan.walk():
        if step.is_random:
            raise CheckpointError(
                f"Step {scope.labels[plan.steps[-1]]!r} resumes by running its input again, but "
                f"step {scope.labels[step]!r} differs on each pass. Give that a seed."
            )


@contextmanager
def run_scope(plan: Plan, epoch: int = 0) -> Iterator[Scope]:
    """The scope of a whole run, which ends by warning of the records that were skipped."""
    labels = plan.labels()
    reporter = Reporter({label: step.on_error for step, label in labels.items()})
    try:
        with ExitStack() as resources:
            yield Scope(labels, reporter, epoch, resources)
    finally:
        reporter.warn_of_skipped()


def iterate(plan: Plan) -> Generator[Any, None, None]:
    """A whole run. However the generator ends, everything is released."""
    with run_scope(plan) as scope, Pass(plan, scope) as current:
        while (block := current.pull()) is not None:
            yield from block
