"""`Run`: a pass that its user holds, and can take checkpoints of."""

from collections.abc import Generator
from contextlib import ExitStack
from copy import deepcopy
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from datafun.engine import checkpoints
from datafun.engine.failures import Reporter
from datafun.engine.passes import Pass, run_scope
from datafun.engine.plan import Plan
from datafun.errors import CheckpointError

T = TypeVar("T")


class Checkpointed:
    """A whole run, begun afresh or from a checkpoint."""

    def __init__(self, plan: Plan, state: Any = None, epoch: int = 0) -> None:
        if state is not None:
            checkpoints.check_format(state)
            checkpoints.check_chain(state, plan)
        self._plan = plan
        self.why_not_resumable: str | None = None
        with ExitStack() as stack:
            self._scope = stack.enter_context(run_scope(plan, state["epoch"] if state else epoch))
            assert isinstance(self._scope.report, Reporter)
            self._skipped = self._scope.report.skipped
            if state:
                checkpoints.check_resumable(self._scope)
                checkpoints.check_inputs(state, self._scope)
                tallies = zip(self._scope.labels.values(), state["skipped"], strict=True)
                self._skipped.update({label: tally for label, tally in tallies if tally})
            self.current = stack.enter_context(
                Pass(plan, self._scope, state and deepcopy(state["pass"]))
            )
            self._open = stack.pop_all()

    def close(self) -> None:
        self._open.close()

    def elements(self) -> Generator[Any, None, None]:
        try:
            yield None  # so that `finally` runs even if no element is asked for
            while (block := self.current.pull()) is not None:
                yield from block
        except GeneratorExit:
            self.why_not_resumable = "it is closed. Call state_dict() inside the `with` block."
            raise
        except BaseException:
            self.why_not_resumable = "it stopped in the middle of an element. Use an earlier state."
            raise
        finally:
            self.close()

    def state(self) -> dict[str, Any]:
        checkpoints.check_resumable(self._scope)
        if self.why_not_resumable:
            raise CheckpointError(f"The run cannot make a checkpoint, as {self.why_not_resumable}")
        return {
            "format": checkpoints.FORMAT,
            "epoch": self._scope.epoch,
            "chain": deepcopy(checkpoints.chain_of(self._plan)),
            "pass": self.current.save(),
            "inputs": checkpoints.inputs_of(self._scope),
            "skipped": [self._skipped.get(label) for label in self._scope.labels.values()],
        }


if TYPE_CHECKING:
    _Chain = chain[T]
else:

    class _Chain(chain, Generic[T]):
        """A base whose `__next__` is in C, where one in Python would cost more than a step."""


class Run(_Chain[T]):
    """An iterator over a dataset, from `Dataset.open`. Use it in a `with` block."""

    _checkpointed: Checkpointed
    _elements: Generator[Any, None, None]

    @classmethod
    def _of(cls, checkpointed: Checkpointed) -> Self:
        next(elements := checkpointed.elements())
        run = cls(elements)
        run._checkpointed, run._elements = checkpointed, elements
        return run

    def state_dict(self) -> dict[str, Any]:
        """A picklable state, from which `Dataset.open` gives exactly the elements yet to come."""
        return self._checkpointed.state()

    def close(self) -> None:
        """Release the run's files, threads and workers."""
        self._elements.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
