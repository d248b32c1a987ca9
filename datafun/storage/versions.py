"""What tells one version of a file from another, in the details that fsspec gives of it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from datafun.storage.base import File

_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "last_modified")
#: Checkpoints store the first of those above, so that list cannot grow.
#: `blob_id` is Hugging Face's, and `CRC` a zip member's.
_FINGERPRINT_FIELDS = (*_VERSION_FIELDS, "Last-Modified", "created", "blob_id", "CRC")


def version(info: Mapping[str, Any]) -> str | None:
    return next((str(info[name]) for name in _VERSION_FIELDS if name in info), None)


def fingerprint(info: Mapping[str, Any]) -> tuple[str, str] | None:
    """The best field that changes with the content, and its value."""
    for name in _FINGERPRINT_FIELDS:
        if value := info.get(name):
            return name, str(value.timestamp() if isinstance(value, datetime) else value)
    return None


def differs(file: File, info: Mapping[str, Any]) -> bool:
    sizes = file.size, info.get("size")
    if None not in sizes and sizes[0] != sizes[1]:
        return True
    listed, now = file.fingerprint, fingerprint(info)
    return bool(listed and now and listed[0] == now[0] and listed != now)
