"""A write replaces its file, so whatever else writes there would be lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from datafun.connectors.files.file_names import Target
from datafun.engine.failures import Journal
from datafun.engine.steps import Plan
from datafun.errors import warn
from datafun.formats.compression import split_compression
from datafun.formats.hive import PART
from datafun.formats.registry import output_format
from datafun.storage.routing import storage_for
from datafun.values import arguments
from datafun.values.reprs import public_url

#: The outputs that this process is writing.
_under_way: list[str] = []


@contextmanager
def sole_writer(path: str, plan: Plan) -> Iterator[None]:
    output = path if "://" in path else os.path.realpath(path)
    for step in plan.walk():
        if isinstance(step.on_error, Journal) and os.path.realpath(step.on_error.path) == output:
            raise ValueError(f"{path} also holds the dead letters. Give them a file of their own.")
    if output in _under_way:
        warn(
            f"{public_url(path)} is being written twice at once, and only the write that ends last "
            "will stay. Give each a path of its own."
        )
    _under_way.append(output)
    try:
        yield
    finally:
        _under_way.remove(output)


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
