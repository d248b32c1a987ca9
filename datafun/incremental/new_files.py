"""File sources that list only the files that are new or changed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from datafun.connectors.files.gcs import DownloadSource
from datafun.connectors.files.listing import selective_storage
from datafun.connectors.files.source import FileSource
from datafun.connectors.files.whole_files import WholeFiles
from datafun.engine.context import StepContext
from datafun.engine.roles import InWorkers
from datafun.engine.steps import Plan, Source
from datafun.errors import RunError
from datafun.formats.base import Part
from datafun.incremental.tracker import Tracker
from datafun.storage.archives.zip import Member
from datafun.storage.base import File
from datafun.storage.local import LocalStorage
from datafun.values.hashes import digest

#: By each file's name: text that changes when the file does, if its storage has any.
Versions: TypeAlias = dict[str, str | None]

#: So many files are remembered though a run did not list them, as they may come back.
_MOST_UNLISTED = 10_000


def _name(file: File) -> str:
    if isinstance(file, Member):
        return f"zip://{file.name}::{_name(file.archive)}"
    if isinstance(file.storage, LocalStorage):
        return os.path.abspath(file.location)
    query = file.location.partition("?")[2]
    # A web address's query tells files apart, but may be secret.
    if query and "?" not in file.path:
        return f"{file.path}?{digest(query)}"
    return file.path


def _version(file: File) -> str | None:
    version = file.fingerprint if file.version is None else file.version
    if version is None or file.is_pipe:
        return None
    return f"{file.size} {version}"


def _is_new(name: str, version: str | None, delivered: Versions) -> bool:
    if "@" in name and name not in delivered:
        from datafun.stored.defaults.services import without_container

        name = without_container(name)
    return version is None or delivered.get(name) != version


def _is_new_file(delivered: Versions, file: File) -> bool:
    return _is_new(_name(file), _version(file), delivered)


def versions_after(delivered: Versions, listings: list[Versions]) -> Versions:
    """Add a run's listings to the delivered files. Those that were listed last come last."""
    listed: Versions = {}
    for listing in listings:
        listed = listing | listed
    unlisted = [(name, version) for name, version in delivered.items() if name not in listed]
    return dict(unlisted[-_MOST_UNLISTED:]) | listed


@dataclass(frozen=True, eq=False)
class NewFiles:
    delivered: Versions
    #: The state may lie among the files.
    state_path: str
    listener: Tracker

    def pick(self, partitions: Sequence[Any], context: StepContext) -> list[Any]:
        self.listener.check_open()
        files = [each.file if isinstance(each, Part) else each for each in partitions]
        names = list(map(_name, files))
        found = dict(zip(names, map(_version, files), strict=True))
        found.pop(self.state_path, None)
        if self.listener.listing is None:
            self.listener.listing = found
        # A resumed run keeps to its checkpoint's listing. Later files wait for the next block.
        listed = context.scope.reading.progress.setdefault(context.step, self.listener.listing)
        if unknown := [name for name, version in listed.items() if version is None]:
            raise RunError(
                f"{unknown[0]} has no time or version that would show a change, so it would be "
                "delivered in every run. Give Incremental by=, to go by its records."
            )
        return [
            partition
            for partition, name in zip(partitions, names, strict=True)
            if name in listed and _is_new(name, listed[name], self.delivered)
        ]


def of_new_files(plan: Plan, new_picker: Callable[[Source], NewFiles]) -> Plan:
    source = plan.source
    if isinstance(source, FileSource | WholeFiles | DownloadSource) and source.picker is None:
        picker = new_picker(source)
        is_new = partial(_is_new_file, picker.delivered)
        storage_for = partial(selective_storage, source.listing.storage_for, is_new)
        listing = replace(source.listing, storage_for=storage_for)
        return Plan(replace(source, listing=listing, picker=picker), plan.nodes)
    if source.inputs and (source.traits.passes_records or isinstance(source, InWorkers)):
        inputs = tuple(of_new_files(inner, new_picker) for inner in source.inputs)
        return Plan(replace(source, inputs=inputs), plan.nodes)
    if source.listener:
        raise ValueError(f"{source.name!r} is already piped through an Incremental with no by=")
    raise ValueError(
        f"With no by=, Incremental picks the new files of a file source, and {source.name!r} is "
        "not one. Give by= the field that grows, such as the time of a record's last change."
    )
