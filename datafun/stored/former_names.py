"""The modules and names that the pickles of releases 1.0 and 1.1 refer to.

The tables say where things stood then, so they never change. Python asks `spec_of` for a module
that is gone, and from then on every name here can be looked up where it stood. A dataset's pickle
names the module `engine.plan` before any step, so that one must stay gone.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FILE_SOURCES = "CSV JSON JSONLines Parquet Text"
_LATER_FILE_SOURCES = "Arrow Avro Tar Xlsx"


def _sources(kinds: str, prefix: str = "") -> str:
    return " ".join(f"{prefix}{kind}Dataset {prefix}{kind}DatasetConfig" for kind in kinds.split())


#: By module: what a program could reach from `datafun`, by its name or by a source's id.
PUBLIC = {
    "dataset": "Config Dataset DatasetSource",
    "engine.failures": "Failure",
    "engine.messages": "EndOfStream PullStream StartOfStream Stream",
    "engine.runs": "Run",
    "errors": """CheckpointError DataError DatafunError DatafunWarning FlowError MissingExtraError
        MissingFieldError NoFilesError RunError ServiceError UnrecognizedDatasetError""",
    "flow.flow": "Flow",
    "incremental.incremental": "Incremental",
    "jobs.job": "Job",
    "jobs.signals": "Abort Skip Stop",
    "operators.custom": "DatasetNode",
    "outputs.branches": "Outcome",
    "outputs.staging": "Written",
    "registry": "list_datasets load register",
    "runtime.branches.branch": "Outcome",
    "sinks.base": "Written",
    "sources.by_format": f"{_sources(_LATER_FILE_SOURCES)} {_sources(_LATER_FILE_SOURCES, 'GCS')}",
    "sources.dead_letters": "DeadLetters",
    "sources.elk": _sources("ELK"),
    "sources.elk.source": _sources("ELK"),
    "sources.files": _sources(_FILE_SOURCES),
    "sources.gcs": f"{_sources('GCS')} {_sources(_FILE_SOURCES, 'GCS')}",
    "sources.iterable": "IterableDataset",
    "sources.rest": _sources("REST"),
    "sources.rest.source": _sources("REST"),
    "sources.sql": _sources("SQL"),
    "sources.whole_files": _sources("WholeFiles"),
    "workers.per_worker": "per_worker",
    "workers.workplace": "worker_index",
}

#: By module: the bases of `Dataset`, which the pickle of a function such as `Dataset.count` names.
DATASET_BASES = {
    # Release 1.0
    "display.inspecting": "Inspecting",
    "operators.base": "Base",
    "operators.batching": "Batching",
    "operators.caching": "Caching",
    "operators.distinct": "Distinct",
    "operators.dividing": "Dividing",
    "operators.elementwise": "Elementwise",
    "operators.folding": "Folding",
    "operators.grouping": "Grouping",
    "operators.merging": "Merging",
    "operators.ordering": "Ordering",
    "operators.pairing": "Pairing",
    "operators.parallelism": "Parallelism",
    "operators.prefetching": "Prefetching",
    "operators.records": "Records",
    "operators.selecting": "Selecting",
    "operators.sequencing": "Sequencing",
    "outputs.collecting": "Collecting",
    "outputs.forking": "Forking",
    "outputs.iterating": "Iterating",
    "outputs.writing": "Writing",
    # Both
    "operators.custom": "Custom CustomMethods",
    # Release 1.1
    "display.methods": "DisplayMethods",
    "engine.fluent": "Fluent",
    "operators.aggregate": "AggregateMethods",
    "operators.batch": "BatchMethods",
    "operators.cache.method": "CacheMethods",
    "operators.cast": "CastMethods",
    "operators.concat": "ConcatMethods",
    "operators.explode": "ExplodeMethods",
    "operators.fields": "FieldMethods",
    "operators.flatten": "FlattenMethods",
    "operators.grouped": "GroupByMethods",
    "operators.interleave": "InterleaveMethods",
    "operators.join": "JoinMethods",
    "operators.map_batches": "MapBatchesMethods",
    "operators.map_methods": "MapMethods",
    "operators.merge.method": "MergeMethods",
    "operators.pack": "PackMethods",
    "operators.parallel": "ParallelMethods",
    "operators.prefetch": "PrefetchMethods",
    "operators.progress": "ProgressMethods",
    "operators.random_map": "RandomMapMethods",
    "operators.repeat": "RepeatMethods",
    "operators.sampling": "SamplingMethods",
    "operators.shard": "ShardMethods",
    "operators.shuffle": "ShuffleMethods",
    "operators.slice": "SliceMethods",
    "operators.sort": "SortMethods",
    "operators.split": "SplitMethods",
    "operators.unique": "UniqueMethods",
    "operators.zip": "ZipMethods",
    "outputs.collect": "CollectMethods",
    "outputs.fork": "ForkMethods",
    "outputs.open": "OpenMethods",
    "outputs.to_arrow": "ArrowMethods",
    "outputs.to_dask": "DaskMethods",
    "outputs.write": "WriteMethods",
    "outputs.write_elk": "WriteElkMethods",
    "outputs.write_sql": "WriteSQLMethods",
}

#: By module: the other objects that a program could hold, and the parts that they work with.
IN_USE = {
    "dataset": "_rebuild",
    "display.describe": "Description",
    "display.describing": "Description",
    "display.diagrams": "Diagram Sketch _Box",
    "display.explain": "Explanation",
    "display.profile": "Profile",
    "display.profiling": "Profile",
    "display.tables": "Table",
    "display.values": "Info Schema Shown Summary Trace",
    "engine.tally": "Stats",
    "flow.flow": "_Stats",
    "flow.language": "Edge Graph",
    "flow.parser": "Edge Graph",
    "incremental.lag": "Lag",
    "incremental.state_file": "StateFile",
    "jobs.job": "_failures _results _retriable",
    "jobs.reports": "Report Status",
    "jobs.signals": "Context ReadOnlyContext",
    "operators.cache.file": "DamagedCacheError",
    "operators.grouped": "Grouped",
    "operators.grouping": "Grouped",
    "outputs.torch_dataset": "TorchDataset",
    "outputs.training": "TorchDataset",
    "serialize.code_pickler": "_cached _code_with_source",
    "sources.dead_letters": "_elements",
    "storage.base": "DamagedError",
    "storage.database": "Database",
    "storage.gcs.client": "NotThereError",
    "storage.gcs_client": "NotThereError",
    "support.databases": "Database",
    "support.keys": "Fields identity",
    "util.coroutines": "_call",
    "util.keys": "Fields identity",
    "util.long_numbers": "LongNumber",
    "util.tabular": "Table",
    "workers.per_worker": "AsyncPerWorker PerWorker",
}

#: By module: the parts of a plan. They are only read, by their names and attributes.
INERT = {
    # Release 1.0
    "engine.generated": "GeneratedSource IterableSource",
    "formats.csv_reading": "CSVOptions CSVReader",
    "formats.json_decoding": "JSONDecoder",
    "formats.json_document": "JSONOptions JSONReader",
    "formats.jsonl": "JSONLinesOptions JSONLinesReader",
    "operators.batching": "Batch Window",
    "operators.caching": "CacheDatasetSource _Store",
    "operators.calling": "Calls Guarded",
    "operators.concurrency": "Concurrent",
    "operators.distinct": "Unique",
    "operators.dividing": "Shard Split _FallsWithin",
    "operators.elementwise": "Filter FlatMap Map Tap _Then _all_outputs",
    "operators.folding": "Aggregate",
    "operators.grouping": "GroupBy",
    "operators.measures": "Folded Named",
    "operators.merging": "Merge",
    "operators.ordering": "FullShuffle Shuffle Sort",
    "operators.pairing": "JoinDatasetSource ZipDatasetSource _on_pair _with_scalar",
    "operators.parallelism": "Parallel",
    "operators.prefetching": "Prefetch",
    "operators.records": "Assign Drop Rename Select _assign _drop _rename _select",
    "operators.selecting": "Enumerate Limit Sampling Skip",
    "operators.sequencing": "ConcatDatasetSource InterleaveDatasetSource RepeatDatasetSource",
    "outputs.iterating": "Progress",
    "sources.elk": "_SearchSource",
    "sources.elk_client": "Server",
    "sources.elk_paging": "Search",
    "sources.elk_query": "Span",
    "sources.files": "FileSource",
    "sources.rest": "_APISource",
    "sources.rest_client": "Endpoint",
    "sources.rest_paging": "FollowFunction Pager",
    "storage.gcs": "GCSStorage",
    "storage.gcs_client": "GCSOptions",
    "support.rate": "Pace",
    "support.retry": "Retry",
    # Both
    "engine.plan": "Group Plan",
    "formats.parquet": "ParquetOptions ParquetReader",
    "formats.text": "TextOptions TextReader",
    "operators.custom": "UserNode",
    "sources.gcs": "DownloadSource _DownloadSource _always",
    "sources.iterable": "_KeysSource _TableSource _arrow_rows _pandas_rows _polars_rows",
    "sources.listing": "Listing _every",
    "sources.sql": "_QuerySource",
    "storage.routing": "storage_for",
    # Release 1.1
    "engine.delivery": "Ending Reach",
    "engine.steps": "Attributes PipeGroup",
    "engine.user_sources": "GeneratedSource IterableSource",
    "formats.arrow": "ArrowOptions ArrowReader",
    "formats.avro.reader": "AvroOptions AvroReader",
    "formats.csv.cell_types": "TypeOptions",
    "formats.csv.options": "CSVOptions",
    "formats.csv.reader": "CSVReader",
    "formats.frames": """_PandasSource _TableSource _arrow_rows _pandas_rows _polars_rows
        _streamed_rows elements_of""",
    "formats.json.decoder": "JSONDecoder",
    "formats.json.document": "JSONOptions JSONReader",
    "formats.json.lines": "JSONLinesOptions JSONLinesReader",
    "formats.lines": "_lines_before",
    "formats.tar.reader": "TarOptions TarReader",
    "formats.xlsx.reader": "XlsxOptions XlsxReader",
    "incremental.new_files": "NewFiles _is_new_file",
    "incremental.new_records": "NewRecords",
    "incremental.tracker": "Tracker",
    "incremental.window": "Window",
    "operators.aggregate": "Aggregate",
    "operators.arithmetic": "_on_pair _with_scalar",
    "operators.batch": "Batch BoundedBatch Window",
    "operators.cache.disk": "DiskCache",
    "operators.cache.memory": "Cache",
    "operators.cache.store": "CacheStore Kept",
    "operators.cast": "Cast _Caster",
    "operators.concat": "Concat",
    "operators.explode": "Explode Unpivot _explode _unpivot",
    "operators.fields": """Assign Drop Rename Select _Constant _assign _drop _rename _select
        _select_any""",
    "operators.flatten": "Flatten _Flattener",
    "operators.group_by": "GroupBy",
    "operators.group_by_measures": "Folded Named no_key",
    "operators.interleave": "Interleave",
    "operators.join": "Join",
    "operators.map": "Filter FlatMap Map Tap _Then _all_outputs",
    "operators.map_batches": "MapBatches",
    "operators.map_groups": "MapGroups",
    "operators.merge.node": "Merge",
    "operators.pack": "Pack",
    "operators.parallel": "Parallel",
    "operators.pivot": "Pivot _Cells _Place _gathered",
    "operators.prefetch": "Prefetch",
    "operators.progress": "Progress",
    "operators.random_map": "RandomKeys RandomMap _AsyncDrawing _Drawing",
    "operators.repeat": "Repeat",
    "operators.sampling": "Sample Sampling",
    "operators.shard": "Shard",
    "operators.shuffle": "FullShuffle Shuffle",
    "operators.slice": "Enumerate Limit SkipFirst",
    "operators.sort": "Sort",
    "operators.sort_order": "Order",
    "operators.split": "Split _FallsWithin",
    "operators.unique": "Unique UniqueLast",
    "operators.zip": "Zip",
    "runtime.concurrent.options": "Calls",
    "sources.elk.paging": "Search",
    "sources.elk.query": "Span",
    "sources.elk.source": "_SearchSource",
    "sources.file_source": "FileSource",
    "sources.folders": "Folders",
    "sources.rest.client": "Endpoint",
    "sources.rest.paging": "FollowFunction Pager",
    "sources.rest.source": "_APISource",
    "sources.sparing": "sparing_storage",
    "sources.whole_files": "WholeFiles",
    "storage.base": "File",
    "storage.elk_client": "Server",
    "storage.fsspec_storage": "FsspecStorage _Listed",
    "storage.fsspec_systems": "Systems",
    "storage.gcs.client": "GCSOptions",
    "storage.gcs.storage": "GCSStorage _Object",
    "storage.local": "LocalStorage",
    "storage.scratch": "Scratch",
    "storage.web.storage": "WebStorage",
    "storage.zip_archives": "Member ZipStorage",
    "util.origins": "Trail",
    "util.rate_limit": "RateLimit",
}

#: The inert classes of release 1.1 that a pickle calls, with an inert object as the first argument.
_CALLED_WITH_INERT = {
    "operators.cache.store": "CacheStore",
    "operators.cast": "_Caster",
    "storage.gcs.storage": "GCSStorage",
    "storage.zip_archives": "ZipStorage",
}


class StandIn:
    """Holds the arguments and attributes that a pickle gives it, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{type(self).__name__} was part of an earlier datafun, and cannot be used")

    #: Pickles name these methods too.
    outputs = pick = __call__


