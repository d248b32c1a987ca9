"""A web file's bytes, all of one version, over as many connections as it takes."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from datafun.concurrency.retry import TransientError
from datafun.errors import ServiceError
from datafun.storage.base import BLOCK, File, Pieces, changed
from datafun.storage.fsspec_storage import differs
from datafun.storage.http_errors import persist

if TYPE_CHECKING:
    from datafun.storage.web.client import WebClient, WebResponse

#: By `Content-Encoding`: the names that say the same, and how a file of such a name may begin.
_COMPRESSED = {
    "gzip": ((".gz", ".gzip"), (b"\x1f\x8b", b"PAR1")),
    "zstd": ((".zst", ".zstd"), (b"\x28\xb5\x2f\xfd",)),
}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


def _validator(headers: Mapping[str, str]) -> str | None:
    """What vouches that two responses hold the same bytes. A weak `ETag` does not."""
    if tag := headers.get("ETag"):
        return None if tag.startswith("W/") else tag
    modified = headers.get("Last-Modified")
    return None if modified == headers.get("Date") else modified


class _Span(NamedTuple):
    #: Where a response's body begins in the file, or -1 if it does not say.
    begin: int
    file_size: int | None


def _span(response: "WebResponse") -> _Span:
    if response.status != 206:
        length = response.headers.get("Content-Length")
        return _Span(0, int(length) if length else None)
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not found:
        return _Span(-1, None)
    return _Span(int(found[1]), None if found[2] == "*" else int(found[2]))


def _is_of_another_version(file: File, response: "WebResponse") -> bool:
    """Whether the file has changed. A response made or compressed on request cannot show that."""
    if response.encoding:
        return False
    headers = response.headers
    size = _span(response).file_size
    is_made_now = "Date" in headers and headers.get("Last-Modified") == headers["Date"]
    if not file.fingerprint or (is_made_now and "ETag" not in headers):
        return response.status == 206 and differs(file, {"size": size})
    versions = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    return differs(file, {"size": size, **versions})


class Download:
    """Fetches the bytes of a file from `begin` to `end`.

    After a cut it asks for the rest, if the server vouches for the version. If not, it reads from
    the beginning again, and compares that with what it has given.
    """

    def __init__(self, client: "WebClient", retries: int, file: File, begin: int, end: int | None):
        self._client = client
        self._retries = retries
        self._file = file
        self._begin = begin
        self._end = end
        #: The offset of the next byte to give, and a checksum of those that have been given.
        self._place = begin
        self._checksum = 0
        self._response: WebResponse | None = None
        self._takes_ranges = file.size is not None
        self._decodes = True
        #: These three describe the response that gave the bytes so far.
        self._validator: str | None = None
        self._encoding = ""
        self._size: int | None = None

    def gets_a_range(self) -> bool:
        """Whether the server sends only what is asked for. If not, this gives the whole file."""
        response = persist(self._retries, self._request, self._begin)
        self._response = response
        if response.status != 206:
            self._begin = self._place = 0
            self._end = None
        self._adopt(response)
        return response.status == 206

    def pieces(self) -> Pieces:
        try:
            while piece := persist(self._retries, self._read):
                self._place += len(piece)
                self._checksum = crc32(piece, self._checksum)
                yield piece
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._response:
            self._response.close()
        self._response = None

    def _read(self) -> bytes:
        most = BLOCK if self._end is None else min(BLOCK, self._end - self._place)
        if most <= 0:
            return b""
        try:
            piece = (self._response or self._connect()).read(most)
            if not piece and self._place < (self._end or self._size or 0):
                raise TransientError(f"GET {self._file.path} failed: the answer ended early")
        except TransientError:
            self._hang_up()
            raise
        return piece

    def _connect(self) -> "WebResponse":
        has_begun = self._place > self._begin
        start = self._place if self._validator else self._begin
        response = self._response = self._request(start)
        if response.status != 206:
            start = 0
        elif has_begun and self._validator and not self._vouches(response):
            raise changed(self._file)
        self._pass_over(response, self._begin - start)
        if start <= self._begin:
            again = self._pass_over(response, self._place - self._begin)
            if again != self._checksum or (has_begun and self._contradicts(response)):
                raise changed(self._file)
        self._adopt(response)
        return response

    def _vouches(self, response: "WebResponse") -> bool:
        return (_validator(response.headers), response.encoding) == (
            self._validator,
            self._encoding,
        )

    def _contradicts(self, response: "WebResponse") -> bool:
        is_comparable = self._validator and response.encoding == self._encoding
        return bool(is_comparable) and not self._vouches(response)

    def _adopt(self, response: "WebResponse") -> None:
        self._encoding = response.encoding
        if response.encoding and self._decodes:  # its ranges are not those of the content
            self._takes_ranges = False
            self._validator = None
            self._size = None
            return
        self._validator = _validator(response.headers)
        self._size = _span(response).file_size
        self._takes_ranges = True
        is_chunked = "Transfer-Encoding" in response.headers
        if self._size is None and not (is_chunked or response.encoding):
            self._size = self._file.size  # nothing else would show a cut

    def _pass_over(self, response: "WebResponse", size: int) -> int:
        """Reads and drops `size` bytes, and gives their checksum."""
        checksum = 0
        while size > 0:
            piece = response.read(min(size, BLOCK))
            if not piece and _span(response).file_size is None:
                raise TransientError(f"GET {self._file.path} failed: the answer ended early")
            if not piece:
                raise changed(self._file)
            size -= len(piece)
            checksum = crc32(piece, checksum)
        return checksum

    def _request(self, start: int) -> "WebResponse":
        headers = {}
        if self._takes_ranges and (start or self._end is not None):
            last = "" if self._end is None else self._end - 1
            headers = {"Range": f"bytes={start}-{last}"}
            headers["Accept-Encoding"] = self._encoding or "identity"
        response = self._client.get(headers, self._decodes)
        try:
            if not self._must_ask_again(response):
                self._check(response, start)
                return response
        except BaseException:
            response.close()
            raise
        response.close()
        return self._request(start)

    def _must_ask_again(self, response: "WebResponse") -> bool:
        """Whether the response is of no use. If so, this changes what the next request asks."""
        is_decoded = bool(response.encoding) and self._decodes
        is_unusable = response.status == 416 or (response.status == 206 and is_decoded)
        if is_unusable and self._takes_ranges:
            self._takes_ranges = False
            return True
        if is_decoded and self._is_own_compression(response):
            self._decodes = False
            return True
        return False

    def _is_own_compression(self, response: "WebResponse") -> bool:
        """Whether `Content-Encoding` only repeats the name, by which the reader decompresses."""
        endings, starts = _COMPRESSED.get(response.encoding, ((), ()))
        if not self._file.path.lower().endswith(endings):
            return False
        return not response.peek(4).startswith(starts)

    def _check(self, response: "WebResponse", start: int) -> None:
        if response.status == 416 or (response.status == 206 and _span(response).begin != start):
            raise ServiceError(
                f"{self._file.path}: the server sent another range than was asked for. "
                "Download the file, and read the copy."
            )
        if _is_of_another_version(self._file, response):
            raise changed(self._file)
