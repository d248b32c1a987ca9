"""The states that release 1.0 did not have. To record them: `python -m` this module.

Do that only to add a case. It keeps the entries that are there.
"""

import os
import pickle
import shutil
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import datafun as dfn
from tests.integrations.loaders import as_rank
from tests.stored import stored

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


def records(hear):
    return numbers(hear).map(lambda n: {"k": n % 4, "n": n, "in": {"list": [str(n)] * 3}})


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
    "xlsx": lambda hear: dfn.load("a.xlsx"),
    "tar": lambda hear: dfn.load("a.tar"),
    "zip archive": lambda hear: dfn.load("jsonl", path="a.zip", on_error=hear),
    "files": lambda hear: dfn.load("files", path="in/*.jsonl"),
    "inferred csv": lambda hear: dfn.load("b.csv", types="infer", skip_footer=1),
    "folders": lambda hear: dfn.load("lake"),
    "nested": lambda hear: records(hear).explode("in.list").cast({"in.list": int}).flatten(),
    "unpivot": lambda hear: records(hear).assign(m=1).unpivot(["k", "n", "m"]),
    "pivot": lambda hear: records(hear).group_by("k").pivot(lambda r: str(r["n"] % 2), "n"),
    "map_groups": lambda hear: records(hear).group_by("k").map_groups(lambda _, rows: rows, "n"),
    "map_batches": lambda hear: numbers(hear).map_batches(list, 5),
    "pack": lambda hear: numbers(hear).map(lambda n: [n] * n).pack(2),
    "random_map": lambda hear: numbers(hear).random_map(lambda n, rng: rng.random()),
    "sample": lambda hear: numbers(hear).sample(5),
    "last unique": lambda hear: records(hear).unique("k", keep="last"),
    "weighed batch": lambda hear: numbers(hear).batch(3, max_weight=15, weight=int),
    "disk cache": lambda hear: dfn.load(range(9)).cache(path="kept"),
}
#: Each is stopped while its filter lets nothing through.
WRITES = {
    "{part}.parquet": lambda sieved: sieved,
    "{part}.arrow": lambda sieved: sieved,
    "n={n}/{part}.parquet": lambda sieved: sieved.assign(m=lambda r: r["n"]),
    "drift.csv": lambda sieved: sieved.flat_map(lambda r: [{f"n{r['n']}": 1}] * 1100),
    "columns.jsonl": lambda sieved: sieved.map(lambda r: {"m" if r["n"] == 199 else "n": 1}),
    "{part}.xlsx": lambda sieved: sieved,
    "{part}.tar": lambda sieved: sieved.map(lambda r: {"__key__": str(r["n"]), "n": b"1"}),
    "{part}-finished.parquet": lambda sieved: sieved.map(lambda r: {f"n{r['n']}": 1}),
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
    rows_per_file = 1 if "finished" in name else None
    return ds.write(name, columns=columns, rows_per_file=rows_per_file, **options)


def incremental(state):
    """The first two elements and the checkpoint after them or, from a checkpoint, the rest."""
    with suppress(KeyboardInterrupt), dfn.Incremental("a.state", by="at", key="at") as new:
        with dfn.load([{"at": n} for n in range(5)]).pipe(new).open(state) as run:
            found = list(islice(run, None if state else 2)), run.state_dict()
        if not state:
            raise KeyboardInterrupt
    return found


#: The values of `even=` with which a rank's `to_torch()` state is stored.
EVEN = None, "pad"


@contextmanager
def second_rank(even):
    with as_rank(1, 2):
        yield dfn.load("in/*.jsonl", on_error=bool).shuffle(3).to_torch(even=even)


def _training_state(even):
    with second_rank(even) as dataset:
        elements = iter(dataset)
        list(islice(elements, 2))
        return dataset.state_dict(), list(elements)


def _inputs():
    for part in range(3):
        lines = (f"{n}\n" if n % 5 else "{\n" for n in range(part * 7, part * 7 + 7))
        stored.put_files({f"in/{part}.jsonl": "".join(lines)})
    for name in "a.arrow", "a.avro", "a.xlsx", "b.csv":
        dfn.load({"n": n} for n in range(9)).write(name)
    dfn.load({"__key__": str(n), "n": b"1"} for n in range(9)).write("a.tar")
    dfn.load({"k": n % 2, "n": n} for n in range(9)).write("lake/k={k}/a.parquet")
    shutil.make_archive("a", "zip", "in")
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
        entries["inputs"] = _inputs() | entries.get("inputs", {})
        stored.put_files(entries["inputs"])
        entries.setdefault("incremental", incremental(None)[1])
        for even in EVEN:
            entries.setdefault(("to_torch", even), _training_state(even))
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
