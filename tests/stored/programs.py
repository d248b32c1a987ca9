"""Programs that release 1.1 ran once, most of them until they were killed. They are frozen.

A program takes `is_first`. The files of its first run are stored, with their times and marks, and
so is what the release's own second run returned.
"""

# ruff: noqa: E501

import errno
import os
import pickle
import signal
import sqlite3
import time
import traceback
import warnings
from contextlib import chdir, closing, contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import datafun as dfn
from tests.servers import web
from tests.servers.bulk import MemoryIndex
from tests.stored import inputs, stored

RESUMED = {"resume": True, "checkpoint_every": 0}


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


class Numbers:
    """A first run is killed near their end. `taken` says where a second one went on."""

    def __init__(self, is_first, count=60):
        self.is_first, self.count, self.seen = is_first, count, []

    def watch(self, n):
        self.seen.append(n)
        if self.is_first and n == self.count // 2:
            time.sleep(0.5)  # so that a checkpoint is due, however slow the disk
        if self.is_first and n == self.count - 4:
            kill()

    def load(self):
        return dfn.load(range(self.count)).tap(self.watch)

    def records(self):
        return self.load().map(_record, on_error=dfn.DeadLetters("dead.jsonl"))

    @property
    def taken(self):
        assert self.seen == list(range(self.count - len(self.seen), self.count))
        return len(self.seen)


def _record(n):
    if n % 7 == 3:
        raise ValueError(n)
    return {"k": n % 3, "n": n}


def dead():
    return dfn.DeadLetters("dead.jsonl").elements().collect()


def names(top="out"):
    """Whether a write leaves a manifest depends on the file system."""
    return [name for name in stored.files_in(top) if not name.endswith(".manifest")]


def contents(written):
    return {path: dfn.load(path).collect() for path in written.paths}


def write_files(path, is_first, steps=lambda ds: ds, count=60, **options):
    numbers = Numbers(is_first, count)
    written = steps(numbers.records()).write(f"out/{path}", **RESUMED, **options)
    found = {"rows": written.rows, "files": contents(written), "dead": dead()}
    return found | {"taken": numbers.taken, "names": names()}


def drifting(ds, every=20):
    return ds.map(lambda row: row | {f"from{row['n'] // every}": 1})


