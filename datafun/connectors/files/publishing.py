"""Staged files become the output: all get the same fields, and then their names."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from datafun.connectors.files.file_writer import FileWriter, StagedPart
from datafun.connectors.files.renames import store_renames
from datafun.connectors.files.stale_parts import StaleParts, find_stale_parts, write_manifest
from datafun.connectors.files.target import REWRITTEN, Target
from datafun.errors import CheckpointError, DataError, ServiceError, warn
from datafun.formats.registry import format_of
from datafun.values.reprs import describe_error, public_url


class _Move(NamedTuple):
    part: StagedPart
    output: Target
    number: int

    @property
    def final(self) -> str:
        return self.output.final(self.number)


class Publication:
    """Each output's parts are numbered anew from 0. A partition is an output of its own."""

    def __init__(self, target: Target, parts: Sequence[StagedPart]) -> None:
        self._target = target
        self._outputs: dict[str, list[_Move]] = {}
        for part in parts:
            output = replace(target, path=part.path) if part.path else target
            moves = self._outputs.setdefault(output.path, [])
            moves.append(_Move(part, output, len(moves)))
        self._all = [move for moves in self._outputs.values() for move in moves]
        self._left = self._all
        self._renamed = 0
        self._stale: list[StaleParts] = []

    @property
    def paths(self) -> list[str]:
        return [move.final for move in self._all]

    def pass_over_published(self) -> None:
        """A crash may have cut an earlier publication short."""
        staged, self._left = self._target.existing(), []
        published: dict[str, set[str]] = {}
        for move in self._all:
            if self._target.staged(move.part.number) in staged:
                self._left.append(move)
                continue
            if move.output.folder not in published:
                published[move.output.folder] = move.output.existing()
            if move.final not in published[move.output.folder]:
                raise CheckpointError(f"The file {public_url(move.final)} is gone.")

    def refuse_to_replace(self) -> None:
        """For new records only, which must not take the place of those of earlier runs."""
        for move in self._left:
            if move.number == 0 and move.final in move.output.existing():
                raise DataError(
                    f"{public_url(move.final)} holds records of an earlier run, which Incremental "
                    "does not give again, so replacing it would lose them. Give each run's files a "
                    'name of their own, as in f"{today}-{{part}}.parquet".'
                )

    def warn_of_neighbours(self) -> None:
        """Where a partition is a folder, whoever reads it gets the rows of all its files."""
        for output, moves in ((own[0].output, own) for own in self._outputs.values()):
            others = output.existing() - {move.final for move in moves}
            names = (path.removeprefix(output.folder) for path in others)
            found = [name for name in names if format_of(name) and not name.startswith((".", "_"))]
            if found:
                warn(
                    f"{public_url(output.folder)} still has {len(found):,} file(s) that this write "
                    f"did not make, such as {min(found)}, and reading the partition gives their "
                    "rows too. If it was to replace them, delete them."
                )
                return

    def carry_out(self, is_resumable: bool) -> None:
        target = self._target
        rewritten = self._rewrite()
        counted = [(moves[0].output, len(moves)) for moves in self._outputs.values()]
        self._stale = [find_stale_parts(output, count) for output, count in counted]
        renames = {}
        for move in self._left:
            suffix = REWRITTEN if move.part.number in rewritten else ""
            renames[target.staged(move.part.number) + suffix] = move.final
        if is_resumable:
            with self._explained("Mend the cause, and make the same call again to finish it."):
                self._rename(renames, counted)
        elif len(renames) > 1 or any(stale.ours for stale in self._stale):
            self._rename_in_stored_steps(renames, counted)
        else:
            self._rename_in_one_step(renames, counted)

    def _rename_in_one_step(
        self, renames: dict[str, str], counted: list[tuple[Target, int]]
    ) -> None:
        try:
            self._rename(renames, counted)
        except PermissionError as error:
            error.add_note(
                f"datafun: {self._target.options.path} is whole, with either its earlier content "
                "or the new. Writing it needs the rights to create, copy and delete files there."
            )
            raise

    def _rename_in_stored_steps(
        self, renames: dict[str, str], counted: list[tuple[Target, int]]
    ) -> None:
        target, path = self._target, self._target.renames_path(self._target.token)
        try:
            store_renames(target, renames, {output.path: count for output, count in counted})
        except OSError as error:
            error.add_note(
                f"datafun: {target.options.path} is as it was. Writing it needs the rights to "
                "create, copy and delete files there. The next write may first finish this one."
            )
            raise
        remedy = (
            f"Keep the staged files, which {public_url(path)} lists with their final names. "
            "Mend the cause; the next write of this path then finishes this one before it reads "
            "its input."
        )
        with self._explained(remedy):
            self._rename(renames, counted)
            target.storage.remove(path)

    def _rename(self, renames: dict[str, str], counted: list[tuple[Target, int]]) -> None:
        storage = self._target.storage
        self._renamed = len(self._all) - len(renames)
        for staged, final in renames.items():
            storage.rename(staged, final)
            if staged.endswith(REWRITTEN):
                storage.remove(staged.removesuffix(REWRITTEN))
            self._renamed += 1
        for stale, (output, count) in zip(self._stale, counted, strict=True):
            stale.remove()
            write_manifest(output, count)

    @contextmanager
    def _explained(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            state = (
                f"{self._target.options.path} may be a mix of earlier and new files: the write "
                f"stopped with {self._renamed:,} of its {len(self._all):,} renamed"
            )
            if isinstance(error, OSError) and not self._target.is_local:
                raise ServiceError(f"{state} ({describe_error(error)}). {remedy}") from error
            error.add_note(f"datafun: {state}. {remedy}")
            raise

    def _rewrite(self) -> set[int]:
        """Before any is renamed, as their values may prove to have no type in common."""
        parts = [move.part for move in self._all if move.part.fields is not None]
        distinct = list(dict.fromkeys(part.fields for part in parts))
        if len(distinct) < 2 and not any(part.changes for part in parts):
            return set()
        with closing(FileWriter(self._target)) as files:
            files.encoder.adopt(distinct)
            common = files.encoder.fields
            behind = [
                each for each in self._left if each.part.changes or each.part.fields != common
            ]
            for move in behind:
                files.rewrite(*move)
        return {move.part.number for move in behind}

    def warn_of_doubtful(self) -> None:
        """Of the first output that has any."""
        for stale in self._stale:
            if stale.doubtful:
                stale.warn_of_doubtful()
                return
