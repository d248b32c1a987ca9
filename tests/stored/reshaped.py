"""States, pickles and runs over files whose records now have another shape by default."""

import io
import tarfile
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import datafun as dfn
from tests.stored import stored


def put_files():
    parquet = io.BytesIO()
    pq.write_table(pa.table({"n": [1, 2]}), parquet)
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        for name in "a.x", "b.x", "a.y":
            archive.addfile(tarfile.TarInfo(name))
    files = {
        "lake/k=a/a.csv": "n,v\n1,a\n1,b\n",
        "lake/k=a/a.jsonl": '{"n": 1}\n{"n": 1, "v": "b"}\n',
        "lake/k=a/a.parquet": parquet.getvalue(),
        "a.tar": tar.getvalue(),
        "padded.txt": "1 a \n1 b\n",
        "escaped.csv": "n,v\n1,'=a\n1,b\n",
        "plain.csv": "n,v\n1,a\n1,b\n",
        "earlier.csv": "n,v\n0,'=a\n1,b\n",
    }
    stored.put_files(files)


def lake(format, **options):
    return dfn.load(format, path=f"lake/**/*.{format}", **options)


def number(record):
    return int(record[0] if isinstance(record, str) else record["n"])


#: Each chain, and the option that gives its records their former shape.
AFFECTED = {
    "CSV lake": (lambda **options: lake("csv", **options), {"hive": False}),
    "JSON lake": (lambda **options: lake("jsonl", **options), {"hive": False}),
    "text": (lambda **options: dfn.load("text", path="padded.txt", **options), {"strip": True}),
    "escaped": (lambda **options: dfn.load("escaped.csv", **options), {"clean": False}),
}
UNAFFECTED = {
    "plain": lambda: dfn.load("plain.csv"),
    "earlier record": lambda: dfn.load("earlier.csv"),
    "field left out": lambda: lake("csv").select("n", "v"),
    "Parquet lake": lambda: lake("parquet"),
}
FORMATS = ["csv", "jsonl", "parquet"]


def night(ds, state="a.state", checkpoint=None, **options):
    with dfn.Incremental(state, by=number, **options) as new:
        return list(ds.pipe(new).open(checkpoint))


def after_one(ds):
    with ds.open() as run:
        next(run)
        return stored.without_folder(run.state_dict())


def record():
    put_files()
    found = {}
    sources = {format: lake(format) for format in FORMATS}
    if stored.recording() == "1.1":
        sources["tar"] = dfn.load("a.tar")
        chains = UNAFFECTED | {name: make for name, (make, _) in AFFECTED.items()}
        for name, make in chains.items():
            night(make(), name)
            found["state", name] = Path(name).read_bytes()
        with dfn.Incremental("a.state", by=number) as new:
            found["amid a night"] = after_one(lake("csv").pipe(new))
    with warnings.catch_warnings(action="ignore"):
        for name, source in sources.items():
            found["pickles", name] = source, source.skip(0), source.collect()
            found["run", name] = after_one(source), source.collect()[1:]
    stored.save("reshaped", found)
