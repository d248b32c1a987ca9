"""A web address names one file, which can only be read. Its `?` is no wildcard."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from io import BufferedReader
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, cast

from datafun.storage.base import File, Pieces, RangedReader, ReadOnlyStorage
from datafun.storage.fsspec_storage import fingerprint_in, version_in
from datafun.storage.http_errors import persist
from datafun.storage.temporary_files import AtomicFile, Scratch
from datafun.storage.web.download import Download
from datafun.values import arguments
from datafun.values.reprs import public_url

if TYPE_CHECKING:
    from datafun.storage.web.client import WebClient

_READ_AHEAD = 4 * 1024**2
#: With less than this left, a copy goes as soon as it is closed.
_SPARE_DISK = 1024**3


class _MadeForEachRequest(File):
    """A file whose `Last-Modified` is only the time of the response."""

    @property
    def lasting_fingerprint(self) -> None:
        return None


class WebStorage(ReadOnlyStorage):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        self._retries = arguments.integer("retries", self._options.pop("retries", 5))
        self._scratch = Scratch()

    def _client(self, url: str) -> "WebClient":
        from datafun.storage.web.client import WebClient

        return WebClient(url, self._options)

    def find(self, pattern: str) -> list[File]:
        info = persist(self._retries, self._client(pattern).info)
        if info is None:
            return []
        kind = _MadeForEachRequest if info.get("Last-Modified", "") == info["Date"] else File
        size = info.get("size")
        return [kind(self, pattern, size, version_in(info), True, fingerprint=fingerprint_in(info))]

    def _download(self, file: File, begin: int, end: int | None) -> Download:
        return Download(self._client(file.location), self._retries, file, begin, end)

    def stream(self, file: File, offset: int) -> Pieces:
        return self._download(file, offset, None).pieces()

    def _ranged(self, file: File) -> "_WebFile":
        return _WebFile(file.size, partial(self._download, file), self._scratch.path(file))

    def open_sparse(self, file: File) -> BinaryIO:
        return cast(BinaryIO, self._ranged(file))

    def open(self, file: File) -> BinaryIO:
        return BufferedReader(self._ranged(file), _READ_AHEAD)

    def confirm(self, opened: BinaryIO) -> None:
        if isinstance(ranged := getattr(opened, "raw", opened), _WebFile):
            ranged.drop_copy()

    def release(self) -> None:
        self._scratch.clear()

    def target(self, path: str) -> NoReturn:
        raise ValueError(f"{public_url(path)} is a web address, which cannot be written to")


class _WebFile(RangedReader):
    """A web file of which each read is a request. If ranges are refused, the first copies it.

    The copy stays for the rest of the pass, which may open the file once for each of its pieces.
    """

    def __init__(
        self, size: int | None, download: Callable[[int, int | None], Download], copy_path: str
    ) -> None:
        super().__init__(size or 0)
        self._download = download
        self._copy_path = copy_path
        self._copy: BinaryIO | None = None
        with suppress(FileNotFoundError):
            self._open_copy()
        if size is None and not self._copy:
            self._keep(download(0, None))

    def _open_copy(self) -> None:
        self._copy = open(self._copy_path, "rb")  # noqa: SIM115
        self._size = self._copy.seek(0, os.SEEK_END)

    def _keep(self, whole: Download) -> None:
        from shutil import disk_usage

        with closing(AtomicFile(self._copy_path)) as copy, closing(whole.pieces()) as pieces:
            copy.file.writelines(pieces)
            copy.keep()
        self._open_copy()
        disk = disk_usage(os.path.dirname(self._copy_path))
        if disk.free < self._size + _SPARE_DISK:
            self.drop_copy()

    def drop_copy(self) -> None:
        """Remove the copy from the disk. Those who have it open can still read it."""
        with suppress(OSError):
            os.remove(self._copy_path)

    def _range(self, begin: int, end: int) -> bytes:
        if not self._copy:
            download = self._download(begin, end)
            if download.gets_a_range():
                return b"".join(download.pieces())
            self._keep(download)
        assert self._copy
        self._copy.seek(begin)
        return self._copy.read(end - begin)

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        super().close()
