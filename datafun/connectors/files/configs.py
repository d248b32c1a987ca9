"""The configs of the sources that read files: a format's options together with a storage's.

Each option is explained once, under `Args:` in the docstring of the class that brings it.
"""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from inspect import cleandoc
from typing import Any, Literal, TypeVar

from datafun.connectors.files.folders import FolderOptions, TypedFolderOptions
from datafun.engine.config import Config
from datafun.engine.failures import OnError
from datafun.formats.base import Extensions
from datafun.formats.cell_types import Types
from datafun.formats.csv.options import CSVOptions
from datafun.formats.json.document import JSONOptions
from datafun.formats.json.lines import JSONLinesOptions
from datafun.formats.parquet.reader import ParquetOptions
from datafun.formats.registry import Format
from datafun.formats.text import TextOptions
from datafun.storage.gcs.client import GCSOptions
from datafun.storage.routing import Paths

ConfigClass = TypeVar("ConfigClass", bound=type[Any])

_ARGS_SECTION = re.compile(r"\n\nArgs:((?:\n +.*)*)")
_ARGS_ENTRY = re.compile(r"\n {4}(\w+):.*(?:\n {5}.*)*")


def _own_help(kind: type) -> dict[str, str]:
    """The entries under `Args:` in a class's docstring, by option. Each starts with a newline."""
    section = _ARGS_SECTION.search(cleandoc(kind.__doc__ or ""))
    if section is None:
        return {}
    return {entry[1]: entry[0] for entry in _ARGS_ENTRY.finditer(section[1])}


def explain_options(config: ConfigClass) -> ConfigClass:
    """Give a config's docstring the help of every field, from the nearest base that has it."""
    help_of: dict[str, str] = {}
    for base in reversed(config.__mro__):
        help_of |= _own_help(base)
    entries = "".join(help_of.get(each.name, "") for each in fields(config))
    text = _ARGS_SECTION.sub("", cleandoc(config.__doc__ or ""))
    summary, heading, example = text.partition("\n\nExample:")
    config.__doc__ = f"{summary}\n\nArgs:{entries}{heading}{example}"
    return config


@dataclass
class FilesConfig(Config):
    """The options of every source that reads files.

    Args:
        path: A file, a folder, a glob (`**` includes subfolders), a URL, or a list of them. The
            files of each are read in sorted order. A range such as `s-{000..127}.tar` expands as
            in a shell.
        missing_ok: Whether a path that matches nothing gives no records. By default it raises
            `NoFilesError`.
        on_error: What to do with a record that cannot be read: `"raise"`, `"skip"` (with one
            warning at the end), or a function that takes a `Failure`, such as `DeadLetters`.
    """

    path: Paths = field(kw_only=False)
    _: KW_ONLY
    missing_ok: bool = False
    on_error: OnError = "raise"


@dataclass(kw_only=True)
class AnyStorageConfig(FilesConfig):
    """The options of a source whose paths choose their storage.

    Args:
        storage_options: Options for the storage behind a URL, such as credentials. Most go to
            fsspec. For `gs://` they are the bucket options of `GCSDatasetConfig`.
    """

    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass
class BucketConfig(GCSOptions, FilesConfig):
    """The options of a source that reads from Google Cloud Storage.

    Args:
        path: A `gs://bucket/name` URL of an object, a folder or a glob, or a list of them.
        download_path: The folder in which downloaded objects are cached.
        service_account: The path of a service account's JSON key file. By default, Google's
            application default credentials are used.
        project: The Google Cloud project that the client acts for. Reading objects needs none.
        anonymous: Whether to send no credentials, for a public bucket.
        user_project: The project to bill for a requester-pays bucket.
        cache: Whether to keep downloaded objects under `download_path` for later runs.
        timeout: How many seconds each request waits for the server.
        retries: How many times a request is repeated after a temporary failure.
    """


@dataclass(kw_only=True)
class _ExtensionOptions:
    """The option of a source that takes files of any kind.

    Args:
        allowed_extensions: Of the files that a folder or glob finds, take only those with one of
            these extensions. Case and a compression suffix are ignored. By default, all.
    """

    allowed_extensions: Extensions = None


@dataclass(kw_only=True)
class _CSVFolderOptions(FolderOptions):
    """Widens the type of `types`, as the CSV reader takes "infer" out before it converts."""

    types: Types | Literal["infer"] = None


def format_config(id: str, format: Format, name: str, storage_config: type[FilesConfig]) -> type:
    """Make the config of a format that has no class below."""
    format_options = format.reader.options_class
    has_own_types = any(each.name == "types" for each in fields(format_options))
    folder_options = FolderOptions if has_own_types else TypedFolderOptions
    folder = "gs://data" if storage_config is BucketConfig else "data"
    path = f"{folder}/*{format.extensions[0]}"
    docstring = f"""The options of `load("{id}", ...)`.

    Example:
        >>> dfn.load("{id}", path="{path}", include_path=True)
        <Dataset {id}({path})>
    """
    bases = folder_options, format_options, storage_config
    return explain_options(dataclass(type(name, bases, {"__doc__": docstring})))


