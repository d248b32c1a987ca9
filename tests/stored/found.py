"""Runs that release 1.1 began, over files that are now read otherwise, or refused."""

import io
import tarfile
import warnings

import datafun as dfn
from tests.stored import stored

TWO = '{"n": 1}\n{"n": 2}\n'


def loading(files, *arguments, **options):
    def load():
        stored.put_files(files)
        return dfn.load(*arguments, **options)

    return load


def scattered():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in "a.x", "b.x", "c.x", "b.y", "d.csv":
            archive.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


LAKE = {f"lake/year={year}/a.csv": "n\nx\ny\n" for year in (2023, 2024)}
CASES = {
    "arrays": loading({"arrays/a.json": "[1, 2]", "arrays/b.json": "[3, 4]"}, "arrays"),
    "lake": loading(LAKE, "lake"),
    "where": loading(LAKE, "lake", where=lambda part: part["year"] in {"2024"}),
    "subfolder": loading({"top/a.jsonl": TWO, "top/old/b.jsonl": TWO}, "top"),
    "ndjson": loading({"two/a.jsonl": TWO, "two/b.ndjson": TWO}, "jsonl", "two"),
    "columns": loading({"a.jsonl": TWO}, "a.jsonl", columns=["n", "absent"]),
    "tar": loading({"a.tar": scattered()}, "a.tar"),
}


def rest(name, state):
    with warnings.catch_warnings(action="ignore"):
        return list(CASES[name]().open(stored.with_folder(state)))


def record():
    found = {}
    for name, make in CASES.items():
        with warnings.catch_warnings(action="ignore"), make().open() as run:
            next(run)
            state = stored.without_folder(run.state_dict())
        found[name] = state, rest(name, state)
    stored.save("found", found)
