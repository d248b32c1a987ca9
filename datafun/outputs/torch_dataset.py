"""A dataset for PyTorch's loaders. Importing this imports torch."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from datafun.engine.plan import Plan
from datafun.engine.planner.shard_early import shard_early
from datafun.engine.runs import Checkpointed, Run
from datafun.operators.shard import Shard
from datafun.serialize.pickling import dumps_by_name
from datafun.util import arguments
from datafun.workers.process_calls import shipped


class TorchDataset(IterableDataset):  # type: ignore[misc]
    def __init__(self, plan: Plan, by_rank: bool) -> None:
        self._plan, self._by_rank, self._ranks = plan, by_rank, (1, 0)
        # Shared, so that persistent workers see a new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._run: Run[Any] | None = None
        self._state: bytes | None = None

    def set_epoch(self, epoch: int) -> None:
        """Reseed the shuffles of the passes that follow."""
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
        plan, shards = self._plan, [self._own_rank()]
        if worker := get_worker_info():
            shards.append((worker.num_workers, worker.id))
        for count, index in shards:
            if count > 1:
                shard = partial(Shard, count=count, index=index, by_element=False, name="to_torch")
                plan = shard_early(plan, shard)
        state, self._state = self._state and pickle.loads(self._state), None
        self._run = Run._of(Checkpointed(plan, state, int(self._epoch)))
        # Hides the run's `state_dict`, which a stateful loader would save a second time.
        return (element for element in self._run)

    def state_dict(self) -> dict[str, Any]:
        """This process's place in its latest pass."""
        return {"run": dumps_by_name(self._run.state_dict()) if self._run else self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from there."""
        self._state, self._run = state["run"], None

    def __getstate__(self) -> dict[str, Any]:
        plan = shipped(self._plan, "A step")
        return {**vars(self), "_plan": plan, "_run": None, "_ranks": self._own_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _plan=pickle.loads(state["_plan"]))