def widening(ds):
    return ds.assign(x=lambda row: [None, 1, 0.5][row["n"] // 20])


def samples(ds):
    return ds.map(lambda row: {"__key__": str(row["n"]), "k": b"%d" % row["k"]})


def sieved(ds):
    """Nothing comes through when the checkpoint is taken."""
    return ds.filter(lambda row: row["n"] in (1, 2, 58))


@contextmanager
def killed_at_rename(is_first, name):
    def before(rename):
        def renaming(old, new, **options):
            if is_first and os.fspath(new).endswith(name):
                kill()
            rename(old, new, **options)

        return renaming

    with patch("os.rename", before(os.rename)), patch("os.replace", before(os.replace)):
        yield


def resumed_renames(path, last, is_first):
    with killed_at_rename(is_first, last):
        return write_files(path, False, rows_per_file=8)


def plain_renames(path, last, is_first):
    """The output is the input, so the staged files are the only copy."""
    if is_first:
        dfn.load(range(12)).map(_record, on_error=bool).write(f"out/{path}", rows_per_file=2)
    with killed_at_rename(is_first, last):
        ds = dfn.load("jsonl", "out/**/*.jsonl", hive=True).assign(n=lambda row: row["n"] + 100)
        written = ds.write(f"out/{path}", rows_per_file=2)
    return {"files": contents(written), "names": names()}


def without_marks():
    error = OSError(errno.ENOTSUP, "not supported")
    return patch.multiple(os, setxattr=partial(_fail, error), getxattr=partial(_fail, error))


def _fail(error, *arguments, **options):
    raise error


def fewer_parts(path, is_first, marks=nullcontext):
    """The second write removes the first one's other parts, and leaves a stranger's."""
    with marks():
        rows = dfn.load({"k": n % 2, "n": n} for n in range(6 if is_first else 2))
        rows.write(f"out/{path}", rows_per_file=1)
    if is_first:
        stored.put_files({f"out/{path}".format(k=0, part="000009"): "{}\n"})
    return names()


def typed_folders(is_first):
    if is_first:
        rows = [{"n": n, "day": date(2024, 2, n), "odd": n == 1, "x": n} for n in (1, 2)]
        dfn.load(rows).write("out/n={n}/day={day}/odd={odd}/a.parquet")
    return dfn.load("out").collect()


def stamped_copy(is_first):
    """The copy is changed, to show that it is what is read."""
    if is_first:
        stored.put_files({"a.jsonl": '"file"\n'})
    options = {"simplecache": {"cache_storage": "copies"}}
    found = dfn.load("simplecache::local://a.jsonl", storage_options=options).collect()
    if is_first:
        [copy] = (each for each in Path("copies").iterdir() if each.read_text() == '"file"\n')
        copy.write_text('"copy"\n')
    return found


def write_table(is_first, **options):
    with closing(sqlite3.connect("a.db")) as database:
        if is_first:
            database.execute("pragma page_size = 512")
            database.execute("create table t (k integer, n integer primary key check (n % 10 != 5))")  # fmt: skip
            database.execute("insert into t values (9, 1000)")
            database.commit()
        numbers = Numbers(is_first)
        refused = dfn.DeadLetters("refused.jsonl")
        written = numbers.records().write_sql("a.db", "t", on_error=refused, **RESUMED, **options)
        return {
            "rows": written.rows,
            "table": database.execute("select * from t order by n").fetchall(),
            "taken": numbers.taken,
            "dead": dead(),
            "refused": refused.elements().collect(),
        }


def write_index(is_first, **options):
    """The second run's index starts empty, so it shows what was sent, and under which ids."""
    numbers, index, refused = Numbers(is_first), MemoryIndex(), dfn.DeadLetters("refused.jsonl")
    ds = numbers.records().map(lambda row: row | {"bad": "no"} if row["n"] % 10 == 5 else row)
    with (
        web.serving(index) as server,
        inputs.at_one_address(server.url) as host,
        patch.dict(os.environ, XDG_STATE_HOME=os.path.abspath("state")),
    ):
        written = ds.write_elk("books", host=host, on_error=refused, **RESUMED, **options)
    return {
        "rows": written.rows,
        "sent": index.documents,
        "taken": numbers.taken,
        "dead": dead(),
        "refused": refused.elements().collect(),
    }


def events(is_first, at=int):
    """The second run has a late record, another at the highest value, and two beyond it."""
    pairs = [(1, "a"), (3, "b"), (5, "c"), (5, "d")]
    pairs += [] if is_first else [(4, "late"), (5, "e"), (6, "f"), (8, "g")]
    # It differs in content from the first run's, and not in its key.
    return dfn.load([{"at": at(n), "id": id, "edited": id == "d" and not is_first} for n, id in pairs])  # fmt: skip


def load_new(is_first, at=int, steps=lambda ds: ds, **options):
    with dfn.Incremental("a.state", **{"by": "at"} | options) as new:
        since = new.since
        found = steps(events(is_first, at)).pipe(new).collect()
    return since, [each["id"] for each in found]


def load_all_shards(is_first):
    with dfn.Incremental("a.state", by="at", key="id") as new:
        ds = events(is_first).pipe(new)
        return [[each["id"] for each in ds.shard(2, index)] for index in range(2)]


def load_new_files(is_first, steps=lambda ds: ds):
    if is_first:
        stored.put_files({f"in/{n}.jsonl": f"{n}\n" for n in range(4)})
    else:
        stored.put_files({"in/1.jsonl": "11\n", "in/4.jsonl": "4\n", "in/5.jsonl": "5\n"})
    with dfn.Incremental("a.state") as new:
        return steps(dfn.load("in/*.jsonl")).pipe(new).collect()


def open_amid_a_load(is_first, **options):
    """Its checkpoint is taken in a second load. The load after that finds nothing."""

    def source():
        return events(False) if options else dfn.load("in/*.jsonl")

    if is_first:
        load_new(True, **options) if options else load_new_files(True)
        stored.put_files({f"in/{n}.jsonl": f"{n}\n{n}0\n" for n in (4, 5)})
    state = None if is_first else pickle.loads(Path("checkpoint").read_bytes())
    with dfn.Incremental("a.state", **options) as new, source().pipe(new).open(state) as run:
        if is_first:
            list(islice(run, 1))
            Path("checkpoint").write_bytes(pickle.dumps(run.state_dict()))
            kill()
        rest = list(run)
    with dfn.Incremental("a.state", **options) as new:
        return rest, new.since if options else None, source().pipe(new).collect()


def write_amid_a_load(is_first):
    with dfn.Incremental("a.state", by="n", key="n", lag=40) as new:
        found = write_files("a.jsonl", is_first, lambda ds: ds.pipe(new))
    with dfn.Incremental("a.state", by="n", key="n", lag=40) as new:
        return found, new.since, dfn.load([{"n": n} for n in range(25, 62)]).pipe(new).collect()


def dead_letters(is_first):
    letters = dfn.DeadLetters("dead.jsonl")
    if is_first:
        stored.put_files({"a.jsonl": "1\n{\n"})
        dfn.load("a.jsonl", on_error=letters).collect()
        odd = [{"a": 1}, (1, 2), b"\xff", date(2024, 2, 29), {1: 2}]
        dfn.load(odd).map(abs, "parse", on_error=letters).collect()
    else:
        dfn.load(["later"]).map(abs, "parse", on_error=letters).collect()
    return [letters.elements(step).collect() for step in ("jsonl", "parse")]


def disk_cache(make, is_first, stops=False):
    """A cache that is made again reports its failure again."""
    heard = []
    ds = make().map(dict, on_error=heard.append).cache(path="kept")
    if is_first and stops:
        with ds.open() as run:
            next(run)
            kill()
    before = stored.files_in("kept")
    found = [repr(each) for each in ds], ds.select("n").shard(2, 1).collect()
    return found, [each.element for each in heard], stops or before == stored.files_in("kept")


def plain_rows():
    return dfn.load([*inputs.RECORDS, 0, {"n": 0.5, "m": None}])


def typed_rows():
    return dfn.load([0, *({"n": n, "day": date(2024, 2, n), "pair": (n, b"a")} for n in (1, 2, 3))])


PARTS = {"rows_per_file": 16}
LAKE = "k={k}/{part}"
START = datetime(2024, 1, 1, tzinfo=UTC)


def files(path, steps=lambda ds: ds, **options):
    return partial(write_files, path, steps=steps, **options)


# fmt: off
WRITES = {
    "avro": files("a.avro"),
    "csv whose fields drift": files("a.csv", lambda ds: drifting(ds, 700), count=2800),
    "csv with a decimal comma": files("a.csv", widening, decimal=","),
    "jsonl with a column still unseen": files("a.jsonl", drifting, columns=["n", "from2"]),
    "jsonl of a zip": files("a.jsonl", lambda ds: dfn.load(range(99)).zip(sieved(ds)).map(list)),
    "jsonl of an interleave": files("a.jsonl", lambda ds: sieved(ds).interleave(range(9), weights=[1, 1])),
    **{f"parts of {format}": files(f"{{part}}.{format}", **PARTS) for format in ("arrow", "avro", "xlsx")},
    "parts of tar": files("{part}.tar", samples, **PARTS),
    "parts of parquet whose fields drift": files("{part}.parquet", drifting, compression="zstd", **PARTS),
    "parts of parquet whose types widen": files("{part}.parquet", widening, **PARTS),
    **{f"an open part of {format}": files(f"{{part}}.{format}", sieved) for format in ("parquet", "arrow", "xlsx")},
    "an open part of tar": files("{part}.tar", lambda ds: samples(sieved(ds))),
    **{f"a lake of {format}": files(f"{LAKE}.{format}", rows_per_file=8) for format in ("parquet", "jsonl", "csv.gz")},
    "a lake of single files": files("k={k}/a.jsonl"),
    "a lake with open parts": files(f"{LAKE}.parquet", sieved),
    "a lake whose fields drift": files(f"{LAKE}.parquet", drifting, rows_per_file=4),
    "a lake whose types widen": files(f"{LAKE}.parquet", widening, rows_per_file=4),
    "parts amid their renames": partial(resumed_renames, "{part}.jsonl", "out/000002.jsonl"),
    "a lake amid its renames": partial(resumed_renames, f"{LAKE}.parquet", "k=1/000001.parquet"),
    "a table": write_table,
    "a table that is replaced": partial(write_table, mode="replace"),
    "an upsert": partial(write_table, mode="upsert", key="n"),
}
INDEX_WRITES = {
    "an index": write_index,
    "an index with ids": partial(write_index, id="n"),
    "an index with ids from a function": partial(write_index, id=itemgetter("n")),
}
BESIDE_OUTPUTS = {
    "renames of parts": partial(plain_renames, "{part}.jsonl", "out/000002.jsonl"),
    "renames of a lake": partial(plain_renames, f"{LAKE}.jsonl", "k=1/000000.jsonl"),
    "marks of parts": partial(fewer_parts, "{part}.jsonl"),
    "marks of a lake": partial(fewer_parts, f"{LAKE}.jsonl"),
    "a manifest of parts": partial(fewer_parts, "{part}.jsonl", marks=without_marks),
    "manifests of a lake": partial(fewer_parts, f"{LAKE}.jsonl", marks=without_marks),
    "types of folders": typed_folders,
    "a stamp of a copy": stamped_copy,
    "dead letters": dead_letters,
}
INCREMENTAL = {
    "by content": load_new,
    "with a key": partial(load_new, key="id"),
    "with a key of fields": partial(load_new, key=("at", "id")),
    "by functions": partial(load_new, by=itemgetter("at"), key=itemgetter("id")),
    "with a start": partial(load_new, key="id", start=3),
    "with a lag": partial(load_new, key="id", lag=2),
    "by content with a lag": partial(load_new, lag=2),
    "by a float": partial(load_new, at=lambda n: n / 2, lag=1.0),
    "by a decimal": partial(load_new, at=Decimal, key="id"),
    "by text": partial(load_new, at=str, key="id"),
    "by a date": partial(load_new, at=lambda n: date(2024, 1, n), key="id", lag=timedelta(days=2)),
    "by a time": partial(load_new, at=lambda n: START + timedelta(hours=n), key="id", lag=7200),
    "by a time as text": partial(load_new, at=lambda n: f"2024-01-0{n}T00:00:00Z", key="id", lag=timedelta(days=2)),
    "of one shard": partial(load_new, steps=lambda ds: ds.shard(2, 1), key="id"),
    "of all shards": load_all_shards,
    "of files": load_new_files,
    "of records in a checkpoint": partial(open_amid_a_load, by="at", key="id", lag=2),
    "of files in a checkpoint": open_amid_a_load,
    "in a write's checkpoint": write_amid_a_load,
}
DISK_CACHES = {
    "of plain records": partial(disk_cache, plain_rows),
    "of other values": partial(disk_cache, typed_rows),
    "killed while it filled": partial(disk_cache, plain_rows, stops=True),
}
# fmt: on
CASES = WRITES | INDEX_WRITES | BESIDE_OUTPUTS | INCREMENTAL | DISK_CACHES


def _run(name, is_first):
    with stored.in_one_place(), warnings.catch_warnings(action="ignore"):
        return CASES[name](is_first)


def _snapshot():
    return {
        name: (content, os.stat(name).st_mtime_ns, {key: os.getxattr(name, key) for key in marks})
        for name, content in stored.files_in(".").items()
        for marks in [[key for key in os.listxattr(name) if key.startswith("user.")]]
    }


def run_again(name, snapshot):
    """Without extended attributes, marks are lost, as they are in a copy."""
    for path, (content, modified, marks) in snapshot.items():
        stored.put_files({path: content})
        os.utime(path, ns=(modified, modified))
        for key, mark in marks.items():
            with suppress(OSError):
                os.setxattr(path, key, mark)
    return _run(name, is_first=False)


def _first_run(name):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), name
        return _snapshot()
    try:
        _run(name, is_first=True)
    except BaseException:
        traceback.print_exc(limit=99)
        os._exit(1)
    os._exit(0)


def record():
    found = {}
    for name in CASES:
        for run in "first", "second":
            os.makedirs(f"{run}/{name}")
        with chdir(f"first/{name}"):
            snapshot = _first_run(name)
        with chdir(f"second/{name}"):
            found[name] = snapshot, run_again(name, snapshot)
    stored.save("programs", found)
