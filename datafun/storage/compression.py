"""Compression, chosen by a name's last suffix."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from datafun.errors import DataError
from datafun.storage.base import BLOCK, Pieces
from datafun.storage.paths import chain_of


@dataclass(frozen=True)
class Codec:
    """A kind of compression. Its library is imported on first use."""

    name: str
    #: Gives an object like `bz2.BZ2Decompressor`, for one member of a file.
    new_decompressor: Callable[[], Any]
    #: Gives an object like `bz2.BZ2Compressor`.
    new_compressor: Callable[[], Any]

    def decompress(self, pieces: Iterable[bytes], path: str) -> Pieces:
        """Decompresses every member. `bz2.open` would take a damaged later one for the end."""
        member = self.new_decompressor()
        for data in pieces:
            while data or not (member.eof or member.needs_input):
                if member.eof:
                    data = data.lstrip(b"\0")  # padding is allowed between members
                    if not data:
                        break
                    member = self.new_decompressor()
                try:
                    piece = member.decompress(data, BLOCK)
                except Exception as error:
                    raise DataError(
                        f"{path} is not valid {self.name} data ({error}). If it is damaged, get "
                        "it again; if it is not compressed, rename it."
                    ) from None
                data = member.unused_data if member.eof else b""
                if piece:
                    yield piece
        if not member.eof:
            raise DataError(f"{path} is truncated: its {self.name} data ends early. Get it again.")


def _gzip_decompressor() -> Any:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)


def _gzip_compressor() -> Any:
    from isal import isal_zlib

    return isal_zlib.compressobj(wbits=31)  # with gzip's header and trailer


def _bzip2_decompressor() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _bzip2_compressor() -> Any:
    import bz2

    return bz2.BZ2Compressor()


def _xz_decompressor() -> Any:
    import lzma

    return lzma.LZMADecompressor()


def _xz_compressor() -> Any:
    import lzma

    return lzma.LZMACompressor()


def import_zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _zstd_decompressor() -> Any:
    zstd = import_zstd()
    # By default a window of over 128 MiB, as `zstd --long=28` makes, is refused.
    window = zstd.DecompressionParameter.window_log_max
    _, largest = window.bounds()
    return zstd.ZstdDecompressor(options={window: largest})


def _zstd_compressor() -> Any:
    zstd = import_zstd()
    return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})


GZIP = Codec("gzip", _gzip_decompressor, _gzip_compressor)
_ZSTANDARD = Codec("zstd", _zstd_decompressor, _zstd_compressor)
CODECS = {
    "gz": GZIP,
    "gzip": GZIP,
    "bz2": Codec("bzip2", _bzip2_decompressor, _bzip2_compressor),
    "xz": Codec("xz", _xz_decompressor, _xz_compressor),
    "zst": _ZSTANDARD,
    "zstd": _ZSTANDARD,
}
_SHORT_FOR_TAR = {"tgz": "gz", "tbz": "bz2", "tbz2": "bz2", "txz": "xz", "tzst": "zst"}


@lru_cache(maxsize=64)  # a path is asked about several times in a row
def split_compression(path: str) -> tuple[str, Codec | None]:
    """The name in lower case, less its compression suffix; and that suffix's codec."""
    name = chain_of(path).own.lower()  # a member of an archive goes by its own
    stem, dot, suffix = name.rpartition(".")
    if dot and suffix in _SHORT_FOR_TAR:
        return f"{stem}.tar", CODECS[_SHORT_FOR_TAR[suffix]]
    if dot and suffix in CODECS:
        return stem, CODECS[suffix]
    return name, None
