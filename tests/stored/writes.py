"""The writes that the releases left unfinished. They are frozen."""

import os
import pickle
import time
from contextlib import chdir, suppress
from dataclasses import dataclass, field

import datafun as dfn
from tests.stored import stored


@dataclass(frozen=True)
class Write:
    path: str
    options: dict = field(default_factory=dict)
    #: The options with which `load` gives the elements back.
    reading: dict = field(default_factory=dict)
    rows: int = 60
    has_dead_letters: bool = False
    #: It was stopped while it renamed its whole parts, and not while it wrote them.
    is_renaming: bool = False

    def fails(self, n):
        return self.has_dead_letters and n % 3 == 0

    def element(self, n):
        if self.fails(n):
            raise ValueError(n)
        return f"é{n}" if ".txt" in self.path else {"n": str(n), "text": "é"}

    def run(self, watch):
        on_error = dfn.DeadLetters("dead.jsonl") if self.has_dead_letters else "raise"
        ds = dfn.load(range(self.rows)).tap(watch).map(self.element, on_error=on_error)
        return ds.write(self.path, resume=True, checkpoint_every=0, **self.options)


PARTS = {"rows_per_file": 16}
UTF16 = {"encoding": "utf-16"}
CP1252 = {"encoding": "cp1252"}
COLUMNS = {"columns": ["text", "n"]}
ARRAY = {"items": "."}

CASES = {
    "text": Write("a.txt"),
    "text in utf-16": Write("a.txt", UTF16, UTF16),
    "text in xz": Write("a.txt.xz"),
    "csv with held rows": Write("a.csv"),
    "csv after its held rows": Write("a.csv", rows=2200),
    "csv with columns": Write("a.csv", COLUMNS | CP1252 | {"delimiter": ";"}, CP1252),
    "csv in utf-16": Write("a.csv", COLUMNS | UTF16, UTF16),
    "csv for a spreadsheet in bzip2": Write("a.csv.bz2", COLUMNS | {"spreadsheet": True}),
    "csv in parts": Write("{part}.csv", PARTS),
    "tsv": Write("a.tsv", COLUMNS | {"format": "tsv"}),
    "json": Write("a.json", reading=ARRAY),
    "json in zstandard": Write("a.json.zst", COLUMNS, ARRAY),
    "json in parts": Write("{part}.json", PARTS, ARRAY),
    "jsonl": Write("a.jsonl"),
    "jsonl in gzip": Write("a.jsonl.gz"),
    "jsonl in gzip parts": Write("out/part-{part}.jsonl.gz", PARTS),
    "jsonl through fsspec": Write("local://out/{part}.jsonl", PARTS),
    "jsonl with dead letters": Write("out/a.jsonl", has_dead_letters=True),
    "jsonl while renaming": Write("{part}.jsonl", PARTS, is_renaming=True),
    "parquet": Write("{part}.parquet", PARTS),
    "parquet with a schema": Write("{part}.parquet", PARTS | COLUMNS | {"schema": {"n": str}}),
}


def _moved(files, move):
    """A checkpoint names its dead letters by their absolute path."""
    for name, content in files.items():
        if name.endswith(".checkpoint") and "dead.jsonl" in files:
            content = pickle.dumps(move(pickle.loads(content)), 5)
        yield name, content


def restore(files):
    stored.put_files(dict(_moved(files, stored.with_folder)))


def _interrupt(write):
    def watch(n):
        if n == write.rows // 2:
            time.sleep(0.5)  # so that a checkpoint is due, however slow the disk
        if n == write.rows - 4:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        write.run(watch)


def _obstruct(write):
    third_part = write.path.replace("{part}", "000002")
    os.mkdir(third_part)
    with suppress(IsADirectoryError):
        write.run(bool)
    os.rmdir(third_part)


def _unfinished(write):
    if write.is_renaming:
        _obstruct(write)
    else:
        _interrupt(write)
    files = dict(_moved(stored.files_in("."), stored.without_folder))
    seen = []
    written = write.run(seen.append)
    done = write.rows - len(seen)
    assert done >= write.rows // 2, write
    return {"files": files, "done": done, "paths": written.paths, "left": [*stored.files_in(".")]}


def record():
    found = {}
    for name, write in CASES.items():
        os.mkdir(name)
        with chdir(name):
            found[name] = _unfinished(write)
    stored.save("writes", found)
