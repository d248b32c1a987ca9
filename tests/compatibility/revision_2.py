"""The states that release 1.0 did not have. To record them: `python -m` this module.

Do that only to add a case. It keeps the entries that are there.
"""

import os
import pickle
import tempfile
import time
from contextlib import chdir, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import datafun as dfn
from tests.compatibility import stored

FIXTURE = stored.FIXTURES.parent / "revision-2.pickle"


@dataclass
class Scale(dfn.DatasetNode):
    by: int
    unit: str = "m"

    def compute(self, stream, state):
        return dfn.Stream(stream.data * self.by)


def picky(n):
    time.sleep(0.002)
    return n + 0 // (n % 4)


def numbers(hear):
    return dfn.load("in/*.jsonl", on_error=hear)


def _doubtful_csv():
    Path("a.csv").write_text("#,a\n" + "".join(f"{letter},y\n" for letter in "abcde"))
    os.utime("a.csv", ns=(0, 0))
    return "a.csv"


def keyed(n):
    return {"k": n % 3}


CHAINS = {
    "threads": lambda hear: numbers(hear).map(picky, workers=2, on_error=hear),
    "cache, read ahead": lambda hear: numbers(hear).cache().map(abs, workers=2).repeat(2),
    "parallel, sharded": lambda hear: numbers(hear).prefetch(2).parallel(2).shard(2, 1),
    "merge": lambda hear: numbers(hear).map(keyed).merge([{"k": 1, "n": n} for n in "abc"], "k"),
    "merge, mixed keys": lambda hear: dfn.load([{"k": key} for key in (b"a", b"b", 1)]).merge(
        [{"k": 1}], "k", "left"
    ),
    "csv, header in doubt": lambda hear: dfn.load(_doubtful_csv()),
    "node": lambda hear: numbers(hear).then(Scale(2)),
    "arrow": lambda hear: dfn.load("a.arrow"),
    "avro": lambda hear: dfn.load("a.avro"),
}
#: Each is stopped while its filter lets nothing through.
WRITES = {
    "{part}.parquet": lambda sieved: sieved,
    "{part}.arrow": lambda sieved: sieved,
    "n={n}/{part}.parquet": lambda sieved: sieved.assign(m=lambda r: r["n"]),
    "drift.csv": lambda sieved: sieved.flat_map(lambda r: [{f"n{r['n']}": 1}] * 1100),
    "columns.jsonl": lambda sieved: sieved.map(lambda r: {"m" if r["n"] == 199 else "n": 1}),
    "b.avro": lambda sieved: sieved,
    "zip.jsonl": lambda sieved: dfn.load(range(9)).zip(sieved).map(list),
    "interleave.jsonl": lambda sieved: sieved.interleave(range(9), weights=[1, 1]),
}


def written_chain(name, seen, stops):
    def sieve(n):
        seen.append(n)
        if stops:
            time.sleep(0.01)
            if n == 150:
                raise KeyboardInterrupt
        return n in (1, 2, 199)

    return WRITES[name](dfn.load(range(200)).filter(sieve).map(lambda n: {"n": n}))


def write(name, ds, **options):
    columns = ["n", "m"] if name.endswith("columns.jsonl") else None
    return ds.write(name, columns=columns, **options)


def _inputs():
    for part in range(3):
        lines = (f"{n}\n" if n % 5 else "{\n" for n in range(part * 7, part * 7 + 7))
        stored.put_files({f"in/{part}.jsonl": "".join(lines)})
    for name in "a.arrow", "a.avro":
        dfn.load({"n": n} for n in range(9)).write(name)
    return stored.files_in(".")


def _checkpoint(name):
    heard = []
    with CHAINS[name](heard.append).open() as run:
        list(islice(run, 2))
        return run.state_dict(), len(heard)


def _interrupted(name):
    with suppress(KeyboardInterrupt):
        write(name, written_chain(name, [], stops=True), resume=True, checkpoint_every=0)
    return stored.files_in(".")


def _record():
    entries = pickle.loads(FIXTURE.read_bytes()) if FIXTURE.exists() else {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        stored.put_files(entries.setdefault("inputs", _inputs()))
        for name in CHAINS.keys() - entries.keys():
            entries[name] = _checkpoint(name)
    for name in WRITES.keys() - entries.keys():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            entries[name] = _interrupted(name)
    Path(FIXTURE).write_bytes(pickle.dumps(entries, 5))


if __name__ == "__main__":
    import sys

    sys.tracebacklimit = 0  # a stored traceback would name this machine's files
    _record()
