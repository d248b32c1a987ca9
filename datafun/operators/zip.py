"""Datasets side by side: `zip`, arithmetic and the manual's `join`."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from datafun.engine.context import Scope, StepContext
from datafun.engine.failures import Place
from datafun.engine.fluent import Fluent, T
from datafun.engine.passes import Pass
from datafun.engine.plan import Block, Cursor, Plan, Source
from datafun.errors import DataError
from datafun.operators.map import Map
from datafun.util import arguments
from datafun.util.keys import Key, key_function, key_names

if TYPE_CHECKING:
    from datafun.dataset import Dataset

U = TypeVar("U")
V = TypeVar("V")


def open_inputs(context: StepContext, saved: Any, scope: Scope) -> list[Pass]:
    """A pass over each of a step's inputs, all closed with the step."""
    plans = context.step.inputs
    return [
        context.resources.enter_context(Pass(plan, scope, state))
        for plan, state in zip(plans, saved or [None] * len(plans), strict=True)
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class ZipDatasetSource(Source):
    #: The arithmetic that the pairs are for, which needs equal lengths.
    symbol: str | None = None

    def open(self, context: StepContext, saved: Any) -> Cursor:
        scope = replace(context.scope, is_zipped=True)
        return _ZipCursor(open_inputs(context, saved, scope), self.symbol)

    def settings(self) -> dict[str, Any]:
        return {"operator": self.symbol}

    def length(self) -> int | None:
        lengths = [plan.length() for plan in self.inputs]
        known = [length for length in lengths if length is not None]
        if len(known) < len(lengths) or (self.symbol and len(set(known)) > 1):
            return None
        return min(known)


class _ZipCursor(Cursor):
    def __init__(self, passes: list[Pass], symbol: str | None) -> None:
        self._passes, self._symbol = passes, symbol

    def blocks(self) -> Iterator[Block]:
        sides = [side.elements() for side in self._passes]
        yield self._equally_long(*sides) if self._symbol else zip(*sides, strict=False)

    def _equally_long(self, left: Block, right: Block) -> Block:
        end = object()
        for element in left:
            if (other := next(right, end)) is end:
                raise self._unequal("right")
            yield element, other
        if next(right, end) is not end:
            raise self._unequal("left")

    def _unequal(self, shorter: str) -> DataError:
        return DataError(
            f"The datasets on each side of {self._symbol} have unequal lengths: the {shorter} one "
            "ended first. To stop at the shorter, use zip and map."
        )

    def save(self) -> Any:
        return [side.save() for side in self._passes]

    def locate(self) -> Place | None:
        return next(filter(None, (side.locate() for side in self._passes)), None)

    def fraction(self) -> float | None:
        return max(filter(None, (side.fraction() for side in self._passes)), default=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinDatasetSource(Source):
    keys: tuple[Callable[[Any], Any], Callable[[Any], Any]]
    type: str

    def settings(self) -> dict[str, Any]:
        return {"type": self.type, "keys": list(map(key_names, self.keys))}

    def open(self, context: StepContext, saved: Any) -> Cursor:
        return _JoinCursor(self, context, sent=bool(saved))

    def length(self) -> int:
        return 1


class _JoinCursor(Cursor):
    def __init__(self, join: JoinDatasetSource, context: StepContext, sent: bool) -> None:
        self._join, self._context, self._sent = join, context, sent

    def blocks(self) -> Iterator[Block]:
        if self._sent:
            return
        how = self._join.type
        first, second = map(self._grouped, self._join.inputs, self._join.keys)
        if how == "right":
            first, second = second, first
        joined = {key: rows for key, rows in first.items() if how != "inner" or key in second}
        for key, rows in second.items():
            if key in joined or how in ("outer", "full"):
                joined.setdefault(key, []).extend(rows)
        self._sent = True
        yield iter([joined])

    def _grouped(self, plan: Plan, key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
        groups: dict[Any, list[Any]] = {}
        with Pass(plan, self._context.scope) as side:
            for row in side.elements():
                try:
                    groups.setdefault(key(row), []).append(row)
                except Exception as error:
                    self._context.blame(error, row, side.locate())
                    raise
        return groups

    def save(self) -> bool:
        return self._sent


_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _on_pair(operation: Callable[[Any, Any], Any], pair: tuple[Any, Any]) -> Any:
    return operation(*pair)


def _with_scalar(operation: Callable[[Any, Any], Any], scalar: Any, element: Any) -> Any:
    return operation(element, scalar)


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[[Any, Any], "Dataset[Any]"]:
    operation = _OPERATIONS[symbol]

    def method(self: Fluent[Any], other: Any) -> "Dataset[Any]":
        if isinstance(other, Fluent):
            pairs = ZipDatasetSource(inputs=(self._plan, other._plan), symbol=symbol, name="zip")
            return self._from(pairs)._then(Map(f=partial(_on_pair, operation), name="map"))
        if isinstance(other, list | tuple | range | set | dict | Iterator):
            raise TypeError(
                f"{symbol} takes a scalar or a dataset, not a {type(other).__name__}. "
                "To work element by element, wrap it in dfn.load()."
            )
        f = partial(operation, other) if reflected else partial(_with_scalar, operation, other)
        return self._then(Map(f=f, name=f"map_{symbol}"))

    return method


class Pairing(Fluent[T]):
    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", reflected=True)
    # Makes a NumPy scalar on the left defer to the methods above.
    __array_ufunc__ = None

    @overload
    def zip(self, a: Iterable[U], /, *, name: str = ...) -> "Dataset[tuple[T, U]]": ...
    @overload
    def zip(
        self, a: Iterable[U], b: Iterable[V], /, *, name: str = ...
    ) -> "Dataset[tuple[T, U, V]]": ...
    @overload
    def zip(self, *iterables: Iterable[Any], name: str = ...) -> "Dataset[tuple[Any, ...]]": ...
    def zip(self, *iterables: Iterable[Any], name: str = "zip") -> "Dataset[Any]":
        """Tuples of one element from each, until the shortest ends.

        >>> dfn.load([1, 2, 3]).zip("ab").collect()
        [(1, 'a'), (2, 'b')]
        """
        others = (self._plan_of("Each argument of zip", other) for other in iterables)
        return self._from(ZipDatasetSource(inputs=(self._plan, *others), name=name))

    def join(
        self,
        other: Iterable[U],
        key_left: Key[T] | None = None,
        key_right: Key[U] | None = None,
        key: Key[Any] | None = None,
        type: Literal["inner", "left", "right", "outer", "full"] = "outer",
        name: str = "join",
    ) -> "Dataset[dict[Any, list[T | U]]]":
        """One element, held in memory: `{key: [left rows..., right rows...]}`.

        In a right join the right rows come first. For a stream of joined rows, use `merge`.

        >>> dfn.load(["ab", "cd"]).join(["ax"], key=lambda word: word[0]).collect()
        [{'a': ['ab', 'ax'], 'c': ['cd']}]
        """
        arguments.one_of("type", type, ("inner", "left", "right", "outer", "full"))
        if key is not None and key_left is None and key_right is None:
            keys = key_function("key", key), key_function("key", key)
        elif key is None and key_left is not None and key_right is not None:
            keys = key_function("key_left", key_left), key_function("key_right", key_right)
        else:
            kind = TypeError if key is None else ValueError
            raise kind("join needs either key, or both key_left and key_right")
        inputs = self._plan, self._plan_of("other", other)
        return self._from(JoinDatasetSource(inputs=inputs, keys=keys, type=type, name=name))
