"""`write_sql`."""

from typing import Any

from datafun.values import arguments
from datafun.values.reprs import shorten


def _key(mode: str, key: Any) -> tuple[str, ...]:
    if mode != "upsert":
        if key is not None:
            raise ValueError(f'key is for mode="upsert", and mode="{mode}" would ignore it')
        return ()
    if not key:
        raise ValueError('mode="upsert" needs key=, the field or fields that identify a row')
    return arguments.names("key", key)


def _schema_and_name(table: Any) -> tuple[str | None, str]:
    if not isinstance(table, str):
        raise TypeError(f"table must be a name, not {shorten(table)}")
    parts = table.split(".", 1)
    if not all(parts):
        raise ValueError(f'table must be like "orders" or "shop.orders", not {table!r}')
    return parts[0] if len(parts) > 1 else None, parts[-1]
