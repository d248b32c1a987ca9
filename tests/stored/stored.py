"""Reading and writing the files that the releases made."""

import os
import pickle
import shutil
from functools import cache
from pathlib import Path
from unittest.mock import patch

import datafun as dfn

#: The commit of each.
RELEASES = {"1.0": "0a342cd", "1.1": "d5418bb"}
FIXTURES = Path(__file__).parent.parent / "fixtures" / "release-1.0"
#: Stands for the working folder, where the release stores an absolute path.
FOLDER = "/the-working-folder"
ONE_PLACE = "/proc/self/cwd"


def folder(release):
    return FIXTURES.with_name(f"release-{release}")


def recording():
    """The release that `make_fixtures` is running."""
    release = dfn.__version__.rpartition(".")[0]
    assert release in RELEASES, "only a release may write fixtures"
    return release


def keep(path, name):
    shutil.copy(path, folder(recording()) / name)


def save(name, entries):
    """Each entry is a pickle of its own, so that one which no longer loads fails alone."""
    pickles = {key: pickle.dumps(value, 5) for key, value in entries.items()}
    (folder(recording()) / f"{name}.pickle").write_bytes(pickle.dumps(pickles, 5))


@cache
def _pickles(name, release):
    return pickle.loads((folder(release) / f"{name}.pickle").read_bytes())


def keys(name, release):
    return list(_pickles(name, release))


def load(name, key, release="1.0"):
    return pickle.loads(_pickles(name, release)[key])


def files_in(top):
    """The bytes of each file below a folder, hidden ones too."""
    paths = sorted(path for path in Path(top).rglob("*") if path.is_file())
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in paths}


def put_files(files):
    for name, content in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (1_700_000_000, 1_700_000_000))  # a checkpoint compares this time


def in_one_place():
    """Gives the working folder one name on every Linux, for a path that cannot be replaced."""
    return patch("os.getcwd", return_value=ONE_PLACE)


def without_folder(value):
    return _replaced(value, os.getcwd(), FOLDER)


def with_folder(value):
    return _replaced(value, FOLDER, os.getcwd())


def _replaced(value, old, new):
    kind = type(value)
    if kind is str:
        return value.replace(old, new)
    if kind is dict:
        return dict(_replaced(list(value.items()), old, new))
    if kind in (list, tuple):
        return kind(_replaced(item, old, new) for item in value)
    return value
