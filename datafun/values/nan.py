"""NaN in all its forms: of any float, `Decimal`, `NaT` and `pd.NA`. Imports neither library."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from numbers import Number
from typing import Any

from datafun.values.arrays import is_tensor_type

#: Types that have no NaN, and hold none.
_NEVER = frozenset({str, int, bool, bytes, type(None)})


def _differs_from_itself(value: Any) -> bool:
    return bool(value != value)


@lru_cache(maxsize=1024)
def _test_for(kind: type) -> Callable[[Any], bool] | None:
    # By type, as `!=` gives no bool for an array or `pd.NA`, and raises for a signalling NaN.
    if is_tensor_type(kind):
        return lambda tensor: tensor.ndim == 0 and _differs_from_itself(tensor)
    if issubclass(kind, Decimal):
        return Decimal.is_nan
    if kind.__name__ in ("NAType", "NaTType"):
        return lambda _: True
    if issubclass(kind, Number) or kind.__name__ == "datetime64":
        return _differs_from_itself
    return None


def is_nan(value: Any) -> bool:
    kind: type = type(value)
    if kind is float:
        return value != value  # type: ignore[no-any-return]
    test = _test_for(kind)
    return test is not None and test(value)


def may_be_missing(kind: type) -> bool:
    return kind.__name__ in ("NAType", "NaTType", "datetime64", "timedelta64")


def is_missing(value: Any) -> bool:
    """Whether it is `NaT` or `pd.NA`, which stand for no value. A number's NaN is a value."""
    return may_be_missing(type(value)) and is_nan(value)


def has_nan(key: Any) -> bool:
    """Whether it is NaN, or a tuple or list with one at any depth."""
    if not isinstance(key, (tuple, list)):
        return is_nan(key)
    for part in key:  # noqa: SIM110  (a generator would double the depth of the stack)
        if type(part) not in _NEVER and has_nan(part):
            return True
    return False
