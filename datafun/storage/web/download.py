"""A web file's bytes, all of one version, over as many connections as it takes."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from zlib import crc32

from datafun.concurrency.retry import TransientError
from datafun.errors import ServiceError
from datafun.storage.base import BLOCK, File, Pieces, changed
from datafun.storage.fsspec_storage import differs
from datafun.storage.http_errors import persist

if TYPE_CHECKING:
    from datafun.storage.web.client import Answer, Client

#: By `Content-Encoding`: the names that say the same, and how a file of such a name may begin.
_COMPRESSED = {
    "gzip": ((".gz", ".gzip"), (b"\x1f\x8b", b"PAR1")),
    "zstd": ((".zst", ".zstd"), (b"\x28\xb5\x2f\xfd",)),
}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


def _validator(headers: Mapping[str, str]) -> str | None:
    """What vouches that two answers hold the same bytes. A weak `ETag` does not."""
    if tag := headers.get("ETag"):
        return None if tag.startswith("W/") else tag
    modified = headers.get("Last-Modified")
    return None if modified == headers.get("Date") else modified


def _span(answer: "Answer") -> tuple[int, int | None]:
    """Where its body begins in the file, and the file's size."""
    if answer.status != 206:
        length = answer.headers.get("Content-Length")
        return 0, int(length) if length else None
    found = _CONTENT_RANGE.fullmatch(answer.headers.get("Content-Range", ""))
    if not found:
        return -1, None
    return int(found[1]), None if found[2] == "*" else int(found[2])


def _is_of_another_version(file: File, answer: "Answer") -> bool:
    """An answer that is made or compressed for each request cannot be compared."""
    if answer.encoding:
        return False
    headers, size = answer.headers, _span(answer)[1]
    is_made_now = "Date" in headers and headers.get("Last-Modified") == headers["Date"]
    if not file.fingerprint or (is_made_now and "ETag" not in headers):
        return answer.status == 206 and differs(file, {"size": size})
    versions = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    return differs(file, {"size": size, **versions})


class Download:
    """After a cut it asks for the rest, if the server vouches for the version.

    If not, it reads from the beginning again, and compares that with what it has given.
    """

    def __init__(self, client: "Client", retries: int, file: File, begin: int, end: int | None):
        self._client, self._retries, self._file = client, retries, file
        self._begin, self._end = begin, end
        self._place, self._checksum = begin, 0
        self._answer: Answer | None = None
        self._takes_ranges = file.size is not None
        self._decodes = True
        #: Of the answer that gave the bytes so far.
        self._validator: str | None = None
        self._encoding = ""
        self._size: int | None = None

    def gets_a_range(self) -> bool:
        """Whether the server sends only what is asked for. If not, this gives the whole file."""
        answer = persist(self._retries, self._request, self._begin)
        self._answer = answer
        if answer.status != 206:
            self._begin = self._place = 0
            self._end = None
        self._note(answer)
        return answer.status == 206

    def pieces(self) -> Pieces:
        try:
            while piece := persist(self._retries, self._read):
                self._place += len(piece)
                self._checksum = crc32(piece, self._checksum)
                yield piece
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._answer:
            self._answer.close()
        self._answer = None

    def _read(self) -> bytes:
        most = BLOCK if self._end is None else min(BLOCK, self._end - self._place)
        if most <= 0:
            return b""
        try:
            piece = (self._answer or self._connect()).read(most)
            if not piece and self._place < (self._end or self._size or 0):
                raise TransientError(f"GET {self._file.path} failed: the answer ended early")
        except TransientError:
            self._hang_up()
            raise
        return piece

    def _connect(self) -> "Answer":
        has_begun = self._place > self._begin
        start = self._place if self._validator else self._begin
        answer = self._answer = self._request(start)
        if answer.status != 206:
            start = 0
        elif has_begun and self._validator and not self._vouches(answer):
            raise changed(self._file)
        self._pass_over(answer, self._begin - start)
        if start <= self._begin:
            again = self._pass_over(answer, self._place - self._begin)
            if again != self._checksum or (has_begun and self._contradicts(answer)):
                raise changed(self._file)
        self._note(answer)
        return answer

    def _vouches(self, answer: "Answer") -> bool:
        return (_validator(answer.headers), answer.encoding) == (self._validator, self._encoding)

    def _contradicts(self, answer: "Answer") -> bool:
        is_comparable = self._validator and answer.encoding == self._encoding
        return bool(is_comparable) and not self._vouches(answer)

    def _note(self, answer: "Answer") -> None:
        self._encoding = answer.encoding
        if answer.encoding and self._decodes:  # its ranges are not those of the content
            self._takes_ranges, self._validator, self._size = False, None, None
            return
        self._validator, self._size = _validator(answer.headers), _span(answer)[1]
        self._takes_ranges = True
        is_chunked = "Transfer-Encoding" in answer.headers
        if self._size is None and not (is_chunked or answer.encoding):
            self._size = self._file.size  # nothing else would show a cut

    def _pass_over(self, answer: "Answer", size: int) -> int:
        """Gives the checksum of those bytes."""
        checksum = 0
        while size > 0:
            piece = answer.read(min(size, BLOCK))
            if not piece and _span(answer)[1] is None:
                raise TransientError(f"GET {self._file.path} failed: the answer ended early")
            if not piece:
                raise changed(self._file)
            size, checksum = size - len(piece), crc32(piece, checksum)
        return checksum

    def _request(self, start: int) -> "Answer":
        headers = {}
        if self._takes_ranges and (start or self._end is not None):
            last = "" if self._end is None else self._end - 1
            headers = {"Range": f"bytes={start}-{last}"}
            headers["Accept-Encoding"] = self._encoding or "identity"
        answer = self._client.get(headers, self._decodes)
        try:
            if not self._must_ask_again(answer):
                self._check(answer, start)
                return answer
        except BaseException:
            answer.close()
            raise
        answer.close()
        return self._request(start)

    def _must_ask_again(self, answer: "Answer") -> bool:
        """If so, what was wrong with the request has been put right."""
        is_decoded = bool(answer.encoding) and self._decodes
        is_unusable = answer.status == 416 or (answer.status == 206 and is_decoded)
        if is_unusable and self._takes_ranges:
            self._takes_ranges = False
            return True
        if is_decoded and self._is_own_compression(answer):
            self._decodes = False
            return True
        return False

    def _is_own_compression(self, answer: "Answer") -> bool:
        """Whether `Content-Encoding` only repeats the name, by which the reader decompresses."""
        endings, starts = _COMPRESSED.get(answer.encoding, ((), ()))
        if not self._file.path.lower().endswith(endings):
            return False
        return not answer.peek(4).startswith(starts)

    def _check(self, answer: "Answer", start: int) -> None:
        if answer.status == 416 or (answer.status == 206 and _span(answer)[0] != start):
            raise ServiceError(
                f"{self._file.path}: the server sent another range than was asked for. "
                "Download the file, and read the copy."
            )
        if _is_of_another_version(self._file, answer):
            raise changed(self._file)
