"""The Google Cloud Storage sources: the file sources over another storage, and `gcs`."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, TypeVar, cast

from datafun.connectors.files.datasets import FileDataset, FilesConfig
from datafun.connectors.files.folders import CSVFolderOptions, FolderOptions
from datafun.connectors.files.listing import Listing
from datafun.connectors.files.source import ListedFiles
from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatch, RawBatches
from datafun.engine.steps import Source
from datafun.formats.base import Extensions
from datafun.formats.compression import GZIP, split_compression
from datafun.formats.csv.options import CSVOptions
from datafun.formats.json.document import JSONOptions
from datafun.formats.json.lines import JSONLinesOptions
from datafun.formats.parquet import ParquetOptions
from datafun.formats.registry import FORMATS
from datafun.formats.text import TextOptions
from datafun.sources.option_docs import explain_options
from datafun.storage.atomic_file import AtomicFile
from datafun.storage.base import File, Storage
from datafun.storage.gcs.client import GCSOptions
from datafun.storage.gcs.download_cache import Downloads, RemoteFile
from datafun.storage.gcs.storage import GCSStorage, bucket_and_name

T = TypeVar("T", covariant=True)


def _always(storage: GCSStorage, path: str) -> Storage:
    return storage.fresh()


class BucketDataset(FileDataset[T]):
    def _storage_for(self) -> Callable[[str], Storage]:
        for path in self._paths:
            bucket_and_name(path)
        return partial(_always, GCSStorage(self.config))


@dataclass(frozen=True, eq=False, kw_only=True)
class DownloadSource(ListedFiles[File]):
    listing: Listing

    @property
    def detail(self) -> str:
        return str(self.listing)

    def partitions(self, context: StepContext) -> Sequence[File]:
        return self.listing.whole_files(context.warn_once)

    def recipe(self) -> Any:
        return self.listing.paths

    def identify(self, partition: File) -> Any:
        return partition.identity

    def weight(self, partition: File) -> int:
        return partition.size or 1

    def read(self, partition: File, start: Any, context: StepContext) -> RawBatches:
        from tempfile import TemporaryDirectory

        file, downloads = cast(RemoteFile, partition), cast(GCSStorage, partition.storage).downloads
        if not downloads.folder:
            folder = context.scope.resources.enter_context(TemporaryDirectory(prefix="datafun-"))
            downloads = Downloads(folder)
        if kept := downloads.kept(file):
            kept.close()
        else:
            for _ in downloads.stream(file, 0):
                pass
        path = downloads.path(file)
        if file.gzipped and split_compression(file.path)[1] is not GZIP:
            path = os.path.join(os.path.dirname(path), ".plain", os.path.basename(path))
            if not os.path.exists(path):
                with closing(AtomicFile(path)) as plain:
                    plain.file.writelines(GZIP.decompress(downloads.stream(file, 0), file.path))
                    plain.keep()
        yield RawBatch([path], path=file.path)


@explain_options
@dataclass
class GCSDatasetConfig(GCSOptions, FilesConfig):
    """The options of `load("gcs", ...)`.

    With `cache=False`, the downloaded files last only until the run ends.

    Example:
        >>> dfn.load("gcs", path="gs://data/scans/*.pdf", download_path="scans")
        <Dataset gcs(gs://data/scans/*.pdf)>
    """

    _: KW_ONLY
    allowed_extensions: Extensions = None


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

    _id = "gcs"

    def _source(self, **step: Any) -> Source:
        return DownloadSource(listing=self._listing(self.config.allowed_extensions), **step)


@explain_options
@dataclass
class GCSTextDatasetConfig(FolderOptions, TextOptions, GCSOptions, FilesConfig):
    """The options of `load("gcs-text", ...)`.

    Example:
        >>> dfn.load("gcs-text", path="gs://data/*.txt", encoding="latin-1")
        <Dataset gcs-text(gs://data/*.txt)>
    """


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

    _id, _format = "gcs-text", FORMATS["text"]


@explain_options
@dataclass
class GCSCSVDatasetConfig(CSVFolderOptions, CSVOptions, GCSOptions, FilesConfig):  # type: ignore[misc]
    """The options of `load("gcs-csv", ...)`.

    Example:
        >>> dfn.load("gcs-csv", path="gs://data/*.csv", types={"id": int})
        <Dataset gcs-csv(gs://data/*.csv)>
    """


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

    _id, _format = "gcs-csv", FORMATS["csv"]


@explain_options
@dataclass
class GCSJSONDatasetConfig(FolderOptions, JSONOptions, GCSOptions, FilesConfig):
    """The options of `load("gcs-json", ...)`.

    Example:
        >>> dfn.load("gcs-json", path="gs://data/*.json", items="rows")
        <Dataset gcs-json(gs://data/*.json)>
    """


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

    _id, _format = "gcs-json", FORMATS["json"]


@explain_options
@dataclass
class GCSJSONLinesDatasetConfig(FolderOptions, JSONLinesOptions, GCSOptions, FilesConfig):
    """The options of `load("gcs-jsonl", ...)`.

    Example:
        >>> dfn.load("gcs-jsonl", path="gs://data/*.jsonl", cache=False)
        <Dataset gcs-jsonl(gs://data/*.jsonl)>
    """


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

    _id, _format = "gcs-jsonl", FORMATS["jsonl"]


@explain_options
@dataclass
class GCSParquetDatasetConfig(FolderOptions, ParquetOptions, GCSOptions, FilesConfig):
    """The options of `load("gcs-parquet", ...)`.

    Example:
        >>> dfn.load("gcs-parquet", path="gs://data/*.parquet", columns=["id"])
        <Dataset gcs-parquet(gs://data/*.parquet)>
    """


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

    _id, _format = "gcs-parquet", FORMATS["parquet"]
