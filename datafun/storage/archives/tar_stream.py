"""The parser of tar archives. `tarfile` is slow, and takes a damaged header for the end."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import adler32

from datafun.errors import DataError

TAR_BLOCK = 512
_ZEROS = bytes(TAR_BLOCK)

# The fields of a header.
_NAME = slice(0, 100)
_SIZE = slice(124, 136)
_MODIFIED = slice(136, 148)
_CHECKSUM = slice(148, 156)
_KIND = 156
_LINK_TARGET = slice(157, 257)
_MAGIC = slice(257, 263)
_NAME_PREFIX = slice(345, 500)
# Whether a sparse file's map goes on in another block: in its header, and in such a block.
_HEADER_HAS_MORE_MAP = 482
_BLOCK_HAS_MORE_MAP = 504

# The kinds of header.
_HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"12S"
_FILES = frozenset(b"07\0")
#: Folders, GNU's listings and labels, and what describes the whole archive.
_NOT_MEMBERS = frozenset(b"5DVg")
#: Links, devices, folders and pipes have no content, whatever size they state.
_EMPTY = frozenset(b"123456")
#: GNU's headers for a long name and a long link target, with the pax field that each stands for.
_GNU_EXTENSIONS = {ord("L"): b"path", ord("K"): b"linkpath"}
#: These describe the header that follows them. `x` is pax, and `X` is Solaris's form of it.
_EXTENSIONS = frozenset([*b"xX", *_GNU_EXTENSIONS])

_MOST_EXTENSION_BYTES = 1024**2
_COMPRESSED = {b"\x1f\x8b": "gz", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zst"}


class Header(NamedTuple):
    """What an archive says of a member."""

    name: str
    kind: int
    #: The offset of the member's content in the archive.
    begin: int
    size: int
    #: The offset of the next member's headers.
    end: int
    block: bytes
    #: The pax fields, which override those in `block`.
    extended: dict[bytes, bytes]

    @property
    def is_link(self) -> bool:
        return self.kind in (_HARD_LINK, _SYMBOLIC_LINK)

    @property
    def is_hard_link(self) -> bool:
        return self.kind == _HARD_LINK

    @property
    def link_target(self) -> str:
        stored = self.extended.get(b"linkpath") or self.block[_LINK_TARGET].partition(b"\0")[0]
        return stored.decode(errors="surrogateescape")

    @property
    def modified(self) -> float:
        """The member's time in seconds since 1970: a float in a pax field, and else an int."""
        field = self.block[_MODIFIED]
        try:
            if b"mtime" in self.extended:
                return float(self.extended[b"mtime"])
            if field[0] == 0xFF:  # GNU's form for a time before 1970
                return int.from_bytes(field, signed=True)
            return _number(field)
        except ValueError:
            return 0

    def problem(self) -> str | None:
        """Why the member's content cannot be read, in words that follow its name."""
        if self.kind in _FILES:
            return None
        if self.is_link:
            return (
                "is a link, with no bytes of its own. "
                "Pack it with --dereference --hard-dereference."
            )
        if self.kind == _SPARSE:
            return "is stored as a sparse file. Pack it without --sparse."
        return "is no regular file. Pack the archive without it."


