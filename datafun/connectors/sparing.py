"""The name under which `incremental` imports `selective_storage`."""

from datafun.connectors.files.listing import selective_storage

sparing_storage = selective_storage
