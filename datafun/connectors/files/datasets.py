"""The datasets of files on any storage, and their configs."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

from datafun.connectors.files.folders import CSVFolderOptions, FolderOptions, Folders
from datafun.connectors.files.listing import Listing, endings
from datafun.connectors.files.source import FileSource
from datafun.engine.config import Config
from datafun.engine.failures import OnError
from datafun.engine.steps import Source
from datafun.formats.csv.options import CSVOptions
from datafun.formats.json.document import JSONOptions
from datafun.formats.json.lines import JSONLinesOptions
from datafun.formats.parquet import ParquetOptions
from datafun.formats.registry import FORMATS, Format
from datafun.formats.text import TextOptions
from datafun.sources.base import BuiltIn
from datafun.sources.option_docs import explain_options
from datafun.storage.base import Storage
from datafun.storage.routing import Paths, path_list, storage_for

T = TypeVar("T", covariant=True)


@dataclass
class FilesConfig(Config):
    path: Paths = field(kw_only=False)
    _: KW_ONLY
    missing_ok: bool = False
    on_error: OnError = "raise"


@dataclass(kw_only=True)
class AnyStorageConfig(FilesConfig):
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)


class FileDataset(BuiltIn[T]):
    _format: ClassVar[Format]

    @cached_property
    def _paths(self) -> tuple[str, ...]:
        return path_list(self.config.path)

    def _storage_for(self) -> Callable[[str], Storage]:
        return partial(storage_for, options=getattr(self.config, "storage_options", None))

    def _listing(self, extensions: Any, **more: Any) -> Listing:
        missing_ok = getattr(self.config, "missing_ok", False)
        return Listing(self._paths, self._storage_for(), endings(extensions), missing_ok, **more)

    def _source(self, **step: Any) -> Source:
        options = self.config
        reader = self._format.new_reader(options)
        extensions = reader.options.allowed_extensions
        is_default = extensions == reader.options_class.allowed_extensions
        own = self._format.extensions + self._format.rare_extensions
        folders = Folders(options, reader)
        listing = self._listing(
            extensions,
            format_endings=own if is_default else (),
            pick=folders.pick,
            is_hive=bool(folders.hive),
        )
        return FileSource(listing=listing, reader=reader, folders=folders, **step)


@explain_options
@dataclass
class TextDatasetConfig(FolderOptions, TextOptions, AnyStorageConfig):
    """The options of `load("text", ...)`.

    Example:
        >>> _ = dfn.load(["  indented"]).write("notes.txt")
        >>> dfn.load("text", path="notes.txt", strip=False).collect()
        ['  indented']
    """


class TextDataset(FileDataset[str]):
    """Streams text files, a line at a time.

    `load("text", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `TextDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> _ = dfn.load(["one", "two"]).write("a.txt")
        >>> dfn.TextDataset(dfn.TextDatasetConfig("a.txt")).collect()
        ['one', 'two']
    """

    _id, _format = "text", FORMATS["text"]


@explain_options
@dataclass
class CSVDatasetConfig(CSVFolderOptions, CSVOptions, AnyStorageConfig):  # type: ignore[misc]
    """The options of `load("csv", ...)`.

    Example:
        >>> _ = dfn.load(["shop;rent", "Lyon;1.250,50"]).write("shops.csv", format="text")
        >>> marks = {"decimal": ",", "thousands": "."}
        >>> dfn.load("csv", path="shops.csv", types={"rent": float}, **marks).collect()
        [{'shop': 'Lyon', 'rent': 1250.5}]
    """


class CSVDataset(FileDataset[dict[str, Any]]):
    """Streams CSV files, a dict for each row.

    `load("csv", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `CSVDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> _ = dfn.load([{"id": 1}]).write("a.csv")
        >>> dfn.CSVDataset(dfn.CSVDatasetConfig("a.csv")).collect()
        [{'id': '1'}]
    """

    _id, _format = "csv", FORMATS["csv"]


@explain_options
@dataclass
class JSONDatasetConfig(FolderOptions, JSONOptions, AnyStorageConfig):
    """The options of `load("json", ...)`.

    Example:
        >>> _ = dfn.load(['{"rows": [{"id": 1}, {"id": 2}]}']).write("a.json", format="text")
        >>> dfn.load("json", path="a.json", items="rows").collect()
        [{'id': 1}, {'id': 2}]
    """


class JSONDataset(FileDataset[Any]):
    """Streams JSON files, each as one element, or the elements of an array in them.

    `load("json", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `JSONDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> _ = dfn.load([{"id": 1}]).write("a.json")
        >>> dfn.JSONDataset(dfn.JSONDatasetConfig("a.json", items=".")).collect()
        [{'id': 1}]
    """

    _id, _format = "json", FORMATS["json"]


@explain_options
@dataclass
class JSONLinesDatasetConfig(FolderOptions, JSONLinesOptions, AnyStorageConfig):
    """The options of `load("jsonl", ...)`.

    Example:
        >>> _ = dfn.load([{"id": 1, "note": "long"}]).write("a.jsonl")
        >>> dfn.load("jsonl", path="*.jsonl", columns=["id"], include_path=True).collect()
        [{'id': 1, 'path': 'a.jsonl'}]
    """


class JSONLinesDataset(FileDataset[Any]):
    """Streams JSON Lines files, a value for each line.

    `load("jsonl", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `JSONLinesDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> _ = dfn.load([{"id": 1}]).write("a.jsonl")
        >>> dfn.JSONLinesDataset(dfn.JSONLinesDatasetConfig("a.jsonl")).collect()
        [{'id': 1}]
    """

    _id, _format = "jsonl", FORMATS["jsonl"]


@explain_options
@dataclass
class ParquetDatasetConfig(FolderOptions, ParquetOptions, AnyStorageConfig):
    """The options of `load("parquet", ...)`.

    Example:
        >>> orders = dfn.load([{"year": 2023, "id": 1}, {"year": 2024, "id": 2}])
        >>> _ = orders.write("lake/year={year}/part-{part}.parquet")
        >>> dfn.load("parquet", path="lake", where=lambda part: part["year"] >= 2024).collect()
        [{'id': 2, 'year': 2024}]
    """


class ParquetDataset(FileDataset[dict[str, Any]]):
    """Streams Parquet files, a dict for each row.

    `load("parquet", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `ParquetDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> _ = dfn.load([{"id": 1}]).write("a.parquet")
        >>> dfn.ParquetDataset(dfn.ParquetDatasetConfig("a.parquet")).collect()
        [{'id': 1}]
    """

    _id, _format = "parquet", FORMATS["parquet"]
