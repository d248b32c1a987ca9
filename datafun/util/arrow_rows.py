"""The rows of an Arrow record batch as dicts, made a column at a time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from datafun.util.codegen import define


def dicts_of(batch: Any, fields: tuple[str, ...] | None = None) -> list[dict[str, Any]]:
    """As `to_pylist`, but faster, and with only those of `fields` that the batch has."""
    names = tuple(name for name in batch.schema.names if fields is None or name in fields)
    if not names:
        return [{} for _ in range(batch.num_rows)]
    return _maker_of(names)(*(batch.column(name).to_pylist() for name in names))


@lru_cache(maxsize=64)
def _maker_of(names: tuple[str, ...]) -> Callable[..., list[dict[str, Any]]]:
    numbers = range(len(names))
    display = ", ".join(f"k{i}: v{i}" for i in numbers)
    values = ", ".join(f"v{i}" for i in numbers)
    columns = "zip(*columns)" if len(names) > 1 else "columns[0]"
    body = [f"return [{{{display}}} for {values} in {columns}]"]
    return define("*columns", body, {"zip": zip} | {f"k{i}": names[i] for i in numbers})
