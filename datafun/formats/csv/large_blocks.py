"""Blocks joined once a file proves large: a call of Arrow or of a worker has its cost."""

from collections.abc import Iterable, Iterator

from datafun.formats.csv.record_block import RecordBlock
from datafun.formats.csv.splitter import Records

_MOST_BYTES, _MOST_RECORDS = 1024**2, 16_384
#: A block is at most about this share of what was read before it.
_SHARE = 1 / 16


def in_large_blocks(found: Iterable[Records]) -> Iterator[Records]:
    run = _Run()
    try:
        for records in found:
            if not isinstance(records.items, RecordBlock):
                yield from run.take()
                yield records
                continue
            run.add(records, records.items)
            if run.is_full:
                yield from run.take()
    except Exception:
        yield from run.take()  # what was read before the error is still delivered
        raise
    yield from run.take()


class _Run:
    """Blocks that follow one another."""

    def __init__(self) -> None:
        self._first: Records | None = None
        self._blocks: list[RecordBlock] = []
        self._bytes = self._records = self._bytes_before = 0

    def add(self, records: Records, block: RecordBlock) -> None:
        self._first = self._first or records
        self._blocks.append(block)
        self._bytes += len(block.data)
        self._records += len(block)

    @property
    def is_full(self) -> bool:
        most_bytes = min(self._bytes_before * _SHARE, _MOST_BYTES)
        return self._bytes >= most_bytes or self._records >= _MOST_RECORDS

    def take(self) -> list[Records]:
        if self._first is None:
            return []
        start, block = self._first.start, RecordBlock.joined(self._blocks)
        self._bytes_before += self._bytes
        self._first, self._blocks, self._bytes, self._records = None, [], 0, 0
        return [Records(start, block, block.lines)]
