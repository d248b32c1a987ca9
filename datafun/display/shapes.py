"""The types of a path's values, its lists' lengths, and its arrays' shapes and dtypes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Self, TypeAlias

_MOST_TYPES = 100
_MOST_DTYPES = 5
#: The least and the most along each axis.
Extent: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


@lru_cache(maxsize=1024)
def is_array(kind: type) -> bool:
    """Tell an array by its attributes, with neither NumPy nor torch imported. A scalar is none."""
    has_all = all(hasattr(kind, name) for name in ("shape", "dtype", "__len__"))
    return has_all and not issubclass(kind, str | bytes)


class Shapes:
    def __init__(self) -> None:
        self.types: Counter[str] = Counter()
        self.lengths: tuple[int, int] | None = None
        self.dtypes: list[str] = []
        self._extents: dict[int, Extent] = {}

    @property
    def extents(self) -> list[Extent]:
        """List an extent for each number of axes that the arrays had."""
        return [extent for _, extent in sorted(self._extents.items())]

    def add(self, value: Any) -> None:
        if value is None:
            return
        kind: type = type(value)
        self._count_type(kind.__name__, 1)
        if kind is str or kind is int or kind is float:
            return
        if kind is tuple or isinstance(value, list | set | frozenset):
            self._stretch_lengths(len(value), len(value))
        elif is_array(kind):
            self._add_array(value)

    def merge(self, other: Self) -> None:
        for name, count in other.types.items():
            self._count_type(name, count)
        if other.lengths:
            self._stretch_lengths(*other.lengths)
        for dtype in other.dtypes:
            self._add_dtype(dtype)
        for extent in other.extents:
            self._stretch_extent(*extent)

    def _count_type(self, name: str, count: int) -> None:
        if len(self.types) >= _MOST_TYPES and name not in self.types:
            name = "..."
        self.types[name] += count

    def _add_array(self, array: Any) -> None:
        self._add_dtype(str(array.dtype).removeprefix("torch."))
        try:
            shape = tuple(map(int, array.shape))
        except (RuntimeError, TypeError, ValueError):  # ragged or lazy, with no size on some axis
            return
        self._stretch_extent(shape, shape)

    def _add_dtype(self, dtype: str) -> None:
        if dtype not in self.dtypes and len(self.dtypes) <= _MOST_DTYPES:
            self.dtypes.append(dtype if len(self.dtypes) < _MOST_DTYPES else "...")

    def _stretch_lengths(self, least: int, most: int) -> None:
        low, high = self.lengths or (least, most)
        self.lengths = min(low, least), max(high, most)

    def _stretch_extent(self, least: tuple[int, ...], most: tuple[int, ...]) -> None:
        low, high = self._extents.get(len(least), (least, most))
        self._extents[len(least)] = tuple(map(min, low, least)), tuple(map(max, high, most))


def shape_text(
    lengths: tuple[int, int] | None, extents: Iterable[Extent], dtypes: Sequence[str]
) -> str:
    """Describe lists and arrays, as in `length 0..3` or `(3, 2..5) float32`."""
    shapes = []
    for least, most in extents:
        axes = ", ".join(map(_span, least, most))
        shapes.append(f"({axes},)" if len(least) == 1 else f"({axes})")
    of_arrays = f"{' | '.join(shapes)} {' | '.join(dtypes)}".strip()
    of_lists = f"length {_span(*lengths)}" if lengths else ""
    return "; ".join(filter(None, [of_lists, of_arrays]))


def _span(least: int, most: int) -> str:
    return str(least) if least == most else f"{least}..{most}"
