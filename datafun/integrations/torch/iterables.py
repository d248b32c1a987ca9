"""A loader's share of a user's own iterable, which may already divide itself.

Hugging Face's datasets divide their shards among workers, and among ranks only if they come from
`split_dataset_by_node`. A WebDataset divides itself by the splitters in its pipeline. Of any other
PyTorch `IterableDataset`, only the user can say. All other iterables are taken to give everything.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, takewhile
from typing import Any, TypeGuard, cast

from datafun.connectors.python.source import IterableSource, ReadWith, UserSource
from datafun.engine.context import StepContext
from datafun.engine.loader_processes import LoaderProcess, ShardAssignment
from datafun.engine.roles import Caching
from datafun.engine.steps import Plan, Step
from datafun.errors import RunError
from datafun.formats.frames import lineage_of
from datafun.operators.cache.disk import DiskCache
from datafun.operators.shard import Shard, loader_shards


@dataclass(frozen=True)
class Sharder:
    """Adds a loader's shards to a plan, such that no element is divided twice or not at all."""

    by_rank: bool
    divides_itself: bool | None
    #: Each rank will read the other ranks' shares too, for `even=`.
    is_evened: bool = False

    def shard(self, plan: Plan, assignment: ShardAssignment) -> Plan:
        """Give one process's share of the plan's outputs. Raises where that cannot be done."""
        source = plan.source
        process = assignment.loader_process
        if reads_torch_dataset(source) and (
            not plan.nodes or self.is_sharded_by_user(plan, source, process)
        ):
            divided = replace(source, read_with=self.share_reader(source, assignment))
            return Plan(divided, plan.nodes + loader_shards(assignment, is_made=True))
        self._check_whole_input(plan, process)
        whole = with_reader(plan, partial(self._read_whole, process), {})
        return Plan(whole.source, whole.nodes + loader_shards(assignment, is_made=False))

    def is_sharded_by_user(
        self, plan: Plan, source: IterableSource, process: LoaderProcess
    ) -> bool:
        """Whether the dataset divides itself among workers, and the user's `shard` among ranks."""
        if self.by_rank or [type(node) for node in plan.nodes] != [Shard]:
            return False
        return self.gives_a_share(source.data, source.name, process)

    def share_reader(self, source: IterableSource, assignment: ShardAssignment) -> ReadWith:
        """Choose how one process's elements are read from a PyTorch dataset."""
        process = assignment.loader_process
        gives_a_share = self.gives_a_share(source.data, source.name, process)
        if gives_a_share and self.is_evened:
            raise RunError(
                f"Step {source.name!r} divides itself by rank, so even= cannot count the other "
                "ranks' elements. Leave the division to to_torch, or put repeat() before it and "
                "train for a fixed number of steps."
            )
        if is_hugging_face(source.data):
            return partial(_read_hugging_face, assignment, gives_a_share)
        if gives_a_share:
            return _read_as_it_is
        return partial(_read_every_nth, assignment)

    def gives_a_share(self, data: Any, name: str, process: LoaderProcess) -> bool:
        """Whether the data divides itself in a way that we cannot undo. Raises if in doubt."""
        if process.count == 1:
            return False
        if is_hugging_face(data):  # it can be read whole in any worker
            if process.ranks == 1:
                return False
            if (is_split := is_split_by_node(data)) is not None:
                return is_split
        elif _is_webdataset(data):
            self._check_splitters(data, name, process)
            return True
        elif not _is_torch_dataset(data):
            return False
        if self.divides_itself is None:
            raise RunError(_ask_whether_it_divides(name, process))
        return self.divides_itself

    def _check_splitters(self, data: Any, name: str, process: LoaderProcess) -> None:
        """A WebDataset shuffles with no seed, so we cannot divide it by position."""
        import webdataset  # type: ignore[import-untyped, import-not-found, unused-ignore]

        needed = []
        if process.ranks > 1:
            needed.append(webdataset.split_by_node)
        if process.workers > 1:
            needed.append(webdataset.split_by_worker)
        missing = [each.__name__ for each in needed if each not in _leading_stages(data)]
        if missing and not self.divides_itself:
            raise RunError(
                f"Step {name!r} reads a WebDataset that lacks webdataset.{missing[0]} straight "
                "after its list of shards, so its elements could come more than once. Add that, "
                "as nodesplitter= or workersplitter= does. If it divides itself in another way, or "
                "resamples, give to_torch(divides_itself=True)."
            )
        if process.ranks > 1 and webdataset.split_by_node in data.pipeline:
            _, ranks_seen, _, _ = webdataset.utils.pytorch_worker_info()
            if ranks_seen != process.ranks:  # a spawned worker is in no process group
                raise RunError(
                    f"Step {name!r} reads a WebDataset that would divide itself among {ranks_seen} "
                    f"ranks, but there are {process.ranks}. Set RANK and WORLD_SIZE in each "
                    "rank's environment, as torchrun does."
                )

    def _check_whole_input(self, plan: Plan, process: LoaderProcess) -> None:
        for source, reader in _iterables_of(plan, process):
            if self.gives_a_share(source.data, source.name, reader):
                raise RunError(
                    f"Step {source.name!r} divides itself among the loader's processes, but step "
                    f"{plan.steps[-1].name!r} needs its whole input. Do that step's work inside "
                    "the dataset, or load one that does not divide itself, such as its files. If "
                    "it divides itself only by rank, and the step may work on each rank's share, "
                    "give to_torch(by_rank=False)."
                )

    def _read_whole(self, process: LoaderProcess, data: Any, context: StepContext) -> Any:
        """What a user's function returns can be checked only now."""
        name = context.label
        # `divides_itself=True` cannot settle a doubt here, so the usual question is not asked.
        is_doubted = self.divides_itself is None or _is_webdataset(data)
        wary = replace(self, divides_itself=True) if is_doubted else self
        if wary.gives_a_share(data, name, process):
            raise RunError(
                f"Step {name!r} returns a dataset that may divide itself, and to_torch would "
                "divide it again. Give load that dataset itself, in place of what returns it."
            )
        return _all_rows(data, process) if is_hugging_face(data) else data


