"""What the options of the file sources mean, written once for all the configs that share them."""

import re
from dataclasses import fields
from inspect import cleandoc
from typing import Any, TypeVar

ConfigClass = TypeVar("ConfigClass", bound=type[Any])

_OF_ALL = """
path: A file, a folder, a glob (`**` includes subfolders), a URL, or a list of them. The
    files of each are read in sorted order. A range such as `s-{000..127}.tar` expands as
    in a shell.
missing_ok: Whether a path that matches nothing gives no records. By default it raises
    `NoFilesError`.
on_error: What to do with a record that cannot be read: `"raise"`, `"skip"` (with one
    warning at the end), or a function that takes a `Failure`, such as `DeadLetters`.
storage_options: Options for the storage behind a URL, such as credentials. Most go to
    fsspec. For `gs://` they are the bucket options of `GCSDatasetConfig`.
allowed_extensions: Of the files that a folder or glob finds, read only those with one of
    these extensions. Case and a compression suffix are ignored. `None` allows all.
encoding: The encoding of the text. It is never guessed.
include_path: `True` adds the file's path to each record as the field `"path"`, and text
    names another field. An element that is not a dict is then put into one.
max_record_bytes: The size of the largest record that is read, 128 MiB by default.
strip: Whether to remove the white space around each line. If false, only the line ending
    is removed.
columns: The fields to keep, in this order. By default, all.
items: The path to an array whose elements are the records, such as `"data.rows"`, or `"."`
    for the top level. The file is then streamed. Without it, a file is one element.
multiple: Whether a file holds several values, one after another. With `items`, the array
    in each is read.
hive: Whether records get a field for each `name=value` folder in their file's path. By
    default only Parquet records do, from the folders that the path does not spell out.
where: A function that takes a dict of a file's `name=value` folders, and says whether to
    read that file.
types: Converts the values of `name=value` folders, as in `{"day": date}`. See `hive`.
"""

_OF_BUCKETS = """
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

_OF_TABLES = """
columns: The columns to keep, in this order. Names match whatever their case or the spaces
    around them. By default, all.
header: The names of the columns, for a file that has no header row.
skip_rows: How many rows stand above the header. By default, titles and comments above it
    are found and dropped.
skip_footer: How many rows to drop at the end of each file, not counting blank ones.
clean: If false, the file is read literally: its first row is the header.
decimal: The decimal mark in numbers that are converted from text.
thousands: The mark between thousands in numbers that are converted from text.
date_format: The `strptime` format of dates that are converted from text, or a dict of one
    for each column. By default, ISO 8601.
null_values: Texts that mean `None` in every column, such as `["NA"]`.
"""

_OF_CSV = """
types: A dict from a column or `name=value` folder to `int`, `float`, `Decimal`, `bool`,
    `date`, `datetime` or any function of the text. `"infer"` reads the files once more
    to find the columns' types. By default, all values are text.
delimiter: The character between cells. By default, it is found from the header.
quotechar: The character around quoted cells, or `None` if quotes are plain text.
escapechar: A character that makes the next one plain text, and is itself dropped.
"""

_OF_SHEETS = """
types: A dict from a column or `name=value` folder to `int`, `float`, `Decimal`, `bool`,
    `date`, `datetime` or any function of the text. By default, cells keep their types.
sheet: The sheet's name, or its number from 0. By default, the first visible one.
max_sheet_bytes: The size of the largest file or unpacked sheet that is loaded into memory,
    512 MiB by default.
"""


def _entries(text: str) -> dict[str, str]:
    """By name, indented to stand under `Args:` in a docstring that has no margin."""
    entries = re.split(r"\n(?=\w)", text.strip())
    return {each.partition(":")[0]: "    " + each.replace("\n", "\n    ") for each in entries}


#: For the configs with a base of this name. A later entry for an option replaces an earlier one.
_ENTRIES = {
    "object": _entries(_OF_ALL),
    "GCSOptions": _entries(_OF_BUCKETS),
    "TableOptions": _entries(_OF_TABLES),
    "CSVOptions": _entries(_OF_CSV),
    "XlsxOptions": _entries(_OF_SHEETS),
}


def explain_options(config: ConfigClass) -> ConfigClass:
    """Puts `Args:` before the example in a config's docstring, with an entry for each field."""
    known: dict[str, str] = {}
    bases = {base.__name__ for base in config.__mro__}
    for base, entries in _ENTRIES.items():
        if base in bases:
            known |= entries
    arguments = "\n".join(known[each.name] for each in fields(config) if each.name in known)
    summary, heading, example = cleandoc(config.__doc__ or "").partition("\n\nExample:")
    config.__doc__ = f"{summary}\n\nArgs:\n{arguments}{heading}{example}"
    return config
