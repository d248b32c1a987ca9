"""Changes that a user's code makes to an element in place: refusing them, and undoing them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from math import inf
from typing import Any

from datafun.errors import DataError
from datafun.values.exceptions import as_fatal
from datafun.values.objects import instance_attributes, is_plain_object
from datafun.values.records import as_record
from datafun.values.snapshots import IMMUTABLE

_all_immutable = IMMUTABLE.issuperset
#: So many of a stream's first elements are looked into, each as far as so many objects.
_FIRST_FEW = 16
_MOST_OBJECTS = 64


class Contents:
    """What an element and its parts hold now.

    A part is a dict, list, set, array, record or plain object. A library's object is none, as it
    may stand for a file or a connection, which cannot be put back.
    """

    def __init__(self, element: Any, most_objects: float = inf, plain_objects: bool = True) -> None:
        #: By its id: each part, and a shallow copy of what it holds.
        self.parts: dict[int, tuple[Any, Any]] = {}
        waiting = [element]
        while waiting and most_objects:
            value = waiting.pop()
            if type(value) in IMMUTABLE or id(value) in self.parts:
                continue
            most_objects -= 1
            if isinstance(value, tuple):
                waiting += value
            elif not plain_objects and is_plain_object(value):
                continue
            elif (content := _content_of(value)) is not None:
                self.parts[id(value)] = value, content
                if type(content) is dict:
                    waiting += content.values()
                elif type(content) is list and not _all_immutable(map(type, content)):
                    waiting += content

    def changed(self) -> list[tuple[Any, Any]]:
        """List the parts that have changed since, each with what it held."""
        return [(part, held) for part, held in self.parts.values() if _has_changed(part, held)]

    def restore(self) -> None:
        for part, held in self.changed():
            _refill(part, held)


def _is_array(value: Any) -> bool:
    kind = type(value)
    return (kind.__module__, kind.__name__) in (("numpy", "ndarray"), ("torch", "Tensor"))


def _content_of(value: Any) -> Any:
    """Make a shallow copy of what a part holds. Give `None` for any other value."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list):
        return list(value)
    if isinstance(value, set | bytearray):
        return value.copy()
    if _is_array(value):
        return value.clone() if hasattr(value, "clone") else value.copy()
    if is_plain_object(value):
        return instance_attributes(value)
    if hasattr(type(value), "keys"):  # another kind of mapping may read its values from anywhere
        return None
    with suppress(Exception):  # a field may be unset
        return as_record(value)
    return None


def _has_changed(part: Any, held: Any) -> bool:
    if _is_array(part):
        with suppress(Exception):  # a sparse tensor cannot be compared
            is_nan = held != held
            return bool(((part != held) & ~is_nan).any())
        return False
    now = _content_of(part)
    try:
        return bool(now != held) or _types_in(now) != _types_in(held)  # 1 equals 1.0
    except Exception:  # a value was replaced by another, and they cannot be compared
        return True


def _types_in(content: Any) -> list[type]:
    return list(map(type, content.values() if type(content) is dict else content))


def _refill(part: Any, content: Any) -> None:
    if isinstance(part, dict | set):
        part.clear()
        part.update(content)
    elif isinstance(part, list | bytearray):
        part[:] = content
    elif _is_array(part):
        part[...] = content
    else:
        if is_plain_object(part):
            for added in instance_attributes(part).keys() - content.keys():
                object.__delattr__(part, added)
        for name, value in content.items():
            with suppress(AttributeError):  # a computed field
                object.__setattr__(part, name, value)


def undoing(f: Callable[[Any], Any], element: Any) -> Any:
    """Call a function and, if it fails, undo what it has changed in the element."""
    kind = type(element)
    if kind in IMMUTABLE:
        return f(element)
    if kind is dict and _all_immutable(map(type, element.values())):  # the usual case
        fields = element.copy()
        try:
            return f(element)
        except Exception:
            if _has_changed(element, fields):
                _refill(element, fields)
            raise
    before = Contents(element)
    try:
        return f(element)
    except Exception:
        before.restore()
        raise


def take_over(element: Any, changed_copy: Any) -> None:
    """Make an element hold what a copy of it does."""
    if element is changed_copy:
        return
    if type(element) is tuple:
        for item, copied in zip(element, changed_copy, strict=True):
            take_over(item, copied)
    elif (content := _content_of(changed_copy)) is not None:
        _refill(element, content)


def _first_parts(element: Any) -> Contents:
    """Leave out plain objects, as elements may rightly share one that changes, such as a client."""
    return Contents(element, _MOST_OBJECTS, plain_objects=False)


class ReuseGuard:
    """Refuses an object that comes again, changed, while a step may still hold it.

    To copy each element, or to look into each, would double the time of a cheap chain. So it looks
    into the first few, and then only at an element that comes twice in a row.
    """

    def __init__(self, holder: str) -> None:
        self._holder = holder
        self._to_look_into = _FIRST_FEW
        self._are_mutable = False
        self._last: Any = None
        #: What the last element held just before the next was first asked for.
        self._contents: Contents | None = None
        #: The last element that came twice in a row, and what it then held.
        self._repeated: Any = None
        self._held: Any = None

    def checking(self, block: Iterator[Any]) -> Iterator[Any]:
        if self._to_look_into:
            return chain.from_iterable(self._in_two_parts(block))
        return self._checking_repeats(block) if self._are_mutable else block

    def _in_two_parts(self, block: Iterator[Any]) -> Iterator[Iterator[Any]]:
        yield map(self._looked_into, self._contents_before_each(), block)
        if not self._to_look_into:
            yield self.checking(block)

    def _contents_before_each(self) -> Iterator[Contents]:
        while self._to_look_into:
            if self._contents is None:
                self._contents = _first_parts(self._last)
                self._are_mutable |= id(self._last) in self._contents.parts
            yield self._contents

    def _looked_into(self, before: Contents, element: Any) -> Any:
        for part, _ in before.changed():
            if id(part) in _first_parts(element).parts:
                raise self._refusal(part)
        self._to_look_into -= 1
        self._last = element
        self._contents = None
        return element

    def _checking_repeats(self, block: Iterator[Any]) -> Iterator[Any]:
        last = self._last
        for element in block:
            if element is not last:
                last = element
                yield element
                continue
            is_noted = element is self._repeated and self._held is not None
            if is_noted and _has_changed(element, self._held):
                raise self._refusal(element)
            yield element
            self._repeated = element
            self._held = _content_of(element)
        self._last = last

    def _refusal(self, part: Any) -> Exception:
        kind = type(part).__name__
        error = DataError(
            f"Step {self._holder!r} holds its elements, but got the same {kind} again, changed, so "
            f"an earlier element is lost. Yield a new {kind} each time, or put "
            "map(copy.deepcopy) before the step."
        )
        return as_fatal(error, f"a new {kind} for each element")
