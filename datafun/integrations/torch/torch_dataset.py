"""A dataset for PyTorch's loaders. Importing this imports torch."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from datafun.concurrency.code_pickler import pickled_for_worker
from datafun.engine import checkpoints
from datafun.engine.fluent import Fluent
from datafun.engine.loader_processes import LoaderProcess
from datafun.engine.runs import Checkpointed, Run
from datafun.engine.steps import Plan
from datafun.integrations.torch.iterables import Sharder
from datafun.integrations.torch.sharding import regrouping_step, share_of, warn_of_repeated_work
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

    def __init__(
        self, dataset: Fluent, by_rank: bool, even: str | None, divides_itself: bool | None
    ) -> None:
        self._dataset = dataset
        self._plan = dataset._plan
        self._even = even
        self._sharder = Sharder(by_rank, divides_itself)
        #: The world size and the rank, where it was pickled. A spawned worker cannot ask for them.
        self._ranks = (1, 0)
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

    def _main_process(self) -> LoaderProcess:
        """Give this rank, as if its loader had no workers."""
        distributed = torch.distributed
        if self._sharder.by_rank and distributed.is_available() and distributed.is_initialized():
            return LoaderProcess(distributed.get_world_size(), distributed.get_rank())
        return LoaderProcess(*self._ranks)

    def __iter__(self) -> Iterator[Any]:
        process = self._main_process()
        if worker := get_worker_info():
            process = replace(process, workers=worker.num_workers, worker=worker.id)
        state = self._take_saved_state()
        share = self._share(process, state)
        if process.count > 1 and process.index == 0:
            warn_of_repeated_work(self._plan, process.count)
        # What is made for training is often random on purpose.
        self._run = Run._of(Checkpointed(share, state, int(self._epoch), proves_elements=False))
        # The generator hides the run's `state_dict`, which a stateful loader would save again.
        return (element for element in self._run)

    def _take_saved_state(self) -> Any:
        """A loaded state is for the next pass only."""
        saved = self._state
        self._state = None
        return pickle.loads(saved) if saved else None

    def _share(self, process: LoaderProcess, state: Any = None) -> Plan:
        if state and not checkpoints.is_current(state):
            from datafun.stored.shares import former_share

            return former_share(self._plan, process, self._even, self._sharder, state)
        return share_of(self._plan, process, self._even, self._sharder)

    def __len__(self) -> int:
        """Count the elements that this rank gets from all its workers."""
        length = self._plan.length()
        if length is not None:
            length = self._share(self._main_process()).length()
        if length is None:
            raise TypeError("This dataset's length is not known without running it.")
        if step := regrouping_step(self._plan):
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
        self._state = state["run"]
        self._run = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the public call that made it. The keys of the state are a stored format."""
        to_torch = methodcaller(
            "to_torch",
            by_rank=self._sharder.by_rank,
            even=self._even,
            divides_itself=self._sharder.divides_itself,
        )
        # A loader sends it to spawned workers by plain pickle, which would refuse a lambda.
        call = pickled_for_worker(_Call(to_torch, self._dataset), "A step")
        process = self._main_process()
        state = {
            "epoch": self._epoch,
            "run": self._state,
            "world_size": process.ranks,
            "rank": process.rank,
        }
        return pickle.loads, (call,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._epoch = state["epoch"].share_memory_()
        self._state = state["run"]
        self._ranks = state["world_size"], state["rank"]


@dataclass(frozen=True)
class _Call:
    """An object whose pickle loads as the result of a call."""

    function: Any
    argument: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, (self.argument,)
