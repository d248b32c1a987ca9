"""The datasets `NAME` and `gcs-NAME`, and their configs, of the formats with no public classes."""

from dataclasses import dataclass
from typing import Any

from datafun.connectors.files import datasets as files, gcs
from datafun.connectors.files.folders import FolderOptions
from datafun.formats.registry import FORMATS, Format
from datafun.sources.option_docs import explain_options
from datafun.sources.places import DERIVED_NAMES
from datafun.storage.gcs.client import GCSOptions


@dataclass(frozen=True)
class _Family:
    """What the datasets over one kind of storage have in common."""

    id_prefix: str
    base: type
    config_bases: tuple[type, ...]
    streams: str
    example_folder: str


_FAMILIES = [
    _Family("", files.FileDataset, (files.AnyStorageConfig,), "files", "data"),
    _Family(
        "gcs-",
        gcs.BucketDataset,
        (GCSOptions, files.FilesConfig),
        "objects from Google Cloud Storage",
        "gs://data",
    ),
]


def _define(name: str, bases: tuple[type, ...], summary: str, **attributes: Any) -> Any:
    """A class of this module, where pickle looks for it in any process."""
    globals()[name] = type(name, bases, {"__module__": __name__, "__doc__": summary, **attributes})
    return globals()[name]


def _config_doc(id: str, entry: Format, family: _Family) -> str:
    path = f"{family.example_folder}/*{entry.extensions[0]}"
    return f"""The options of `load("{id}", ...)`.

    Example:
        >>> dfn.load("{id}", path="{path}", include_path=True)
        <Dataset {id}({path})>
    """


def _derive(id: str, entry: Format, family: _Family) -> None:
    name = DERIVED_NAMES[id]
    bases: tuple[type, ...] = FolderOptions, entry.reader.options_class, *family.config_bases
    explain_options(dataclass(_define(f"{name}Config", bases, _config_doc(id, entry, family))))
    summary = f"Streams {entry.name.capitalize()} {family.streams}."
    _define(name, (family.base,), summary, _id=id, _format=entry)


def _derive_all() -> None:
    for family in _FAMILIES:
        for entry in FORMATS.values():
            id = family.id_prefix + entry.name
            if id in DERIVED_NAMES:
                _derive(id, entry, family)


_derive_all()
