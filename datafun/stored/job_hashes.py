"""The hashes by which earlier releases knew a job's items."""

from contextlib import suppress
from typing import Any

from datafun.values.hashes import described_hash, pickled_parts

_FOLDER_OPTIONS = {"hive": None, "where": None, "types": None}
_CSV_OPTIONS = {"quotechar": '"', "escapechar": None, "skip_footer": 0, "hive": None, "where": None}
#: By a class's name: the options that it has gained since 1.0, with their defaults.
_ADDED_OPTIONS: dict[str, dict[str, Any]] = {
    "CSVDatasetConfig": _CSV_OPTIONS,
    "JSONDatasetConfig": _FOLDER_OPTIONS | {"multiple": False},
    "JSONLinesDatasetConfig": _FOLDER_OPTIONS,
    "ParquetDatasetConfig": _FOLDER_OPTIONS,
    "TextDatasetConfig": _FOLDER_OPTIONS,
    "ELKDatasetConfig": {"auth": None},
    "LinkHeader": {"carry": None},
    "NextUrl": {"carry": None},
}


def first_release_hash(item: Any) -> str | None:
    """What release 1.0 may have stored, where that is not `content_hash`.

    It left out an array's type and shape, and took a dict that had once held a key other than text
    for one that is not plain. Its configs had fewer options.
    """
    with suppress(Exception):  # then it stored none
        return described_hash(item, _first_release_parts)
    return None


def _first_release_parts(value: Any) -> list[Any] | None:
    if hasattr(value, "tolist"):
        return [value.tolist()]
    parts = pickled_parts(value.__reduce_ex__(4))
    added: dict[str, Any] = {}
    for base in type(value).__mro__:
        added |= _ADDED_OPTIONS.get(base.__name__.removeprefix("GCS"), {})
    if not (added and parts):
        return parts
    unset = {name for name, default in added.items() if getattr(value, name) == default}
    return [_without(part, unset) if type(part) is dict else part for part in parts]


def _without(state: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: item for name, item in state.items() if name not in names}
