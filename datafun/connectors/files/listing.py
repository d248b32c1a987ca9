"""Which files a source's `path` stands for, which it passes over, and what format they have."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from posixpath import splitext
from typing import Any, NamedTuple

from datafun.connectors.files.hive import globs_of, is_field_folder
from datafun.connectors.files.table_folders import (
    MARKER_FOLDERS,
    is_bare_part,
    is_marker,
    table_doubt,
)
from datafun.errors import DataError, DatafunError, NoFilesError, UnrecognizedDatasetError
from datafun.formats.base import Extensions
from datafun.formats.registry import FORMATS, format_of, known_extensions
from datafun.storage.archives.zip import Member, ZipStorage, is_zip
from datafun.storage.base import File, Storage
from datafun.storage.compression import split_compression
from datafun.storage.local import LocalStorage
from datafun.storage.paths import MAGIC, RANGE, below, chain_of, expanded, is_note
from datafun.storage.routing import scheme
from datafun.values import arguments
from datafun.values.reprs import listing, public_url

#: A folder with more subfolders than this is refused, as the search for data in them gives up.
_MOST_SUBFOLDERS = 200
_IN_FIELD_FOLDERS = "*=*/**"
#: What follows the format's extension in a rotated log, or in a compression that is not read.
_VARIANT = r"([-._]\d[-._\dt]*|\.(lz4|lzo|br|snappy|deflate|z|7z))$"
#: The names of documents, pictures, programs, checksums and copies. They hold no records.
_NO_DATA = re.compile(
    r"(?i)(~|\.(md|rst|pdf|docx?|pptx?|rtf|html?|png|jpe?g|gif|svg|py|pyc|ipynb|sh|r|sql|ya?ml|toml"
    r"|ini|cfg|crc|md5|sha\d*|sig|asc|lock|bak|tmp|cff|bib|tex|mk|js|css|bat|ps1|rmd|rproj|dvc)"
    r"|(^|/)((make|docker|just|snake|pip)file|(md5|sha\d+|b2|check)sums?|authors|contributors"
    r"|notice|citation|changelog|codeowners|version|manifest\.in))$"
)


def endings(extensions: Extensions) -> tuple[str, ...] | None:
    """`allowed_extensions`, each in lower case and with its dot."""
    if extensions is None:
        return None
    given = arguments.names("allowed_extensions", extensions)
    return tuple("." + extension.lower().lstrip(".") for extension in given)


def _without_dots(endings: Iterable[str]) -> list[str]:
    return [ending[1:] for ending in endings]


def _ends_with(path: str, endings: tuple[str, ...]) -> bool:
    names = path.lower(), split_compression(path)[0]
    return any(name.endswith(endings) for name in names)


def _endings_of(files: list[File]) -> tuple[str, ...]:
    names = (split_compression(file.path)[0] for file in files if not is_note(file.path))
    return tuple({splitext(name)[1] for name in names} - {""})


def _is_hidden(file: File) -> bool:
    return isinstance(file, Member) and file.is_hidden


def _is_folder(path: str, found: list[File]) -> bool:
    is_chained_url = "::" in path
    return not (MAGIC.search(path) or is_chained_url or any(file.named for file in found))


def _is_folder_in_archive(path: str, found: list[File]) -> bool:
    _, own, after = chain_of(path)
    return bool(after) and not (MAGIC.search(own) or any(file.named for file in found))


def _members(path: str, archives: list[File], storage: Storage) -> list[File]:
    zipped = ZipStorage(storage)
    members = (member for archive in archives for member in zipped.members(archive))
    return [member for member in members if not is_marker(member, path)]


class _Match(NamedTuple):
    path: str
    found: list[File]
    storage: Storage


def _with_ranges_expanded(path: str, storage: Storage) -> Iterator[_Match]:
    has_range = RANGE.search(path)
    # An address holds no braces of its own, and some servers answer for any name.
    found = [] if has_range and scheme(path) in ("http", "https") else storage.find(path)
    if found or not has_range:
        yield _Match(path, found, storage)
        return
    for each in expanded(path):
        yield _Match(each, storage.find(each), storage)


class Survey(NamedTuple):
    files: list[File]
    #: A message for each reason to think that the files are not the data that was meant.
    doubts: list[str]


def _refuse(doubt: str) -> None:
    raise DataError(doubt)


def _every(files: list[File], pattern: str) -> list[File]:
    return files


@dataclass(frozen=True)
class Listing:
    """Paths, and the rules for the files that they match. Each call lists them anew."""

    paths: tuple[str, ...]
    storage_for: Callable[[str], Storage]
    #: Of the files that a folder or glob finds, only those that end so are read.
    endings: tuple[str, ...] | None = None
    missing_ok: bool = False
    #: The format's own endings, if the user has not chosen `endings`.
    format_endings: tuple[str, ...] = ()
    #: Takes the files that a pattern has found, and the pattern. It gives those to read.
    pick: Callable[[list[File], str], list[File]] = _every
    #: A folder stands for its `name=value` subfolders too, even if it has files of its own.
    is_hive: bool = False
    #: A README and its like are left out, even if any ending is allowed.
    skips_notes: bool = False
    #: The error for no files suggests `missing_ok=True`, unless they are needed to find a format.
    offers_missing_ok: bool = True

    def __str__(self) -> str:
        shown = ", ".join(map(public_url, self.paths[:3]))
        return f"{shown}, ..." if len(self.paths) > 3 else shown

    def files(self) -> list[File]:
        """All the allowed files that the paths match."""
        return [file for match in self._matches() for file in self._allowed(*match)]

    def whole_files(self) -> list[File]:
        """The same as `files`, but it raises if a folder's subfolders hold more."""
        files: list[File] = []
        for path, found, storage in self._matches():
            files += self._allowed(path, found, storage)
            if doubt := self._passed_over_below(path, found, storage, self.endings, ["*"]):
                raise DataError(doubt)
        return files

    def data_files(self, on_doubt: Callable[[str], None] = _refuse) -> list[File]:
        """The files that hold records. By default it raises if what may be data is passed over."""
        files, doubts = self.survey()
        if doubts:
            on_doubt("\n".join(doubts[:3]))
        return files

    def survey(self, looks_for_doubts: bool = True) -> Survey:
        """The files that hold records, with each zip's members in its place."""
        files: list[File] = []
        doubts: list[str | None] = []
        for path, found, storage in self._matches():
            for written in globs_of(path):  # the path may be one that was given to `write`
                if not found and (found := storage.find(written)):
                    path = written
            data = [file for file in found if not is_marker(file, path)]
            deeper = self._in_field_folders(path, data, storage)
            read_globs = self._globs_read(data, deeper)
            data += [file for file in deeper if not is_marker(file, path)]
            are_archives = is_zip(path) and not _is_folder(path, data)
            members = _members(path, data, storage) if are_archives else []
            unpacked = members if are_archives else data
            if data and not unpacked and not self.missing_ok:
                raise NoFilesError(f"{data[0].path} is an archive with no files in it.")
            files += self.pick(self._allowed(path, unpacked, storage), path)
            if looks_for_doubts:
                wanted = self.endings or _endings_of(data)
                doubts += [
                    table_doubt(path, found + deeper + members, storage),
                    self._passed_over(path, unpacked),
                    self._archives_passed_over(path, unpacked),
                    self._passed_over_below(path, data, storage, wanted, read_globs),
                ]
        return Survey(files, [doubt for doubt in doubts if doubt])

    def _globs_read(self, own: list[File], deeper: list[File]) -> list[str]:
        """The globs that match, within a folder, just the files that it stands for."""
        if not deeper:
            return ["*"]
        return ["*", _IN_FIELD_FOLDERS] if any(map(self._allows, own)) else [_IN_FIELD_FOLDERS]

    def _in_field_folders(self, path: str, own: list[File], storage: Storage) -> list[File]:
        """The files in the `name=value` subfolders that a folder stands for."""
        if any(map(self._allows, own)) and not self.is_hive:
            return []
        if _is_folder_in_archive(path, own):
            return storage.find(below(path, _IN_FIELD_FOLDERS))
        if not _is_folder(path, own):
            return []
        folder = path.rstrip("/") + "/"
        return (
            storage.find(folder + _IN_FIELD_FOLDERS) if _has_field_folder(folder, storage) else []
        )

    def _matches(self) -> Iterator[_Match]:
        if not self.paths and not self.missing_ok:
            raise NoFilesError("path is an empty list. To allow that, give missing_ok=True.")
        storages: dict[tuple[str, ...], Storage] = {}
        for path in self.paths:
            links = chain_of(path).before, *re.findall(r"[\w+.-]+://", path)
            if links not in storages:
                storages[links] = self.storage_for(path)
            yield from _with_ranges_expanded(path, storages[links])

    def _allowed(self, path: str, found: list[File], storage: Storage) -> list[File]:
        allowed = sorted(filter(self._allows, found), key=lambda file: file.order)
        if not allowed and not self.missing_ok:
            raise NoFilesError(self._nothing_at(path, found, storage))
        return allowed

    def _allows(self, file: File) -> bool:
        if _is_hidden(file):
            return False
        if file.named:
            return True
        if self.endings is None:
            return not (self.skips_notes and is_note(file.path))
        return _ends_with(file.path, self.endings)

    def _is_of_format(self, path: str) -> bool:
        if not self.format_endings:
            return False
        return _ends_with(path, self.format_endings) or is_bare_part(path)

    def _is_variant(self, path: str) -> bool:
        name = split_compression(chain_of(path).own)[0]
        return any(re.search(re.escape(ending) + _VARIANT, name) for ending in self.format_endings)

    def _refused(self, found: list[File]) -> list[str]:
        """The paths that only the format's default extensions leave out."""
        if not self.format_endings:
            return []
        return [file.path for file in found if not (self._allows(file) or _is_hidden(file))]

    def _passed_over(self, path: str, found: list[File]) -> str | None:
        refused = self._refused(found)
        missed = [each for each in refused if self._is_of_format(each) or self._is_variant(each)]
        if not missed:
            return None
        own = self.endings or ()
        every = None
        if all(_ends_with(each, self.format_endings) for each in missed):
            met = [end for end in self.format_endings if any(_ends_with(m, (end,)) for m in missed)]
            every = _without_dots([*own, *met])
        remedy = f"give allowed_extensions={every}"
        if kin := set(map(format_of, missed)) - {None, format_of(self.format_endings[0])}:
            remedy = f"load them apart, as {kin.pop()}"
        return (
            f"{public_url(path)}: {len(missed):,} file(s), such as {min(missed)}, would be passed "
            f"over, as they do not end with {listing(own)}. To read them too, {remedy}; "
            "to leave them out, give "
            f"allowed_extensions={_without_dots(own)}."
        )

    def _archives_passed_over(self, path: str, found: list[File]) -> str | None:
        refused = self._refused(found)
        missed = [each for each in refused if _ends_with(chain_of(each).own, (".zip", ".tar"))]
        if not missed:
            return None
        return (
            f"{public_url(path)}: {len(missed):,} archive(s), such as {min(missed)}, would be "
            f"passed over. Give allowed_extensions={_without_dots(self.endings or ())} to leave "
            "them out. To read them too, also add a path such as *.zip or tar://**::a.tar."
        )

    def _passed_over_below(
        self,
        path: str,
        found: list[File],
        storage: Storage,
        wanted: tuple[str, ...] | None,
        read_globs: list[str],
    ) -> str | None:
        """`wanted` has the endings of data files, or is `None` if any file is data."""

        def is_data(name: str) -> bool:
            if is_note(name):
                return False
            if wanted is None or _ends_with(name, wanted):
                return True
            return self._is_of_format(name) or self._is_variant(name)

        is_in_archive = _is_folder_in_archive(path, found)
        if not (is_in_archive or _is_folder(path, found)):
            return None
        if is_in_archive:
            read = {file.location for file in found}
            deeper = (
                file for file in storage.find(below(path, "*/**")) if not is_marker(file, path)
            )
            unread = (file.location for file in deeper if file.location not in read)
            missed = next(filter(is_data, unread), None)
        else:
            reads_field_folders = _IN_FIELD_FOLDERS in read_globs
            missed = _data_below(below(path, ""), storage, is_data, reads_field_folders)
        if missed is None:
            return None
        shown = public_url(path)
        globs = [below(shown, glob) for glob in read_globs]
        without = globs[0] if len(globs) == 1 else f"path={globs}"
        return (
            f"{below(shown, '')}: what is in its subfolders, such as {public_url(missed)}, would "
            f"be passed over. To read that too, give {below(shown, '**')}; to leave it out, "
            f"{without}."
        )

    def _nothing_at(self, path: str, refused: list[File], storage: Storage) -> str:
        shown = public_url(path)
        if refused and not is_zip(path) and all(is_zip(file.path) for file in refused):
            return (
                f"{shown} matches only archives, such as {refused[0].path}. To read their members, "
                "give a path that ends with *.zip."
            )
        if refused and self.endings:
            return (
                f"{shown} matches {len(refused):,} file(s), such as {refused[0].path}, but none "
                f"ends with {listing(self.endings or ())}. Change allowed_extensions=."
            )
        has_extension = splitext(chain_of(path).own)[1][1:2].isalpha()  # v1.2 has none
        is_no_folder = (
            has_extension
            or MAGIC.search(shown)
            or is_zip(path)
            or scheme(path) in ("http", "https")
        )
        depth = "" if is_no_folder else f" (a folder's subfolders need {below(shown, '**')})"
        allow = ", or give missing_ok=True to read nothing" if self.offers_missing_ok else ""
        return f"No file matches {shown}{storage.where(path)}. Check the path{depth}{allow}."


