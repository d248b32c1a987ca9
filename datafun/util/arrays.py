"""Python's values for NumPy's and pandas', with what `tolist` would drop. Imports neither."""

from typing import Any


def is_numpy_time(value: Any) -> bool:
    """A datetime64 or timedelta64, or an array of them. `tolist` makes integers of some."""
    return getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m")


def is_row_numbers(index: Any) -> bool:
    """Whether a pandas index is the default one, or what a filter or a sort left of that."""
    return index.name is None and index.dtype.kind in "iu"


def has_labels(value: Any) -> bool:
    """Whether it is a pandas Series whose index holds data."""
    index = getattr(value, "index", None)
    return hasattr(index, "dtype") and not is_row_numbers(index)


def unpacked(value: Any) -> Any:
    """`tolist`, but a dict where items have names. Gives the value itself if nothing holds it."""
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
