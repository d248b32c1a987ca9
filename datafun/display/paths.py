"""The paths in nested records, each with statistics of its values. Their number is bounded."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from datafun.values.records import as_record
from datafun.values.reprs import shorten

#: The name for an element that is no mapping.
ELEMENT = "(element)"
_MOST_NESTED = 1000
_DEEPEST = 16
#: A dict is a map if it has had this many keys; or the lesser number, but few of them at a time.
_MOST_KEYS, _MANY_KEYS = 500, 100
#: In place of `_MANY_KEYS`, once half of the nested paths are taken.
_MANY_KEYS_IF_CROWDED = 10
#: A tuple this short has a path for each position.
_LONGEST_PAIRING = 10
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


class Statistics(Protocol):
    def add(self, value: Any) -> None: ...
    def merge(self, other: Self) -> None: ...


T = TypeVar("T", bound=Statistics)


class PathNode(Generic[T]):
    def __init__(self, statistics: T) -> None:
        self.statistics = statistics
        #: How often the path was there, if only with `None`.
        self.occurrences = 0
        #: Some value was too deep to look into, or held itself.
        self.is_cut = False
        #: Some path below it came when there were too many.
        self.lacks_paths = False
        self.fields: dict[Any, PathNode[T]] = {}
        #: The most fields that one of its values had.
        self.widest = 0
        #: For all the items of its lists; and, in place of `fields`, all the values of its maps.
        self.items: PathNode[T] | None = None
        self.entries: PathNode[T] | None = None

    @property
    def notes(self) -> list[str]:
        notes = ["too deep to open, or holds itself"] if self.is_cut else []
        if self.lacks_paths:
            notes.append(f"paths past the first {_MOST_NESTED:,} are left out")
        return notes


class FoundPath(NamedTuple):
    name: Any
    node: PathNode[Any]
    #: How often it could have occurred: once an element, or once an item of the nearest list.
    chances: int


def key_text(key: Any) -> str:
    if isinstance(key, str):
        return key
    return shorten(key) if type(key) is int else str(key)


class Paths(Generic[T]):
    def __init__(self, new_statistics: Callable[[], T], most_fields: int | None = None) -> None:
        self._new_statistics = new_statistics
        self._most_fields = most_fields
        self._top: dict[Any, PathNode[T]] = {}
        self._nested = 0
        #: The ids of the values that are being walked.
        self._open: set[int] = set()
        self.elements = 0
        self.lacks_fields = False
        self._is_full = False

    def add(self, element: Any) -> None:
        self.elements += 1
        record = element
        if not isinstance(element, dict | Mapping):
            record = as_record(element)
            if node := self._top_node(ELEMENT):
                self._visit(node, element, opens=record is None)
        if record is not None:
            for name, value in record.items():
                if node := self._top.get(name) or self._top_node(name):
                    self._visit(node, value)

    def _top_node(self, name: Any) -> PathNode[T] | None:
        if name not in self._top:
            if len(self._top) == self._most_fields:
                self.lacks_fields = True
                return None
            self._top[name] = PathNode(self._new_statistics())
        return self._top[name]

    def _nested_node(self, parent: PathNode[T]) -> PathNode[T] | None:
        if self._nested >= _MOST_NESTED:
            self._is_full = parent.lacks_paths = True
            return None
        self._nested += 1
        return PathNode(self._new_statistics())

    def _visit(self, node: PathNode[T], value: Any, opens: bool = True) -> None:
        node.occurrences += 1
        node.statistics.add(value)
        if type(value) in _ATOMS or not opens:
            return
        record = _fields_of(value)
        if record is None and not isinstance(value, list | tuple | set | frozenset):
            return
        if len(self._open) == _DEEPEST or id(value) in self._open:
            node.is_cut = True
            return
        self._open.add(id(value))
        if record is None:
            self._visit_items(node, value)
        else:
            self._visit_fields(node, record)
        self._open.remove(id(value))

    def _visit_items(self, node: PathNode[T], items: Iterable[Any]) -> None:
        for item in items:
            node.items = node.items or self._nested_node(node)
            if node.items is None:
                return
            self._visit(node.items, item)

    def _visit_fields(self, node: PathNode[T], record: Mapping[Any, Any]) -> None:
        node.widest = max(node.widest, len(record))
        for key, value in record.items():
            if child := node.entries or node.fields.get(key) or self._new_field(node, key):
                self._visit(child, value)

    def _new_field(self, node: PathNode[T], key: Any) -> PathNode[T] | None:
        # Once a path was refused, pooling would count it for some keys and not for others.
        if node.fields and not self._is_full and self._is_map(node):
            self._pool(node)
            return node.entries
        if child := self._nested_node(node):
            node.fields[key] = child
        return child

    def _is_map(self, node: PathNode[T]) -> bool:
        keys = len(node.fields)
        if max(keys + 1, node.widest) > _MOST_KEYS:
            return True
        many = _MANY_KEYS_IF_CROWDED if self._nested > _MOST_NESTED // 2 else _MANY_KEYS
        return keys >= many and keys > 4 * node.widest

    def _pool(self, node: PathNode[T]) -> None:
        for child in node.fields.values():
            node.entries = self._merged(node.entries, child)
        node.fields = {}

    def _merged(self, node: PathNode[T] | None, other: PathNode[T]) -> PathNode[T]:
        if node is None:
            return other
        self._nested -= 1
        node.statistics.merge(other.statistics)
        node.occurrences += other.occurrences
        node.is_cut |= other.is_cut
        node.widest = max(node.widest, other.widest)
        for key, child in other.fields.items():
            node.fields[key] = self._merged(node.fields.get(key), child)
        if other.items:
            node.items = self._merged(node.items, other.items)
        if other.entries:
            node.entries = self._merged(node.entries, other.entries)
        if node.entries:
            self._pool(node)
        return node

    def found(self) -> Iterator[FoundPath]:
        """Give each path after its parent. A field with that very name wins over a nested path."""
        taken = set(self._top)
        for name, node in self._top.items():
            yield FoundPath(name, node, self.elements)
            for path, inner, chances in _below(key_text(name), node, self.elements):
                while path in taken:
                    path += " (nested)"
                taken.add(path)
                yield FoundPath(path, inner, chances)


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, dict | Mapping):
        return value
    if type(value) is tuple and len(value) <= _LONGEST_PAIRING:
        return dict(enumerate(value))
    return None if type(value) is list else as_record(value)


def _below(path: str, node: PathNode[Any], chances: int) -> Iterator[FoundPath]:
    children = [
        FoundPath(f"{path}.{key_text(k)}", child, chances) for k, child in node.fields.items()
    ]
    for ending, pooled in (".*", node.entries), ("[]", node.items):
        if pooled:
            children.append(FoundPath(path + ending, pooled, pooled.occurrences))
    for child in children:
        yield child
        yield from _below(*child)
