"""`+`, `-`, `*` and `/`, with a scalar or with another dataset."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from datafun.engine.steps import Plan
from datafun.operators.map import Map
from datafun.operators.zip import Zip

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _on_pair(operation: Callable[[Any, Any], Any], pair: tuple[Any, Any]) -> Any:
    return operation(*pair)


def _with_scalar(operation: Callable[[Any, Any], Any], scalar: Any, element: Any) -> Any:
    return operation(element, scalar)


def with_dataset(left: Plan, symbol: str, right: Plan) -> Plan:
    pairs = Zip(inputs=(left, right), symbol=symbol, name="zip")
    return Plan(pairs).then(Map(f=partial(_on_pair, _OPERATIONS[symbol]), name="map"))


def with_scalar(symbol: str, scalar: Any, is_reflected: bool) -> Map:
    if isinstance(scalar, list | tuple | range | set | dict | Iterator):
        raise TypeError(
            f"{symbol} takes a scalar or a dataset, not a {type(scalar).__name__}. "
            "To work element by element, wrap it in dfn.load()."
        )
    operation = _OPERATIONS[symbol]
    f = partial(operation, scalar) if is_reflected else partial(_with_scalar, operation, scalar)
    return Map(f=f, name=f"map_{symbol}")
