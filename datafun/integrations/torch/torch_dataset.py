"""A dataset for PyTorch's loaders. Importing this imports torch."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from datafun.concurrency.process_calls import shipped
from datafun.engine import checkpoints, pickled_plans
from datafun.engine.roles import Caching
from datafun.engine.runs import Checkpointed, Run
from datafun.engine.seats import Deal, Seat
from datafun.engine.steps import Plan
from datafun.errors import warn
from datafun.integrations.torch import sharding as rules
from datafun.integrations.torch.even_shares import EvenShare
from datafun.integrations.torch.torch_sources import sharded
from datafun.values import arguments
from datafun.values.pickling import dumps_by_name


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """The PyTorch `IterableDataset` that `Dataset.to_torch` returns.

    Each rank and each loader worker iterates over its own share. `len()` gives this rank's number
    of elements, and raises `TypeError` if that is not known without a run.

    Example:
        >>> dataset = dfn.load(range(3)).to_torch()
        >>> len(dataset), list(dataset)
        (3, [0, 1, 2])
    """

    _even: str | None = None

    def __init__(self, plan: Plan, by_rank: bool, even: str | None = None) -> None:
        self._plan, self._by_rank, self._even, self._ranks = plan, by_rank, even, (1, 0)
        # Shared, so that persistent workers see a new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._run: Run[Any] | None = None
        self._state: bytes | None = None

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next passes, so that steps such as `shuffle` draw anew.

        Args:
            epoch: The epoch's number, from 0. Every rank must give the same number.

        Example:
            >>> dataset = dfn.load(range(100)).shuffle().to_torch()
            >>> first = list(dataset)
            >>> dataset.set_epoch(1)
            >>> list(dataset) == first
            False
        """
        self._epoch.fill_(arguments.integer("epoch", epoch))

    def _own_rank(self) -> tuple[int, int]:
        if (
            self._by_rank
            and torch.distributed.is_available()
            and torch.distributed.is_initialized()
        ):
            return torch.distributed.get_world_size(), torch.distributed.get_rank()
        return self._ranks

    def __iter__(self) -> Iterator[Any]:
        seat = Seat(*self._own_rank())
        if worker := get_worker_info():
            seat = replace(seat, workers=worker.num_workers, worker=worker.id)
        state = self._take_saved_state()
        plan = _share(self._plan, seat, self._even)
        if state and not checkpoints.is_current(state):
            from datafun.stored.plans import share_for

            plan = share_for(self._plan, seat, state) or plan
        if seat.count > 1 and seat.index == 0:
            _warn_of_repeated_work(self._plan, seat)
        self._run = Run._of(Checkpointed(plan, state, int(self._epoch)))
        # Hides the run's `state_dict`, which a stateful loader would save a second time.
        return (element for element in self._run)

    def _take_saved_state(self) -> Any:
        """A loaded state is for the next pass only."""
        saved, self._state = self._state, None
        return pickle.loads(saved) if saved else None

    def __len__(self) -> int:
        """How many elements this rank gets, from all its workers."""
        length = _share(self._plan, Seat(*self._own_rank()), self._even).length()
        if length is None:
            raise TypeError("This dataset's length is not known without running it.")
        if step := rules.regrouping_step(self._plan):
            raise TypeError(
                f"This dataset's length depends on the number of workers, as each runs step "
                f"{step.name!r} on its own share. Give the loader a batch_size instead."
            )
        return length

    def __bool__(self) -> bool:
        return True  # not by its length, which may be unknown

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint of this process's place in its latest pass.

        If the loader has workers, use torchdata's `StatefulDataLoader`, which calls this in each of
        them.

        Example:
            >>> dataset = dfn.load(range(3)).to_torch()
            >>> elements = iter(dataset)
            >>> next(elements)
            0
            >>> state = dataset.state_dict()
            >>> dataset.load_state_dict(state)
            >>> list(dataset)
            [1, 2]
        """
        return {"run": dumps_by_name(self._run.state_dict()) if self._run else self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from a checkpoint. Later passes start from the beginning.

        Args:
            state: What `state_dict` returned, with the same numbers of ranks and workers.

        Example:
            >>> ds = dfn.load(range(3))
            >>> stopped, resumed = ds.to_torch(), ds.to_torch()
            >>> elements = iter(stopped)
            >>> next(elements)
            0
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> list(resumed), list(resumed)
            ([1, 2], [0, 1, 2])
        """
        self._state, self._run = state["run"], None

    def __getstate__(self) -> dict[str, Any]:
        plan = shipped(self._plan, "A step")
        state = {**vars(self), "_plan": plan, "_run": None, "_ranks": self._own_rank()}
        return pickled_plans.numbered(state)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        state, is_former = pickled_plans.unnumbered(stored)
        plan = pickle.loads(state["_plan"])
        self.__dict__.update(state, _plan=pickled_plans.migrated(plan) if is_former else plan)


def _share(plan: Plan, seat: Seat, even: str | None) -> Plan:
    if seat.count == 1:
        return plan
    is_sized = _is_sized_everywhere(plan)

    def share_of(each: Seat) -> Plan:
        return rules.shard_early(plan, Deal(each, is_fixed=is_sized), sharded)

    if even is None or seat.ranks == 1 or rules.is_endless(plan):
        return share_of(seat)
    counts = None
    if is_sized:
        heads = (rules.counted_part(share_of(seat.at(index))) for index in range(seat.count))
        counts = {index: head.length() or 0 for index, head in enumerate(heads)}
    evened = partial(EvenShare, seat=seat, even=even, counts=counts, name="even")
    return rules.even_early(share_of(seat), lambda head: evened(inputs=(head,)))


def _is_sized_everywhere(plan: Plan) -> bool:
    """A cache may know its length in one process and not in another, and all must deal alike."""
    kept = (inner for step in plan.walk() if isinstance(step, Caching) for inner in step.inputs)
    return all(each.length() is not None for each in (plan, *kept))


def _warn_of_repeated_work(plan: Plan, seat: Seat) -> None:
    if found := rules.repeated_work(plan):
        step, blocker = found
        warn(
            f"Each of the loader's {seat.count} processes runs step {step.name!r} on every "
            f"element, as {blocker.name!r} needs its whole input. Move {step.name!r} after it; "
            "or, for a node of your own that may work on a share, set shardable = True."
        )
