"""Lazy, functional, streaming datasets. Begin with `load`."""

from importlib import import_module as _import_module
from sys import meta_path as _meta_path
from typing import TYPE_CHECKING

__version__ = "2.0.0"

# The public names. Each is imported on first use, so that a program pays only for what it touches.
if TYPE_CHECKING:
    from datafun import paginate as paginate
    from datafun.concurrency.branches.branch import Outcome as Outcome
    from datafun.concurrency.per_worker import per_worker as per_worker
    from datafun.connectors.dead_letters import DeadLetters as DeadLetters
    from datafun.connectors.elk.source import (
        ELKDataset as ELKDataset,
        ELKDatasetConfig as ELKDatasetConfig,
    )
    from datafun.connectors.files.datasets import (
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
    from datafun.connectors.files.gcs import (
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
    from datafun.connectors.rest.source import (
        RESTDataset as RESTDataset,
        RESTDatasetConfig as RESTDatasetConfig,
    )
    from datafun.connectors.sink import Written as Written
    from datafun.dataset import Dataset as Dataset, DatasetSource as DatasetSource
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
    from datafun.registry import list_datasets as list_datasets, load as load, register as register
    from datafun.sources.iterable import IterableDataset as IterableDataset
    from datafun.sources.table import CONFIGS as CONFIGS, DATASETS as DATASETS
else:
    _module_of: dict[str, str] = {}

    def _public() -> dict[str, str]:
        """Each name's module, read from the compiled imports above, so that it is listed once."""
        if not _module_of:
            from dis import get_instructions

            found = {}
            for instruction in get_instructions(__spec__.loader.get_code(__name__)):
                if instruction.opname == "IMPORT_NAME":
                    module = instruction.argval
                elif instruction.opname == "IMPORT_FROM" and module.startswith("datafun"):
                    found[instruction.argval] = module
            _module_of.update(found)
        return _module_of

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name in ("dataset", "paginate"):
            return _import_module(f"datafun.{name}")
        if name not in _public():
            raise AttributeError(f"module 'datafun' has no attribute {name!r}")
        globals()[name] = getattr(_import_module(_module_of[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(_public())

    class _FormerModules:
        """Finds the modules that stored pickles name. It comes last, so a file always wins."""

        @staticmethod
        def find_spec(name: str, path: object, target: object = None) -> object:
            if not name.startswith("datafun."):
                return None
            return _import_module("datafun.stored.former_names").spec_of(name)

    _meta_path.append(_FormerModules)
