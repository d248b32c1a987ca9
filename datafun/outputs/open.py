"""Iterating under the user's control: `open` and `to_torch`."""

from typing import Any, Literal

from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Plan
from datafun.engine.planner.check import uses_up_input
from datafun.engine.planner.shard_early import is_endless
from datafun.engine.runs import Checkpointed, Run
from datafun.errors import CheckpointError
from datafun.util import arguments
from datafun.util.extras import require


class OpenMethods(Fluent[T]):
    def open(self, state: dict[str, Any] | None = None, *, epoch: int | None = None) -> Run[T]:
        """A run that can take checkpoints, from the start or from one. `epoch` reseeds shuffles.

        >>> ds = dfn.load(range(4))
        >>> with ds.open() as run:
        ...     first, state = next(run), run.state_dict()
        >>> list(ds.open(state))
        [1, 2, 3]
        """
        if isinstance(state, dict) and epoch not in (None, state.get("epoch")):
            raise CheckpointError(f"The checkpoint is of epoch {state.get('epoch')}, not {epoch}")
        return Run._of(Checkpointed(self._plan, state, arguments.integer("epoch", epoch or 0)))

    def to_torch(self, *, by_rank: bool = True, even: Literal["drop", "pad"] | None = None) -> Any:
        """A PyTorch `IterableDataset` that divides its input among ranks and loader workers.

        With `by_rank=False`, every rank gets all of it. `even` gives every rank as many elements,
        by leaving out a few or by repeating a few.
        """
        if even is not None:
            arguments.one_of("even", even, ("drop", "pad"))
            _check_can_even(self._plan, by_rank)
        require("torch", "torch")
        from datafun.outputs.torch_dataset import TorchDataset

        return TorchDataset(self._plan, by_rank, even)


def _check_can_even(plan: Plan, by_rank: bool) -> None:
    if not by_rank:
        raise ValueError("even= needs to_torch to divide the input by rank. Drop by_rank=False.")
    if is_endless(plan):
        return
    if uses_up_input(plan):
        raise ValueError(
            "even= counts the elements first, which would use up a one-shot iterator. Give load "
            "the generator function, uncalled."
        )
    for step in plan.walk():
        if step.traits.is_random:
            raise ValueError(
                f"even= counts the elements first, but step {step.name!r} differs on each pass. "
                "Give it a seed."
            )
