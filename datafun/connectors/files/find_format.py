"""The format of the files in a folder, a glob or a list, from their extensions."""

from collections.abc import Callable
from functools import partial

from datafun.connectors.files.listing import Listing
from datafun.connectors.sparing import sparing_storage
from datafun.errors import UnrecognizedDatasetError, warn
from datafun.formats.registry import format_of, known_extensions
from datafun.storage.base import Storage
from datafun.storage.zip_archives import is_zip
from datafun.values.reprs import listing


def find_format(paths: tuple[str, ...], storage_for: Callable[[str], Storage], hive: bool) -> str:
    """Lists only the paths that have no extension of their own."""
    if len(paths) == 1 and (only := format_of(paths[0])):
        return only
    names = [path for path in paths if format_of(path)]
    others = tuple(path for path in paths if not format_of(path))
    opening_none = partial(sparing_storage, storage_for, lambda file: False)
    unnamed = Listing(others, opening_none, is_hive=hive, offers_missing_ok=False)
    if unnamed.paths or not paths:
        names += (file.path for file in unnamed.data_files(lambda doubt: None))
    if not hive and not any(map(format_of, names)):  # such as a README above a lake's folders
        return find_format(paths, storage_for, hive=True)
    examples = {format_of(name): name for name in reversed(names)}
    unknown = examples.pop(None, None)
    shown = Listing(paths, storage_for)
    if not examples:
        example = f", such as {unknown}," if unknown else ""
        archives = (
            "For archives, give a path that ends with .zip. " if is_zip(unknown or "") else ""
        )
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
    if unknown:
        warn(
            f"{shown}: files such as {unknown} are passed over, as their extension names no format."
            f' To say that this is right, name the format: load("{format}", path=...).'
        )
    return format
