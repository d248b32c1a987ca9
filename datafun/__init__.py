"""Lazy, functional, streaming datasets. Begin with `load`."""

from importlib import import_module as _import_module
from sys import meta_path as _meta_path
from typing import TYPE_CHECKING

__version__ = "2.0.0"

#: The public names, by module. Each is imported on first use, so that a worker process pays only
#: for what it touches.
_EXPORTS = {
    "datafun.builtin": [
        "CSVDataset",
        "ELKDataset",
        "GCSCSVDataset",
        "GCSDataset",
        "GCSJSONDataset",
        "GCSJSONLinesDataset",
        "GCSParquetDataset",
        "GCSTextDataset",
        "IterableDataset",
        "JSONDataset",
        "JSONLinesDataset",
        "ParquetDataset",
        "RESTDataset",
        "TextDataset",
    ],
    "datafun.concurrency.branches.branch": ["Outcome"],
    "datafun.concurrency.per_worker": ["per_worker"],
    "datafun.connectors.elk.source": ["ELKDatasetConfig"],
    "datafun.connectors.files.configs": [
        "CSVDatasetConfig",
        "GCSCSVDatasetConfig",
        "GCSDatasetConfig",
        "GCSJSONDatasetConfig",
        "GCSJSONLinesDatasetConfig",
        "GCSParquetDatasetConfig",
        "GCSTextDatasetConfig",
        "JSONDatasetConfig",
        "JSONLinesDatasetConfig",
        "ParquetDatasetConfig",
        "TextDatasetConfig",
    ],
    "datafun.connectors.rest.source": ["RESTDatasetConfig"],
    "datafun.connectors.sink": ["Written"],
    "datafun.dataset": ["Dataset", "DatasetSource"],
    "datafun.dead_letters": ["DeadLetters"],
    "datafun.engine.config": ["Config"],
    "datafun.engine.failures": ["Failure"],
    "datafun.engine.messages": ["EndOfStream", "PullStream", "StartOfStream", "Stream"],
    "datafun.engine.runs": ["Run"],
    "datafun.engine.workplace": ["worker_index"],
    "datafun.errors": [
        "CheckpointError",
        "DataError",
        "DatafunError",
        "DatafunWarning",
        "FlowError",
        "MissingExtraError",
        "MissingFieldError",
        "NoFilesError",
        "RunError",
        "ServiceError",
        "UnrecognizedDatasetError",
    ],
    "datafun.flow.flow": ["Flow"],
    "datafun.incremental.incremental": ["Incremental"],
    "datafun.jobs.job": ["Job"],
    "datafun.jobs.signals": ["Abort", "Skip", "Stop"],
    "datafun.operators.custom": ["DatasetNode"],
    "datafun.registry": ["CONFIGS", "DATASETS", "list_datasets", "load", "register"],
}

# The same names, for type checkers, editors and PyInstaller.
if TYPE_CHECKING:
    from datafun import paginate as paginate
    from datafun.builtin import (
        CSVDataset as CSVDataset,
        ELKDataset as ELKDataset,
        GCSCSVDataset as GCSCSVDataset,
        GCSDataset as GCSDataset,
        GCSJSONDataset as GCSJSONDataset,
        GCSJSONLinesDataset as GCSJSONLinesDataset,
        GCSParquetDataset as GCSParquetDataset,
        GCSTextDataset as GCSTextDataset,
        IterableDataset as IterableDataset,
        JSONDataset as JSONDataset,
        JSONLinesDataset as JSONLinesDataset,
        ParquetDataset as ParquetDataset,
        RESTDataset as RESTDataset,
        TextDataset as TextDataset,
    )
    from datafun.concurrency.branches.branch import Outcome as Outcome
    from datafun.concurrency.per_worker import per_worker as per_worker
    from datafun.connectors.elk.source import ELKDatasetConfig as ELKDatasetConfig
    from datafun.connectors.files.configs import (
        CSVDatasetConfig as CSVDatasetConfig,
        GCSCSVDatasetConfig as GCSCSVDatasetConfig,
        GCSDatasetConfig as GCSDatasetConfig,
        GCSJSONDatasetConfig as GCSJSONDatasetConfig,
        GCSJSONLinesDatasetConfig as GCSJSONLinesDatasetConfig,
        GCSParquetDatasetConfig as GCSParquetDatasetConfig,
        GCSTextDatasetConfig as GCSTextDatasetConfig,
        JSONDatasetConfig as JSONDatasetConfig,
        JSONLinesDatasetConfig as JSONLinesDatasetConfig,
        ParquetDatasetConfig as ParquetDatasetConfig,
        TextDatasetConfig as TextDatasetConfig,
    )
    from datafun.connectors.rest.source import RESTDatasetConfig as RESTDatasetConfig
    from datafun.connectors.sink import Written as Written
    from datafun.dataset import Dataset as Dataset, DatasetSource as DatasetSource
    from datafun.dead_letters import DeadLetters as DeadLetters
    from datafun.engine.config import Config as Config
    from datafun.engine.failures import Failure as Failure
    from datafun.engine.messages import (
        EndOfStream as EndOfStream,
        PullStream as PullStream,
        StartOfStream as StartOfStream,
        Stream as Stream,
    )
    from datafun.engine.runs import Run as Run
    from datafun.engine.workplace import worker_index as worker_index
    from datafun.errors import (
        CheckpointError as CheckpointError,
        DataError as DataError,
        DatafunError as DatafunError,
        DatafunWarning as DatafunWarning,
        FlowError as FlowError,
        MissingExtraError as MissingExtraError,
        MissingFieldError as MissingFieldError,
        NoFilesError as NoFilesError,
        RunError as RunError,
        ServiceError as ServiceError,
        UnrecognizedDatasetError as UnrecognizedDatasetError,
    )
    from datafun.flow.flow import Flow as Flow
    from datafun.incremental.incremental import Incremental as Incremental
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
else:
    _MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted([*_MODULE_OF, "paginate"])

    def __getattr__(name: str) -> object:
        if name in ("dataset", "paginate"):
            return _import_module(f"datafun.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'datafun' has no attribute {name!r}")
        globals()[name] = getattr(_import_module(_MODULE_OF[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__

    class _FormerModules:
        """Finds the modules that stored pickles name. It comes last, so a file always wins."""

        @staticmethod
        def find_spec(name: str, path: object, target: object = None) -> object:
            if not name.startswith("datafun."):
                return None
            return _import_module("datafun.stored.former_names").spec_of(name)

    _meta_path.append(_FormerModules)
