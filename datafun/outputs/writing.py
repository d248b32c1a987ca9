"""`write`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain, islice
from time import monotonic
from typing import Any

from datafun.engine.plan import Plan
from datafun.formats.base import WriteOptions, check_encoding
from datafun.formats.compression import split_compression
from datafun.formats.csv_reading import check_delimiter
from datafun.formats.table import EXTENSIONS, FORMATS, format_of
from datafun.operators.base import Base, T
from datafun.outputs.progress import watched_pass
from datafun.outputs.staging import PART, StagedFiles, Target
from datafun.storage.routing import Path, path_text, storage_for
from datafun.support import arguments
from datafun.support.text import public_url

_CHUNK_ROWS, _CHUNK_BYTES, _CHUNK_SECONDS = 256, 1024 * 1024, 0.1


@dataclass(frozen=True)
class Written:
    """What `write` wrote."""

    rows: int
    paths: list[str]


def feed(elements: Iterator[Any], files: StagedFiles) -> Iterator[None]:
    """Write in chunks, which stay small for large or slow elements; pause after each."""
    size = 1
    while True:
        began, encoded = monotonic(), files.bytes_encoded
        if not (chunk := list(islice(elements, min(size, files.room or size)))):
            return
        files.write(chunk)
        heavy = files.writer.is_text and files.bytes_encoded - encoded > _CHUNK_BYTES
        heavy = heavy or monotonic() - began > _CHUNK_SECONDS
        size = max(size // 2, 1) if heavy else min(size * 2, _CHUNK_ROWS)
        yield


def _write(plan: Plan, target: Target, progress: bool | None) -> Written:
    files = StagedFiles(target)
    try:
        with watched_pass(plan, "write", progress, lambda: files.writer.written) as current:
            for _ in feed(chain.from_iterable(iter(current.pull, None)), files):
                pass
            files.finish()
        return Written(files.writer.written, target.publish(files.part))
    except BaseException:
        files.abandon()
        target.discard(files.part + 1)
        raise


def _target(
    path: str, format: str | None, rows_per_file: int | None, storage_options: Any, **given: Any
) -> Target:
    shown = public_url(path)
    if format == "tsv":
        format, given["delimiter"] = "csv", given["delimiter"] or "\t"
    if (format := format or format_of(path)) is None:
        raise ValueError(f"{shown} has none of the extensions {EXTENSIONS}. Give format=.")
    writer, codec = (
        FORMATS[arguments.one_of("format", format, FORMATS)][0],
        split_compression(path)[1],
    )
    if codec and not writer.is_text:
        raise ValueError(f"{shown}: {format} compresses itself, so drop the last suffix")
    if PART in path.rpartition("/")[0] or path.count(PART) > 1:
        raise ValueError(f"{shown} may hold {PART} only once, and only in the file's name")
    if rows_per_file is not None:
        arguments.integer("rows_per_file", rows_per_file, 1)
        if PART not in path:
            raise ValueError(f'rows_per_file needs {PART} in the path, as in "part-{PART}.jsonl"')
    if given["columns"] is not None:
        given["columns"] = arguments.names("columns", given["columns"])
    check_delimiter(given["delimiter"])
    check_encoding(given["encoding"] or "utf-8")
    options = WriteOptions(path=shown, **given)
    for option in fields(options)[1:]:
        if getattr(options, option.name) is not option.default and option.name not in writer.takes:
            raise ValueError(f"{option.name}= does not apply to {format}")
    storage = storage_for(path, storage_options)
    return Target(storage, storage.target(path), writer, codec, options, rows_per_file)


class Writing(Base[T]):
    def write(
        self,
        path: Path,
        format: str | None = None,
        rows_per_file: int | None = None,
        *,
        columns: Sequence[str] | None = None,
        schema: Any = None,
        spreadsheet: bool = False,
        delimiter: str | None = None,
        encoding: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Written:
        """Write every element, in the format and compression that the extension names.

        `{part}` in the name numbers the files. After an error, earlier output is as it was.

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
            spreadsheet=bool(spreadsheet),
            delimiter=delimiter,
            encoding=encoding,
        )
        return _write(self._plan, target, progress)
