"""PyTorch's tensors, which hash by identity and add in their own narrow types. Imports no torch."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def is_tensor_type(kind: type) -> bool:
    return any((base.__module__, base.__name__) == ("torch", "Tensor") for base in kind.__mro__)


def is_tensor(value: Any) -> bool:
    kind: type = type(value)
    return is_tensor_type(kind)


def widened(tensor: Any) -> Any:
    """Fit to add up: a scalar as Python's number, and any other in a type with room."""
    if tensor.ndim == 0:
        return tensor.item()
    if tensor.is_floating_point():
        return tensor.float() if tensor.element_size() < 4 else tensor
    return tensor if tensor.is_complex() else tensor.long()


def as_numpy(tensor: Any) -> Any:
    """An array, or NumPy's scalar. Floats of fewer than 32 bits, which few readers take, get 32."""
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.numpy(force=True)[()]