@cache
def _stand_in(module: str, name: str) -> type:
    return type(name, (StandIn,), {"__module__": f"datafun.{module}"})


def _look_up(module: str, fallback: Callable[[str], Any] | None, name: str) -> Any:
    """The `__getattr__` of a former module, which Python calls only for a name that it lacks."""
    if name in INERT.get(module, "").split():
        return _stand_in(module, name)
    if name in DATASET_BASES.get(module, "").split():
        from datafun.dataset import Dataset

        return Dataset
    if name in PUBLIC.get(module, "").split():
        from datafun.stored.pickles import public_object

        return public_object(name)
    if name in IN_USE.get(module, "").split():
        from datafun.stored.pickles import successor

        return successor(name)
    if fallback:
        return fallback(name)
    raise AttributeError(f"module 'datafun.{module}' has no attribute {name!r}")


def _former_modules() -> set[str]:
    return {*PUBLIC, *DATASET_BASES, *IN_USE, *INERT}


@cache
def _modules_in(package: ModuleType) -> set[str]:
    from pkgutil import iter_modules

    return {found.name for found in iter_modules(getattr(package, "__path__", []))}


def _imported_or_made(name: str) -> ModuleType:
    """Import today's module of that name or, if there is none, register an empty one."""
    if name in sys.modules:
        return sys.modules[name]
    parent, _, own_name = name.rpartition(".")
    if own_name in _modules_in(_imported_or_made(parent)):
        return import_module(name)
    # Python would not ask a finder for it if its former package is a plain module today.
    return sys.modules.setdefault(name, ModuleType(name))


