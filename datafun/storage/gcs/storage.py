"""Google Cloud Storage: listing objects, reading them pinned and checked, and writing them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from io import BufferedRandom
from typing import Any, BinaryIO, cast

from datafun.errors import ServiceError
from datafun.storage.base import File, Pieces, Storage
from datafun.storage.gcs.client import Connection, GCSOptions, NotThereError
from datafun.storage.gcs.download_cache import Downloads, FetchedRanges, RangedFile, RemoteFile
from datafun.storage.gcs.upload import LocalStaging, begin_upload, upload
from datafun.storage.paths import MAGIC, Glob, split
from datafun.storage.temporary_files import Scratch

_READ_BYTES = 256 * 1024
_MARK = "datafun-part"
_FIELDS = "items(name,size,generation,crc32c,contentEncoding),nextPageToken"


def bucket_and_name(url: str) -> tuple[str, str]:
    found = re.fullmatch(r"(?is)(?:gc?s://)?([a-z0-9](?:[\w.-]*[a-z0-9])?)(?:/|$)(.*)", url)
    if not found:
        raise ValueError(f"path must be like gs://bucket/name, with no glob in the bucket: {url!r}")
    return found[1], found[2]


@dataclass(frozen=True)
class _Object(RemoteFile):
    #: From a download's `x-goog-hash`. A listing has none under a customer-managed key.
    hashes: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def expected_crc32c(self) -> str | None:
        known = self.crc32c or self.hashes.get("crc32c")
        if known or not self.size:
            return known
        return cast(GCSStorage, self.storage).crc32c_of(self)

    def fetch(self, begin: int, end: int) -> Pieces:
        return cast(GCSStorage, self.storage).fetch(self, begin, end)


class GCSStorage(Storage):
    def __init__(self, given: object, scratch: Scratch | None = None) -> None:
        names = [each.name for each in fields(GCSOptions)]
        self._options = GCSOptions(**{name: getattr(given, name) for name in names})
        self._options.check()
        folder = os.path.abspath(os.path.expanduser(self._options.download_path))
        self.downloads = Downloads(folder if self._options.cache else None)
        self._scratch = scratch or Scratch()

    def __reduce__(self) -> tuple[Any, ...]:
        return GCSStorage, (self._options, self._scratch)

    def fresh(self) -> "GCSStorage":
        """The same storage with no connection yet, so that each pass has its own."""
        return GCSStorage(self._options)

    @cached_property
    def _gcs(self) -> Connection:
        return Connection(self._options)

    def _blob(self, url: str) -> Any:
        bucket, name = bucket_and_name(url)
        return self._gcs.bucket(bucket).blob(name)

    def find(self, pattern: str) -> list[File]:
        bucket, name = bucket_and_name(pattern)
        if name and not name.endswith("/") and "*" not in name:
            if blob := self._look_up(pattern):
                inside = [] if blob.size else self._below_marker(bucket, name)
                return inside or [self._file(bucket, blob, named=True)]
            if MAGIC.search(name) and (inside := self._matches(bucket, name + "/", ["*"])):
                return inside  # a real folder, though it looks like a glob
        return self._matches(bucket, *split(name))

    def _below_marker(self, bucket: str, name: str) -> list[File]:
        """The objects in a folder that is marked, as some tools do, by an empty object."""
        with suppress(ServiceError):  # the user may be allowed only the object
            return self._matches(bucket, name + "/", ["*"])
        return []

    def _matches(self, bucket: str, folder: str, segments: list[str]) -> list[File]:
        glob = Glob(segments)
        prefix = folder + MAGIC.split(segments[0])[0]
        deep = len(segments) > 1 or segments == ["**"]
        return [
            self._file(bucket, blob)
            for blob in self._list(bucket, prefix, deep)
            if not blob.name.endswith("/") and glob.matches(blob.name.removeprefix(folder))
        ]

    def _list(self, bucket: str, prefix: str, deep: bool) -> Iterator[Any]:
        def page(token: str | None) -> tuple[list[Any], str | None]:
            listing = self._gcs.bucket(bucket).list_blobs(
                prefix=prefix,
                delimiter=None if deep else "/",
                page_token=token,
                fields=_FIELDS,
                **self._gcs.per_call,
            )
            return list(next(listing.pages)), listing.next_page_token

        token = None
        while True:
            try:
                blobs, token = self._gcs.call(
                    f"Listing gs://{bucket}/{prefix}", partial(page, token)
                )
            except NotThereError:
                raise self._gcs.no_bucket(bucket) from None
            yield from blobs
            if not token:
                return

    def _file(self, bucket: str, blob: Any, named: bool = False) -> File:
        gzipped = (blob.content_encoding or "").lower() == "gzip"
        url = f"gs://{bucket}/{blob.name}"
        return _Object(self, url, blob.size, blob.generation, named, gzipped, blob.crc32c)

    def fetch(self, file: File, begin: int, end: int) -> Pieces:
        """A range of stored bytes as they arrive. `blob.open` would hold 40 MiB at a time."""
        response: Any = None

        def read() -> bytes:
            nonlocal response
            try:
                response = response or self._request(file, begin, end)
                if piece := response.raw.read(min(_READ_BYTES, end - begin), decode_content=False):
                    return cast(bytes, piece)
                raise EOFError("the answer ended early")
            except BaseException:
                if response:
                    response.close()
                response = None
                raise

        try:
            while begin < end:
                piece = self._gcs.call(f"Reading {file.path}", read)
                begin += len(piece)
                yield piece
        except NotThereError:
            raise ServiceError(
                f"{file.path} was replaced or deleted after it was listed. Run again."
            ) from None
        finally:
            if response:
                response.close()

    def _request(self, file: File, begin: int, end: int) -> Any:
        ranged = (begin, end) != (0, file.size)
        response = self._gcs.session.get(
            f"{self._gcs.endpoint}/download/storage/v1{self._blob(file.location).path}",
            params={
                "alt": "media",
                "generation": file.version,
                "userProject": self._options.user_project,
            },
            # Unless gzip is accepted, the server decompresses, and ignores the range.
            headers={
                "Accept-Encoding": "gzip",
                "Range": f"bytes={begin}-{end - 1}" if ranged else None,
            },
            stream=True,
            timeout=self._options.timeout,
        )
        response.raise_for_status()
        if begin and response.status_code != 206:
            response.close()
            raise ServiceError(f"{self._gcs.endpoint} ignored a range of {file.path}. Run again.")
        hashes = re.findall(r"(\w+)=([^,\s]+)", response.headers.get("x-goog-hash", ""))
        cast(_Object, file).hashes.update(hashes)
        return response

    def crc32c_of(self, file: File) -> str | None:
        blob = self._look_up(file.location)
        return blob.crc32c if blob and blob.generation == file.version else None

    def stream(self, file: File, offset: int) -> Pieces:
        return self.downloads.stream(cast(RemoteFile, file), offset)

    def open(self, file: File) -> BinaryIO:
        return self.downloads.open(cast(RemoteFile, file), FetchedRanges(self._scratch.path(file)))

    def confirm(self, opened: BinaryIO) -> None:
        if isinstance(opened, RangedFile):
            opened.confirm()

    def confirm_piece(self, opened: BinaryIO, number: int, count: int) -> None:
        if isinstance(opened, RangedFile):
            opened.confirm_piece(number, count)

    def release(self) -> None:
        self._scratch.clear()

    def target(self, path: str) -> str:
        bucket, name = bucket_and_name(path)
        if not name or name.endswith("/"):
            raise ValueError(f"{path} is a folder. Name an object to write.")
        return f"gs://{bucket}/{name}"

    def for_one_file(self, path: str) -> Storage:
        """The object goes straight to its name, so the right to create it is enough."""
        # A missing bucket or right fails before the work, not after it.
        begin_upload(self._gcs, self._blob(path))
        return LocalStaging(self._upload)

    def _upload(self, content: BinaryIO, path: str, metadata: dict[str, str] | None = None) -> None:
        blob = self._blob(path)
        if metadata:
            blob.metadata = metadata
        upload(self._gcs, blob, content)

    def create(self, path: str) -> BinaryIO:
        self.names(path)  # a missing bucket or credential fails before the work, not after it
        return _GatheredObject(path)

    def mark(self, opened: BinaryIO, text: str) -> None:
        cast(_GatheredObject, opened).metadata[_MARK] = text

    def _look_up(self, path: str) -> Any:
        bucket, name = bucket_and_name(path)
        get = partial(self._gcs.bucket(bucket).get_blob, name, **self._gcs.per_call)
        return self._gcs.call(f"Looking up {path}", get)

    def mark_of(self, path: str) -> str:
        blob = self._look_up(path)
        return str(blob.metadata.get(_MARK, "")) if blob and blob.metadata else ""

    def modified(self, path: str) -> float | None:
        blob = self._look_up(path)
        return blob.updated.timestamp() if blob and blob.updated else None

    def sync(self, opened: BinaryIO) -> None:
        gathered = cast(_GatheredObject, opened)
        self._upload(gathered, gathered.path, gathered.metadata)

    def rename(self, source: str, target: str) -> None:
        rewrite = partial(self._blob(target).rewrite, self._blob(source), **self._gcs.per_call)
        token = None
        while True:  # a large object takes several calls
            token, _, _ = self._gcs.call(f"Writing {target}", partial(rewrite, token))
            if not token:
                break
        self.remove(source)

    def remove(self, path: str) -> None:
        with suppress(NotThereError):
            delete = partial(self._blob(path).delete, **self._gcs.per_call)
            self._gcs.call(f"Deleting {path}", delete)

    def names(self, folder: str) -> list[str]:
        bucket, prefix = bucket_and_name(folder)
        return [blob.name.removeprefix(prefix) for blob in self._list(bucket, prefix, deep=False)]

    def first_names(self, folder: str) -> list[str]:
        bucket, prefix = bucket_and_name(folder)

        def first_page() -> list[str]:
            listing = self._gcs.bucket(bucket).list_blobs(
                prefix=prefix, delimiter="/", fields="items(name),prefixes", **self._gcs.per_call
            )
            page = next(listing.pages)
            return [*(blob.name for blob in page), *page.prefixes]

        names = self._gcs.call(f"Listing gs://{bucket}/{prefix}", first_page)
        return [name.removeprefix(prefix) for name in names if name != prefix]

    def hidden_names(self, folder: str) -> list[str]:
        return ["." + rest for rest in self.names(folder + ".")]


class _GatheredObject(BufferedRandom):
    """An object gathered in a temporary file, so that a failed upload can be sent again."""

    def __init__(self, path: str) -> None:
        from tempfile import TemporaryFile

        super().__init__(TemporaryFile(buffering=0))  # noqa: SIM115
        self.path = path
        self.metadata: dict[str, str] = {}