def _ask_whether_it_divides(name: str, process: LoaderProcess) -> str:
    question = (
        f"Step {name!r} reads a PyTorch IterableDataset in {process.count} processes, and to_torch "
        "cannot tell whether it divides itself among them. Give to_torch(divides_itself=True) if "
        "it gives each rank and worker its own share, or divides_itself=False if it gives each of "
        "them all its elements, in one order."
    )
    if process.ranks == 1:
        return question
    return (
        f"{question} If it divides itself only among workers, put shard(world_size, rank) straight "
        "after load, and give by_rank=False with divides_itself=True. If only among ranks, give "
        "by_rank=False with divides_itself=False."
    )


def _iterables_of(
    plan: Plan, process: LoaderProcess
) -> Iterator[tuple[IterableSource, LoaderProcess]]:
    """List the user's iterables that a plan's elements come from, each with who reads it."""
    main_process = LoaderProcess(process.ranks, process.rank)
    waiting = [(step, process) for step in plan.steps]
    seen = set()
    while waiting:
        step, reader = entry = waiting.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if isinstance(step, IterableSource):
            yield step, reader
        elif isinstance(step, DiskCache):
            # It is never filled from a share, but for one whose rank is a part of its key.
            for each in step.inputs[0].walk():
                if isinstance(each, IterableSource) and is_hugging_face(each.data):
                    yield each, main_process
        else:
            if isinstance(step, Caching) and step.length() is not None:
                reader = main_process  # it was filled before the workers began
            waiting += [(each, reader) for inner in step.inputs for each in inner.steps]


def with_reader(plan: Plan, read_with: ReadWith, made: dict[Step, Any]) -> Plan:
    """Give each of the user's sources that reader. `made` keeps a shared step shared."""
    for step in plan.steps:
        if step in made:
            continue
        inputs = tuple(with_reader(inner, read_with, made) for inner in step.inputs)
        if isinstance(step, UserSource) and step.length() is None:
            made[step] = replace(step, read_with=read_with)
        elif [each.steps for each in inputs] != [each.steps for each in step.inputs]:
            made[step] = replace(step, inputs=inputs)
        else:
            made[step] = step
    return Plan(made[plan.source], tuple(made[node] for node in plan.nodes))


