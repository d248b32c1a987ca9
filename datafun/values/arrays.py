"""Tensors, arrays and series as values, told by their attributes with nothing imported."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def is_tensor_type(kind: type) -> bool:
    return any((base.__module__, base.__name__) == ("torch", "Tensor") for base in kind.__mro__)


def is_tensor(value: Any) -> bool:
    kind: type = type(value)
    return is_tensor_type(kind)


def widened(tensor: Any) -> Any:
    """Make a tensor fit to add up: a scalar as Python's number, any other in a wide type."""
    if tensor.ndim == 0:
        return tensor.item()
    if tensor.is_floating_point():
        return tensor.float() if tensor.element_size() < 4 else tensor
    return tensor if tensor.is_complex() else tensor.long()


def as_numpy(tensor: Any) -> Any:
    """Give a tensor as an array or scalar. Narrow floats, which few readers take, get 32 bits."""
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.numpy(force=True)[()]


def is_numpy_time(value: Any) -> bool:
    """Whether it holds datetime64 or timedelta64, some of which `tolist` makes integers."""
    return getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m")


def is_row_numbers(index: Any) -> bool:
    """Whether a pandas index is the default one, or what a filter or a sort left of that."""
    return index.name is None and index.dtype.kind in "iu"


def has_labels(value: Any) -> bool:
    """Whether it is a pandas Series whose index holds data."""
    index = getattr(value, "index", None)
    return hasattr(index, "dtype") and not is_row_numbers(index)


def unpacked(value: Any) -> Any:
    """Give an array as builtins: a dict if its items have names, and itself if none will do."""
    if has_labels(value):
        return dict(value.items()) if value.index.is_unique else value
    if names := getattr(getattr(value, "dtype", None), "names", None):  # a structured array
        return list(value) if value.ndim else {name: value[name] for name in names}
    items = value.tolist()
    if type(items) is not type(value):
        return items
    is_float = type(value).__name__ == "longdouble" and (float(value) == value or value != value)
    return float(value) if is_float else value


def loses_labels(value: Any) -> bool:
    """Whether it is a Series that is unpacked as a list, though its index is not the default."""
    index = getattr(value, "index", None)
    if index is None or not hasattr(index, "dtype"):
        return False
    return is_row_numbers(index) and list(index) != list(range(len(index)))
