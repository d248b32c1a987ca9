"""`write`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from datafun.engine.delivery import has_listeners
from datafun.engine.fluent import Fluent, T
from datafun.formats.compression import split_compression
from datafun.formats.hive import PART
from datafun.formats.registry import output_format
from datafun.outputs.shared_output import sole_writer
from datafun.sinks import driver
from datafun.sinks.base import Written
from datafun.sinks.file_names import Target
from datafun.sinks.files import FileSink
from datafun.sinks.partition_paths import PartitionPaths
from datafun.sinks.resume import ResumableFileSink
from datafun.storage.routing import Path, path_text, storage_for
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


class WriteMethods(Fluent[T]):
    def write(
        self,
        path: Path,
        format: str | None = None,
        rows_per_file: int | None = None,
        *,
        resume: bool = False,
        checkpoint_every: float = 10,
        columns: Sequence[str] | None = None,
        schema: Any = None,
        spreadsheet: bool = False,
        delimiter: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Written:
        """Write every element, in the format and compression that the extension names.

        `{part}` in the name numbers the files, and `{field}` anywhere in the path divides them by
        that field's value, as in `out/day={day}/part-{part}.parquet`.
        After an error, earlier output is as it was.
        With `resume=True`, the same call carries on from where a crash stopped it.

        >>> dfn.load([{"n": 1}, {"n": 2}]).write("out/part-{part}.jsonl.gz", rows_per_file=1)
        Written(rows=2, paths=['out/part-000000.jsonl.gz', 'out/part-000001.jsonl.gz'])
        """
        target = _target(
            path_text(path),
            format,
            rows_per_file,
            storage_options,
            columns=columns,
            schema=schema,
            spreadsheet=True if spreadsheet else None,
            delimiter=delimiter,
            encoding=encoding,
            decimal=decimal,
        )
        partitions = PartitionPaths.of(target.path)
        if partitions:
            target = replace(target, path=target.storage.target(partitions.staging_path))
        if resume:
            every = max(arguments.number("checkpoint_every", checkpoint_every), 0)
            sink: FileSink = ResumableFileSink.of(target, partitions, every)
        else:
            sink = FileSink.plain(target, partitions)
        sink = replace(sink, is_incremental=has_listeners(self._plan.walk()))
        with sole_writer(target.path, self._plan):
            return driver.write(self._plan, sink, progress)
