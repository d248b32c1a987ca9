"""A loader's share of a plan, as the earlier release that made its state divided that.

Release 1.1 could give a PyTorch dataset a false worker's id and number of workers. A pass in which
it may have done so is refused, since the dataset would now give other elements.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from datafun.connectors.python.source import IterableSource, ReadWith
from datafun.engine.loader_processes import LoaderProcess, ShardAssignment
from datafun.engine.steps import Plan
from datafun.errors import CheckpointError
from datafun.integrations.torch.iterables import (
    Sharder,
    is_hugging_face,
    is_split_by_node,
    read_every_nth,
)
from datafun.integrations.torch.sharding import share_of
from datafun.stored.plans import share_for


def former_share(
    plan: Plan, process: LoaderProcess, even: str | None, sharder: Sharder, state: dict[str, Any]
) -> Plan:
    if share_in_1_0 := share_for(plan, process, state):
        return share_in_1_0
    return share_of(plan, process, even, _SharderOf11(**vars(sharder), epoch=state["epoch"]))


@dataclass(frozen=True, kw_only=True)
class _SharderOf11(Sharder):
    epoch: int

    def is_sharded_by_user(
        self, plan: Plan, source: IterableSource, process: LoaderProcess
    ) -> bool:
        if super().is_sharded_by_user(plan, source, process):
            _refuse(source.name)  # it was told that it was the only worker
        return False

    def gives_a_share(self, data: Any, name: str, process: LoaderProcess) -> bool:
        """`share_reader` does not ask this of Hugging Face's, so that is being read whole."""
        if is_hugging_face(data) and process.workers > 1:
            _refuse(name)  # its shuffles drew otherwise than they do in its method `iter`
        return super().gives_a_share(data, name, process)

    def share_reader(self, source: IterableSource, assignment: ShardAssignment) -> ReadWith:
        from torch.utils.data import get_worker_info

        today = Sharder(self.by_rank, self.divides_itself, self.is_evened)
        reader = today.share_reader(source, assignment)
        process = assignment.loader_process
        gives_a_share = today.gives_a_share(source.data, source.name, process)
        if get_worker_info() is None:  # then nothing false could be said
            return reader if gives_a_share else partial(read_every_nth, assignment)
        if is_hugging_face(source.data):
            is_alike = self._kept_its_id(assignment) and _divided_its_shards(
                source.data, process, gives_a_share
            )
        elif gives_a_share:
            is_alike = self._kept_its_id(assignment)
        else:
            # A dataset that divides itself among workers gives all to a rank's only worker. But
            # it was told that the other ranks' workers were its peers.
            is_alike = process.workers > 1
        if not is_alike:
            _refuse(source.name)
        return reader

    def _kept_its_id(self, assignment: ShardAssignment) -> bool:
        """Whether the worker was told its true id, though shares moved on with each epoch."""
        process = assignment.loader_process
        if process.workers == 1 or not assignment.rotates:
            return True
        return not assignment.is_repeated and process.rotated(self.epoch).worker == process.worker


def _divided_its_shards(data: Any, process: LoaderProcess, is_split: bool) -> bool:
    """Whether a Hugging Face dataset was left to divide its shards among one rank's workers."""
    if process.ranks == 1:
        # The world size of one that is split is not known, and it was a part of the decision.
        return is_split_by_node(data) is False and data.num_shards >= process.workers
    has_enough_shards = process.workers == 1 or data.num_shards >= process.count
    return is_split and has_enough_shards


def _refuse(name: str) -> NoReturn:
    raise CheckpointError(
        f"The loader's state is from datafun 1.1, which guessed how to divide step {name!r} among "
        "the workers. Neither its type nor to_torch(divides_itself=...) gives the same shares now. "
        "Begin this epoch again without the state, or finish it with datafun 1.1."
    )
