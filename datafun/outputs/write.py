"""`write`."""

from typing import Any

from datafun.formats.compression import split_compression
from datafun.formats.hive import PART
from datafun.formats.registry import output_format
from datafun.sinks.file_names import Target
from datafun.storage.routing import storage_for
from datafun.util import arguments
from datafun.util.reprs import public_url


def _target(
    path: str, format: str | None, rows_per_file: int | None, storage_options: Any, **given: Any
) -> Target:
    shown = public_url(path)
    entry, options = output_format(path, format, given)
    if PART in path.rpartition("/")[0] or path.count(PART) > 1:
        raise ValueError(f"{shown} may hold {PART} only once, and only in the file's name")
    if rows_per_file is not None:
        arguments.integer("rows_per_file", rows_per_file, 1)
        if PART not in path:
            raise ValueError(f'rows_per_file needs {PART} in the path, as in "part-{PART}.jsonl"')
    storage = storage_for(path, storage_options, for_writing=True)
    codec = split_compression(path)[1]
    return Target(storage, storage.target(path), entry, codec, options, rows_per_file)
