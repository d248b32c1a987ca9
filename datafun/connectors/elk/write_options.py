"""The names by which `Dataset.write_elk` imports its checks."""

from datafun.connectors.elk.sink import _id_option, _index_name

__all__ = ["_id_option", "_index_name"]
