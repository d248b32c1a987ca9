"""A loader's share of a plan, as the earlier release that made its state divided that.

Release 1.1 divided a user's iterable by giving it a false worker's id and number of workers. The
rest of a pass that it began is the same only if the iterable is told the same again.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from datafun.concurrency.idle_sources import is_async_iterable
from datafun.connectors.python.source import IterableSource, ReadWith
from datafun.engine.context import StepContext
from datafun.engine.loader_processes import LoaderProcess, ShardAssignment
from datafun.engine.steps import Plan
from datafun.integrations.torch.iterables import (
    Sharder,
    is_hugging_face,
    is_split_by_node,
    reads_torch_dataset,
    with_reader,
)
from datafun.integrations.torch.sharding import share_of
from datafun.operators.shard import loader_shards
from datafun.stored.plans import share_for

_ALONE = LoaderProcess()


def former_share(
    plan: Plan, process: LoaderProcess, even: str | None, sharder: Sharder, state: dict[str, Any]
) -> Plan:
    if share_in_1_0 := share_for(plan, process, state):
        return share_in_1_0
    return share_of(plan, process, even, _SharderOf11(**vars(sharder)))


class _SharderOf11(Sharder):
    def shard(self, plan: Plan, assignment: ShardAssignment) -> Plan:
        source = plan.source
        if reads_torch_dataset(source) and not plan.nodes:
            divided = replace(source, read_with=self.share_reader(source, assignment))
            return Plan(divided, loader_shards(assignment, is_made=True))
        whole = with_reader(plan, partial(_read_as, _ALONE), {})
        return Plan(whole.source, whole.nodes + loader_shards(assignment, is_made=False))

    def share_reader(self, source: IterableSource, assignment: ShardAssignment) -> ReadWith:
        if is_hugging_face(source.data):
            return partial(_read_hugging_face, assignment)
        divides_itself = self.gives_a_share(source.data, source.name, assignment.loader_process)
        return partial(_read_any, assignment, divides_itself)


def _read_hugging_face(assignment: ShardAssignment, data: Any, context: StepContext) -> Any:
    from torch.utils.data import get_worker_info

    share = assignment.owner_in(context.scope)
    shards = data.num_shards
    if is_split_by_node(data):
        shards //= data._distributed.world_size
        share = share.within_rank
    if get_worker_info() is not None and shards >= share.count:
        return _read_as(share, data, context)
    return islice(_read_as(_ALONE, data, context), share.index, None, share.count)


def _read_any(
    assignment: ShardAssignment, divides_by_rank: bool, data: Any, context: StepContext
) -> Iterator[Any]:
    share = assignment.owner_in(context.scope)
    if divides_by_rank:
        share = share.within_rank
    info = _WorkerInfo(share, context.scope.epoch)
    elements = _elements_under(info, data)
    first = list(islice(elements, 1))
    if "num_workers" in info.asked and ("id" in info.asked or share.count == 1):
        yield from first
        yield from elements
        return
    elements.close()
    yield from islice(_read_as(_ALONE, data, context), share.index, None, share.count)


def _read_as(process: LoaderProcess, data: Any, context: StepContext) -> Any:
    if is_async_iterable(data):
        return data
    return _elements_under(_WorkerInfo(process, context.scope.epoch), data)


@dataclass
class _WorkerInfo:
    """Stands in for PyTorch's, and notes what it is asked."""

    process: LoaderProcess
    epoch: int

    def __post_init__(self) -> None:
        from torch.utils.data import get_worker_info

        self.real = get_worker_info()
        self.asked: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self.asked.add(name)
        if name == "id":
            return self.process.index
        if name == "num_workers":
            return self.process.count
        if name == "seed" and self.process.count == 1:  # all who read it whole need one order
            return self.epoch
        return getattr(self.real, name)

    def call(self, f: Callable[..., Any], *args: Any) -> Any:
        from torch.utils.data._utils import worker

        if self.real is None:  # outside a worker, nothing false was said
            return f(*args)
        worker._worker_info = self
        try:
            return f(*args)
        finally:
            worker._worker_info = self.real


def _elements_under(info: _WorkerInfo, data: Any) -> Generator[Any, None, None]:
    elements = info.call(iter, data)
    end = object()
    while (element := info.call(next, elements, end)) is not end:
        yield element
