"""One pass over a plan: the loop that carries the messages."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias

from datafun.engine.cancellation import Cancelled, current_cancellation
from datafun.engine.context import Scope, StepContext, nowhere
from datafun.engine.delivery import reporting
from datafun.engine.demand import ANYTHING, Demand
from datafun.engine.failures import Reporter
from datafun.engine.fusion import Fused
from datafun.engine.messages import EndOfStream, Message, PullStream, StartOfStream, Stream
from datafun.engine.narrowed import Recall
from datafun.engine.pauses import PAUSE, Pausing
from datafun.engine.planner import plan_run
from datafun.engine.planner.physical import PhysicalStep
from datafun.engine.replay import Replayable, ReplayStage
from datafun.engine.roles import RemovingFields, may_reuse_elements, takes_tables
from datafun.engine.stages import FusedStage, NodeStage, Receive, SourceStage, Stage
from datafun.engine.steps import Block, Node, Plan, Source, Step
from datafun.engine.tables import Offer, Table
from datafun.engine.tally import Counts, Gauge, Stats, Tally, along, stats_of
from datafun.engine.workplace import closed_at_exit
from datafun.errors import CheckpointError
from datafun.values.origins import Locate
from datafun.values.snapshots import snapshots

#: Takes a stage and its way to receive, and gives one that also watches the messages.
Observer: TypeAlias = Callable[[Stage, Receive], Receive]
#: What the caller of a whole run asks: its own code cannot ask for an element's origin.
ELEMENTS_ONLY = Demand(origins=False)


class Pass:
    """Owns all that changes while a plan runs. `saved` is what an earlier `save` gave."""

    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        saved: dict[str, Any] | None = None,
        demand: Demand = ANYTHING,
        observer: Observer | None = None,
    ) -> None:
        self._plan, self.scope = plan, scope
        self._has_ended = False
        self._cancellation = current_cancellation.get()
        physical = plan_run(plan, scope, demand, saved, is_traced=observer is not None)
        if scope.meter:
            observer = scope.meter.observe
        #: Its elements are the partial results of the `reducer` that was asked for.
        self.is_reduced = bool(demand.reducer and physical[0].demands[0].reducer is demand.reducer)
        self._stages = _stages_of(physical, scope)
        #: Its last step gives tables and lists of elements, for `blocks_or_tables`.
        self._gives_tables = physical[-1].demands[-1].takes_tables
        self._receivers = [self._receiver(stage, observer) for stage in self._stages]
        #: Where the last element came from.
        self.locate: Locate = nowhere
        #: The last element, whole, if it was narrowed.
        self.recall: Recall = nowhere
        #: How much of the source has been read. A method would make a cycle with the steps.
        self.fraction: Callable[[], float | None] = nowhere
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        self._opening = _opening(saved)

    def _receiver(self, stage: Stage, observer: Observer | None) -> Receive:
        receive = observer(stage, stage.receive) if observer else stage.receive
        if stage.tally:
            receive = self._counting(stage, stage.tally, receive)
        scope = self.scope if observer else stage.contexts[0].scope
        if not scope.pauses or stage is self._stages[-1]:
            return receive
        # A fused stage's block is no longer than its input's.
        return receive if isinstance(stage, FusedStage) else Pausing(receive)

    def _counting(self, stage: Stage, tally: Tally, receive: Receive) -> Receive:
        steps = [context.step for context in stage.contexts]
        after = self._stages[self._stages.index(stage) + 1 :]
        steps += (later.contexts[0].step for later in after[:1])
        demand = stage.contexts[-1].demand
        if demand.cut and demand.reducer:  # it gives partial results, and its workers count
            return receive
        tally.watch(partial(_counts_of, steps, stage), stage.resources)
        if isinstance(stage, FusedStage) or demand.takes_tables:
            return receive
        return partial(_gauged, receive, stage.gauge)

    def _start(self) -> None:
        """Carry `StartOfStream` forward: each stage makes or restores its state."""
        message: Message = StartOfStream(self.scope.epoch)
        for stage, receive in zip(self._stages, self._receivers, strict=True):
            for context in stage.contexts:
                context.locate, context.fraction = self.locate, self.fraction
                if takes_tables(context.step) and stage.before is self._stages[0]:
                    context.take_offer = self._take_offer
                if context.demand.of_inputs.is_narrow:
                    self._link_recall(context)
            message = receive(message)
            self.locate = stage.locator(self.locate)
            if isinstance(stage, SourceStage):
                self.fraction = stage.cursor.fraction
                if stage.contexts[0].demand.wanted.is_narrow:
                    self.recall = stage.cursor.recall

    def _link_recall(self, context: StepContext) -> None:
        node = context.step
        if not isinstance(node, Node):
            return
        if not node.traits.holds_records:
            context.recall = self.recall
        is_narrow_after = node.traits.passes_records and context.demand.wanted.is_narrow
        if not is_narrow_after:
            self.recall = nowhere
        elif isinstance(node, RemovingFields):
            self.recall = node.recaller(context.recall)
        else:
            self.recall = context.recall

    def pull(self) -> Block | None:
        """Send `PullStream` back, and carry messages until one reaches the caller."""
        if self._cancellation and self._cancellation.is_cancelled:
            raise Cancelled
        receivers = self._receivers
        at, message = self._opening or (len(receivers) - 1, PullStream())
        self._opening = None
        while at < len(receivers):
            message = receivers[at](message)
            at += -1 if isinstance(message, PullStream) else 1
        if isinstance(message, Stream):
            block: Block = message.data
            return block
        self._has_ended = True
        self.close()
        return None

    def blocks(self) -> Iterator[Block]:
        return iter(self.pull, None)

    def elements(self) -> Iterator[Any]:
        return chain.from_iterable(self.blocks())

    def blocks_to_hold(self) -> Iterator[Block]:
        """For a reader that keeps elements for a while, and must have them as a loop sees them."""
        return map(snapshots, self.blocks()) if may_reuse_elements(self._plan) else self.blocks()

    def blocks_or_tables(self) -> Iterator[Block | Table]:
        """`blocks_to_hold`, for a reader that `takes_tables`."""
        if self._gives_tables:
            for made in self.elements():
                self._stages[-1].gauge.add(len(made))
                yield made if isinstance(made, Table) else snapshots(made)
            return
        is_for_a_node = any(map(takes_tables, self._plan.nodes))
        for block in self.blocks_to_hold():
            offer = None if is_for_a_node else self._take_offer(through=len(self._stages))
            yield offer.picked_by(block) if offer else block

    def _take_offer(self, through: int = 1) -> Offer | None:
        """Its rows count as given by so many stages, unless they pass through those one by one."""
        first = self._stages[0]
        offer = first.cursor.take_offer() if isinstance(first, SourceStage) else None
        if offer and offer.rows is None:
            for stage in self._stages[:through]:
                stage.gauge.add(len(offer.table))
        return offer

    def elements_and_pauses(self) -> Iterator[Any]:
        """For a step that takes elements one by one. It ends its own block at each `PAUSE`."""
        if not self.scope.pauses:
            return self.elements()
        return chain.from_iterable(chain(block, [PAUSE]) for block in self.blocks())

    def save(self) -> dict[str, Any]:
        """The state of each declared step, and the last that has had its `EndOfStream`."""
        try:
            return self._states()
        except CheckpointError:
            # A state that cannot be saved is not needed if a later step runs its input again.
            able = [stage for stage in self._stages if isinstance(stage, ReplayStage)]
            if not able or able[-1].is_replayed:
                raise
            able[-1].fall_back_on_replay()
        return self._states()

    def _states(self) -> dict[str, Any]:
        # Nothing before a stage that has ended, or that runs its input again, needs saving.
        start = 0
        for at, stage in enumerate(self._stages):
            if stage.ended or stage.is_replayed:
                start = at
        first = self._stages[start]
        states = [state for stage in self._stages[start:] for state in stage.save()]
        unsaved = len(self._plan.steps) - len(states)
        ended = None
        if first.is_replayed:
            _check_repeatable(Plan(self._plan.source, self._plan.nodes[:unsaved]), self.scope)
        elif first.ended or self._opening == (0, EndOfStream()):
            ended = unsaved
        return {"steps": [None] * unsaved + states, "ended": ended}

    def close(self) -> None:
        if not self._has_ended:
            self.scope.reading.abandoned.add(self._plan.steps[-1])
        self._stages[-1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def _counts_of(steps: list[Step], stage: Stage) -> Counts:
    return along(steps, stage.given())


def _gauged(receive: Receive, gauge: Gauge, message: Message) -> Message:
    answer = receive(message)
    return Stream(gauge.counting(answer.data)) if isinstance(answer, Stream) else answer


def _stages_of(physical: list[PhysicalStep], scope: Scope) -> list[Stage]:
    """Made from the last to the first, as a stage may take the failures of those before it."""
    stages: list[Stage] = []
    for step in reversed(physical):
        stages.append(_stage_of(step, scope))
        scope = stages[-1].scope_before
    stages.reverse()
    for before, stage in pairwise(stages):
        stage.before = before
    return stages


def _stage_of(step: PhysicalStep, scope: Scope) -> Stage:
    implementation = step.implementation
    if isinstance(implementation, Fused):
        return FusedStage(implementation, step, scope)
    if isinstance(implementation, Source):
        return SourceStage(implementation, step, scope)
    if isinstance(implementation, Replayable):
        return ReplayStage(implementation, step, scope)
    return NodeStage(implementation, step, scope)


def _opening(saved: dict[str, Any] | None) -> tuple[int, Message] | None:
    """The first message of a restored pass, and the stage that it goes to."""
    if saved is None:
        return None
    if saved["ended"] is not None:
        return 0, EndOfStream()
    # An empty block lets each node give out what it was in the middle of.
    return 1, Stream(iter(()))


def _check_repeatable(plan: Plan, scope: Scope) -> None:
    for step in plan.walk():
        if step.traits.is_random:
            raise CheckpointError(
                f"Step {scope.labels[plan.steps[-1]]!r} resumes by running its input again, but "
                f"step {scope.labels[step]!r} differs on each pass. Give that a seed, or "
                "no timeout."
            )


@contextmanager
def run_scope(plan: Plan, epoch: int = 0, counts: bool = False) -> Iterator[Scope]:
    """The scope of a whole run, which ends by warning of the records that were skipped."""
    labels = plan.labels()
    reporter = Reporter({label: step.on_error for step, label in labels.items()})
    try:
        with ExitStack() as resources:
            scope = Scope(
                labels,
                reporter,
                epoch,
                resources=resources,
                optimizes=os.environ.get("DATAFUN_OPTIMIZE") != "0",
                tally=Tally() if counts else None,
            )
            resources.enter_context(scope.workplace)
            yield scope
    finally:
        reporter.warn_of_skipped()


@contextmanager
def running(plan: Plan, demand: Demand = ELEMENTS_ONLY) -> Iterator[Pass]:
    """A whole run. However it ends, everything is released."""
    with (
        run_scope(plan, counts=demand.stats) as scope,
        reporting(plan, scope.steps, scope.reading, demand),
        Pass(plan, scope, demand=demand) as current,
    ):
        yield current


def iterate(
    plan: Plan, to_hold: bool = False, demand: Demand = ELEMENTS_ONLY
) -> Generator[Any, None, None]:
    return closed_at_exit(_iterate(plan, to_hold, demand))


def _iterate(plan: Plan, to_hold: bool, demand: Demand) -> Generator[Any, None, None]:
    with running(plan, demand) as current:
        current.scope.workplace.follow_generator()
        # Not through `elements`: one more iterator for each element would show in a cheap chain.
        for block in current.blocks_to_hold() if to_hold else current.blocks():
            yield from block


def run_stats(scope: Scope) -> Stats:
    """For the outermost scope of a run that counts."""
    assert scope.tally
    assert isinstance(scope.report, Reporter)
    return stats_of(scope.tally.counts(), scope.labels, scope.report.failures)
