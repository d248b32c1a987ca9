"""Gives a stored file's content as UTF-8, whatever its compression and encoding."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO

from datafun.errors import DataError
from datafun.formats.base import Part
from datafun.storage.base import File, Pieces
from datafun.storage.compression import GZIP, Codec, split_compression

ZIP = b"PK\x03\x04", b"PK\x05\x06"
COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
# With the first byte of a page or footer, as a CSV header may begin with PAR1 too.
_PARQUET = b"PAR1\x15"
_IN_A_WORKBOOK = b"[Content_Types].xml", b"xl/work", b"docProps/", b"opendocument.spreadsheet"
_WEB_PAGE = re.compile(
    rb"(?is)(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<(!doctype html|html|head|body|script|meta)[\s>]"
)


def other_format(opening: bytes) -> str | None:
    """If these first bytes are of a known binary format, says which, and how to read it."""
    is_zip = opening.startswith(ZIP)
    names = opening[:256]  # further on may be a workbook that is only a member
    is_zipped_workbook = is_zip and any(name in names for name in _IN_A_WORKBOOK)
    if is_zipped_workbook or opening.startswith(COMPOUND_FILE):
        return 'a workbook, or another Office file. Read it with load("xlsx", path=...).'
    if is_zip:
        return "a zip archive. To read its members, give a path that ends with .zip."
    if opening.startswith(_PARQUET):
        return 'a Parquet file. Read it with load("parquet", path=...).'
    return None


# Bytes that the encoding refuses become a byte that UTF-8 refuses, so that they cost only
# their own record, by the same path as in a UTF-8 file.
_MARK_INVALID = "datafun.mark"
codecs.register_error(_MARK_INVALID, lambda error: ("\udcff", error.end))
_GZIP_MAGIC = b"\x1f\x8b\x08"


def codecs_of(file: File) -> list[Codec]:
    """The compressions to undo, in order: the storage's own, and then the one in the name."""
    _, named = split_compression(file.path)
    found = []
    if file.gzipped and named is not GZIP:
        found.append(GZIP)
    if named:
        found.append(named)
    return found


def decompressed(file: File, compression: Sequence[Codec]) -> Pieces:
    with closing(file.storage.stream(file, 0)) as pieces:
        for codec in compression:
            pieces = codec.decompress(pieces, file.path)
        yield from pieces


@contextmanager
def seekable(file: File, compression: Sequence[Codec]) -> Iterator[BinaryIO]:
    """The file itself or, if it is compressed, a plain temporary copy."""
    from tempfile import TemporaryFile

    if not compression:
        with file.storage.open(file) as opened:
            yield opened
        return
    with TemporaryFile() as copy:
        with closing(decompressed(file, compression)) as pieces:
            copy.writelines(pieces)
        yield copy


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def is_plain(file: File, encoding: str) -> bool:
    """Whether the content is the stored bytes themselves, so that it can be sought in."""
    return _is_utf8(encoding) and not codecs_of(file)


def undecodable(encoding: str) -> str:
    """The message for bytes that are not in the encoding."""
    return (
        f"the text is not valid {encoding}. Name the file's own encoding, such as "
        'encoding="cp1252" or encoding="utf-16".'
    )


def raw_text(data: bytes) -> str:
    """A record that failed, as text from which its bytes can be had again."""
    return data.decode(errors="surrogateescape").rstrip("\r\n")


def _refusing_other_formats(pieces: Iterator[bytes], file: File) -> Pieces:
    first = next(pieces, None)
    if first is None:
        return
    if problem := other_format(first):
        raise DataError(f"{file.path} is {problem}")
    is_from_web = file.location.lower().startswith(("http://", "https://"))
    if is_from_web and not file.may_be_html and _WEB_PAGE.match(first):
        raise DataError(
            f"{file.path} gave a web page, such as one to log in, in place of the data. Check the "
            'address, or send credentials, as in storage_options={"headers": {...}}. To see the '
            'page, read it with load("text", path=...).'
        )
    yield first
    yield from pieces


class Content:
    """Streams the content of a part's file, and knows how far into the stored bytes it has got."""

    def __init__(self, part: Part, encoding: str) -> None:
        self._part = part
        self._encoding = encoding
        self._stored_offset = 0

    @property
    def fraction(self) -> float | None:
        """How much of the part has been read, if its size is known."""
        part = self._part
        end = part.end or part.file.size
        if not end:
            return None
        return min((self._stored_offset - part.begin) / (end - part.begin), 1)

    def pieces(self, offset: int) -> Pieces:
        """The content from `offset` on: by seeking if it is plain, else by passing over."""
        file = self._part.file
        self._stored_offset = offset if is_plain(file, self._encoding) else 0
        skip = offset - self._stored_offset
        with closing(file.storage.stream(file, self._stored_offset)) as stored:
            pieces = self._measured(stored)
            for codec in codecs_of(file):
                pieces = codec.decompress(pieces, file.path)
            if not self._stored_offset:
                pieces = _refusing_other_formats(pieces, file)
            if not _is_utf8(self._encoding):
                pieces = self._transcoded(pieces)
            for piece in pieces:
                if skip < len(piece):
                    yield piece[skip:]
                skip = max(skip - len(piece), 0)

    def _measured(self, pieces: Iterable[bytes]) -> Pieces:
        file = self._part.file
        for piece in pieces:
            is_gzip = not self._stored_offset and piece.startswith(_GZIP_MAGIC)
            if is_gzip and is_plain(file, self._encoding):
                raise DataError(
                    f"{file.path} is gzip data, but its name does not say so. Give it a name that "
                    "ends with .gz, or decompress it."
                )
            self._stored_offset += len(piece)
            yield piece

    def _transcoded(self, pieces: Iterable[bytes]) -> Pieces:
        try:
            for text in codecs.iterdecode(pieces, self._encoding, _MARK_INVALID):
                yield text.encode(errors="surrogateescape")
        except UnicodeError as error:
            problem = undecodable(self._encoding)
            raise DataError(f"{self._part.file.path}, line 1: {problem} ({error})") from None
