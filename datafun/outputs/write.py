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
        compression: str | None = None,
        progress: bool | None = None,
    ) -> Written:
        """Run the dataset and write its elements to one file or several.

        The files get their final names only once all of them are written, so an error in the run
        leaves earlier output as it was. Parts of an earlier write to the same path are replaced or
        removed.

        Args:
            path: A local path or a URL. Its extension names the format and any compression, as in
                "out.jsonl.gz". `{part}` in the file's name numbers the files. A field's name in
                braces divides the records by that field's value, as in
                "out/day={day}/part-{part}.parquet".
            format: The format, in place of the one that the extension names: "jsonl", "json",
                "csv", "text", "parquet", "arrow", "avro", "xlsx" or "tar".
            rows_per_file: The most rows in one file. The path must have `{part}`.
            resume: Whether to save checkpoints, so that the same call carries on after a crash.
                Parquet, Arrow, xlsx, tar and remote outputs then need `{part}` in the path.
            checkpoint_every: The seconds between checkpoints, with `resume=True`.
            columns: The fields to write, in order. By default, all. Not for text or tar.
            schema: For Parquet, Arrow and Avro: types for some fields, as in `{"price": float}`, or
                a pyarrow or Avro schema. By default, the types are inferred.
            spreadsheet: For CSV: whether to write for Excel, with a byte order mark, and an
                apostrophe before text that would run as a formula.
            delimiter: For CSV: the character between cells. By default a comma, a tab for ".tsv",
                or a semicolon with `decimal=","`.
            encoding: For CSV and text: the encoding. By default, UTF-8.
            decimal: For CSV: the decimal mark in numbers. By default, a point.
            storage_options: Settings for a remote storage, such as its credentials or endpoint.
            compression: For Parquet: "snappy" (the default), "zstd", "gzip", "brotli", "lz4" or
                "none". Other formats are compressed by their extension.
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Returns:
            A `Written`, with the number of rows and the files' paths.

        Example:
            >>> rows = dfn.load([{"day": "mon", "n": 1}, {"day": "tue", "n": 2}])
            >>> rows.write("all.csv")
            Written(rows=2, paths=['all.csv'])
            >>> rows.write("out/part-{part}.jsonl.gz", rows_per_file=1).paths
            ['out/part-000000.jsonl.gz', 'out/part-000001.jsonl.gz']
            >>> rows.write("lake/day={day}/{part}.jsonl").paths
            ['lake/day=mon/000000.jsonl', 'lake/day=tue/000000.jsonl']
        """
        target = _target(
            path_text(path),
            format,
            rows_per_file,
            storage_options,
            compression=compression,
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
