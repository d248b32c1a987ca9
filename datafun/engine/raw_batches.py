"""Raw batches: the records that a source has read but not decoded, and ways to decode them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

from datafun.engine.context import StepContext
from datafun.engine.steps import Block
from datafun.engine.tables import ArrowTable, BlockTable
from datafun.values.chunks import Counted
from datafun.values.origins import LinesBefore, Origin

#: Takes what is wrong with the current record, and its raw text. It raises, or counts the failure.
Reject: TypeAlias = Callable[[str, Any], None]
#: Turns raw items into elements, one by one, and takes no item before it is needed.
Decode: TypeAlias = Callable[[Iterator[Any], Reject], Block]


class BlockDecoder(ABC):
    """Decodes all the items of a raw batch at once. It must pickle, and they must be a sequence.

    The batch's own `decode` defines the right result, and whatever is odd is left to that.
    """

    #: Decoding late pays while no more than this share of the records is wanted whole.
    break_even: float = 0
    #: The types of its tables are a file's own, not inferred from the values.
    declares_types: bool = False

    @abstractmethod
    def rows(self, items: Sequence[Any], fields: tuple[str, ...] | None) -> Iterable[Any] | None:
        """Give an element for each item, or `None` if any is odd: bad, blank or of another shape.

        With `fields`, each is a new dict that has those of them that its record has, in any order.
        It may have others too. An item is odd even if its fault is in a field that is left out.
        """

    @abstractmethod
    def whole(self, items: Sequence[Any], index: int) -> Any:
        """Give the whole element of an item for which `rows` gave a narrowed one."""

    def table(self, items: Sequence[Any]) -> Any:
        """Give an Arrow record batch with a row for each item, or `None` if any item is odd.

        Each whole record has exactly the batch's fields, in its order, and its values.
        """
        return None

    def table_to_write(self, items: Sequence[Any]) -> Any:
        """Give a `table` for a sink that takes every row. Records may differ in field order."""
        return self.table(items)


@dataclass(slots=True)
class RawBatch:
    """Some records of a partition that are not decoded yet, and where they stand in it."""

    items: Iterable[Any]
    #: Where reading can begin again, in builtins. Batches that share it are counted together.
    start: Any = None
    #: Without it, the items are the elements.
    decode: Decode | None = None
    path: str | None = None
    #: The line on which each item begins.
    lines: Sequence[int] | None = None
    #: Counts the file's lines before this partition, if that begins in the middle of it.
    lines_before: Callable[[], int] | None = None
    #: How much of the partition lies before this batch's end.
    fraction: float | None = None
    #: Gives the start that follows the first n items, where the source has one for each.
    after: Callable[[int], Any] | None = None
    #: A faster way to decode the batch, which can also leave fields out.
    block_decoder: BlockDecoder | None = None
    #: The items are a sequence that is far cheaper to send to a worker whole than one by one.
    is_packed: bool = False
    #: Packed items that pickle as their place in a file, for a worker on this machine.
    stored_items: Sequence[Any] | None = None
    #: The path of each item, where they differ.
    paths: Sequence[str | None] | None = None
    #: Hashes the item at an index, as it was read, for a source whose data can change unseen.
    hash_item: Callable[[int], str] | None = None

    @property
    def sequence(self) -> Sequence[Any]:
        """The items of a batch that is packed or has a block decoder, which are a sequence."""
        return cast("Sequence[Any]", self.items)


RawBatches: TypeAlias = Generator[RawBatch, None, None]

#: A source gives this while it waits for input. It has no place in the partition.
NOTHING_YET = RawBatch(())


class OpenBatch:
    """A raw batch that is being decoded, and knows how many of its items have been taken."""

    def __init__(self, batch: RawBatch, skip: int = 0) -> None:
        self.batch = batch
        self.items = Counted(batch.items)
        self.items.skip(skip)
        self.is_narrowed = False

    def decode_one_by_one(self, context: StepContext) -> Block:
        if self.batch.decode is None:
            return self.items.iterator

        def reject(problem: str, raw: Any) -> None:
            context.reject(problem, raw, self.origin())

        return self.batch.decode(self.items.iterator, reject)

    def give_rows(self, rows: Iterable[Any], is_narrowed: bool) -> Block:
        """Put decoded rows in the place of the raw items, one for each, and give those left."""
        taken = self.items.count
        self.items = Counted(rows)
        self.items.skip(taken)
        self.is_narrowed = is_narrowed
        return self.items.iterator

    def give_table(self, table: ArrowTable) -> BlockTable:
        """Give the items that are left as a slice of `table`. They count as taken from now on."""
        batch = self.batch
        taken = self.items.count
        self.items = Counted((), taken=len(table))
        rest = table.slice(taken) if taken else table
        origin_of = partial(_origin_of, batch.path, batch.lines, batch.lines_before, taken)
        return BlockTable(rest, None, origin_of)

    def whole(self) -> Any:
        """Decode the item that was taken last, with all its fields."""
        batch = self.batch
        return batch.block_decoder.whole(batch.items, self.items.count - 1)  # type: ignore[union-attr, arg-type]

    def origin(self) -> Origin | None:
        """Say where the item that was taken last came from."""
        batch = self.batch
        path = batch.paths[self.items.count - 1] if batch.paths else batch.path
        if path is None:
            return None
        line = batch.lines[self.items.count - 1] if batch.lines else None
        return path, line or None, batch.lines_before


def _origin_of(
    path: str | None, lines: Sequence[int] | None, lines_before: LinesBefore, first: int, row: int
) -> Origin | None:
    if path is None:
        return None
    line = lines[first + row] if lines else None
    return path, line, lines_before
