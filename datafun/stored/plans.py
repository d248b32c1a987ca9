"""The plan that goes on with a run of an earlier release, under the rules that it began with."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from datafun.connectors.files.source import FileSource
from datafun.connectors.python.tables import PandasSource
from datafun.engine.context import StepContext
from datafun.engine.failures import CachedFailure, Failure
from datafun.engine.loader_processes import LoaderProcess
from datafun.engine.partitions import PartitionedSource
from datafun.engine.planner.dividing import reduce_in_workers
from datafun.engine.raw_batches import RawBatches
from datafun.engine.steps import Cursor, Node, Plan, Step
from datafun.engine.traits import Traits
from datafun.errors import warn
from datafun.formats.base import Part
from datafun.formats.frames import pandas_slices
from datafun.incremental.new_records import NewRecords
from datafun.operators.cache.memory import Cache, CacheCursor
from datafun.operators.cache.store import CacheStore
from datafun.operators.custom import UserNode
from datafun.operators.parallel import Parallel
from datafun.operators.shard import Shard
from datafun.storage.base import File
from datafun.stored.csv import checked_batches
from datafun.stored.defaults import files, operators, queries, recast, services, tables
from datafun.stored.upgrade import upgrade

#: Takes a declared step, and that step with its rewritten inputs. Gives the step that is to run.
Rule: TypeAlias = Callable[[Step, Step], Any]
_AREAS = files, operators, queries, services, tables


def plan_for(plan: Plan, state: dict[str, Any]) -> Plan:
    """Its steps are those that the checkpoint has entries for, in their order."""
    if state["revision"] == 1:
        plan = _rewritten(plan, _as_in_1_0, {}, copies_parallel=True)
    stored = {step: entry[2] for step, entry in zip(plan.walk(), state["chain"], strict=False)}

    def as_in_1_1(original: Step, step: Step) -> Step:
        settings = stored.get(original, {})
        if isinstance(step, FileSource) and "hive" not in settings:
            step = _without_needless_hive(step)
        if isinstance(step, NewRecords):  # it gets the records that its state was made from
            step.tracker.format = 1
            step.tracker.pending_check = None
        for area in _AREAS:
            step = area.as_in_1_1(step, settings)
        return step

    return _rewritten(plan, as_in_1_1, {})


def _without_needless_hive(source: FileSource) -> FileSource:
    """`hive=False` asks for what the run did by default, except for Parquet in release 1.1."""
    gave_fields = source.reader.has_folder_fields and not isinstance(source, _FilesOf10)
    if source.folders.hive is not False or gave_fields:
        return source
    folders = copy(source.folders)
    folders.hive = None
    return replace(source, folders=folders)


def _rewritten(plan: Plan, rule: Rule, made: dict[Any, Any], copies_parallel: bool = False) -> Plan:
    """A step that several branches share stays one step, unless it is a `parallel` to be copied."""
    steps = []
    for step in plan.steps:
        # 1.0 had a copy of `parallel` for each step that its workers reduced for.
        is_copied = copies_parallel and isinstance(step, Parallel)
        key = step, reduce_in_workers(plan, None, None) if is_copied else None
        if key not in made:
            inputs = tuple(_rewritten(each, rule, made, copies_parallel) for each in step.inputs)
            made[key] = rule(step, _with_inputs(replace(step) if is_copied else step, inputs))
        steps.append(made[key])
    return Plan(steps[0], tuple(steps[1:]))


def _with_inputs(step: Step, inputs: tuple[Plan, ...]) -> Step:
    if [each.steps for each in inputs] == [each.steps for each in step.inputs]:
        return step
    if isinstance(step, Cache):  # it may hold what today's rules give
        return replace(step, inputs=inputs, store=CacheStore())
    return replace(step, inputs=inputs)


def _as_in_1_0(original: Step, step: Step) -> Step:
    if isinstance(step, FileSource):
        return recast(step, _FilesOf10)
    if isinstance(step, PandasSource):
        return replace(step, data=partial(_rows_with_nan, step.table))
    if isinstance(step, Cache):
        return replace(recast(step, _CacheOf10), store=CacheStore())
    if isinstance(step, Parallel) and not isinstance(step.inputs[0].source, PartitionedSource):
        return recast(step, _ParallelOf10)
    return step


class _FilesOf10(files.FilesOf11):
    """A lake's folders gave no fields, and a CSV file's header was found by other rules."""

    def files(self, context: StepContext) -> Sequence[File]:
        return [replace(file, folder_fields=()) for file in super().files(context)]

    def read(self, partition: Part, start: Any, context: StepContext) -> RawBatches:
        batches = super().read(partition, start, context)
        return checked_batches(batches, self.reader, partition.file, start, context)


def _rows_with_nan(frame: Any) -> Iterator[Any]:
    for rows in pandas_slices(frame):
        yield from rows.to_dict("records")


class _ParallelOf10(Parallel):
    """A later shard or shuffle did not see the partitions of a source that the caller read."""

    traits = Traits(shardable=True)


class _CacheOf10(Cache):
    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _CacheCursorOf10(self.store, context, saved)


class _CacheCursorOf10(CacheCursor):
    """Failures were not numbered. A state says among how many elements they were reported."""

    def __init__(self, store: CacheStore, context: StepContext, saved: Any) -> None:
        super().__init__(store, context, saved)
        self._reported_below: float = max(saved) if saved else 0
        self._first_unreported = self._reported_below

    def _report(self, failure: CachedFailure) -> None:
        failure.log.reported = failure.number
        if self._index >= self._reported_below:
            self._first_unreported = self._index + 1
            plain = Failure(
                failure.error, failure.element, failure.step, failure.path, failure.line
            )
            self._context.scope.report(plain)

    def save(self) -> Any:
        return self._given, self._first_unreported


def share_for(plan: Plan, loader_process: LoaderProcess, state: dict[str, Any]) -> Plan | None:
    """A loader's share of a plan, if the checkpoint's release divided it otherwise than today."""
    if upgrade(state)["revision"] > 1:
        return None
    from torch.utils.data import IterableDataset

    for count, index in (
        (loader_process.ranks, loader_process.rank),
        (loader_process.workers, loader_process.worker),
    ):
        if count > 1:
            shard = partial(Shard, count=count, index=index, by_element=False, name="to_torch")
            plan = _sharded_as_in_1_0(plan, shard)
    sources = (getattr(step, "data", None) for step in plan.walk())
    if loader_process.count > 1 and any(isinstance(data, IterableDataset) for data in sources):
        warn(
            "The loader's state is from datafun 1.0, so this pass goes on as it began. If its "
            "IterableDataset divides itself among workers, most elements are left out until the "
            "next pass."
        )
    return plan


def _sharded_as_in_1_0(plan: Plan, new_shard: Callable[[], Node]) -> Plan:
    source, nodes = plan.source, plan.nodes
    cut = 0
    for at, node in enumerate(nodes, 1):
        if isinstance(node, UserNode) or not node.traits.shardable:
            cut = at
    if cut == 0 and source.traits.shardable:
        inputs = tuple(_sharded_as_in_1_0(inner, new_shard) for inner in source.inputs)
        return Plan(replace(source, inputs=inputs), nodes)
    return Plan(source, (*nodes[:cut], new_shard(), *nodes[cut:]))
