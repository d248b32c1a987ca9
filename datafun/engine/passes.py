"""One pass over a plan: the loop that carries the messages."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias

from datafun.engine.cancellation import Cancelled, current_cancellation
from datafun.engine.context import Scope, StepContext, nowhere
from datafun.engine.counters import Counts, ElementCounter, StepCounter, chain_counts
from datafun.engine.demand import ANYTHING, Demand, Recall
from datafun.engine.fusion import Fused
from datafun.engine.messages import EndOfStream, Message, PullStream, StartOfStream, Stream
from datafun.engine.planner.physical import PhysicalStep, plan_run
from datafun.engine.roles import RemovingFields, Replayable, may_reuse_elements, takes_tables
from datafun.engine.stages import (
    PAUSE,
    FusedStage,
    NodeStage,
    Pausing,
    Receive,
    ReplayStage,
    SourceStage,
    Stage,
)
from datafun.engine.steps import Block, Node, Plan, Source, Step
from datafun.engine.tables import ArrowTable, BlockTable
from datafun.errors import CheckpointError
from datafun.values.changes import ReuseGuard
from datafun.values.origins import Locate
from datafun.values.snapshots import snapshots

#: Takes a stage and its way to receive, and gives one that also watches the messages.
Observer: TypeAlias = Callable[[Stage, Receive], Receive]


class Pass:
    """One run through a plan, which owns all that changes meanwhile.

    Args:
        saved: what `save` gave in an earlier pass, to go on from there.
        demand: what the pass's reader asks.
        observer: watches every message, as `trace` does.
    """

    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        saved: dict[str, Any] | None = None,
        demand: Demand = ANYTHING,
        observer: Observer | None = None,
    ) -> None:
        self._plan = plan
        self.scope = scope
        self._has_ended = False
        self._cancellation = current_cancellation.get()
        physical = plan_run(plan, scope, demand, saved, is_traced=observer is not None)
        if scope.meter:
            observer = scope.meter.observe
        #: Its elements are the partial results of the `reducer` that was asked for.
        self.is_reduced = bool(demand.reducer and physical[0].demands[0].reducer is demand.reducer)
        if demand.most_taken is not None:
            scope = replace(scope, needs_whole_batches=True)
        self._stages = _stages_of(physical, scope)
        self._guard: ReuseGuard | None = None
        #: Its last step gives tables and lists of elements, for `blocks_or_tables`.
        self._gives_tables = physical[-1].demands[-1].takes_tables
        self._receivers = [self._receiver(stage, observer) for stage in self._stages]
        #: Says where the last element came from.
        self.locate: Locate = nowhere
        #: Gives the last element again, whole, if it was narrowed.
        self.recall: Recall = nowhere
        #: Says how much of the source has been read. A method would make a cycle with the steps.
        self.fraction: Callable[[], float | None] = nowhere
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        self._first_message = _first_message(saved)

    def _receiver(self, stage: Stage, observer: Observer | None) -> Receive:
        """Wrap a stage's `receive` in whatever observes, counts and pauses its blocks."""
        receive: Receive = stage.receive
        if observer:
            receive = observer(stage, receive)
        if stage.counter:
            receive = self._counting(stage, stage.counter, receive)
        if isinstance(stage, FusedStage):  # its block is no longer than its input's
            return receive
        scope = self.scope if observer else stage.contexts[0].scope
        if scope.pauses and stage is not self._stages[-1]:
            return Pausing(receive)
        return receive

    def _counting(self, stage: Stage, counter: StepCounter, receive: Receive) -> Receive:
        demand = stage.contexts[-1].demand
        if demand.cut and demand.reducer:  # it gives partial results, and its workers count
            return receive
        steps = [context.step for context in stage.contexts]
        if stage is not self._stages[-1]:  # its outputs are the next step's inputs
            following = self._stages[self._stages.index(stage) + 1]
            steps.append(following.contexts[0].step)
        counter.watch(partial(_counts_of, steps, stage), stage.resources)
        if isinstance(stage, FusedStage) or demand.takes_tables:  # these are counted otherwise
            return receive
        return partial(_counting_outputs, receive, stage.outputs)

    def _start(self) -> None:
        """Carry `StartOfStream` forward: each stage makes or restores its state."""
        message: Message = StartOfStream(self.scope.epoch)
        for stage, receive in zip(self._stages, self._receivers, strict=True):
            for context in stage.contexts:
                context.locate, context.fraction = self.locate, self.fraction
                if takes_tables(context.step) and stage.before is self._stages[0]:
                    context.take_table = self._take_table
                if context.demand.of_inputs.is_narrow:
                    self._link_recall(context)
            message = receive(message)
            self.locate = stage.locator(self.locate)
            if isinstance(stage, SourceStage):
                self.fraction = stage.cursor.fraction
                if stage.contexts[0].demand.wanted.is_narrow:
                    self.recall = stage.cursor.recall

    def _link_recall(self, context: StepContext) -> None:
        """Let a node that takes narrowed records recall them whole, and pass that ability on."""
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
        at, message = self._first_message or (len(receivers) - 1, PullStream())
        self._first_message = None
        while at < len(receivers):
            message = receivers[at](message)
            at += -1 if isinstance(message, PullStream) else 1
        if isinstance(message, Stream):
            block: Block = message.data
            return block
        self._has_ended = True
        self.close()
        return None

    def held_by(self, holder: str) -> Self:
        """Say that the reader keeps the very elements, so that one which is reused is refused."""
        if may_reuse_elements(self._plan):
            self._guard = ReuseGuard(holder)
        return self

    def blocks(self) -> Iterator[Block]:
        blocks = iter(self.pull, None)
        return map(self._guard.checking, blocks) if self._guard else blocks

    def elements(self) -> Iterator[Any]:
        return chain.from_iterable(self.blocks())

    def blocks_to_hold(self) -> Iterator[Block]:
        """Give blocks to a reader that keeps elements, with copies of any that may be changed."""
        if may_reuse_elements(self._plan):
            return map(snapshots, self.blocks())
        return self.blocks()

    def blocks_or_tables(self) -> Iterator[Block | ArrowTable]:
        """Do as `blocks_to_hold` does, but give Arrow batches where the plan allows."""
        if self._gives_tables:
            for made in self.elements():
                self._stages[-1].outputs.add(len(made))
                yield made if isinstance(made, ArrowTable) else snapshots(made)
            return
        if any(map(takes_tables, self._plan.nodes)):  # the source's tables go to that node
            yield from self.blocks_to_hold()
            return
        for block in self.blocks_to_hold():
            block_table = self._take_table(through=len(self._stages))
            yield block_table.filtered_by(block) if block_table else block

    def _take_table(self, through: int = 1) -> BlockTable | None:
        """Take the source's latest table, and count its rows for the stages that it bypasses."""
        first = self._stages[0]
        if not isinstance(first, SourceStage):
            return None
        block_table = first.cursor.take_table()
        if block_table and block_table.rows is None:
            for stage in self._stages[:through]:
                stage.outputs.add(len(block_table.table))
        return block_table

    def elements_and_pauses(self) -> Iterator[Any]:
        """Give the elements, with a `PAUSE` wherever the reader is to end a block of its own."""
        if not self.scope.pauses:
            return self.elements()
        return chain.from_iterable(chain(block, [PAUSE]) for block in self.blocks())

    def save(self) -> dict[str, Any]:
        """Give each declared step's state, and the index of the last step that has ended."""
        try:
            return self._states()
        except CheckpointError:
            # A state that cannot be saved is not needed if a later step runs its input again.
            replayable = [stage for stage in self._stages if isinstance(stage, ReplayStage)]
            if not replayable or replayable[-1].is_replayed:
                raise
            replayable[-1].fall_back_on_replay()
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
        elif first.ended or self._first_message == (0, EndOfStream()):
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
    return chain_counts(steps, stage.given())


def _counting_outputs(receive: Receive, outputs: ElementCounter, message: Message) -> Message:
    answer = receive(message)
    if isinstance(answer, Stream):
        return Stream(outputs.counting(answer.data))
    return answer


def _stages_of(physical: list[PhysicalStep], scope: Scope) -> list[Stage]:
    """Make the stages, the last first, as each gives its scope to those before it."""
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


def _first_message(saved: dict[str, Any] | None) -> tuple[int, Message] | None:
    """Give the index of the stage that gets a restored pass's first message, and that message."""
    if saved is None:
        return None
    if saved["ended"] is not None:
        return 0, EndOfStream()
    # An empty block lets each node give out what it was in the middle of.
    return 1, Stream(iter(()))


def _check_repeatable(plan: Plan, scope: Scope) -> None:
    """Raise unless a second pass would give the plan's last step the same input."""
    for step in plan.walk():
        if step.traits.is_random:
            raise CheckpointError(
                f"Step {scope.labels[plan.steps[-1]]!r} resumes by running its input again, but "
                f"step {scope.labels[step]!r} differs on each pass. Give that a seed, or "
                "no timeout."
            )
