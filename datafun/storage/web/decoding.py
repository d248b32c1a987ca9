"""A body less its `Content-Encoding`. Not by aiohttp, which takes a cut for the end."""

import zlib
from collections.abc import Callable
from typing import Any

from datafun.concurrency.retry import TransientError
from datafun.storage.base import BLOCK, DamagedError, import_zstd

ENCODINGS = ("gzip", "deflate", "zstd")
_GZIP_BITS = 16 + zlib.MAX_WBITS


def _decompressor(encoding: str, start: bytes) -> Any:
    if encoding == "zstd":
        return import_zstd().ZstdDecompressor()
    if encoding == "gzip":
        return zlib.decompressobj(_GZIP_BITS)
    has_header = start[0] & 0x0F == zlib.DEFLATED  # some servers leave it out
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


class Decoded:
    def __init__(self, encoding: str, read: Callable[[int], bytes], path: str) -> None:
        self._encoding, self._read, self._path = encoding, read, path
        self._member: Any = None
        self._waiting = b""

    def read(self, most: int) -> bytes:
        while True:
            is_within = self._member and not self._member.eof
            if is_within and (piece := self._decompress(most)):
                return piece
            self._waiting = self._waiting or self._read(BLOCK)
            has_ended = self._member and self._member.eof
            if not self._waiting and has_ended:
                return b""
            if not self._waiting:
                raise TransientError(
                    f"GET {self._path} failed: its {self._encoding} data ends early"
                )
            if has_ended:
                self._waiting = self._waiting.lstrip(b"\0")  # padding may follow a member
            if self._waiting and (has_ended or not self._member):
                self._member = _decompressor(self._encoding, self._waiting)

    def _decompress(self, most: int) -> bytes:
        member = self._member
        try:
            piece: bytes = member.decompress(self._waiting, most)
        except Exception as error:
            raise DamagedError(
                f"{self._path} is not the {self._encoding} data that its Content-Encoding says "
                f"({error}), so the records read from it may be wrong. Run again, or check the "
                "server."
            ) from None
        self._waiting = (
            member.unused_data if member.eof else getattr(member, "unconsumed_tail", b"")
        )
        return piece
