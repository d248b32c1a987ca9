"""A store's tables, which `docs/jobs.md` describes."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

#: Version 1 has the same tables, and keeps its number. Its items may have hashes by earlier rules.
VERSION = 2
metadata = MetaData()


def _id() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _item_columns() -> list[Column[Any]]:
    texts = "job", "key", "content", "version", "status", "results"
    return [*(Column(name, Text) for name in texts), Column("run", BigInteger)]


COUNTS = "processed", "unchanged", "skipped", "failed"

meta = Table(
    "datafun_meta",
    metadata,
    Column("schema_version", Integer, primary_key=True, autoincrement=False),
)
runs = Table(
    "datafun_runs",
    metadata,
    _id(),
    Column("job", Text, index=True),
    Column("state", Text),
    Column("started", Double),
    Column("updated", Double),
    *(Column(name, BigInteger, default=0) for name in COUNTS),
)
items = Table(
    "datafun_items",
    metadata,
    _id(),
    *_item_columns(),
    Index("datafun_items_key", "job", "key", unique=True),
)
#: The rows of `items` that a run under way has replaced, for `Abort` to restore.
replaced = Table(
    "datafun_replaced",
    metadata,
    Column("id", BigInteger),
    *_item_columns(),
    Column("by_run", BigInteger),
)
failures = Table(
    "datafun_failures",
    metadata,
    _id(),
    *(Column(name, Text) for name in ("job", "key", "cause", "message", "error", "item")),
    Column("is_conflict", Boolean),
    Column("run", BigInteger),
    Column("cleared_by", BigInteger),
    Index("datafun_failures_key", "job", "key"),
)
