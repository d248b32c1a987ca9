"""A temporary file of pickled items. It has no name, so it goes however the process ends."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, BinaryIO

from datafun.errors import DataError, RunError
from datafun.values.chunks import ChunkSize
from datafun.values.pickling import dumps
from datafun.values.reprs import describe_error, shorten

BLOCK_ITEMS = 200


class Tape:
    """Blocks of items in a temporary file, read back in order, any number of times."""

    def __init__(self, block_bytes: float = 2**18, block_items: int = BLOCK_ITEMS) -> None:
        self._file: BinaryIO | None = None
        self._block_size = ChunkSize(most_items=block_items, most_bytes=block_bytes)
        self.end = 0

    def write(self, block: list[Any]) -> None:
        from tempfile import TemporaryFile, gettempdir

        try:
            data = dumps(block)
        except Exception as error:
            raise DataError(
                f"Elements such as {shorten(block[0])} cannot be moved to disk, as they do not "
                f"pickle ({describe_error(error)}). Map them to plain values, or raise memory=."
            ) from error
        try:
            self._file = self._file or TemporaryFile(prefix="datafun-")  # noqa: SIM115
            self._file.seek(self.end)
            self._file.write(len(data).to_bytes(8) + data)
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Cannot write a temporary file in {gettempdir()}: {error.strerror}. Free some "
                "space, or name another folder in the environment variable TMPDIR."
            ) from error
        self.end += 8 + len(data)

    def extend(self, items: Iterable[Any]) -> None:
        items = iter(items)
        while block := list(islice(items, self._block_size.items)):
            before = self.end
            self.write(block)
            # Live values take several times the room of their pickle.
            self._block_size.learn(len(block), size=4 * (self.end - before))

    def read(self, at: int) -> tuple[list[Any], int]:
        """The block at an offset, and the next one's offset."""
        assert self._file
        self._file.seek(at)
        size = int.from_bytes(self._file.read(8))
        return pickle.loads(self._file.read(size)), at + 8 + size

    def _all_blocks(self) -> Iterator[list[Any]]:
        at = 0
        while at < self.end:
            block, at = self.read(at)
            yield block

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._all_blocks())

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a full disk has been reported already
                self._file.close()
        self._file = None
        self.end = 0