def reads_torch_dataset(step: Step) -> TypeGuard[IterableSource]:
    return isinstance(step, IterableSource) and _is_torch_dataset(step.data)


def _is_torch_dataset(data: object) -> bool:
    return ("torch", "IterableDataset") in lineage_of(data)


def _read_as_it_is(data: Any, context: StepContext) -> Any:
    return data


def _read_every_nth(assignment: ShardAssignment, data: Any, context: StepContext) -> Iterator[Any]:
    return _every_nth(data, assignment.owner_in(context.scope))


def _every_nth(data: Iterable[Any], share: LoaderProcess) -> Iterator[Any]:
    elements = iter(data)
    try:
        yield from islice(elements, share.index, None, share.count)
    finally:
        if isinstance(elements, Generator):
            elements.close()


# WebDataset


def _is_webdataset(data: object) -> bool:
    return ("webdataset", "DataPipeline") in lineage_of(data)


def _leading_stages(data: Any) -> list[Any]:
    """List the stages after the first, as far as all processes surely see one order of shards."""
    import webdataset

    splitters = webdataset.single_node_only, webdataset.split_by_node, webdataset.split_by_worker

    def keeps_one_order(stage: Any) -> bool:
        return stage in splitters or isinstance(stage, webdataset.detshuffle)

    return list(takewhile(keeps_one_order, data.pipeline[1:]))


# Hugging Face


def is_hugging_face(data: object) -> bool:
    return ("datasets", "IterableDataset") in lineage_of(data) or _is_column(data)


def _is_column(data: object) -> bool:
    return ("datasets", "IterableColumn") in lineage_of(data)


def is_split_by_node(data: Any) -> bool | None:
    """Whether it comes from `split_dataset_by_node`. `None` if this `datasets` cannot show that.

    No attribute says so, but such a dataset refuses to be split again by another strategy.
    """
    from datasets.distributed import (  # type: ignore[import-untyped, import-not-found, unused-ignore]
        split_dataset_by_node,
    )

    def refuses_a_strategy(dataset: Any) -> bool:
        try:
            for strategy in "shards", "examples":
                split_dataset_by_node(dataset, 0, 1, strategy=strategy)
        except ValueError:
            return True
        return False

    while _is_column(data):
        data = data.source
    data = data.shard(1, 0)  # a copy, since splitting resets state that a disk cache's key hashes
    try:
        if refuses_a_strategy(data):
            return True
    except TypeError:  # this version has no strategies
        return None
    would_show = refuses_a_strategy(split_dataset_by_node(data, 0, 1))
    return False if would_show else None


def _read_hugging_face(
    assignment: ShardAssignment, is_split: bool, data: Any, context: StepContext
) -> Any:
    """Divide it by shard where there are enough, so that no process reads another's files."""
    share = assignment.owner_in(context.scope)
    if share.ranks > 1 and not is_split:
        if data.num_shards < share.ranks:
            return _every_nth(_all_rows(data, share), share)
        epoch = data.epoch
        data = data.shard(share.ranks, share.rank, contiguous=False)
        data.set_epoch(epoch)  # a derived dataset begins at 0
    if data.num_shards < share.workers:  # it would leave some workers idle
        return _every_nth(_all_rows(data, share), share.within_rank)
    return data


def _all_rows(data: Any, process: LoaderProcess) -> Iterable[Any]:
    """In a worker, a loop gives that worker's shards, but the method `iter` gives them all."""
    if process.workers == 1:
        return cast(Iterable[Any], data)
    if _is_column(data):
        return (row[data.column_name] for row in _all_rows(data.source, process))
    return (_only_row(batch) for batch in data.iter(batch_size=1))


def _only_row(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {name: column[0] for name, column in batch.items()}
    return batch  # in the formats of tables, a row is a table too
