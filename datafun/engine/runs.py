"""Whole runs: their scope, the loop over their elements, and `Run` with its checkpoints."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from datafun.engine import checkpoints
from datafun.engine.context import Scope
from datafun.engine.counters import Stats, StepCounter, stats_of
from datafun.engine.delivery import has_listeners, reporting
from datafun.engine.demand import Demand
from datafun.engine.failures import Reporter
from datafun.engine.passes import Pass
from datafun.engine.roles import Caching
from datafun.engine.steps import Plan
from datafun.engine.workplace import closed_at_exit
from datafun.errors import CheckpointError
from datafun.values.pickling import copied

T = TypeVar("T")
#: What the caller of a whole run asks: its own code cannot ask for an element's origin.
ELEMENTS_ONLY = Demand(origins=False)


@contextmanager
def run_scope(plan: Plan, epoch: int = 0, counts: bool = False) -> Iterator[Scope]:
    """Open the scope of a whole run, which ends by warning of the records that were skipped."""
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
                counter=StepCounter() if counts else None,
            )
            resources.enter_context(scope.workplace)
            yield scope
    finally:
        reporter.warn_of_skipped()


@contextmanager
def running(plan: Plan, demand: Demand = ELEMENTS_ONLY) -> Iterator[Pass]:
    """Start a whole run, and release everything however it ends."""
    with (
        run_scope(plan, counts=demand.stats) as scope,
        reporting(plan, scope.steps, scope.reading, demand),
        Pass(plan, scope, demand=demand) as current,
    ):
        yield current


def iterate(
    plan: Plan, to_hold: bool = False, demand: Demand = ELEMENTS_ONLY
) -> Generator[Any, None, None]:
    """Run a plan as a generator. With `to_hold`, it copies any element that may be changed."""
    return closed_at_exit(_iterate(plan, to_hold, demand))


def _iterate(plan: Plan, to_hold: bool, demand: Demand) -> Generator[Any, None, None]:
    with running(plan, demand) as current:
        current.scope.workplace.follow_generator()
        blocks = current.blocks_to_hold() if to_hold else current.blocks()
        # Not through `elements`: one more iterator for each element would show in a cheap chain.
        for block in blocks:
            yield from block


def run_stats(scope: Scope) -> Stats:
    """Give the stats so far of a run that counts, from its outermost scope."""
    assert scope.counter
    assert isinstance(scope.report, Reporter)
    return stats_of(scope.counter.counts(), scope.labels, scope.report.failures)


class Checkpointed:
    """A whole run that can make checkpoints. It begins afresh, or from the checkpoint `state`.

    With `pauses`, its blocks end every so often, even while no element comes out.
    """

    def __init__(
        self,
        plan: Plan,
        state: Any = None,
        epoch: int = 0,
        pauses: bool = False,
        demand: Demand = ELEMENTS_ONLY,
        trusts_input: bool = False,
        proves_elements: bool = True,
    ) -> None:
        self.revision = checkpoints.REVISION
        if state is not None:
            state, plan = checkpoints.matched(state, plan)
            self.revision = state["revision"]
            epoch = state["epoch"]
        self.plan = plan
        self._why_no_state: str | None = None
        with ExitStack() as stack:
            self._scope = replace(
                stack.enter_context(run_scope(plan, epoch, counts=True)),
                pauses=pauses,
                takes_checkpoints=True,
                trusts_input=trusts_input,
                proves_elements=proves_elements,
            )
            assert isinstance(self._scope.report, Reporter)
            self._reporter = self._scope.report
            self._held = checkpoints.held_data_of(self._scope)
            saved = None
            if state is not None:
                self._restore(state)
                saved = copied(state["pass"])
            for held in self._held.values():
                stack.callback(held.note_changes)
            stack.enter_context(reporting(plan, self._scope.steps, self._scope.reading, demand))
            self.current = stack.enter_context(Pass(plan, self._scope, saved, demand))
            self._open = stack.pop_all()

    def _restore(self, state: dict[str, Any]) -> None:
        steps = self._scope.steps
        checkpoints.check_resumable(self._scope)
        self._scope.reading.restore(state, steps)
        checkpoints.check_inputs(state, self._scope)
        checkpoints.refuse_pipes(self._scope)
        checkpoints.check_fingerprints(state, self._scope)
        checkpoints.check_attributes(state, self._scope)
        checkpoints.check_elements(state, self._scope, self._held)
        for step, skipped in zip(steps, state["skipped"], strict=True):
            if skipped:
                self._reporter.skipped[self._scope.labels[step]] = skipped
        assert self._scope.counter
        self._scope.counter.restore(state["counts"], steps)
        for step, count in zip(steps, state["failures"], strict=True):
            self._reporter.failures[self._scope.labels[step]] = count
        for number, reported in state["cached_failures"].items():
            self._reporter.cached[steps[number]] = reported

    def close(self) -> None:
        self._open.close()

    def elements(self) -> Generator[Any, None, None]:
        try:
            self._scope.workplace.follow_generator()
            yield None  # so that `finally` runs even if no element is asked for
            self._scope.workplace.enter()  # this may be another thread
            for block in self.current.blocks():
                yield from block
        except GeneratorExit:
            self._why_no_state = "it is closed. Call state_dict() inside the `with` block."
            raise
        except BaseException:
            self._why_no_state = "it stopped in the middle of an element. Use an earlier state."
            raise
        finally:
            self.close()

    def state(self) -> dict[str, Any]:
        checkpoints.check_resumable(self._scope)
        if self._why_no_state:
            raise CheckpointError(f"The run cannot make a checkpoint, as {self._why_no_state}")
        scope = self._scope
        assert scope.counter
        state = {
            "format": checkpoints.FORMAT,
            "revision": self.revision,
            "epoch": scope.epoch,
            "chain": deepcopy(checkpoints.chain_of(scope.steps)),
            "wiring": checkpoints.wiring_of(self.plan, scope.steps),
            "attributes": checkpoints.attributes_of(scope.steps),
            "pass": self.current.save(),
            "inputs": checkpoints.inputs_of(scope),
            "skipped": [self._reporter.skipped.get(scope.labels[step]) for step in scope.steps],
            "cached_failures": self._cached_failures(),
            "counts": scope.counter.save(scope.steps),
            "failures": [self._reporter.failures[scope.labels[step]] for step in scope.steps],
            "fingerprints": checkpoints.fingerprints_of(scope, self._held),
            "reading": None,
        }
        checkpoints.refuse_pipes(scope)
        if has_listeners(scope.steps) or scope.reading.whole().progress:
            state["reading"] = scope.reading.save(scope.steps)
        return state

    def stats(self) -> Stats:
        return run_stats(self._scope)

    def _cached_failures(self) -> dict[int, int]:
        return {
            number: max(self._reporter.cached[step], step.failures_reported)
            for number, step in enumerate(self._scope.steps)
            if isinstance(step, Caching)
        }


def check_same_elements(state: dict[str, Any], plan: Plan) -> None:
    """Raise unless the sources that go by a count still give what a finished run has read."""
    with run_scope(plan, state["epoch"]) as scope:
        scope.reading.restore(state, scope.steps)
        checkpoints.check_elements(state, scope, checkpoints.held_data_of(scope))


def stats_in(state: dict[str, Any], plan: Plan) -> Stats:
    """Give the stats of the run that made a checkpoint."""
    labels = plan.labels()
    counter = StepCounter()
    counter.restore(state["counts"], list(labels))
    failures = dict(zip(labels.values(), state["failures"], strict=True))
    return stats_of(counter.counts(), labels, failures)


if TYPE_CHECKING:
    _Chain = chain[T]
else:

    class _Chain(chain, Generic[T]):
        """A base whose `__next__` is in C, where one in Python would cost more than a step."""


class Run(_Chain[T]):
    """One pass over a dataset, which can make checkpoints. `Dataset.open` returns it.

    It is an iterator over the elements. Use it in a `with` block, so that it is closed even if you
    stop early.

    Example:
        >>> with dfn.load(["a", "b", "c"]).open() as run:
        ...     next(run), list(run)
        ('a', ['b', 'c'])
    """

    _checkpointed: Checkpointed
    _elements: Generator[Any, None, None]

    @classmethod
    def _of(cls, checkpointed: Checkpointed) -> Self:
        elements = closed_at_exit(checkpointed.elements())
        next(elements)  # the first is no element, and only starts the generator
        run = cls(elements)
        run._checkpointed = checkpointed
        run._elements = elements
        return run

    def state_dict(self) -> dict[str, Any]:
        """Make a checkpoint, from which `Dataset.open` gives exactly the elements yet to come.

        Returns:
            A dict that can be pickled, and opened in another process.

        Raises:
            CheckpointError: If the run is closed or has failed, or if it cannot be resumed, as with
                a one-shot iterator, a pipe or `ordered=False`.

        Example:
            >>> ds = dfn.load(["a", "b", "c"])
            >>> with ds.open() as run:
            ...     first = next(run)
            ...     state = run.state_dict()
            >>> list(ds.open(state))
            ['b', 'c']
        """
        return self._checkpointed.state()

    @property
    def stats(self) -> Stats:
        """The counts so far: a dict for each step, with "step", "in", "out" and "failures".

        Example:
            >>> with dfn.load([0, 1, 2]).filter(bool).open() as run:
            ...     kept = list(run)
            >>> run.stats[-1]
            {'step': 'filter', 'in': 3, 'out': 2, 'failures': 0}
        """
        return self._checkpointed.stats()

    def close(self) -> None:
        """End the run, and release its files, threads and workers.

        Leaving a `with` block does this for you, and so does reading the last element.

        Example:
            >>> run = dfn.load(range(100)).open()
            >>> next(run)
            0
            >>> run.close()
            >>> list(run)
            []
        """
        self._elements.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