def _data_below(
    folder: str, storage: Storage, is_data: Callable[[str], bool], reads_field_folders: bool
) -> str | None:
    """A data file in a subfolder; or a subfolder, if there are too many to look into."""
    waiting = deque(filter(_ends_with_slash, _visible_entries(folder, storage)))
    if reads_field_folders:
        waiting = deque(each for each in waiting if not is_field_folder(each.removeprefix(folder)))
    for _ in range(_MOST_SUBFOLDERS):
        if not waiting:
            break
        paths = _visible_entries(waiting.popleft(), storage)
        for path in paths:
            if not _ends_with_slash(path) and is_data(path):
                return path
        subfolders = list(filter(_ends_with_slash, paths))
        # Down one branch first, as partitions such as year=/month=/ keep their files at the end.
        waiting.extendleft(subfolders[:1])
        waiting.extend(subfolders[1:])
    return waiting[0] if waiting else None


def _has_field_folder(folder: str, storage: Storage) -> bool:
    subfolders = filter(_ends_with_slash, _visible_entries(folder, storage))
    return any(is_field_folder(each.removeprefix(folder)) for each in subfolders)


def _ends_with_slash(path: str) -> bool:
    return path.endswith("/")


def _visible_entries(folder: str, storage: Storage) -> list[str]:
    """The paths of the first files and subfolders in a folder. A subfolder's ends with a slash."""
    with suppress(OSError, DatafunError):  # the user may be allowed only the files they asked for
        return [
            folder + name
            for name in sorted(storage.first_names(folder))
            if not name.startswith(".") and name.rstrip("/") not in MARKER_FOLDERS
        ]
    return []


