"""The members of a tar stream. Not by `tarfile`: it is slow, and takes damage for the end."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import adler32

from datafun.errors import DataError
from datafun.formats.signatures import other_format

TAR_BLOCK = 512
_ZEROS = bytes(TAR_BLOCK)
_FILES = frozenset(b"07\0")
#: Folders, GNU's listings and labels, and what describes the whole archive or a link's target.
_NO_MEMBERS = frozenset(b"5DVgK")
#: Links, devices, folders and pipes have no content, whatever size they state.
_EMPTY = frozenset(b"123456")
_LONG_NAME, _PAX, _SOLARIS_PAX, _SPARSE = b"LxXS"
_LINKS = frozenset(b"12")
_MOST_EXTENDED_BYTES = 1024**2
_COMPRESSED = {b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zst"}


class Member(NamedTuple):
    name: str
    data: bytes
    #: Where the next member's headers begin.
    end: int
    #: Why it has no `data`.
    problem: str | None


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more
        return int.from_bytes(field[1:])
    number = int(field.partition(b"\0")[0].strip() or b"0", 8)
    if number < 0:
        raise ValueError(number)
    return number


def _is_intact(header: bytes) -> bool:
    """Its checksum is the sum of its bytes, with spaces for its own. Adler-32 holds such a sum."""
    own = header[148:156]
    stated = _number(own) + sum(own) - 8 * 32
    if adler32(header, 0) & 0xFFFF == stated % 65521:
        return True
    return stated == sum(byte - 256 * (byte > 127) for byte in header)  # old programs' are signed


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if not space < end <= len(data):
            raise ValueError(end)
        name, _, value = data[space + 1 : end - 1].partition(b"=")
        fields[name], at = value, end
    return fields


class TarStream:
    """Reads members from `pieces`, which begin at `offset` in the archive."""

    def __init__(
        self, pieces: Iterator[bytes], offset: int, path: str, warn: Callable[[str], None]
    ) -> None:
        self._pieces, self._path, self._warn = pieces, path, warn
        self._piece, self._at, self._piece_offset = b"", 0, offset

    @property
    def _offset(self) -> int:
        return self._piece_offset + self._at

    def _take(self, size: int, keeps: bool = True) -> bytes:
        """Fewer only at the end."""
        at = self._at
        if at + size <= len(self._piece):
            self._at = at + size
            return self._piece[at : at + size]
        parts = [memoryview(self._piece)[at:]]
        size -= len(parts[0])
        self._at = len(self._piece)
        for piece in self._pieces:
            self._piece_offset += len(self._piece)
            self._piece, self._at = piece, min(size, len(piece))
            if keeps:
                parts.append(memoryview(piece)[:size])
            size -= self._at
            if not size:
                break
        return b"".join(parts)

    def _content(self, size: int, keeps: bool = True) -> bytes:
        padding = -size % TAR_BLOCK
        end = self._piece_offset + self._at + size + padding
        data = self._take(size, keeps)
        self._take(padding)
        if self._piece_offset + self._at < end:
            raise self._truncated()
        return data

    def _truncated(self) -> DataError:
        return DataError(
            f"{self._path} is truncated: it stops at byte {self._offset:,}, before a tar archive's "
            "end. Get it again."
        )

    def _damaged(self, header: bytes, offset: int) -> DataError:
        if offset:
            return DataError(
                f"{self._path} is damaged: the tar header at byte {offset:,} is not valid. "
                "Get it again."
            )
        for signature, suffix in _COMPRESSED.items():
            if header.startswith(signature):
                return DataError(f"{self._path} is compressed. End its name with .tar.{suffix}.")
        what = other_format(header) or "not a tar archive. If it is damaged, get it again."
        return DataError(f"{self._path} is {what}")

    def _header_after_zeros(self) -> bytes | None:
        offset = self._offset - TAR_BLOCK
        while (block := self._take(TAR_BLOCK)) == _ZEROS:
            pass
        if not block.strip(b"\0"):
            return None
        self._warn(
            f"{self._path} goes on after an archive's end, at byte {offset:,}, and the rest is "
            "read too. Unless archives were joined there, it is damaged, and members are missing."
        )
        return block

    def members(self, most_bytes: int) -> Iterator[Member]:
        extended: dict[bytes, bytes] = {}
        while True:
            header: bytes | None = self._take(TAR_BLOCK)
            if header == _ZEROS and not extended:
                header = self._header_after_zeros()
            if header is None:
                return
            offset = self._piece_offset + self._at - len(header)
            if len(header) < TAR_BLOCK:
                raise self._truncated() if offset or not header else self._damaged(header, 0)
            try:
                if not _is_intact(header):
                    raise ValueError(header)
                kind, size = header[156], _number(header[124:136])
                if kind in (_PAX, _LONG_NAME, _SOLARIS_PAX):
                    extended |= self._extension(kind, size)
                    continue
                if b"size" in extended:
                    size = _number(b"%o" % int(extended[b"size"]))
            except DataError:
                raise
            except ValueError:
                raise self._damaged(header, offset) from None
            member = self._member(header, size, extended, most_bytes)
            extended = extended if kind == ord("K") else {}
            if member:
                yield member

    def _extension(self, kind: int, size: int) -> dict[bytes, bytes]:
        if size > _MOST_EXTENDED_BYTES:
            raise ValueError(size)
        data = self._content(size)
        return {b"path": data.partition(b"\0")[0]} if kind == _LONG_NAME else _pax_fields(data)

    def _member(
        self, header: bytes, size: int, extended: dict[bytes, bytes], most_bytes: int
    ) -> Member | None:
        kind, stored = header[156], header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            stored = header[345:500].partition(b"\0")[0] + b"/" + stored
        if extended:
            stored = extended.get(b"GNU.sparse.name") or extended.get(b"path") or stored
            if any(name.startswith(b"GNU.sparse.") for name in extended):
                kind = _SPARSE
        name = stored.decode(errors="surrogateescape")
        if kind in _FILES and size <= most_bytes and not name.endswith("/"):
            data = self._content(size)
            return Member(name, data, self._piece_offset + self._at, None)
        has_more_map = header[156] == _SPARSE and header[482]
        while has_more_map:
            has_more_map = self._content(TAR_BLOCK)[504]
        self._content(0 if kind in _EMPTY else size, keeps=False)
        if kind in _NO_MEMBERS or (kind in _FILES and name.endswith("/")):
            return None
        return Member(name, b"", self._offset, _problem(kind, most_bytes))


def _problem(kind: int, most_bytes: int) -> str:
    if kind in _FILES:
        return f"is over {most_bytes:,} bytes. If that is right, raise max_record_bytes=."
    if kind in _LINKS:
        return "is a link, with no bytes of its own. Pack it with --dereference --hard-dereference."
    if kind == _SPARSE:
        return "is stored as a sparse file. Pack it without --sparse."
    return "is no regular file. Pack the archive without it."
