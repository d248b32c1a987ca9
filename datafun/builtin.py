"""The dataset classes that come with datafun, and the table of their ids.

Each only joins an id to a connector's config and step. Checkpoints store a class's name as the kind
of its step, so those names never change.
"""

from collections.abc import AsyncIterable, Callable, Iterable
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

from datafun.calls import config_as_given
from datafun.connectors.elk.source import ELKDatasetConfig, elk_source
from datafun.connectors.files import configs
from datafun.connectors.files.gcs import bucket_listing, download_source
from datafun.connectors.files.listing import Listing
from datafun.connectors.files.source import file_source
from datafun.connectors.files.whole_files import whole_files_source
from datafun.connectors.python.source import IterableSource
from datafun.connectors.python.tables import table_source
from datafun.connectors.rest.source import RESTDatasetConfig, rest_source
from datafun.connectors.sql.source import SQLDatasetConfig, sql_source
from datafun.dataset import DatasetSource
from datafun.engine.steps import Source
from datafun.formats.frames import elements_of, refuse_unreadable
from datafun.formats.registry import FORMATS, Format
from datafun.storage.routing import path_list, storage_for
from datafun.values.reprs import shorten

T = TypeVar("T", covariant=True)


class IterableDataset(DatasetSource[T]):
    """Streams an iterable, a generator function's elements, or a table's rows.

    `load` makes one when it is given any of these.

    Args:
        data: An iterable, plain or async; a function that returns one, which is called anew for
            each pass; or a pandas, Polars, Arrow or Dask table, whose rows become dicts. An
            iterator can be read only once, unless `cache()` follows it.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.IterableDataset(["a", "b"], name="letters").collect()
        ['a', 'b']
    """

    def __init__(
        self,
        data: Iterable[T] | AsyncIterable[T] | Callable[[], Iterable[T] | AsyncIterable[T]],
        **kwargs: Any,
    ) -> None:
        ways_to_read = "__call__", "__iter__", "__getitem__", "__aiter__", "__arrow_c_stream__"
        if not any(hasattr(data, way) for way in ways_to_read):
            raise TypeError(
                "load needs a dataset's id, a path, an iterable or a generator function, "
                f"not {shorten(data)}"
            )
        refuse_unreadable(data)
        super().__init__(**kwargs)
        self.data = data

    def dataset_name(self) -> str:
        return "iterable"

    def _source(self, **step: Any) -> Source:
        if table := table_source(self.data, **step):
            return table
        return IterableSource(data=self.data, elements_of=elements_of, **step)


class BuiltIn(DatasetSource[T]):
    """A source with an id and a config. `_built_in` sets the attributes of each."""

    _id: ClassVar[str]
    #: Not `config_class`, which would come before the config that a user's subclass has by name.
    _config_class: ClassVar[type]
    _make_step: ClassVar[Callable[..., Source]]

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(config_as_given(config), **kwargs)
        self._source(**self._step_options())  # so that a bad option fails here

    @classmethod
    def dataset_name(cls) -> str:
        return cls._id

    def _source(self, **step: Any) -> Source:
        return type(self)._make_step(self.config, **step)


class FileDataset(BuiltIn[T]):
    """A source that reads the files at `path`. Its step is made with their listing."""

    @cached_property
    def _paths(self) -> tuple[str, ...]:
        """They are kept, as `path` may be an iterator."""
        return path_list(self.config.path)

    def _listing(self, missing_ok: bool) -> Listing:
        options = getattr(self.config, "storage_options", None)
        return Listing(self._paths, partial(storage_for, options=options), missing_ok=missing_ok)

    def _source(self, **step: Any) -> Source:
        listing = self._listing(getattr(self.config, "missing_ok", False))
        return super()._source(listing=listing, **step)


class BucketDataset(FileDataset[T]):
    """A source whose files are objects in Google Cloud Storage."""

    def _listing(self, missing_ok: bool) -> Listing:
        return bucket_listing(self._paths, self.config, missing_ok)


BUILT_IN: dict[str, type[BuiltIn[Any]]] = {}
BuiltInClass = TypeVar("BuiltInClass", bound=type[BuiltIn[Any]])


def _built_in(
    id: str, config_class: type, make_step: Callable[..., Source]
) -> Callable[[BuiltInClass], BuiltInClass]:
    """Enter a class in the table. `make_step` takes a config, and the step's keywords."""

    def enter(kind: BuiltInClass) -> BuiltInClass:
        kind._id = id
        kind._config_class = config_class
        kind._make_step = make_step
        BUILT_IN[id] = kind
        return kind

    return enter


def _reading(format: str) -> Callable[..., Source]:
    return partial(file_source, FORMATS[format])


@_built_in("text", configs.TextDatasetConfig, _reading("text"))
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


@_built_in("csv", configs.CSVDatasetConfig, _reading("csv"))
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


@_built_in("json", configs.JSONDatasetConfig, _reading("json"))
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


@_built_in("jsonl", configs.JSONLinesDatasetConfig, _reading("jsonl"))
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


@_built_in("parquet", configs.ParquetDatasetConfig, _reading("parquet"))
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


