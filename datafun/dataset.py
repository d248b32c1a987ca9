"""`Dataset`, and what a source of your own builds on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from itertools import islice
from types import FunctionType
from typing import Any, ClassVar, Self, TypeVar

from datafun.engine import pickled_plans
from datafun.engine.messages import EndOfStream, PullStream, StartOfStream, Stream
from datafun.engine.passes import iterate
from datafun.engine.plan import Plan
from datafun.engine.steps import PipeGroup, Source, open_groups
from datafun.engine.user_sources import GeneratedSource, IterableSource
from datafun.formats.frames import elements_of, table_source
from datafun.methods import Methods
from datafun.operators.custom import DatasetNode
from datafun.util import arguments
from datafun.util.later_options import keep_own_attributes
from datafun.util.own_classes import is_ours
from datafun.util.reprs import shorten

__all__ = [
    "Config",
    "Dataset",
    "DatasetNode",
    "DatasetSource",
    "EndOfStream",
    "PullStream",
    "StartOfStream",
    "Stream",
]

T = TypeVar("T", covariant=True)


class Dataset(Methods[T]):
    """A source of elements, and the steps to apply to them.

    Make one with `load`. Methods such as `map` and `filter` return a new dataset, and neither read
    data nor change this one. The work is done when you loop over the dataset, with `for` or
    `async for`, or call a method such as `collect` or `write`. Each such pass starts again from the
    source.

    The operators `+`, `-`, `*` and `/` work on each element, with a single value or with another
    dataset of the same length. `len()` works only if the length is known without a run, and raises
    `TypeError` otherwise; `count` always works.

    Example:
        >>> evens = dfn.load(range(6)).filter(lambda n: n % 2 == 0)
        >>> evens.collect()
        [0, 2, 4]
        >>> for n in evens * 10:
        ...     print(n)
        0
        20
        40
    """

    _origin: "Dataset[Any] | None" = None
    _former_plan: Any

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if state.pop("_former_plan", None):
            state["_plan"] = self._plan
        return pickled_plans.numbered(state)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        state, is_former = pickled_plans.unnumbered(stored)
        if is_former:
            state["_former_plan"] = state.pop("_plan")
        vars(self).update(state)

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        """On first use: while a pickle loads, the objects that its steps hold may be half made."""
        return pickled_plans.migrated(self._former_plan)

    def _derive(self, plan: Plan) -> "Dataset[Any]":
        derived: Dataset[Any] = Dataset()
        derived._plan, derived._origin = plan, self if self._origin is None else self._origin
        return derived

    def _plan_of(self, name: str, other: Iterable[Any]) -> Plan:
        if isinstance(other, Dataset):
            return other._plan
        step: dict[str, Any] = {"name": "iterable", "class_name": "IterableDataset"}
        if table := table_source(other, **step):
            return Plan(table)
        if not isinstance(other, Iterable):
            raise TypeError(f"{name} must be a dataset or an iterable, not {shorten(other)}")
        return Plan(IterableSource(data=other, **step))

    @staticmethod
    def _one_shot(take: Callable[[], Iterator[Any]]) -> "Dataset[Any]":
        return _OneShot(take)

    @property
    def name(self) -> str:
        """The name of the last step.

        Example:
            >>> dfn.load([1]).map(str, name="as text").name
            'as text'
        """
        return self._plan.steps[-1].name

    def info(self) -> dict[str, Any]:
        """Return what the dataset's source says about itself, without reading any data.

        Returns:
            A dict that prints as a table. By default it holds a "description". A source of your own
            can override this method to say more.

        Example:
            >>> class Digits(dfn.DatasetSource):
            ...     def _generate_examples(self):
            ...         yield from range(10)
            ...
            ...     def info(self):
            ...         return {"description": "The ten digits", "licence": "CC0"}
            >>> Digits().map(str).info()
            {'description': 'The ten digits', 'licence': 'CC0'}
        """
        from datafun.display.values import Info

        if self._origin is not None:
            return Info(self._origin.info())
        return Info(description=(type(self).__doc__ or self.name).strip().partition("\n")[0])

    def clone(self) -> Self:
        """Return a copy of the dataset, with the same source and steps.

        You rarely need one: adding a step never changes a dataset, so several chains can start from
        the same one.

        Example:
            >>> dfn.load([1, 2]).clone().collect()
            [1, 2]
        """
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __len__(self) -> int:
        length = self._plan.length()
        if length is None:
            raise TypeError("This dataset's length is not known without running it. Use count().")
        return length

    def __bool__(self) -> bool:
        return self._plan.length() != 0


class _OneShot(Dataset[T]):
    """Made for each group, so reading it straight must not cost the start of a pass."""

    def __init__(self, take: Callable[[], Iterator[T]]) -> None:
        self._take = take

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        return Plan(IterableSource(data=self._take, name="group", class_name="IterableDataset"))

    def __iter__(self) -> Iterator[T]:
        return self._take()

    def __len__(self) -> int:
        raise TypeError("A group's length is not known without reading it. Use collect().")

    def _first(self, n: int) -> list[T]:
        return list(islice(self._take(), arguments.integer("n", n)))

    def collect(self, progress: bool | None = None) -> list[T]:
        return list(self._take())

    def count(self, progress: bool | None = None) -> int:
        return sum(1 for _ in self._take())


@dataclass
class Config:
    """The base class for the options of a source.

    Subclass it as a dataclass with a field for each option, and name it as the `config_class` of
    your `DatasetSource`. `load` builds it from its keywords, and refuses any that is no field.

    Args:
        path: Where the data is, if the source needs that. `load` passes its `path` here.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass
        ... class CountdownConfig(dfn.Config):
        ...     start: int = 10
        >>> CountdownConfig(start=3)
        CountdownConfig(path=None, start=3)
    """

    # A factory leaves no class attribute, which a subclass's own `path` would take as its default.
    path: Any = field(default_factory=lambda: None, kw_only=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not is_ours(cls):
            keep_own_attributes(cls)


class DatasetSource(Dataset[T]):
    """The base class for a source of your own.

    Define `_generate_examples` to yield the elements. If the data has parts that can be read on
    their own, define `partitions` and `read_partition` instead: `shard`, `shuffle`, `parallel` and
    resuming then work part by part. Another process builds the source again from its arguments.

    Args:
        config: The source's options, which it keeps as `self.config`.
        **kwargs: Only `name=`, which names the source's step in errors and reports.

    Attributes:
        config_class: The class that `load` builds the config with, usually a subclass of `Config`.
            Without it, `load` uses `CONFIGS[id]`, else `<ClassName>Config` in the source's module,
            else a plain namespace.

    Example:
        >>> @dfn.register("countdown")
        ... class Countdown(dfn.DatasetSource):
        ...     def _generate_examples(self):
        ...         yield from range(self.config.start, 0, -1)
        >>> dfn.load("countdown", start=3).collect()
        [3, 2, 1]
    """

    config_class: ClassVar[type | None] = None
    config: Any = None
    #: For a class that is not public. A public one's name cannot change, and is its stored kind.
    _stored_kind: ClassVar[str]
    _name: str | None = None
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _groups: tuple[PipeGroup, ...]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        named = cls.__dict__.get("dataset_name")
        if isinstance(named, FunctionType) and not signature(named).parameters:
            cls.dataset_name = staticmethod(named)  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        source = super().__new__(cls)
        source._arguments, source._groups = (args, kwargs), open_groups()
        return source

    def __init__(self, config: Any = None, **kwargs: Any) -> None:
        arguments.known_options(type(self).__name__, kwargs, ["name"])
        self.config, self._name = config, kwargs.get("name")

    def __reduce__(self) -> tuple[Any, ...]:
        # Built again from its config, since clients and connections do not pickle.
        return _rebuild, (type(self), *self._arguments)

    @property
    def name(self) -> str:
        """The name of the source's step: the `name=` it was given, or else `dataset_name()`."""
        return self._name or self.dataset_name()

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    def dataset_name(self) -> str:
        """Give the default name of the source's step in errors and reports.

        It is the class's name unless you override it. A built-in source gives its id.

        Example:
            >>> class Orders(dfn.DatasetSource):
            ...     def dataset_name(self):
            ...         return "orders"
            >>> Orders().name
            'orders'
        """
        return type(self).__name__

    def partitions(self) -> Sequence[Any]:
        """List the parts that can be read on their own, in order.

        Override it together with `read_partition`. Each part is described by a value that can be
        pickled, such as a file name or a day. By default there is one part, `None`.

        Example:
            >>> class Sales(dfn.DatasetSource):
            ...     def partitions(self):
            ...         return ["May", "June"]
            ...     def read_partition(self, month):
            ...         yield {"month": month}
            >>> Sales().collect()
            [{'month': 'May'}, {'month': 'June'}]
        """
        return [None]

    def read_partition(self, partition: Any) -> Iterable[T]:
        """Return or yield the elements of one part.

        Args:
            partition: One of the values that `partitions` listed.

        Example:
            >>> class Numbers(dfn.DatasetSource):
            ...     def partitions(self):
            ...         return [0, 10]
            ...     def read_partition(self, first):
            ...         return range(first, first + 2)
            >>> Numbers().collect()
            [0, 1, 10, 11]
        """
        return self._generate_examples()

    def _generate_examples(self) -> Iterator[T]:
        """Yield all the elements, from the start.

        Override it in a source that has no parts. It is called anew for each pass.

        Example:
            >>> class Letters(dfn.DatasetSource):
            ...     def _generate_examples(self):
            ...         yield from "ab"
            >>> Letters().collect()
            ['a', 'b']
        """
        return iterate(Plan(self._source(**self._step_options())))

    def _source(self, **step: Any) -> Source:
        """A built-in source's own step."""
        raise NotImplementedError(
            f"{type(self).__name__} must define _generate_examples(), "
            "or partitions() and read_partition(partition)"
        )

    def _step_options(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "class_name": vars(type(self)).get("_stored_kind", type(self).__name__),
            "groups": self._groups,
            "on_error": arguments.error_policy(getattr(self.config, "on_error", "raise")),
        }

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        kind = type(self)
        if kind._source is DatasetSource._source or any(
            getattr(kind, method) is not getattr(DatasetSource, method)
            for method in ("_generate_examples", "read_partition")
        ):
            divided = kind.partitions is not DatasetSource.partitions
            step = {"elements_of": elements_of, **self._step_options()}
            return Plan(GeneratedSource(owner=self, has_partitions=divided, **step))
        return Plan(self._source(**self._step_options()))


def _rebuild(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kind(*args, **kwargs)
