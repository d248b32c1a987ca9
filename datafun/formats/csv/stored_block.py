"""A block that a worker reads from the file, which costs far less than sending it down a pipe."""

import os
from dataclasses import replace
from functools import cached_property

from datafun.formats.content import is_plain
from datafun.formats.csv.record_block import RecordBlock
from datafun.storage.base import File, changed

_WORTH_OPENING = 128 * 1024


class StoredBlock(RecordBlock):
    def __init__(self, block: RecordBlock, file: File, offset: int) -> None:
        self.lines, self.next_line = block.lines, block.next_line
        self._file, self._offset, self._size = file, offset, len(block.data)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        with self._file.storage.open(self._file) as opened:
            opened.seek(self._offset)
            data = opened.read(self._size)
        if len(data) < self._size:
            raise changed(self._file)
        return data


def stored(block: RecordBlock, file: File, offset: int, encoding: str) -> StoredBlock | None:
    """`None` unless the block is large, and any process of this machine can read it again."""
    if len(block.data) < _WORTH_OPENING:
        return None
    if not (file.storage.divisible and file.size and is_plain(file, encoding)):
        return None
    # Another process may have another folder, and has other descriptors.
    location = os.path.realpath(file.location)
    if location.startswith("/dev/fd/") or not os.path.isfile(location):
        return None
    return StoredBlock(block, replace(file, location=location), offset)
