"""Staged files become the output: all get the same fields, and then their names.

While a write renames its files the output is a mix, and if it was also the input, the staged files
are the only copy. So a plain write first stores its renames, and the next write can finish them.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from datafun.connectors.files.file_writer import FileWriter, StagedPart
from datafun.connectors.files.own_input import place_of
from datafun.connectors.files.sharded_lakes import record_latest_write, refuse_earlier_runs
from datafun.connectors.files.stale_parts import (
    FolderContents,
    StaleParts,
    find_stale_parts,
    refuse_neighbours,
    refuse_other_shards,
    write_manifest,
)
from datafun.connectors.files.target import REWRITTEN, Target
from datafun.errors import CheckpointError, DataError, RunError, ServiceError
from datafun.values.reprs import describe_error, public_url

RENAMES_FORMAT = 1


class _Move(NamedTuple):
    """A staged part, and the number that it gets in its output."""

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
        #: Each output, and the moves into it, by its path.
        self._outputs: dict[str, Target] = {}
        self._moves: dict[str, list[_Move]] = {}
        for part in parts:
            output = replace(target, path=part.path) if part.path else target
            self._outputs[output.path] = output
            moves = self._moves.setdefault(output.path, [])
            moves.append(_Move(part, output, len(moves)))
        self._all = [move for moves in self._moves.values() for move in moves]
        self._left = self._all
        self._renamed = 0
        self._contents = FolderContents(target.storage)

    @property
    def paths(self) -> list[str]:
        return [move.final for move in self._all]

    @property
    def _counts(self) -> dict[str, int]:
        """The number of parts, by each output's path."""
        return {path: len(moves) for path, moves in self._moves.items()}

    @cached_property
    def _stale(self) -> list[StaleParts]:
        counts = self._counts.items()
        return [find_stale_parts(self._outputs[path], n, self._contents) for path, n in counts]

    def pass_over_published(self) -> None:
        """Leave out the parts that were renamed before a crash cut an earlier publication short."""
        target = self._target
        names = self._contents.names(target.folder)
        self._left = []
        for move in self._all:
            if target.staged(move.part.number).removeprefix(target.folder) in names:
                self._left.append(move)
            elif not self._contents.has(move.output, move.number):
                raise CheckpointError(f"The file {public_url(move.final)} is gone.")

    def refuse_to_replace(self) -> None:
        """Raise if new records would take the place of those of earlier runs."""
        for move in self._left:
            if move.number == 0 and self._contents.has(move.output, 0):
                raise DataError(
                    f"{public_url(move.final)} holds records of an earlier run, which Incremental "
                    "does not give again, so replacing it would lose them. Give each run's files a "
                    'name of their own, as in f"{today}-{{part}}.parquet".'
                )

    def refuse_neighbours(self) -> None:
        """Raise if a partition's folder holds data of unknown origin."""
        for output in self._outputs.values():
            refuse_neighbours(output, self._contents)

    @property
    def _has_begun(self) -> bool:
        """Whether some parts were renamed before a crash. All was checked before the first."""
        return len(self._left) < len(self._all)

    @cached_property
    def _replaced(self) -> set[str]:
        """The places of the files that are written over or removed."""
        going = [move.final for move in self._all if self._contents.has(move.output, move.number)]
        for stale in self._stale:
            going += stale.ours
        return {place_of(path) for path in going if not path.endswith(".manifest")}

    def replaces_any(self, places: frozenset[str]) -> bool:
        return any(place in self._replaced for place in places)

    def refuse_unread(self, read: frozenset[str]) -> None:
        """Raise if files that were `read` are replaced together with others that were not."""
        if self._has_begun or not self.replaces_any(read):
            return
        if unread := self._replaced - read:
            raise DataError(
                f"{self._target.options.path} is rewritten in place, and that would replace "
                f"{public_url(min(unread))}, which was not read. To keep its rows, read it too, "
                "or write to another path. To replace them, delete it first."
            )

    def refuse_emptied_partitions(self, read: frozenset[str]) -> None:
        """Raise if a lake that is rewritten in place would keep files that were `read`."""
        if self._has_begun:
            return
        lake = self._target.options.path
        if kept := read - self._replaced:
            raise DataError(
                f"{lake} is rewritten in place, but no record is left for the partition of "
                f"{public_url(min(kept))}, whose old rows would stay. If they are to stay, leave "
                "that partition out of the input with where=. If they have moved or are to go, "
                "write the lake to another folder."
            )

    def carry_out(self, is_resumable: bool, shares_partitions: bool) -> None:
        """`shares_partitions` says that other shards put their parts in the same partitions."""
        outputs = list(self._outputs.values())
        for stale in self._stale:
            refuse_other_shards(stale.target, self._contents)
            stale.refuse_doubtful()
        if shares_partitions and not self._has_begun:
            refuse_earlier_runs(self._target, outputs, self._contents)
        rewritten = self._rewrite()
        if shares_partitions:
            record_latest_write(self._target, outputs, is_finished=False)
        self._rename_all(rewritten, is_resumable)
        if shares_partitions:
            record_latest_write(self._target, outputs, is_finished=True)

    def _rename_all(self, rewritten: set[int], is_resumable: bool) -> None:
        renames = {}
        for move in self._left:
            suffix = REWRITTEN if move.part.number in rewritten else ""
            renames[self._target.staged(move.part.number) + suffix] = move.final
        if is_resumable:
            with self._explained("Mend the cause, and make the same call again to finish it."):
                self._rename(renames)
        elif len(renames) > 1 or any(stale.ours for stale in self._stale):
            self._rename_in_stored_steps(renames)
        else:
            self._rename_in_one_step(renames)

    def _rewrite(self) -> set[int]:
        """Give all the parts the same fields, and return the numbers of those that changed.

        It comes before any rename, as their values may prove to have no type in common.
        """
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
                files.rewrite(move.part, move.output, move.number)
        return {move.part.number for move in behind}

    def _rename_in_one_step(self, renames: dict[str, str]) -> None:
        try:
            self._rename(renames)
        except PermissionError as error:
            error.add_note(
                f"datafun: {self._target.options.path} is whole, with either its earlier content "
                "or the new. Writing it needs the rights to create, copy and delete files there."
            )
            raise

    def _rename_in_stored_steps(self, renames: dict[str, str]) -> None:
        target = self._target
        try:
            _store_renames(target, renames, self._counts)
        except OSError as error:
            error.add_note(
                f"datafun: {target.options.path} is as it was. Writing it needs the rights to "
                "create, copy and delete files there. The next write may first finish this one."
            )
            raise
        path = target.renames_path(target.token)
        remedy = (
            f"Keep the staged files, which {public_url(path)} lists with their final names. "
            "Mend the cause; the next write of this path then finishes this one before it reads "
            "its input."
        )
        with self._explained(remedy):
            self._rename(renames)
            target.storage.remove(path)

    def _rename(self, renames: dict[str, str]) -> None:
        storage = self._target.storage
        self._renamed = len(self._all) - len(renames)
        for staged, final in renames.items():
            storage.rename(staged, final)
            if staged.endswith(REWRITTEN):
                storage.remove(staged.removesuffix(REWRITTEN))
            self._renamed += 1
        for stale, count in zip(self._stale, self._counts.values(), strict=True):
            stale.remove()
            write_manifest(stale.target, count)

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


