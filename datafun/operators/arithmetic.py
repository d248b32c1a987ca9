"""`+`, `-`, `*` and `/`, with a scalar or with another dataset."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from datafun.engine.fluent import Fluent
from datafun.operators.map import Map
from datafun.operators.zip import Zip

if TYPE_CHECKING:
    from datafun.dataset import Dataset


_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _on_pair(operation: Callable[[Any, Any], Any], pair: tuple[Any, Any]) -> Any:
    return operation(*pair)


def _with_scalar(operation: Callable[[Any, Any], Any], scalar: Any, element: Any) -> Any:
    return operation(element, scalar)


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[[Any, Any], "Dataset[Any]"]:
    operation = _OPERATIONS[symbol]

    def method(self: Fluent[Any], other: Any) -> "Dataset[Any]":
        if isinstance(other, Fluent):
            pairs = Zip(inputs=(self._plan, other._plan), symbol=symbol, name="zip")
            return self._from(pairs)._then(Map(f=partial(_on_pair, operation), name="map"))
        if isinstance(other, list | tuple | range | set | dict | Iterator):
            raise TypeError(
                f"{symbol} takes a scalar or a dataset, not a {type(other).__name__}. "
                "To work element by element, wrap it in dfn.load()."
            )
        f = partial(operation, other) if reflected else partial(_with_scalar, operation, other)
        return self._then(Map(f=f, name=f"map_{symbol}"))

    return method