@explain_options
@dataclass
class TextDatasetConfig(TypedFolderOptions, TextOptions, AnyStorageConfig):
    """The options of `load("text", ...)`.

    Example:
        >>> _ = dfn.load(["  indented"]).write("notes.txt")
        >>> dfn.load("text", path="notes.txt", strip=True).collect()
        ['indented']
    """


@explain_options
@dataclass
class CSVDatasetConfig(_CSVFolderOptions, CSVOptions, AnyStorageConfig):  # type: ignore[misc]
    """The options of `load("csv", ...)`.

    Example:
        >>> _ = dfn.load(["shop;rent", "Lyon;1.250,50"]).write("shops.csv", format="text")
        >>> marks = {"decimal": ",", "thousands": "."}
        >>> dfn.load("csv", path="shops.csv", types={"rent": float}, **marks).collect()
        [{'shop': 'Lyon', 'rent': 1250.5}]
    """


@explain_options
@dataclass
class JSONDatasetConfig(TypedFolderOptions, JSONOptions, AnyStorageConfig):
    """The options of `load("json", ...)`.

    Example:
        >>> _ = dfn.load(['{"rows": [{"id": 1}, {"id": 2}]}']).write("a.json", format="text")
        >>> dfn.load("json", path="a.json", items="rows").collect()
        [{'id': 1}, {'id': 2}]
    """


@explain_options
@dataclass
class JSONLinesDatasetConfig(TypedFolderOptions, JSONLinesOptions, AnyStorageConfig):
    """The options of `load("jsonl", ...)`.

    Example:
        >>> _ = dfn.load([{"id": 1, "note": "long"}]).write("a.jsonl")
        >>> dfn.load("jsonl", path="*.jsonl", columns=["id"], include_path=True).collect()
        [{'id': 1, 'path': 'a.jsonl'}]
    """


@explain_options
@dataclass
class ParquetDatasetConfig(TypedFolderOptions, ParquetOptions, AnyStorageConfig):
    """The options of `load("parquet", ...)`.

    Example:
        >>> orders = dfn.load([{"year": 2023, "id": 1}, {"year": 2024, "id": 2}])
        >>> _ = orders.write("lake/year={year}/part-{part}.parquet")
        >>> dfn.load("parquet", path="lake", where=lambda part: part["year"] >= 2024).collect()
        [{'id': 2, 'year': 2024}]
    """


@explain_options
@dataclass
class WholeFilesDatasetConfig(_ExtensionOptions, AnyStorageConfig):
    r"""The options of `load("files", ...)`, which gives the path and the bytes of each file.

    Example:
        >>> _ = dfn.load(["hi"]).write("notes/a.txt")
        >>> dfn.load("files", path="notes/*").collect()
        [{'path': 'notes/a.txt', 'bytes': b'hi\n'}]
    """


@explain_options
@dataclass
class GCSTextDatasetConfig(TypedFolderOptions, TextOptions, BucketConfig):
    """The options of `load("gcs-text", ...)`.

    Example:
        >>> dfn.load("gcs-text", path="gs://data/*.txt", encoding="latin-1")
        <Dataset gcs-text(gs://data/*.txt)>
    """


@explain_options
@dataclass
class GCSCSVDatasetConfig(_CSVFolderOptions, CSVOptions, BucketConfig):  # type: ignore[misc]
    """The options of `load("gcs-csv", ...)`.

    Example:
        >>> dfn.load("gcs-csv", path="gs://data/*.csv", types={"id": int})
        <Dataset gcs-csv(gs://data/*.csv)>
    """


@explain_options
@dataclass
class GCSJSONDatasetConfig(TypedFolderOptions, JSONOptions, BucketConfig):
    """The options of `load("gcs-json", ...)`.

    Example:
        >>> dfn.load("gcs-json", path="gs://data/*.json", items="rows")
        <Dataset gcs-json(gs://data/*.json)>
    """


@explain_options
@dataclass
class GCSJSONLinesDatasetConfig(TypedFolderOptions, JSONLinesOptions, BucketConfig):
    """The options of `load("gcs-jsonl", ...)`.

    Example:
        >>> dfn.load("gcs-jsonl", path="gs://data/*.jsonl", cache=False)
        <Dataset gcs-jsonl(gs://data/*.jsonl)>
    """


@explain_options
@dataclass
class GCSParquetDatasetConfig(TypedFolderOptions, ParquetOptions, BucketConfig):
    """The options of `load("gcs-parquet", ...)`.

    Example:
        >>> dfn.load("gcs-parquet", path="gs://data/*.parquet", columns=["id"])
        <Dataset gcs-parquet(gs://data/*.parquet)>
    """


@explain_options
@dataclass
class GCSDatasetConfig(_ExtensionOptions, BucketConfig):
    """The options of `load("gcs", ...)`.

    With `cache=False`, the downloaded files last only until the run ends.

    Example:
        >>> dfn.load("gcs", path="gs://data/scans/*.pdf", download_path="scans")
        <Dataset gcs(gs://data/scans/*.pdf)>
    """