class _SelectiveStorage(LocalStorage):
    def __init__(self, may_be_read: Callable[[File], bool]) -> None:
        self._may_be_read = may_be_read

    def may_be_read(self, file: File) -> bool:
        return self._may_be_read(file)

    def __reduce__(self) -> tuple[Any, ...]:
        # Each file takes its storage to a worker, which only reads.
        return LocalStorage, ()


def selective_storage(
    storage_for: Callable[[str], Storage], may_be_read: Callable[[File], bool], path: str
) -> Storage:
    """The path's storage, whose listing opens only the local files that may be read later."""
    storage = storage_for(path)
    return _SelectiveStorage(may_be_read) if isinstance(storage, LocalStorage) else storage


def _holds_no_data(path: str) -> bool:
    return is_note(path) or bool(_NO_DATA.search(chain_of(path).own))


def find_format(
    paths: tuple[str, ...], storage_for: Callable[[str], Storage], hive: bool, has_extensions: bool
) -> str:
    """The one format that the files' extensions name. A path with an extension is not listed.

    A file of no known format is refused, unless the user `has_extensions` that pick among them.
    """
    if len(paths) == 1 and (only := format_of(paths[0])):
        return only
    names = [path for path in paths if format_of(path)]
    others = tuple(path for path in paths if not format_of(path))
    opening_none = partial(selective_storage, storage_for, lambda file: False)
    unnamed = Listing(others, opening_none, is_hive=hive, offers_missing_ok=False)
    if unnamed.paths or not paths:
        found = [file.path for file in unnamed.survey(looks_for_doubts=False).files]
        names += [name for name in found if not is_note(name)] or found
    has_data = any(format_of(name) and not is_note(name) for name in names)
    if not hive and not has_data:  # such as a README above a lake's folders
        return find_format(paths, storage_for, True, has_extensions)
    examples = {format_of(name): name for name in reversed(names)}
    unknown = examples.pop(None, None)
    shown = Listing(paths, storage_for)
    if not examples:
        example = f", such as {unknown}," if unknown else ""
        archives = ""
        if unknown and is_zip(unknown):
            archives = "For archives, give a path that ends with .zip. "
        raise UnrecognizedDatasetError(
            f"No file of {shown}{example} has one of the extensions {known_extensions()}. "
            f"{archives}"
            'Name the format, as in load("csv", path=..., allowed_extensions=None).'
        )
    if len(examples) > 1:
        raise UnrecognizedDatasetError(
            f"{shown} has files of several formats, such as {listing(sorted(examples.values()))}. "
            'Name one, as in load("csv", path=...).'
        )
    [format] = filter(None, examples)
    doubtful = [name for name in names if not (format_of(name) or _holds_no_data(name))]
    if doubtful and not has_extensions:
        raise DataError(
            f"{shown}: {len(doubtful):,} file(s), such as {min(doubtful)}, would be passed over, "
            f"as their extension names no format. To read every file as {format}, give "
            "allowed_extensions=None; to leave them out, "
            f"allowed_extensions={_without_dots(FORMATS[format].extensions)}."
        )
    return format
