"""Google Cloud Storage as a source: the listing of a bucket, and the step of `gcs`."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, cast

from datafun.connectors.files.listing import Listing, endings
from datafun.connectors.files.source import ListedFiles
from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.storage.base import File, Storage
from datafun.storage.compression import GZIP, split_compression
from datafun.storage.gcs.download_cache import Downloads, RemoteFile
from datafun.storage.gcs.storage import GCSStorage, bucket_and_name
from datafun.storage.temporary_files import AtomicFile


def bucket_listing(paths: tuple[str, ...], config: Any, missing_ok: bool) -> Listing:
    """Every path is in a bucket, with or without `gs://`, and is reached as `config` says."""
    for path in paths:
        bucket_and_name(path)  # it refuses a malformed one
    return Listing(paths, partial(_fresh_storage, GCSStorage(config)), missing_ok=missing_ok)


def _fresh_storage(storage: GCSStorage, path: str) -> Storage:
    return storage.fresh()


@dataclass(frozen=True, eq=False, kw_only=True)
class DownloadSource(ListedFiles[File]):
    """Downloads each object, and gives its local path."""

    listing: Listing

    @property
    def detail(self) -> str:
        return str(self.listing)

    def partitions(self, context: StepContext) -> Sequence[File]:
        return self.listing.whole_files()

    def recipe(self) -> Any:
        return self.listing.paths

    def identify(self, partition: File) -> Any:
        return partition.identity

    def weight(self, partition: File) -> int:
        return partition.size or 1

    def read(self, partition: File, start: Any, context: StepContext) -> RawBatches:
        file = cast(RemoteFile, partition)
        downloads = cast(GCSStorage, file.storage).downloads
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


def download_source(config: Any, listing: Listing, **step: Any) -> DownloadSource:
    listing = replace(listing, endings=endings(config.allowed_extensions))
    return DownloadSource(listing=listing, **step)
