"""Reading and writing the files that release 1.0 made."""

import os
import pickle
from functools import cache
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures" / "release-1.0"
#: Stands for the working folder, where the release stores an absolute path.
FOLDER = "/the-working-folder"


def save(name, entries):
    """Each entry is a pickle of its own, so that one which no longer loads fails alone."""
    pickles = {key: pickle.dumps(value, 5) for key, value in entries.items()}
    (FIXTURES / f"{name}.pickle").write_bytes(pickle.dumps(pickles, 5))


@cache
def _pickles(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def load(name, key):
    return pickle.loads(_pickles(name)[key])


def files_in(folder):
    """The bytes of each file below a folder, hidden ones too."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def put_files(files):
    for name, content in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (1_700_000_000, 1_700_000_000))  # a checkpoint compares this time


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
