"""What Spark, Hadoop, Delta Lake and Iceberg keep beside the data in a folder."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from datafun.errors import DatafunError
from datafun.storage.base import File, Storage
from datafun.storage.compression import split_compression
from datafun.storage.paths import chain_of, split
from datafun.values.reprs import public_url

MARKER_FOLDERS = {"_temporary", "_spark_metadata", "_delta_log"}
_MARKER_FILE = re.compile(
    r"_SUCCESS|_metadata|_common_metadata|_(started|committed)_(vacuum)?\d+|.*_\$folder\$"
    r"|~\$.*\.xls[xm]?"  # Excel's lock on a workbook that is open
)
_BARE_PART = re.compile(r"\d{6}_\d+(_copy_\d+)?|part-([mr]-)?\d{5}")
_PARTITION_FOLDERS = re.compile(r"(?<=/)([^/=]+=[^/]*/)+$")


def is_marker(file: File, path: str) -> bool:
    """Whether a file that `path` found is bookkeeping or unfinished work, and not asked for."""
    if file.named:
        return False
    *folders, name = chain_of(file.location).own.split("/")
    markers = [folder for folder in folders if folder in MARKER_FOLDERS]
    if _MARKER_FILE.fullmatch(name):
        markers.append(name)
    return not all(_spells_out(path, marker) for marker in markers)


def is_bare_part(path: str) -> bool:
    """Whether a file is named as Hive and Hadoop name their data files, with no extension."""
    return bool(_BARE_PART.fullmatch(split_compression(path)[0].rpartition("/")[2]))


def _spells_out(path: str, marker: str) -> bool:
    segments = re.split(r"[/\\]", path)
    return any(each.startswith("_") and fnmatchcase(marker, each) for each in segments)


def table_doubt(path: str, found: Sequence[File], storage: Storage) -> str | None:
    """A message if the files belong to a table, whose log alone says which of their rows count."""
    data = [file for file in found if file.location.endswith((".parquet", ".avro"))]
    if not data or data[0].named:
        return None
    if _is_delta(path, found, storage):
        table = "a Delta Lake"
        package = "deltalake"
    elif _is_iceberg(data[0], storage):
        table = "an Iceberg"
        package = "pyiceberg"
    else:
        return None
    return (
        f"{public_url(path)} has files of {table} table, whose log is not read: deleted rows and "
        f"old versions of rows may be among the records. Read the table with the {package} "
        "package, and load what that gives. To read the files as they are, list each in path=."
    )


def _is_delta(path: str, found: Sequence[File], storage: Storage) -> bool:
    if any("/_delta_log/" in file.location for file in found):
        return True
    before, own, after = chain_of(path)
    root = own if own.endswith("://") else _PARTITION_FOLDERS.sub("", split(own)[0])
    return _has_match(storage, f"{before}{root}_delta_log/*.json{after}")


def _is_iceberg(file: File, storage: Storage) -> bool:
    inside = re.match(r"(.*/|)data/", file.location)
    return inside is not None and _has_match(storage, f"{inside[1]}metadata/*.metadata.json")


def _has_match(storage: Storage, pattern: str) -> bool:
    with suppress(OSError, DatafunError):  # the user may be allowed only the files they asked for
        return bool(storage.find(pattern))
    return False
