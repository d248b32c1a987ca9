"""The names by which `Dataset.write_sql` imports its checks."""

from datafun.connectors.sql.sink import _key, _table_name as _schema_and_name

__all__ = ["_key", "_schema_and_name"]
