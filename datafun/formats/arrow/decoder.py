"""Arrow's record batches as raw batches, whose items are the numbers of their rows."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from datafun.engine.raw_batches import BlockDecoder, RawBatch, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.formats.arrow.records import has_periods, to_records
from datafun.formats.arrow.types import always_converts, for_parquet, is_time
from datafun.values.arrow_rows import dicts_of


class BatchDecoder(BlockDecoder):
    """Makes dicts of a record batch that came from `convertible_rows`, so that none can fail."""

    break_even = 0.08
    declares_types = True

    def __init__(
        self,
        batch: Any,
        fetch_whole: Callable[[int], Any] | None = None,
        has_steady_types: bool = True,
    ) -> None:
        """`fetch_whole` gives a row's record, if the batch lacks some columns."""
        self.batch = batch
        self._fetch_whole = fetch_whole
        self._has_steady_types = has_steady_types

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as it is, a slice would take along all that it was cut from."""
        from pyarrow import BufferOutputStream, ipc

        assert self._fetch_whole is None
        stream = BufferOutputStream()
        with ipc.new_stream(stream, self.batch.schema) as writer:
            writer.write_batch(self.batch)
        return _unpickled, (stream.getvalue().to_pybytes(),)

    def _slice(self, items: Sequence[int]) -> Any:
        return self.batch.slice(items[0], len(items))

    def one_by_one(self, items: Iterator[int], reject: Reject) -> Block:
        if self._fetch_whole:
            return map(self._fetch_whole, items)
        return map(self.batch.to_pylist().__getitem__, items)

    def rows(self, items: Sequence[int], fields: tuple[str, ...] | None) -> Iterable[Any] | None:
        if fields is None and self._fetch_whole:
            return None
        return dicts_of(self._slice(items), fields)

    def table(self, items: Sequence[int]) -> Any:
        if self._fetch_whole or not self._has_steady_types:
            return None
        return for_parquet(self._slice(items))

    @cached_property
    def _columns(self) -> list[tuple[str, Any]]:
        return list(zip(self.batch.schema.names, self.batch.columns, strict=True))

    def whole(self, items: Sequence[int], index: int) -> Any:
        row = items[index]
        if self._fetch_whole:
            return self._fetch_whole(row)
        return {name: column[row].as_py() for name, column in self._columns}


def _unpickled(data: bytes) -> BatchDecoder:
    from pyarrow import ipc

    return BatchDecoder(ipc.open_stream(data).read_next_batch())


def raw_batch(decoder: BatchDecoder, start: Any, path: str, fraction: float) -> RawBatch:
    batch = decoder.batch
    if has_periods(batch.schema):  # Arrow's own values are bare counts
        return RawBatch(to_records(batch, path), start, path=path, fraction=fraction)
    items = range(batch.num_rows)
    return RawBatch(
        items, start, decoder.one_by_one, path, fraction=fraction, block_decoder=decoder
    )


def convertible_rows(batch: Any, path: str) -> Iterator[Any]:
    """Yields the batch or, if Python cannot hold a value, the rows before it, and then raises.

    So where a read stops does not depend on the size of the batches.
    """
    if _surely_converts(batch) or not _fails(batch, path):
        if batch.num_rows:
            yield batch
        return
    rows = range(batch.num_rows)
    first_bad = bisect_left(rows, True, key=lambda last: _fails(batch.slice(0, last + 1), path))
    if first_bad:
        yield batch.slice(0, first_bad)
    to_records(batch.slice(first_bad, 1), path)  # raises


def _fails(batch: Any, path: str) -> bool:
    try:
        to_records(batch, path)
    except DataError:
        return True
    return False


def _surely_converts(batch: Any) -> bool:
    """A quick test, which converts only the values that their type leaves in doubt."""
    from pyarrow import ArrowException

    try:
        batch.validate(full=True)  # for text that is not UTF-8
        for number, kind in enumerate(batch.schema.types):
            if not always_converts(kind):
                column = batch.select([number])
                to_records(_extremes(column) if is_time(kind) else column, "")
    except (ArrowException, DataError):
        return False
    return True


def _extremes(times: Any) -> Any:
    """Picks a few rows of a batch of one column. If Python can hold those, it can hold all."""
    import pyarrow
    from pyarrow import compute

    column = times.column(0)
    numbers = column.view(pyarrow.int64() if column.type.bit_width == 64 else pyarrow.int32())
    values = list(compute.min_max(numbers).as_py().values())
    if getattr(column.type, "unit", None) == "ns":
        in_microseconds = compute.multiply(compute.divide(numbers, 1000), 1000)
        is_finer = compute.not_equal(in_microseconds, numbers)
        values += numbers.filter(is_finer)[:1].to_pylist()
    extremes = pyarrow.array(values, numbers.type).view(column.type)
    return pyarrow.record_batch([extremes], ["extremes"])
