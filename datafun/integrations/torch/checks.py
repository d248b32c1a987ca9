"""Iterating under the user's control: `open` and `to_torch`."""

from typing import Any

from datafun.engine.planner.check import uses_up_input
from datafun.engine.steps import Plan
from datafun.errors import require
from datafun.integrations.torch.sharding import is_endless
from datafun.values import arguments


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


def to_torch(dataset: Any, by_rank: bool, even: str | None, divides_itself: bool | None) -> Any:
    plan = dataset._plan
    if even is not None:
        arguments.one_of("even", even, ("drop", "pad"))
        _check_can_even(plan, by_rank)
    require("torch", "torch")
    from datafun.integrations.torch.torch_dataset import TorchDataset

    return TorchDataset(plan, by_rank, even)
