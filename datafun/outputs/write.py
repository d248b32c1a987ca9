"""`write`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.fluent import Fluent, T
from datafun.engine.plan import Plan
from datafun.engine.steps import Block, Reducing
from datafun.formats.compression import split_compression
from datafun.formats.registry import output_format
from datafun.runtime.progress import watched_pass
from datafun.sinks.files import PART, StagedFiles, Target, Written
from datafun.sinks.resume import ResumableWrite, sole_writer
from datafun.storage.routing import Path, path_text, storage_for
from datafun.util import arguments
from datafun.util.reprs import public_url


@dataclass(frozen=True, eq=False, kw_only=True)
class _WritePart(Reducing):
    kind = "Write"
    target: Target

    @property
    def needs_whole_partitions(self) -> bool:
        return True

    def partials(self, elements: Block, context: StepContext, partition: int | None) -> Block:
        with closing(StagedFiles(self.target, partition or 0)) as files:
            files.write_all(elements)
        yield files.writer.written


def _stage(plan: Plan, target: Target, progress: bool | None) -> tuple[int, Sequence[int]]:
    """Write the staged files, and give the number of rows, and the parts to publish."""
    in_parts = PART in target.name and not target.rows_per_file
    reducer = _WritePart(target=target, name="write") if in_parts else None
    rows: list[int] = []
    with (
        closing(StagedFiles(target)) as files,
        watched_pass(
            plan, "write", progress, lambda: files.writer.written + sum(rows), reducer
        ) as current,
    ):
        if current.is_reduced:
            rows += current.elements()
        if rows:
            needs_rows = target.format.writer.omits_empty_parts
            return sum(rows), [part for part, n in enumerate(rows) if n or not needs_rows] or [0]
        files.write_all(iter(()) if current.is_reduced else current.elements())
    return files.writer.written, range(files.part)


def _write(plan: Plan, target: Target, progress: bool | None) -> Written:
    with sole_writer(target, always=False):
        try:
            rows, parts = _stage(plan, target, progress)
            return Written(rows, target.publish(parts))
        except BaseException:
            target.discard()
            raise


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
    storage = storage_for(path, storage_options)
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
        storage_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Written:
        """Write every element, in the format and compression that the extension names.

        `{part}` in the name numbers the files. After an error, earlier output is as it was.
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
        )
        if resume:
            every = max(arguments.number("checkpoint_every", checkpoint_every), 0)
            return ResumableWrite(self._plan, target, every).run(progress)
        return _write(self._plan, target, progress)
