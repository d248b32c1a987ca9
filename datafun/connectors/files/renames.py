"""The renames that a plain write has begun, stored so that the next write can finish them.

Until then the output is a mix, and if it was the input, the staged files are the only copy.
"""

import json
from contextlib import suppress
from dataclasses import replace

from datafun.connectors.files.stale_parts import find_stale_parts, write_manifest
from datafun.connectors.files.target import Target
from datafun.errors import RunError, warn
from datafun.values.reprs import describe_error, public_url

FORMAT = 1


def store_renames(target: Target, renames: dict[str, str], counts: dict[str, int]) -> None:
    """`counts` has the number of parts, by each output's path."""
    folder, path = target.folder, target.renames_path(target.token)
    stored = {
        "format": FORMAT,
        "renames": {
            old.removeprefix(folder): new.removeprefix(folder) for old, new in renames.items()
        },
        "counts": {output.removeprefix(folder): count for output, count in counts.items()},
    }
    # This also tries the rights to copy and to delete, before the output is touched.
    target.storage.write_bytes(path + ".tmp", json.dumps(stored).encode())
    target.storage.rename(path + ".tmp", path)


def finish_renames(target: Target, token: str, staged: list[str]) -> None:
    """Those of an earlier write, if it began any."""
    path = target.renames_path(token)
    if (data := target.storage.read_bytes(path)) is None:
        return
    try:
        _carry_out(target, data, staged)
        target.storage.remove(path)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise RunError(
            f"An earlier write of {target.options.path} stopped while it renamed its files, and "
            f"cannot be finished ({describe_error(error)}). Mend that, and run again. Or, to give "
            f"up the files that it staged, delete {public_url(path)}."
        ) from error
    warn(
        f"An earlier write of {target.options.path} had stopped while it renamed its files. It is "
        "now finished, so if this write reads that output, it reads the earlier write's result."
    )


def _carry_out(target: Target, data: bytes, staged: list[str]) -> None:
    stored, folder = json.loads(data), target.folder
    if stored["format"] > FORMAT:
        raise ValueError("it was made by a newer datafun")
    names = [*stored["renames"].values(), *stored["counts"]]
    if any(name.startswith("/") or ".." in name.split("/") for name in names):
        raise ValueError("it names a file outside the output's folder")
    for old, new in stored["renames"].items():
        if folder + old in staged:
            with suppress(FileNotFoundError):  # another write may be finishing it too
                target.storage.rename(folder + old, folder + new)
    for name, count in stored["counts"].items():
        output = replace(target, path=folder + name)
        find_stale_parts(output, count).remove()
        write_manifest(output, count)