@_built_in("gcs-text", configs.GCSTextDatasetConfig, _reading("text"))
class GCSTextDataset(BucketDataset[str]):
    """Streams text objects from Google Cloud Storage, a line at a time.

    `load("gcs-text", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `GCSTextDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.GCSTextDataset(dfn.GCSTextDatasetConfig("gs://data/*.txt"))
        <Dataset gcs-text(gs://data/*.txt)>
    """


@_built_in("gcs-csv", configs.GCSCSVDatasetConfig, _reading("csv"))
class GCSCSVDataset(BucketDataset[dict[str, Any]]):
    """Streams CSV objects from Google Cloud Storage, a dict for each row.

    `load("gcs-csv", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `GCSCSVDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.GCSCSVDataset(dfn.GCSCSVDatasetConfig("gs://data/*.csv"))
        <Dataset gcs-csv(gs://data/*.csv)>
    """


@_built_in("gcs-json", configs.GCSJSONDatasetConfig, _reading("json"))
class GCSJSONDataset(BucketDataset[Any]):
    """Streams JSON objects from Google Cloud Storage, each whole or as an array's elements.

    `load("gcs-json", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `GCSJSONDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.GCSJSONDataset(dfn.GCSJSONDatasetConfig("gs://data/*.json"))
        <Dataset gcs-json(gs://data/*.json)>
    """


@_built_in("gcs-jsonl", configs.GCSJSONLinesDatasetConfig, _reading("jsonl"))
class GCSJSONLinesDataset(BucketDataset[Any]):
    """Streams JSON Lines objects from Google Cloud Storage, a value for each line.

    `load("gcs-jsonl", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `GCSJSONLinesDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.GCSJSONLinesDataset(dfn.GCSJSONLinesDatasetConfig("gs://data/*.jsonl"))
        <Dataset gcs-jsonl(gs://data/*.jsonl)>
    """


@_built_in("gcs-parquet", configs.GCSParquetDatasetConfig, _reading("parquet"))
class GCSParquetDataset(BucketDataset[dict[str, Any]]):
    """Streams Parquet objects from Google Cloud Storage, a dict for each row.

    `load("gcs-parquet", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `GCSParquetDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.GCSParquetDataset(dfn.GCSParquetDatasetConfig("gs://data/*.parquet"))
        <Dataset gcs-parquet(gs://data/*.parquet)>
    """


@_built_in("gcs", configs.GCSDatasetConfig, download_source)
class GCSDataset(BucketDataset[str]):
    """Downloads objects from Google Cloud Storage, and streams their local paths.

    `load("gcs", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `GCSDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.GCSDataset(dfn.GCSDatasetConfig("gs://data/scans/*.pdf"))
        <Dataset gcs(gs://data/scans/*.pdf)>
    """


@_built_in("files", configs.WholeFilesDatasetConfig, whole_files_source)
class WholeFilesDataset(FileDataset[dict[str, Any]]):
    """Streams files, a dict of the path and the bytes for each."""


@_built_in("elk", ELKDatasetConfig, elk_source)
class ELKDataset(BuiltIn[dict[str, Any]]):
    """Streams the hits of an Elasticsearch or OpenSearch query.

    `load("elk", ...)` is the usual way to make one.

    Args:
        config: Its options, as an `ELKDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.ELKDataset(dfn.ELKDatasetConfig(host="search.example.com", index="logs-*"))
        <Dataset elk(logs-*)>
    """


@_built_in("rest", RESTDatasetConfig, rest_source)
class RESTDataset(BuiltIn[Any]):
    """Streams the answers of a JSON API, or the records in them.

    `load("rest", ...)` is the usual way to make one.

    Args:
        config: Its options, as a `RESTDatasetConfig`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Example:
        >>> dfn.RESTDataset(dfn.RESTDatasetConfig("https://api.example.com/users", items="data"))
        <Dataset rest(https://api.example.com/users)>
    """


@_built_in("sql", SQLDatasetConfig, sql_source)
class SQLDataset(BuiltIn[dict[str, Any]]):
    """Streams the rows of a SQL query, through a server-side cursor."""


def _add_format(format: Format) -> None:
    """Make the sources `NAME` and `gcs-NAME` of a format that has no classes above."""
    title = format.name.capitalize()
    _add_reader(
        format.name,
        format,
        name=f"{title}Dataset",
        base=FileDataset,
        storage_config=configs.AnyStorageConfig,
        summary=f"Streams {title} files.",
    )
    _add_reader(
        f"gcs-{format.name}",
        format,
        name=f"GCS{title}Dataset",
        base=BucketDataset,
        storage_config=configs.BucketConfig,
        summary=f"Streams {title} objects from Google Cloud Storage.",
    )


def _add_reader(
    id: str,
    format: Format,
    name: str,
    base: type,
    storage_config: type[configs.FilesConfig],
    summary: str,
) -> None:
    config_class = configs.format_config(id, format, f"{name}Config", storage_config)
    kind = type(name, (base,), {"__doc__": summary})
    for made in config_class, kind:  # pickle looks for a class by its module and name
        made.__module__ = __name__
        globals()[made.__name__] = made
    _built_in(id, config_class, _reading(format.name))(kind)


for _format in FORMATS.values():
    if _format.name not in BUILT_IN:
        _add_format(_format)
