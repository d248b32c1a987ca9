"""Narrowed records: how a format makes them, and how one becomes whole again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

#: Gives the latest record whole, or `None` if that was not narrowed.
Recall: TypeAlias = Callable[[], dict[str, Any] | None]
#: The key under which a record that is to be held carries its position.
POSITION = "\0datafun.position"
#: How many of the latest raw items the share of survivors is mostly taken from.
_MEMORY = 4096


class BlockDecoder(ABC):
    """Decodes a raw batch at once. It pickles, and its items are a sequence.

    The batch's own `decode` stays the definition: whatever is odd is left to that.
    """

    #: Decoding late pays while no more than this share of the records is wanted whole.
    break_even: float = 0
    #: The types of its tables are a file's own, not inferred from the values.
    declares_types: bool = False

    @abstractmethod
    def rows(self, items: Sequence[Any], fields: tuple[str, ...] | None) -> Iterable[Any] | None:
        """An element for each item, or `None` if any item is odd: bad, blank or of another shape.

        With `fields`, each is a new dict that has those of them that its record has, in any order.
        It may have others too. An item is odd even if its fault is in a field that is left out.
        """

    @abstractmethod
    def whole(self, items: Sequence[Any], index: int) -> Any:
        """The whole element of an item for which `rows` gave a narrowed one."""

    def table(self, items: Sequence[Any]) -> Any:
        """An Arrow record batch of the whole records, a row for each item; `None` if any is odd.

        Each record has exactly its fields, in its order, and its values.
        """
        return None

    def table_to_write(self, items: Sequence[Any]) -> Any:
        """For a sink that takes every row. Its fields may be in the first record's order."""
        return self.table(items)


class Survival:
    """The share of records that are wanted whole after a filter, which decides the next batch."""

    def __init__(self) -> None:
        self.items = self.recalled = 0.0

    def is_below(self, share: float) -> bool:
        if self.items > _MEMORY:
            self.items, self.recalled = self.items / 2, self.recalled / 2
        return self.recalled < share * self.items


def overlaid(whole: Any, narrowed: dict[Any, Any]) -> dict[Any, Any]:
    """Steps may have added fields to the narrowed one, or changed a list in it."""
    record = whole | narrowed if type(whole) is dict else narrowed.copy()
    record.pop(POSITION, None)
    return record
