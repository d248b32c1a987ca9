"""Sources whose elements come from the user's own objects."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Protocol, TypeAlias

from datafun.concurrency.idle_sources import batches_of, is_async_iterable
from datafun.engine.context import StepContext
from datafun.engine.partitions import P, PartitionedSource
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.engine.steps import Attributes
from datafun.engine.traits import NO_TRAITS, Traits
from datafun.errors import RunError
from datafun.formats.frames import lineage_of, map_style_length
from datafun.values.attributes import plain_attributes
from datafun.values.hashes import digest
from datafun.values.plain_json import is_json
from datafun.values.reprs import function_text, shorten

#: Takes a user's iterable, and gives those of its elements that the source is to have.
ReadWith: TypeAlias = Callable[[Any, StepContext], Any]
#: Takes what the user's code has returned, and gives what a loop is to read.
ElementsOf: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class UserSource(PartitionedSource[P]):
    """A source that reads an iterable which the user has given, or the user's code returns."""

    #: Set by `to_torch`, since a PyTorch dataset may divide itself among a loader's processes.
    read_with: ReadWith | None = None
    #: Set where the user's code is called, since that may return a data frame.
    elements_of: ElementsOf | None = None

    @property
    def needs_proof(self) -> bool:
        return True  # only its elements show what the user's code reads

    def _elements(self, made: Any, context: StepContext) -> Any:
        return self.elements_of(made) if self.elements_of else made

    def _batches(self, data: Any, context: StepContext, closes: bool = True) -> RawBatches:
        if self.read_with:
            data = self.read_with(data, context)
        return batches_of(data, context, closes)


@dataclass(frozen=True, eq=False, kw_only=True)
class IterableSource(UserSource[None]):
    """An iterable, or a function that gives one."""

    data: Any
    _passes: Iterator[int] = field(default_factory=count)

    @cached_property
    def traits(self) -> Traits:
        if isinstance(self.data, Iterator | AsyncIterator):
            why = "it reads a one-shot iterator. Give load the generator function, uncalled."
            return Traits(one_shot=True, may_reuse_elements=True, why_not_resumable=why)
        if isinstance(self.data, set | frozenset):
            why = "a set's order differs between processes. Load it sorted."
            return Traits(why_not_resumable=why)
        if self._held_length() is None:
            return Traits(may_reuse_elements=True)
        return NO_TRAITS

    @property
    def detail(self) -> str:
        return function_text(self.data)

    def identify(self, partition: None) -> Any:
        return "its length", self._held_length()

    @cached_property
    def needs_proof(self) -> bool:
        if self.traits.why_not_resumable or self.held_data() is not None:
            return False
        return super().needs_proof

    def held_data(self) -> Any:
        if self.traits.why_not_resumable or self._held_length() is None:
            return None
        # A table makes its rows by a function, and a mapped file may be far too large to read.
        if callable(self.data) or ("numpy", "memmap") in lineage_of(self.data):
            return None
        return self.data

    def recipe(self) -> Any:
        if self.has_data_versions or self.traits.one_shot:
            return None
        return self.data

    @property
    def has_data_versions(self) -> bool:
        return self._held_length() is not None

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        return [("its content", self.data)] if self.has_data_versions else []

    def length(self) -> int | None:
        held = self._held_length()
        if held is None:
            return map_style_length(self.data)
        return held

    def _held_length(self) -> int | None:
        """Give the length of data that holds its elements, and `None` if it makes them anew."""
        # Another object's `len` may itself read all the data.
        is_container = type(self.data).__module__ in ("builtins", "collections", "numpy")
        if is_container and isinstance(self.data, Sized):
            with suppress(OverflowError):
                return len(self.data)
        return None

    def partitions(self, context: StepContext) -> Sequence[None]:
        return [None]

    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        if self.traits.one_shot and next(self._passes):
            raise RunError(
                f"Step {context.label!r} reads a one-shot iterator, which an earlier pass has "
                "used. Add cache() after it, or give load the generator function, uncalled."
            )
        if self.traits.one_shot:
            yield from self._batches(self.data, context, closes=False)
        elif type(self.data) in (list, range):
            yield RawBatch(self.data)
        else:
            yield from self._batches(self._iterable(context), context)

    def _iterable(self, context: StepContext) -> Any:
        made = self.data if _is_iterable(self.data) else self.data()
        elements = self._elements(made, context)
        if not _is_iterable(elements):
            raise TypeError(f"{self.detail} must yield or return elements, not {shorten(elements)}")
        # A function may return a list that still grows, so its length is not to be relied on.
        return iter(elements) if type(elements) in (list, range) else elements

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_passes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _passes=count())


def _is_iterable(data: Any) -> bool:
    kind = type(data)
    return hasattr(kind, "__iter__") or hasattr(kind, "__getitem__") or is_async_iterable(data)


class Owner(Protocol):
    """What a step needs of the `DatasetSource` that it stands for."""

    config: Any
    _arguments: Any

    def partitions(self) -> Sequence[Any]: ...
    def read_partition(self, partition: Any) -> Iterable[Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneratedSource(UserSource[Any]):
    """The step of a `DatasetSource` that the user has written."""

    owner: Owner
    has_partitions: bool

    @property
    def traits(self) -> Traits:
        return Traits(portable=self.has_partitions, may_reuse_elements=True)

    def attributes(self) -> Attributes:
        return Attributes(plain_attributes(self.owner.config))

    def recipe(self) -> Any:
        return type(self.owner), self.owner.config, self.owner._arguments

    def is_bounded(self, partition: Any) -> bool:
        return True  # the user has chosen the partitions' size

    def identify(self, partition: Any) -> Any:
        return ("a partition", digest(partition)) if is_json(partition) else ("a partition",)

    def partitions(self, context: StepContext) -> Sequence[Any]:
        return list(self.owner.partitions())

    def read(self, partition: Any, start: Any, context: StepContext) -> RawBatches:
        elements = self._elements(self.owner.read_partition(partition), context)
        yield from self._batches(elements, context)
