"""The rows of an Arrow record batch as dicts, made a column at a time."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from datafun.values.codegen import define


def dicts_of(batch: Any, fields: tuple[str, ...] | None = None) -> Iterator[dict[str, Any]]:
    """Give a batch's rows faster than `to_pylist`, with those of `fields` that it has."""
    names = tuple(name for name in batch.schema.names if fields is None or name in fields)
    return rows_of(names, [batch.column(name).to_pylist() for name in names], batch.num_rows)


def rows_of(
    names: tuple[str, ...], columns: list[list[Any]], length: int
) -> Iterator[dict[str, Any]]:
    """Make each row when it is asked for, so that it takes the memory of the one before."""
    return _maker_of(names)(columns, length)


@lru_cache(maxsize=64)
def _maker_of(names: tuple[str, ...]) -> Callable[..., Iterator[dict[str, Any]]]:
    """Generate a loop with a dict display, which is twice as fast as `dict(zip())`."""
    numbers = range(len(names))
    display = ", ".join(f"k{i}: v{i}" for i in numbers)
    values = "".join(f"v{i}, " for i in numbers)
    loop = f"{values} in zip(*columns)" if names else "_ in range(length)"
    body = [f"for {loop}:", f"    yield {{{display}}}"]
    return define("columns, length", body, {f"k{i}": names[i] for i in numbers})
