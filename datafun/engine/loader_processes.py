"""A loader's processes, and which share of the input each of them gets."""

from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datafun.engine.context import Scope


@dataclass(frozen=True)
class LoaderProcess:
    """One worker of one rank, or the rank's own process if its loader has no workers."""

    ranks: int = 1
    rank: int = 0
    workers: int = 1
    worker: int = 0

    @property
    def count(self) -> int:
        return self.ranks * self.workers

    @property
    def index(self) -> int:
        """Ranks come first, so that a few parts go to several ranks and not to one's workers."""
        return self.worker * self.ranks + self.rank

    @property
    def within_rank(self) -> "LoaderProcess":
        return LoaderProcess(workers=self.workers, worker=self.worker)

    def at(self, index: int) -> "LoaderProcess":
        """Give the same job's process that has that index."""
        worker, rank = divmod(index % self.count, self.ranks)
        return LoaderProcess(self.ranks, rank, self.workers, worker)

    def rotated(self, steps: int) -> "LoaderProcess":
        """Give the process so many steps on: through all the ranks, and then to the next worker."""
        rank = (self.rank + steps) % self.ranks
        worker = (self.worker + steps // self.ranks) % self.workers
        return LoaderProcess(self.ranks, rank, self.workers, worker)


def seed_suffix(process: LoaderProcess | None, scope: "Scope") -> str:
    """Give what a step adds to its seed, so that each process draws independently."""
    if process is None:
        return ""
    return f":seat {(scope.reads_for or process).index}"  # other text would change every order


@dataclass(frozen=True)
class ShardAssignment:
    """How one input is divided among a loader's processes.

    It depends on the epoch, and on no seed: ranks that are given different seeds stay disjoint.
    """

    loader_process: LoaderProcess
    #: The shares' lengths are known, and are to be the same in every epoch.
    is_fixed: bool = False
    is_shuffled: bool = False
    is_repeated: bool = False

    @property
    def rotates(self) -> bool:
        """Whether the shares move on to other processes with each epoch."""
        return (self.is_shuffled or self.is_repeated) and not self.is_fixed

    def owner_in(self, scope: "Scope") -> LoaderProcess:
        """Give the process whose share this one reads in this epoch or round."""
        process = scope.reads_for or self.loader_process
        return process.rotated(scope.epoch) if self.rotates else process

    def ordered(self, pieces: list[Any], epoch: int) -> list[Any]:
        """Put the partitions in the order in which they are divided."""
        if not self.is_shuffled:
            return pieces
        # Processes go through rounds at their own pace. That is fair if each has had every share
        # of one order before the next order.
        number = epoch // self.loader_process.count if self.is_repeated else epoch
        draw = Random(f"deal {number}").random  # other text would change every order
        return sorted(pieces, key=lambda _: draw())
