"""The Google Cloud Storage sources: the file sources over another storage, and `gcs`."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, TypeVar, cast

from datafun.engine.context import StepContext
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.steps import Source
from datafun.formats.base import Extensions
from datafun.formats.compression import GZIP, split_compression
from datafun.formats.csv.options import CSVOptions
from datafun.formats.json.document import JSONOptions
from datafun.formats.json.lines import JSONLinesOptions
from datafun.formats.parquet import ParquetOptions
from datafun.formats.registry import FORMATS
from datafun.formats.text import TextOptions
from datafun.sources.files import FileDataset, FilesConfig
from datafun.sources.folders import FolderOptions
from datafun.sources.listing import Listing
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
class _DownloadSource(PartitionedSource[File]):
    listing: Listing

    @property
    def detail(self) -> str:
        return str(self.listing)

    def partitions(self, context: StepContext) -> Sequence[File]:
        return self.listing.files()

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


@dataclass
class GCSDatasetConfig(GCSOptions, FilesConfig):
    """The options of `gcs`."""

    _: KW_ONLY
    allowed_extensions: Extensions = None


class GCSDataset(BucketDataset[str]):
    """Downloads objects from Google Cloud Storage, and streams their local paths."""

    _id = "gcs"

    def _source(self, **step: Any) -> Source:
        return _DownloadSource(listing=self._listing(self.config.allowed_extensions), **step)


@dataclass
class GCSTextDatasetConfig(FolderOptions, TextOptions, GCSOptions, FilesConfig):
    """The options of `gcs-text`."""


class GCSTextDataset(BucketDataset[str]):
    """Streams text objects from Google Cloud Storage, a line at a time."""

    _id, _format = "gcs-text", FORMATS["text"]


@dataclass
class GCSCSVDatasetConfig(FolderOptions, CSVOptions, GCSOptions, FilesConfig):
    """The options of `gcs-csv`."""


class GCSCSVDataset(BucketDataset[dict[str, Any]]):
    """Streams CSV objects from Google Cloud Storage, a dict for each row."""

    _id, _format = "gcs-csv", FORMATS["csv"]


@dataclass
class GCSJSONDatasetConfig(FolderOptions, JSONOptions, GCSOptions, FilesConfig):
    """The options of `gcs-json`."""


class GCSJSONDataset(BucketDataset[Any]):
    """Streams JSON objects from Google Cloud Storage, each whole or as an array's elements."""

    _id, _format = "gcs-json", FORMATS["json"]


@dataclass
class GCSJSONLinesDatasetConfig(FolderOptions, JSONLinesOptions, GCSOptions, FilesConfig):
    """The options of `gcs-jsonl`."""


class GCSJSONLinesDataset(BucketDataset[Any]):
    """Streams JSON Lines objects from Google Cloud Storage, a value for each line."""

    _id, _format = "gcs-jsonl", FORMATS["jsonl"]


@dataclass
class GCSParquetDatasetConfig(FolderOptions, ParquetOptions, GCSOptions, FilesConfig):
    """The options of `gcs-parquet`."""


class GCSParquetDataset(BucketDataset[dict[str, Any]]):
    """Streams Parquet objects from Google Cloud Storage, a dict for each row."""

    _id, _format = "gcs-parquet", FORMATS["parquet"]
