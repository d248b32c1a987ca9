"""The file around the records: its header, its blocks and their codecs.

fastavro's reader is not used: it cannot seek, takes a file that is cut inside a block's count for
whole, and ignores snappy's checksum.
"""

import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from datafun.errors import DataError, DatafunError
from datafun.formats.avro.limits import OverLimitError, too_large
from datafun.formats.avro.schemas import fastavro_module
from datafun.formats.base import Part, is_from_storage
from datafun.formats.content import Content, codecs_of
from datafun.values.reprs import describe_error, shorten

#: Fixed, so that shards and checkpoints mean the same on every machine. It is less than for
#: text, since blocks are compressed and a piece's records travel in one lot.
PIECE_BYTES = 1024**2
BATCH_RECORDS = 1024
MAGIC = b"Obj\x01"
SYNC_BYTES = 16
#: So much is read whatever the limit, which is not meant for a schema of the usual size.
_LEAST_LIMIT = 1024**2
#: The schema of the header's entries.
METADATA = {"type": "map", "values": "bytes"}


def _expanded(new_decompressor: Callable[[], Any], data: bytes, limit: int) -> bytes:
    """Decompresses one stream after another, and stops at the first byte over the limit."""
    plain = b""
    while data:
        decompressor = new_decompressor()
        plain += decompressor.decompress(data, limit - len(plain) + 1)
        if len(plain) > limit:
            raise too_large(limit)
        if not decompressor.eof:
            raise ValueError("its compressed data ends early")
        data = decompressor.unused_data
    return plain


def _as_stored(data: bytes, limit: int) -> bytes:
    if len(data) > limit:
        raise too_large(limit)
    return data


def _inflate(data: bytes, limit: int) -> bytes:
    """Python's writers leave a part of zlib's checksum after the stream, which is passed over."""
    decompressor = zlib.decompressobj(wbits=-15)
    plain = decompressor.decompress(data, limit + 1)
    if len(plain) > limit:
        raise too_large(limit)
    if not decompressor.eof:
        raise ValueError("its compressed data ends early")
    return plain


def _unsnappy(data: bytes, limit: int) -> bytes:
    import pyarrow

    size = 0  # snappy begins with it, seven bits to a byte
    for place, byte in enumerate(data[:5]):
        size |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            break
    if size > limit:
        raise too_large(limit)
    plain: bytes = pyarrow.decompress(data[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(plain) != int.from_bytes(data[-4:]):
        raise ValueError("the checksum is wrong")
    return plain


def _unzstd(data: bytes, limit: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return _expanded(zstd.ZstdDecompressor, data, limit)


def _unbzip2(data: bytes, limit: int) -> bytes:
    import bz2

    return _expanded(bz2.BZ2Decompressor, data, limit)


def _unxz(data: bytes, limit: int) -> bytes:
    import lzma

    return _expanded(lzma.LZMADecompressor, data, limit)


_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "null": _as_stored,
    "deflate": _inflate,
    "snappy": _unsnappy,
    "zstandard": _unzstd,
    "bzip2": _unbzip2,
    "xz": _unxz,
}


class ByteStream:
    """A file's content from an offset on. To read past its end is an error."""

    def __init__(self, part: Part, offset: int, limit: int) -> None:
        self.path = part.file.path
        self.offset = offset
        #: The most bytes that a block, or an entry of the header, may have.
        self.limit = limit
        self._size = None if codecs_of(part.file) else part.file.size
        self.content = Content(part, "utf-8")  # which leaves the bytes as they are
        self._pieces = self.content.pieces(offset)
        self._held = bytearray()

    def close(self) -> None:
        self._pieces.close()

    def has(self, size: int) -> bool:
        """Whether so many more bytes can be read."""
        while len(self._held) < size and (piece := next(self._pieces, None)):
            self._held += piece
        return len(self._held) >= size

    def read(self, size: int) -> bytes:
        # A damaged length must not draw the rest of the file into memory.
        is_past_end = self._size and self.offset + size > self._size
        if size > max(self.limit, _LEAST_LIMIT) and not is_past_end:
            raise too_large(self.limit)
        if size < 0 or is_past_end or not self.has(size):
            raise DataError(
                f"{self.path} is truncated or damaged: the Avro data at byte {self.offset:,} "
                "runs past its end. Get it again."
            )
        return self._take(size)

    def _take(self, size: int) -> bytes:
        data = bytes(self._held[:size])
        del self._held[:size]
        self.offset += size
        return data

    def pass_marker(self, marker: bytes, end: int) -> bool:
        """Moves past the next marker, and returns whether there was one before `end`."""
        while (found := self._held.find(marker)) < 0:
            self._take(max(len(self._held) - len(marker), 0))
            if self.offset >= end or not self.has(len(self._held) + 1):
                return False
        self._take(found + len(marker))
        return True


@contextmanager
def reporting_damage(path: str, what: str) -> Iterator[None]:
    """Makes a `DataError` of the many kinds of error that fastavro and the codecs raise."""
    try:
        yield
    except OverLimitError as error:
        raise DataError(f"{path}: {what} {error}") from None
    except RecursionError as error:
        raise DataError(
            f"{path}: {what} is nested too deep ({error}). Export it flattened."
        ) from None
    except Exception as error:
        if isinstance(error, DatafunError) or is_from_storage(error):
            raise
        raise DataError(
            f"{path}: {what} is not valid Avro ({describe_error(error)}). "
            "If it is damaged, get it again."
        ) from None


class ContainerHeader(NamedTuple):
    schema: bytes
    decompress: Callable[[bytes, int], bytes]
    #: The marker that ends the header and each block.
    sync: bytes
    end: int


def read_header(source: ByteStream) -> ContainerHeader:
    if not source.has(len(MAGIC)) or source.read(len(MAGIC)) != MAGIC:
        raise DataError(
            f"{source.path} does not begin as an Avro container file does. Check its format; "
            "bare Avro messages, as in a Kafka topic, have no schema and must be exported first."
        )
    with reporting_damage(source.path, "the header"):
        metadata = fastavro_module().schemaless_reader(source, METADATA)
        schema = metadata["avro.schema"]
        codec = metadata.get("avro.codec", b"null").decode()
    if codec not in _DECOMPRESSORS:
        raise DataError(
            f"{source.path} has the Avro codec {shorten(codec)}. "
            f"Export it with one of: {', '.join(_DECOMPRESSORS)}."
        )
    sync = source.read(SYNC_BYTES)
    return ContainerHeader(schema, _DECOMPRESSORS[codec], sync, end=source.offset)
