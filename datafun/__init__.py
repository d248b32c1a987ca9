"""Lazy, functional, streaming datasets. Begin with `load`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "1.0.0"

# Each name is imported on first use, so that a program pays only for what it touches.
_PUBLIC = {
    "dataset": ["Config", "Dataset", "DatasetSource"],
    "engine.failures": ["Failure"],
    "engine.messages": ["EndOfStream", "PullStream", "StartOfStream", "Stream"],
    "errors": ["DatafunError", "DatafunWarning", "UnrecognizedDatasetError"],
    "operators.custom": ["DatasetNode"],
    "registry": ["CONFIGS", "DATASETS", "list_datasets", "load", "register"],
    "sources.dead_letters": ["DeadLetters"],
    "sources.files": [
        "CSVDataset",
        "CSVDatasetConfig",
        "JSONDataset",
        "JSONDatasetConfig",
        "JSONLinesDataset",
        "JSONLinesDatasetConfig",
        "ParquetDataset",
        "ParquetDatasetConfig",
        "TextDataset",
        "TextDatasetConfig",
    ],
    "sources.iterable": ["IterableDataset"],
    "sources.gcs": [
        "GCSCSVDataset",
        "GCSCSVDatasetConfig",
        "GCSDataset",
        "GCSDatasetConfig",
        "GCSJSONDataset",
        "GCSJSONDatasetConfig",
        "GCSJSONLinesDataset",
        "GCSJSONLinesDatasetConfig",
        "GCSParquetDataset",
        "GCSParquetDatasetConfig",
        "GCSTextDataset",
        "GCSTextDatasetConfig",
    ],
    "sources.elk": ["ELKDataset", "ELKDatasetConfig"],
    "sources.rest": ["RESTDataset", "RESTDatasetConfig"],
    "engine.runs": ["Run"],
    "jobs.job": ["Job"],
    "jobs.signals": ["Abort", "Skip", "Stop"],
    "flow.flow": ["Flow"],
    "runtime.branches.branch": ["Outcome"],
}
_MODULES = ["dataset", "paginate"]

if TYPE_CHECKING:
    from datafun import paginate as paginate
    from datafun.dataset import Config as Config, Dataset as Dataset, DatasetSource as DatasetSource
    from datafun.engine.failures import Failure as Failure
    from datafun.engine.messages import (
        EndOfStream as EndOfStream,
        PullStream as PullStream,
        StartOfStream as StartOfStream,
        Stream as Stream,
    )
    from datafun.engine.runs import Run as Run
    from datafun.errors import (
        DatafunError as DatafunError,
        DatafunWarning as DatafunWarning,
        UnrecognizedDatasetError as UnrecognizedDatasetError,
    )
    from datafun.flow.flow import Flow as Flow
    from datafun.jobs.job import Job as Job
    from datafun.jobs.signals import Abort as Abort, Skip as Skip, Stop as Stop
    from datafun.operators.custom import DatasetNode as DatasetNode
    from datafun.registry import (
        CONFIGS as CONFIGS,
        DATASETS as DATASETS,
        list_datasets as list_datasets,
        load as load,
        register as register,
    )
    from datafun.runtime.branches.branch import Outcome as Outcome
    from datafun.sources.dead_letters import DeadLetters as DeadLetters
    from datafun.sources.elk.source import (
        ELKDataset as ELKDataset,
        ELKDatasetConfig as ELKDatasetConfig,
    )
    from datafun.sources.files import (
        CSVDataset as CSVDataset,
        CSVDatasetConfig as CSVDatasetConfig,
        JSONDataset as JSONDataset,
        JSONDatasetConfig as JSONDatasetConfig,
        JSONLinesDataset as JSONLinesDataset,
        JSONLinesDatasetConfig as JSONLinesDatasetConfig,
        ParquetDataset as ParquetDataset,
        ParquetDatasetConfig as ParquetDatasetConfig,
        TextDataset as TextDataset,
        TextDatasetConfig as TextDatasetConfig,
    )
    from datafun.sources.gcs import (
        GCSCSVDataset as GCSCSVDataset,
        GCSCSVDatasetConfig as GCSCSVDatasetConfig,
        GCSDataset as GCSDataset,
        GCSDatasetConfig as GCSDatasetConfig,
        GCSJSONDataset as GCSJSONDataset,
        GCSJSONDatasetConfig as GCSJSONDatasetConfig,
        GCSJSONLinesDataset as GCSJSONLinesDataset,
        GCSJSONLinesDatasetConfig as GCSJSONLinesDatasetConfig,
        GCSParquetDataset as GCSParquetDataset,
        GCSParquetDatasetConfig as GCSParquetDatasetConfig,
        GCSTextDataset as GCSTextDataset,
        GCSTextDatasetConfig as GCSTextDatasetConfig,
    )
    from datafun.sources.iterable import IterableDataset as IterableDataset
    from datafun.sources.rest.source import (
        RESTDataset as RESTDataset,
        RESTDatasetConfig as RESTDatasetConfig,
    )
else:
    __all__ = sorted(["paginate", *(name for names in _PUBLIC.values() for name in names)])

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _import_module(f"datafun.{name}")
        for module, names in _PUBLIC.items():
            if name in names:
                globals()[name] = getattr(_import_module(f"datafun.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'datafun' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
