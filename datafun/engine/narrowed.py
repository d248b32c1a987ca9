"""Narrowed records: how a format makes them, and how one becomes whole again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

#: Gives the latest record whole, or `None` if that was not narrowed.
Recall: TypeAlias = Callable[[], dict[str, Any] | None]
#: The key under which a record that is to be held carries its position.
POSITION = "\0datafun.position"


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


def overlaid(whole: Any, narrowed: dict[Any, Any]) -> dict[Any, Any]:
    """Lay a narrowed record over the whole one, as steps may have added or changed fields."""
    record = whole | narrowed if type(whole) is dict else narrowed.copy()
    record.pop(POSITION, None)
    return record