def _store_renames(target: Target, renames: dict[str, str], counts: dict[str, int]) -> None:
    folder = target.folder
    stored = {
        "format": RENAMES_FORMAT,
        "renames": {
            old.removeprefix(folder): new.removeprefix(folder) for old, new in renames.items()
        },
        "counts": {output.removeprefix(folder): count for output, count in counts.items()},
    }
    # This also tries the rights to copy and to delete, before the output is touched.
    path = target.renames_path(target.token)
    target.storage.write_bytes(path + ".tmp", json.dumps(stored).encode())
    target.storage.rename(path + ".tmp", path)


def finish_renames(target: Target, token: str, staged: list[str]) -> bool:
    """Carry out the renames that the write with this token stored. Gives whether there were any."""
    path = target.renames_path(token)
    data = target.storage.read_bytes(path)
    if data is None:
        return False
    try:
        _carry_out_stored(target, data, staged)
        target.storage.remove(path)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RunError(
            f"An earlier write of {target.options.path} stopped while it renamed its files, and "
            f"cannot be finished ({describe_error(error)}). Mend that, and run again. Or, to give "
            f"up the files that it staged, delete {public_url(path)}."
        ) from error
    return True


def _carry_out_stored(target: Target, data: bytes, staged: list[str]) -> None:
    stored = json.loads(data)
    if stored["format"] > RENAMES_FORMAT:
        raise ValueError("it was made by a newer datafun")
    names = [*stored["renames"].values(), *stored["counts"]]
    if any(name.startswith("/") or ".." in name.split("/") for name in names):
        raise ValueError("it names a file outside the output's folder")
    folder = target.folder
    for old, new in stored["renames"].items():
        if folder + old in staged:
            with suppress(FileNotFoundError):  # another write may be finishing it too
                target.storage.rename(folder + old, folder + new)
    contents = FolderContents(target.storage)
    for name, count in stored["counts"].items():
        output = replace(target, path=folder + name)
        find_stale_parts(output, count, contents).remove()
        write_manifest(output, count)
