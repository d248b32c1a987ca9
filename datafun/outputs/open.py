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
        """Start a run that you can stop, and resume later from a checkpoint.

        Args:
            state: A checkpoint from `Run.state_dict`. The run then gives exactly the elements that
                had not been given yet. By default, it starts from the beginning.
            epoch: A number that reseeds `shuffle`, `interleave` and `random_map`. By default 0, or
                the epoch of `state`.

        Returns:
            A `Run`, which is an iterator over the elements. Use it in a `with` block.

        Raises:
            CheckpointError: If `state` was made with other steps, other input files or another
                epoch.

        Example:
            >>> ds = dfn.load(range(4))
            >>> with ds.open() as run:
            ...     first = next(run)
            ...     state = run.state_dict()
            >>> with ds.open(state) as run:
            ...     list(run)
            [1, 2, 3]
        """
        if isinstance(state, dict) and epoch not in (None, state.get("epoch")):
            raise CheckpointError(f"The checkpoint is of epoch {state.get('epoch')}, not {epoch}")
        return Run._of(Checkpointed(self._plan, state, arguments.integer("epoch", epoch or 0)))

    def to_torch(self, *, by_rank: bool = True, even: Literal["drop", "pad"] | None = None) -> Any:
        """Make a PyTorch `IterableDataset`, to give to a `DataLoader`.

        It divides the elements among the distributed ranks and the loader's workers, so that each
        element comes once. It needs the `torch` extra.

        Args:
            by_rank: Whether to divide the elements among the ranks. If false, every rank gets them
                all. Use that if you call `shard` yourself.
            even: Give every rank the same number of elements, so that none waits for the others:
                "drop" leaves out a few, and "pad" repeats a few. By default the numbers may differ.

        Returns:
            An `IterableDataset` that also has `set_epoch`, `state_dict` and `load_state_dict`.

        Example:
            >>> from torch.utils.data import DataLoader  # doctest: +SKIP
            >>> dataset = dfn.load(range(4)).to_torch()  # doctest: +SKIP
            >>> list(DataLoader(dataset, batch_size=2))  # doctest: +SKIP
            [tensor([0, 1]), tensor([2, 3])]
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
