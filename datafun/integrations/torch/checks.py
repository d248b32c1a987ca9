"""The checks of `to_torch`'s arguments, which come before the import of torch."""

from typing import Any

from datafun.engine.fluent import Fluent
from datafun.engine.roles import uses_up_input
from datafun.engine.steps import Plan
from datafun.errors import require
from datafun.integrations.torch.iterables import reads_torch_dataset
from datafun.integrations.torch.sharding import is_endless
from datafun.values import arguments


def to_torch(dataset: Fluent, by_rank: bool, even: str | None, divides_itself: bool | None) -> Any:
    if even is not None:
        arguments.one_of("even", even, ("drop", "pad"))
        _check_can_even(dataset._plan, by_rank)
    if divides_itself is not None:
        divides_itself = arguments.flag("divides_itself", divides_itself)
    if divides_itself and not any(map(reads_torch_dataset, dataset._plan.walk())):
        raise ValueError(
            "divides_itself=True is for a PyTorch IterableDataset that was given to load, and this "
            "chain has none. to_torch divides all other sources, so they must give every element "
            "in every process. Leave the option out, or give load the IterableDataset itself."
        )
    require("torch", "torch")
    from datafun.integrations.torch.torch_dataset import TorchDataset

    return TorchDataset(dataset, by_rank, even, divides_itself)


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