class TarStream:
    """Reads forward through an archive.

    Args:
        pieces: The archive's uncompressed bytes.
        offset: Where in the archive `pieces` begin.
        path: The archive's name in errors.
        seek: Makes `pieces` go on from an offset. Without it, what is skipped is still read.
    """

    def __init__(
        self,
        pieces: Iterator[bytes],
        offset: int,
        path: str,
        seek: Callable[[int], object] | None = None,
    ) -> None:
        self._pieces = pieces
        self._path = path
        self._seek = seek
        self._piece = b""
        self._piece_offset = offset
        #: The index in `_piece` of the next byte.
        self._at = 0

    @property
    def offset(self) -> int:
        return self._piece_offset + self._at

    def read(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the archive's end."""
        at = self._at
        if at + size <= len(self._piece):
            self._at = at + size
            return self._piece[at : at + size]
        parts = [memoryview(self._piece)[at:]]
        missing = size - len(parts[0])
        while missing and self._next_piece():
            self._at = min(missing, len(self._piece))
            parts.append(memoryview(self._piece)[:missing])
            missing -= self._at
        return b"".join(parts)

    def _next_piece(self) -> bool:
        self._piece_offset += len(self._piece)
        self._piece = next(self._pieces, b"")
        self._at = 0
        return bool(self._piece)

    def skip_to(self, offset: int) -> None:
        while offset > self._piece_offset + len(self._piece):
            if self._seek:
                self._seek(offset)
                self._piece = b""
                self._piece_offset = offset
            elif not self._next_piece():
                raise self._truncated()
        self._at = offset - self._piece_offset

    def content(self, header: Header) -> bytes:
        """The content of the member that `headers` has just given."""
        data = self.read(header.size)
        self.skip_to(header.end)
        return data

    def headers(self, on_joined: Callable[[int], None]) -> Iterator[Header]:
        """Gives each member's header. A content that is not read before the next is skipped.

        `on_joined` is called with the offset of an end mark after which the archive goes on.
        """
        extended: dict[bytes, bytes] = {}
        while True:
            block = self.read(TAR_BLOCK)
            if block == _ZEROS and not extended:
                end_mark = self.offset - TAR_BLOCK
                while block == _ZEROS:
                    block = self.read(TAR_BLOCK)
                if not block.strip(b"\0"):
                    return
                on_joined(end_mark)
            size = self._checked_size(block, extended)
            if block[_KIND] in _EXTENSIONS:
                extended |= self._extension(block, size)
                continue
            header = self._header(block, size, extended)
            extended = {}
            is_folder = header.kind in _FILES and header.name.endswith("/")
            if not (is_folder or header.kind in _NOT_MEMBERS):
                yield header
            if self._piece_offset + self._at < header.end:
                self.skip_to(header.end)

    def _checked_size(self, block: bytes, extended: dict[bytes, bytes]) -> int:
        """The size of the content that follows a header. It raises unless the header is valid."""
        if len(block) < TAR_BLOCK:
            is_first = bool(block) and self.offset == len(block)
            raise self._damaged(block, 0) if is_first else self._truncated()
        try:
            size = _number(block[_SIZE])
            if b"size" in extended and block[_KIND] not in _EXTENSIONS:
                size = int(extended[b"size"])
            if size >= 0 and _is_intact(block):
                return size
        except ValueError:
            pass
        raise self._damaged(block, self.offset - TAR_BLOCK)

    def _extension(self, block: bytes, size: int) -> dict[bytes, bytes]:
        begin = self.offset
        if size > _MOST_EXTENSION_BYTES:
            raise self._damaged(block, begin - TAR_BLOCK)
        data = self.read(size)
        if len(data) < size:
            raise self._truncated()
        self.skip_to(begin + size + -size % TAR_BLOCK)
        if field := _GNU_EXTENSIONS.get(block[_KIND]):
            return {field: data.partition(b"\0")[0]}
        try:
            return _pax_fields(data)
        except ValueError:
            raise self._damaged(block, begin - TAR_BLOCK) from None

    def _header(self, block: bytes, size: int, extended: dict[bytes, bytes]) -> Header:
        kind = block[_KIND]
        if kind in _EMPTY:
            size = 0
        elif kind == _SPARSE and block[_HEADER_HAS_MORE_MAP]:
            self._skip_sparse_map()
        name = block[_NAME].partition(b"\0")[0]
        if block[_NAME_PREFIX.start] and block[_MAGIC] == b"ustar\0":
            name = block[_NAME_PREFIX].partition(b"\0")[0] + b"/" + name
        if extended:
            name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
            if any(field.startswith(b"GNU.sparse.") for field in extended):
                kind = _SPARSE
        begin = self._piece_offset + self._at
        end = begin + size + -size % TAR_BLOCK
        text = name.decode(errors="surrogateescape")
        return Header(text, kind, begin, size, end, block, extended)

    def _skip_sparse_map(self) -> None:
        while True:
            block = self.read(TAR_BLOCK)
            if len(block) < TAR_BLOCK:
                raise self._truncated()
            if not block[_BLOCK_HAS_MORE_MAP]:
                return

    def _truncated(self) -> DataError:
        return DataError(
            f"{self._path} is truncated: it stops before a tar archive's end. Get it again."
        )

    def _damaged(self, block: bytes, offset: int) -> DataError:
        if offset:
            return DataError(
                f"{self._path} is damaged: the tar header at byte {offset:,} is not valid. "
                "Get it again."
            )
        for signature, suffix in _COMPRESSED.items():
            if block.startswith(signature):
                return DataError(f"{self._path} is compressed. End its name with .tar.{suffix}.")
        return DataError(f"{self._path} is not a tar archive. If it is damaged, get it again.")


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more
        return int.from_bytes(field[1:])
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _is_intact(block: bytes) -> bool:
    """A header's checksum is the sum of its bytes, with spaces in place of the checksum's own."""
    field = block[_CHECKSUM]
    expected_sum = _number(field) + sum(field) - len(field) * ord(" ")
    # The low half of Adler-32 is such a sum, modulo 65521, and is much faster than `sum`.
    if adler32(block, 0) & 0xFFFF == expected_sum % 65521:
        return True
    return expected_sum == sum(memoryview(block).cast("b"))  # some packers add signed bytes


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    """Each field is a line of `<its own length> <name>=<value>`."""
    fields = {}
    at = 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if not space < end <= len(data):
            raise ValueError(end)
        name, _, value = data[space + 1 : end - 1].partition(b"=")
        fields[name] = value
        at = end
    return fields
