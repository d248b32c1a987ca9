"""The names in stored pickles that no longer stand where they stood.

A pickle holds the module and name of each class and function. A module that is gone is made here
when pickle imports it. One that remains has `__getattr__ = former_names(__name__)`.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from datafun.values.late_imports import imported

#: For its former bases, which the pickle of a function such as `Dataset.count` names.
_DATASET = "dataset:Dataset"

#: By former module: where each name is now, as `module` or `module:name`. It takes its old state.
MOVED = {
    "display.describing": {"Description": "display.describe"},
    "display.inspecting": {"Inspecting": _DATASET},
    "display.profiling": {"Profile": "display.profile"},
    "display.tables": {"Table": "util.tabular"},
    "engine.generated": dict.fromkeys(["GeneratedSource", "IterableSource"], "engine.user_sources"),
    "engine.plan": {"Group": "engine.steps:PipeGroup"},
    "flow.language": dict.fromkeys(["Edge", "Graph"], "flow.parser"),
    "operators.base": {"Base": _DATASET},
    "operators.batching": {
        "Batch": "operators.batch",
        "Batching": _DATASET,
        "Window": "operators.batch",
    },
    "operators.caching": {"Caching": _DATASET},
    "operators.custom": {"Custom": _DATASET},
    "operators.distinct": {"Distinct": _DATASET, "Unique": "operators.unique"},
    "operators.dividing": {
        "Dividing": _DATASET,
        "Shard": "operators.shard",
        "Split": "operators.split",
        "_FallsWithin": "operators.split",
    },
    "operators.elementwise": {"Elementwise": _DATASET, "Tap": "operators.map"},
    "operators.folding": {"Folding": _DATASET, "Aggregate": "operators.aggregate"},
    "operators.grouping": {
        "Grouping": _DATASET,
        "GroupBy": "operators.group_by",
        "Grouped": "grouped",
    },
    "operators.measures": dict.fromkeys(["Folded", "Named"], "operators.group_by_measures"),
    "operators.merging": {"Merging": _DATASET, "Merge": "operators.merge.node"},
    "operators.ordering": {
        "Ordering": _DATASET,
        "FullShuffle": "operators.shuffle",
        "Shuffle": "operators.shuffle",
        "Sort": "operators.sort",
    },
    "operators.pairing": {
        "Pairing": _DATASET,
        "JoinDatasetSource": "operators.join:Join",
        "ZipDatasetSource": "operators.zip:Zip",
        "_on_pair": "operators.arithmetic",
        "_with_scalar": "operators.arithmetic",
    },
    "operators.parallelism": {"Parallelism": _DATASET},
    "operators.prefetching": {"Prefetching": _DATASET, "Prefetch": "operators.prefetch"},
    "operators.records": {"Records": _DATASET},
    "operators.selecting": {
        "Selecting": _DATASET,
        "Enumerate": "operators.slice",
        "Limit": "operators.slice",
        "Sampling": "operators.sampling",
        "Skip": "operators.slice:SkipFirst",
    },
    "operators.sequencing": {
        "Sequencing": _DATASET,
        "ConcatDatasetSource": "operators.concat:Concat",
        "InterleaveDatasetSource": "operators.interleave:Interleave",
        "RepeatDatasetSource": "operators.repeat:Repeat",
    },
    "outputs.branches": {"Outcome": "runtime.branches.branch"},
    "outputs.collecting": {"Collecting": _DATASET},
    "outputs.forking": {"Forking": _DATASET},
    "outputs.iterating": {"Iterating": _DATASET, "Progress": "operators.progress"},
    "outputs.staging": {"Written": "sinks.base"},
    "outputs.training": {"TorchDataset": "outputs.torch_dataset"},
    "outputs.writing": {"Writing": _DATASET},
    "sources.elk": {"_SearchSource": "sources.elk.source"},
    "sources.elk_client": {"Server": "storage.elk_client"},
    "sources.elk_paging": {"Search": "sources.elk.paging"},
    "sources.rest_paging": {"FollowFunction": "sources.rest.paging"},
    "support.databases": {"Database": "storage.database"},
    "support.keys": dict.fromkeys(["Fields", "identity"], "util.keys"),
}

#: By former module: the names that load as a `Retired`, from which `migration` makes today's steps.
RETIRED = {
    "formats.csv_reading": ["CSVOptions", "CSVReader"],
    "formats.json_decoding": ["JSONDecoder"],
    "formats.json_document": ["JSONOptions", "JSONReader"],
    "formats.jsonl": ["JSONLinesOptions", "JSONLinesReader"],
    "operators.caching": ["CacheDatasetSource", "_Store"],
    "operators.calling": ["Calls", "Guarded"],
    "operators.concurrency": ["Concurrent"],
    "operators.elementwise": ["Filter", "FlatMap", "Map", "_Then", "_all_outputs"],
    "operators.parallelism": ["Parallel"],
    "operators.records": [
        *["Assign", "Drop", "Rename", "Select"],
        *["_assign", "_drop", "_rename", "_select"],
    ],
    "sources.elk_query": ["Span"],
    "sources.gcs": ["_DownloadSource"],
    "sources.iterable": ["_TableSource", "_arrow_rows", "_pandas_rows", "_polars_rows"],
    "sources.rest": ["_APISource"],
    "sources.rest_client": ["Endpoint"],
    "sources.rest_paging": ["Pager"],
    "storage.gcs": ["GCSStorage"],
    "storage.gcs_client": ["GCSOptions"],
    "support.rate": ["Pace"],
    "support.retry": ["Retry"],
}

_FORMER_PACKAGE = "datafun.support"
_FORMER_MODULES = {_FORMER_PACKAGE, *(f"datafun.{module}" for module in MOVED | RETIRED)}


class Retired:
    """Holds the arguments and attributes that a pickle gives it, and does nothing."""

    #: Pickles name this method of `Map`, `Filter` and `FlatMap`.
    outputs = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


def former_names(module: str) -> Callable[[str], Any]:
    short = module.removeprefix("datafun.")

    def find(name: str) -> Any:
        if place := MOVED.get(short, {}).get(name):
            home, _, new_name = place.partition(":")
            return imported(f"datafun.{home}:{new_name or name}")
        if name in RETIRED.get(short, ()):
            retired = type(name, (Retired,), {"__module__": module})
            return vars(sys.modules[module]).setdefault(name, retired)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = former_names(module.__name__)


def spec_of(module: str) -> ModuleSpec | None:
    if module not in _FORMER_MODULES:
        return None
    loader: Any = _Loader()  # `importlib.abc.Loader` is slow to import
    return ModuleSpec(module, loader, is_package=module == _FORMER_PACKAGE)
