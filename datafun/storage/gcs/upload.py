"""A resumable upload. The object appears once it is whole and has passed its crc32c check.

Google's client begins it, but does not send the chunks. `blob.open("wb")` repeats a failed chunk
without asking how much of it arrived. `ResumableUpload` can ask, but fails if the answer is that
the object is complete, as after a lost last response.
"""

import os
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from datafun.storage.base import BLOCK, File, Storage
from datafun.storage.gcs.client import Connection, NotThereError
from datafun.storage.gcs.download_cache import crc32c_of

#: A multiple of 256 KiB, as the service requires.
_CHUNK_BYTES = 8 * 1024**2
_INCOMPLETE = 308
_CONTENT_TYPE = "application/octet-stream"


def begin_upload(gcs: Connection, blob: Any) -> str:
    """Gives the address to send the content to. An upload that gets none changes nothing."""
    begin = partial(blob.create_resumable_upload_session, _CONTENT_TYPE, **gcs.per_call)
    try:
        return str(gcs.call(_writing(blob), begin))
    except NotThereError:
        raise gcs.no_bucket(blob.bucket.name) from None


def upload(gcs: Connection, blob: Any, content: BinaryIO) -> None:
    blob.crc32c = _crc32c(content)
    session = _UploadSession(gcs, begin_upload(gcs, blob), content)
    while not session.is_complete:
        gcs.call(_writing(blob), session.advance)


def _writing(blob: Any) -> str:
    return f"Writing gs://{blob.bucket.name}/{blob.name}"


def _crc32c(content: BinaryIO) -> str:
    content.seek(0)
    checksum = crc32c_of(iter(partial(content.read, 16 * BLOCK), b""))
    return b64encode(checksum.to_bytes(4)).decode()


class _Body:
    """A request's body in pieces, so that the time-out is for each and not for the whole."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[bytes]:
        return (self._data[at : at + BLOCK] for at in range(0, len(self._data), BLOCK))


class _UploadSession:
    def __init__(self, gcs: Connection, url: str, content: BinaryIO) -> None:
        self._gcs = gcs
        self._url = url
        self._content = content
        self._size = content.seek(0, os.SEEK_END)
        #: How many bytes the server last said that it has, and the most that it has ever said.
        self._stored = 0
        self._most_stored = 0
        #: After a failure, only the server knows how much of the chunk it has.
        self._is_in_doubt = False
        self.is_complete = False

    def advance(self) -> None:
        """Returns once the server has more than it has ever had."""
        self._most_stored = max(self._most_stored, self._stored)
        if self._is_in_doubt:
            self._put(b"")
        if not self._has_advanced():
            self._content.seek(self._stored)
            self._put(self._content.read(_CHUNK_BYTES))
        if not self._has_advanced():
            raise EOFError("the server kept nothing of the chunk")

    def _has_advanced(self) -> bool:
        return self.is_complete or self._stored > self._most_stored

    def _put(self, chunk: bytes) -> None:
        """Send a chunk. An empty one only asks how much the server has."""
        span = f"{self._stored}-{self._stored + len(chunk) - 1}" if chunk else "*"
        self._is_in_doubt = True
        response = self._gcs.session.put(
            self._url,
            data=_Body(chunk) if chunk else b"",
            headers={
                "Content-Range": f"bytes {span}/{self._size}",
                "Content-Type": _CONTENT_TYPE,
            },
            allow_redirects=False,
            timeout=self._gcs.options.timeout,
        )
        response.raise_for_status()
        self._is_in_doubt = False
        if response.status_code == _INCOMPLETE:
            last = response.headers.get("Range", "").partition("-")[2]
            self._stored = int(last) + 1 if last else 0
        else:
            self.is_complete = response.status_code in (200, 201)


class LocalStaging(Storage):
    """Keeps a write's staged files on this machine, and uploads each as it is renamed.

    The files have no names on disk, so a killed write leaves none.
    """

    def __init__(self, upload: Callable[[BinaryIO, str], None]) -> None:
        self._upload = upload
        self._files: dict[str, BinaryIO] = {}

    def _reopened(self, path: str) -> BinaryIO:
        """Another handle on a staged file, which can be closed without losing the file."""
        opened = os.fdopen(os.dup(self._files[path].fileno()), "r+b")
        opened.seek(0)
        return opened

    def create(self, path: str) -> BinaryIO:
        from tempfile import TemporaryFile

        self._files[path] = TemporaryFile(buffering=0)  # noqa: SIM115
        return self._reopened(path)

    def find(self, pattern: str) -> list[File]:
        return [File(self, pattern, named=True)] if pattern in self._files else []

    def open(self, file: File) -> BinaryIO:
        return self._reopened(file.location)

    def modified(self, path: str) -> None:
        return None

    def rename(self, source: str, target: str) -> None:
        with self._reopened(source) as content:
            self._upload(content, target)
        self.remove(source)

    def remove(self, path: str) -> None:
        if path in self._files:
            self._files.pop(path).close()

    def names(self, folder: str) -> list[str]:
        return [path.removeprefix(folder) for path in self._files]
