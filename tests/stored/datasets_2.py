"""Pickles of datasets in format 2. To record them: `python -m` this module.

Do that only to add a case. It keeps the entries that are there.
"""

# ruff: noqa: E501

import pickle
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import datafun as dfn
from tests.stored import chains, datasets, portable, revision_2, stored
from tests.stored.chains import N, numbers, rows

FIXTURE = stored.FIXTURES.parent / "datasets-2.pickle"


def _later_chain(name, given):
    return revision_2.CHAINS[name](given.hear)


# fmt: off
#: What release 1.0 did not have.
LATER = {f"later {name}": partial(_later_chain, name) for name in revision_2.CHAINS if "doubt" not in name} | {
    "agg": lambda g: rows().agg(rows="count", middle=("n", "median"), spread=("n", "std")),
    "value_counts": lambda g: rows().value_counts("n"),
    "constants and paths": lambda g: rows().assign(k={"a": 1}).select("k.a", "n", "x", missing_ok=True).drop("x", missing_ok=True),
    "cast that skips": lambda g: rows().assign(t="x").cast({"t": int}, on_error=g.hear),
    "sort both ways": lambda g: rows().sort(("n", "m"), (True, False), nulls="last"),
    "validated merge": lambda g: rows().merge([{"n": 3, "k": 1}], "n", validate="m:1"),
    "timeout": lambda g: numbers().map(abs, timeout=600, retries=1, retry_on=lambda error: True),
    "per_worker": lambda g: numbers().map(dfn.per_worker(partial, max, 4), workers=2),
    "timed batches": lambda g: numbers().batch(5, timeout=600),
    "arrow batches": lambda g: dfn.load("a.parquet").map_batches(lambda table: table["n"], 5, format="arrow"),
    "interleave to the first end": lambda g: numbers().interleave([1, 2], stop="first"),
    "keys of a dict": lambda g: dfn.load({"a": 1}),
    "several JSON values": lambda g: dfn.load("json", "a.jsonl.gz", multiple=True),
    "folders picked": lambda g: dfn.load("lake", where=lambda part: part["k"] == "1").map(N),
}
# fmt: on


def put_later_inputs():
    stored.put_files(stored.load("inputs", "files"))
    stored.put_files(pickle.loads(revision_2.FIXTURE.read_bytes())["inputs"])


def _add(entries, cases, given):
    for name in sorted(cases.keys() - entries.keys()):
        entries[name] = datasets.pickled(cases[name], given)


def _record():
    entries = pickle.loads(FIXTURE.read_bytes()) if FIXTURE.exists() else {}
    with TemporaryDirectory() as folder, chdir(folder), chains.served() as given:
        _add(entries, datasets.CASES, given)
        for name, (make, ask) in datasets.HOLDERS.items():
            entries.setdefault(name, (portable.dumps(make(), given), ask(make())))
    with TemporaryDirectory() as folder, chdir(folder):
        put_later_inputs()
        _add(entries, LATER, chains.Given())
    FIXTURE.write_bytes(pickle.dumps(entries, 5))


if __name__ == "__main__":
    _record()