def _spare_constructor(kind: Any, stand_in: type) -> None:
    """Keep stand-ins from the constructor of today's class. Its other calls go on as before."""
    usual_new = kind.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], StandIn):
            return stand_in(*args)
        if usual_new is object.__new__:
            return usual_new(cls)
        return usual_new(cls, *args, **kwargs)

    kind.__new__ = staticmethod(new)


@cache
def _restore_names() -> None:
    for module in sorted(_former_modules()):
        with suppress(ImportError):  # it needs an extra, and so would a dataset that names it
            names = vars(_imported_or_made(f"datafun.{module}"))
            names["__getattr__"] = partial(_look_up, module, names.get("__getattr__"))
            called = _CALLED_WITH_INERT.get(module, "")
            if called in names:
                _spare_constructor(names[called], _stand_in(module, called))
    dataset_class = sys.modules["datafun.dataset"].Dataset
    if not hasattr(dataset_class, "_one_shot"):  # the step of `map_groups` held this method
        dataset_class._one_shot = None


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _restore_names()


def spec_of(name: str) -> ModuleSpec | None:
    """Give the spec of an empty module, if an earlier release had a module of that name."""
    inside = f"{name.removeprefix('datafun.')}."
    if not any(f"{module}.".startswith(inside) for module in _former_modules()):
        return None
    loader: Any = _Loader()  # `importlib.abc.Loader` is slow to import
    return ModuleSpec(name, loader)
