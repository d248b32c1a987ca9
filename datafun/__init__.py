"""Lazy, functional, streaming datasets. Begin with `load`."""

from datafun.dataset import Config, Dataset, DatasetSource
from datafun.engine.failures import Failure
from datafun.engine.messages import EndOfStream, PullStream, StartOfStream, Stream
from datafun.errors import DatafunError, DatafunWarning, UnrecognizedDatasetError
from datafun.operators.custom import DatasetNode
from datafun.registry import CONFIGS, DATASETS, list_datasets, load, register
from datafun.sources.dead_letters import DeadLetters
from datafun.sources.files import (
    CSVDataset,
    CSVDatasetConfig,
    JSONDataset,
    JSONDatasetConfig,
    JSONLinesDataset,
    JSONLinesDatasetConfig,
    ParquetDataset,
    ParquetDatasetConfig,
    TextDataset,
    TextDatasetConfig,
)
from datafun.sources.iterable import IterableDataset

__version__ = "1.0.0"

__all__ = [
    "CONFIGS",
    "DATASETS",
    "CSVDataset",
    "CSVDatasetConfig",
    "Config",
    "DatafunError",
    "DatafunWarning",
    "Dataset",
    "DatasetNode",
    "DatasetSource",
    "DeadLetters",
    "EndOfStream",
    "Failure",
    "IterableDataset",
    "JSONDataset",
    "JSONDatasetConfig",
    "JSONLinesDataset",
    "JSONLinesDatasetConfig",
    "ParquetDataset",
    "ParquetDatasetConfig",
    "PullStream",
    "StartOfStream",
    "Stream",
    "TextDataset",
    "TextDatasetConfig",
    "UnrecognizedDatasetError",
    "list_datasets",
    "load",
    "register",
]
