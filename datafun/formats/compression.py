"""Compression, chosen by a name's last suffix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any

from datafun.errors import DataError
from datafun.storage.base import BLOCK, ZSTD_MODULE, Pieces
from datafun.storage.chained_urls import chain_of


@dataclass(frozen=True)
class Codec:
    name: str
    module: str
    #: Each takes the module, and gives an object like `bz2`'s.
    decompressor: Callable[[Any], Any]
    compressor: Callable[[Any], Any]

    def new_compressor(self) -> Any:
        return self.compressor(import_module(self.module))

    def decompress(self, pieces: Iterable[bytes], path: str) -> Pieces:
        """Not `bz2.open` and its kin, which take a damaged later member for the end of the file."""
        module = import_module(self.module)
        member = self.decompressor(module)
        for data in pieces:
            while data or not (member.eof or member.needs_input):
                if member.eof:
                    if not (data := data.lstrip(b"\0")):  # padding is allowed between members
                        break
                    member = self.decompressor(module)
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


def _zstd_decompressor(zstd: Any) -> Any:
    """By default a window of over 128 MiB, as `zstd --long=28` makes, is refused."""
    window = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdDecompressor(options={window: window.bounds()[1]})


def _zstd_compressor(zstd: Any) -> Any:
    return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})


GZIP = Codec(
    "gzip",
    "isal.igzip",
    lambda m: m.igzip_lib.IgzipDecompressor(m.igzip_lib.DECOMP_GZIP),
    lambda m: m.isal_zlib.compressobj(wbits=31),
)
_ZSTANDARD = Codec("zstd", ZSTD_MODULE, _zstd_decompressor, _zstd_compressor)
CODECS = {
    "gz": GZIP,
    "gzip": GZIP,
    "bz2": Codec("bzip2", "bz2", lambda m: m.BZ2Decompressor(), lambda m: m.BZ2Compressor()),
    "xz": Codec("xz", "lzma", lambda m: m.LZMADecompressor(), lambda m: m.LZMACompressor()),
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
    return (stem, CODECS[suffix]) if dot and suffix in CODECS else (name, None)
