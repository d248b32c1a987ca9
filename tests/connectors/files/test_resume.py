import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import pytest

import datafun as dfn
from tests.helpers import ROOT, Spy, put
from tests.stored.stored import put_files


def records(fail_at=None, spy=None, count=3000):
    def make(n):
        if n == fail_at:
            raise KeyboardInterrupt
        return {"n": str(n), "text": "é"}

    return dfn.load(range(count)).map(spy or Spy()).map(make)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jsonl", {}),
        ("a.json.zst", {}),
        ("a.csv", {"encoding": "utf-16"}),
        ("a.csv.bz2", {"spreadsheet": True}),
        ("{part}.jsonl.xz", {"rows_per_file": 700}),
        ("{part}.parquet", {"rows_per_file": 700}),
        ("memory://resumed/{part}.csv", {"rows_per_file": 700}),
        ("gs://data/resumed/{part}.jsonl.gz", {"rows_per_file": 700}),
    ],
)
def test_the_same_call_carries_on(name, options, request):
    if name.startswith("gs:"):
        request.getfixturevalue("emulator")
    for fail_at in 0, 500, 1500, 2900:
        with pytest.raises(KeyboardInterrupt):
            records(fail_at).write(name, resume=True, checkpoint_every=0, **options)
    assert [each for each in os.listdir() if not each.startswith(".")] == []
    written = records(spy=(spy := Spy())).write(name, resume=True, **options)
    assert len(spy.seen) < 3000
    assert written.rows == 3000
    assert len(written.paths) == (5 if "{" in name else 1)
    reading = (
        {"items": "."}
        if ".json." in name
        else {k: v for k, v in options.items() if k == "encoding"}
    )
    assert dfn.load(name.replace("{part}", "*"), **reading).collect() == records().collect()
    folder = name.rpartition("/")[0] or "."
    assert dfn.load("text", f"{folder}/.*", missing_ok=True).collect() == []


WRITER = """
import os, sys, time, datafun as dfn
os.chdir(sys.argv[1])
dead = dfn.DeadLetters("dead.jsonl")
def work(n):
    time.sleep(float(sys.argv[2]))
    return {"n": n, "inverse": 1 / (n % 97)}
ds = dfn.load("../in.jsonl", on_error=dead).flat_map(lambda n: [n, -n]).shuffle(50)
ds = ds.map(work, workers=2, on_error=dead).prefetch(7)
print(flush=True)
ds.write("{part}.jsonl.gz", rows_per_file=900, resume=True, checkpoint_every=0.01)
"""


def writer(folder, pause):
    os.makedirs(folder, exist_ok=True)
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER, folder, str(pause)], stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


def contents(folder):
    files = {name: dfn.load(f"{folder}/{name}").collect() for name in os.listdir(folder)}
    return files | {"dead.jsonl": [{**each, "traceback": ""} for each in files["dead.jsonl"]]}


@pytest.mark.slow
def test_killed_twenty_times():
    put("in.jsonl", "".join(f"{n}\n" if n % 50 else "{\n" for n in range(4000)))
    chance = Random(0)
    for _ in range(20):
        with writer("killed", 0.002) as process:
            time.sleep(chance.uniform(0.05, 0.35))
            assert process.poll() is None
            process.kill()
    saved = pickle.loads(Path("killed/.part.jsonl.gz.checkpoint").read_bytes())
    assert saved["writer"]["rows"] > 0
    for folder in "killed", "clean":
        with writer(folder, 0) as process:
            assert process.wait() == 0
    assert contents("killed") == contents("clean")


def test_a_second_writer_is_refused_while_the_first_lives():
    put("in.jsonl", "1\n")
    with writer("out", 600) as process:
        while not os.path.exists("out/.part.jsonl.gz.checkpoint"):
            time.sleep(0.01)
        for resume in True, False:
            with pytest.raises(dfn.DatafunError, match="Another process is writing"):
                records().write("out/{part}.jsonl.gz", resume=resume)
        process.kill()
    assert records().write("out/{part}.jsonl.gz").rows == 3000


def test_interrupted_renames_are_completed():
    os.makedirs("000002.jsonl")  # in the way of the third part
    with pytest.raises(IsADirectoryError):
        records().write("{part}.jsonl", rows_per_file=700, resume=True)
    os.rmdir("000002.jsonl")
    assert records(fail_at=0).write("{part}.jsonl", rows_per_file=700, resume=True).rows == 3000
    assert dfn.load("*.jsonl").collect() == records().collect()
    assert len(os.listdir()) == 5


def test_other_runs_dead_letters_are_kept():
    dead = dfn.DeadLetters("dead.jsonl")

    def write(fail_at):
        records(fail_at).map(lambda r: 1 / int(r["n"]), on_error=dead).write("a.jsonl", resume=True)

    with pytest.raises(KeyboardInterrupt):
        write(100)
    dfn.load(["other"]).map(int, on_error=dead).collect()
    write(None)
    kept = [letter["element"] for letter in dfn.load("dead.jsonl")]
    assert kept == ["other", {"n": "0", "text": "é"}]


def test_refusals_say_how_to_start_again():
    with pytest.raises(KeyboardInterrupt):
        records(2000).write("a.jsonl", resume=True, checkpoint_every=0)
    with pytest.raises(dfn.DatafunError, match=r"another chain.*delete \.a\.jsonl\.checkpoint"):
        records().limit(5).write("a.jsonl", resume=True)
    with pytest.raises(dfn.DatafunError, match="begun with columns=None"):
        records().write("a.jsonl", resume=True, columns=["n"])
    os.remove(".a.jsonl.resume.tmp")
    with pytest.raises(dfn.DatafunError, match="is gone"):
        records().write("a.jsonl", resume=True)
    with pytest.raises(ValueError, match="numbered parts"):
        records().write("a.parquet", resume=True)
    with pytest.raises(dfn.DatafunError, match="one-shot"):
        dfn.load(iter([1])).write("b.jsonl", resume=True)


def test_a_stored_checkpoint_opens():
    shutil.copy(ROOT / "tests/fixtures/write-1.checkpoint", ".a.jsonl.checkpoint")
    done = pickle.loads(Path(".a.jsonl.checkpoint").read_bytes())["written"]
    lines = [json.dumps(r, separators=(",", ":"), ensure_ascii=False) + "\n" for r in records()]
    put(".a.jsonl.resume.tmp", "".join(lines[:done]) + '{"cut')
    records(fail_at=done - 1).write("a.jsonl", resume=True)
    assert Path("a.jsonl").read_text() == "".join(lines)


@pytest.mark.parametrize(
    ("path", "options", "done"),
    [
        ("a.jsonl.gz", {}, 127),
        ("{part}.parquet", {"rows_per_file": 70}, 140),
        ("lake/text={text}/{part}.parquet", {}, 127),
        ("{part}.csv", {"rows_per_file": 70}, 200),
    ],
    ids=["file", "parts", "lake", "renaming"],
)
def test_a_checkpoint_of_format_4_opens(path, options, done):
    """The fixture has the files that each write left at record 180, or at its third rename."""
    put_files(pickle.loads((ROOT / "tests/fixtures/write-4-files.pickle").read_bytes())[path])
    written = records(spy=(spy := Spy()), count=200).write(path, resume=True, **options)
    assert spy.seen == list(range(done, 200))
    assert written.rows == 200
    assert dfn.load(path.format(part="*", text="*")).collect() == records(count=200).collect()


def of_a_run():
    with records().open() as run:
        return pickle.dumps(run.state_dict())


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lambda: pickle.dumps({"format": 5}), "newer datafun"),
        (lambda: pickle.dumps({"format": 4}), "cannot be read"),
        (lambda: b"", "cannot be read"),
        (of_a_run, "no release of datafun stored this for a write"),
        ((ROOT / "tests/fixtures/write-elk-1.checkpoint").read_bytes, "another kind of output"),
        ((ROOT / "tests/fixtures/write-elk-4.checkpoint").read_bytes, "another kind of output"),
    ],
    ids=["newer", "without keys", "empty", "of a run", "of an index in 1.1", "of an index"],
)
def test_a_checkpoint_that_cannot_be_used_is_refused(content, problem):
    Path(".a.jsonl.checkpoint").write_bytes(content())
    with pytest.raises(dfn.CheckpointError, match=f"{problem}.*To start again"):
        records().write("a.jsonl", resume=True)


class Sieve:
    """A slow filter that is interrupted once the checkpoint has moved on past `after`."""

    def __init__(self, keeps, after=0, interrupts=True):
        self.keeps, self.after, self.interrupts = keeps, after, interrupts
        self.seen, self.checkpoints = [], set()

    def __call__(self, record):
        self.seen.append(record["n"])
        if self.interrupts and record["n"] > self.after:
            time.sleep(0.002)
            self.checkpoints.add(next(Path().glob(".*.checkpoint")).read_bytes())
            if len(self.checkpoints) == 3:
                raise KeyboardInterrupt
        return record["n"] in self.keeps


NUMBERED = dfn.load(range(5000)).map(lambda n: {"n": n})
SIEVED = {
    "alone": lambda sieve: NUMBERED.filter(sieve),
    "after a long flat_map": lambda sieve: dfn.load([0]).flat_map(lambda _: NUMBERED).filter(sieve),
    "on threads": lambda sieve: NUMBERED.filter(sieve, workers=1),
    "before concat": lambda sieve: NUMBERED.filter(sieve).concat([]),
    "before prefetch": lambda sieve: NUMBERED.filter(sieve).prefetch(2),
    "before interleave": lambda sieve: NUMBERED.filter(sieve).interleave([{"n": -1}]),
    "second in a zip": lambda sieve: dfn.load([1, 2]).zip(NUMBERED.filter(sieve)).map(list),
    "before parallel": lambda sieve: NUMBERED.filter(sieve).prefetch(2).map(dict).parallel(1),
    "before aggregate": lambda sieve: NUMBERED.filter(sieve).aggregate(int, lambda r, n: n + 1),
}


@pytest.mark.parametrize("chain", SIEVED)
def test_checkpoints_go_on_while_no_element_comes_out(chain):
    def write(sieve):
        return SIEVED[chain](sieve).write("a.jsonl", resume=True, checkpoint_every=0)

    with pytest.raises(KeyboardInterrupt):
        write(Sieve({4998, 4999}))
    write(again := Sieve({4998, 4999}, interrupts=False))
    assert again.seen[0] > 0
    whole = SIEVED[chain](Sieve({4998, 4999}, interrupts=False)).collect()
    assert dfn.load("a.jsonl").collect() == whole


@pytest.mark.parametrize("name", ["{part}.parquet", "{part}.arrow"])
def test_checkpoints_go_on_while_a_part_fills_slowly(name):
    def write(sieve):
        return NUMBERED.filter(sieve).write(name, resume=True, checkpoint_every=0)

    for after in 10, 1000:
        with pytest.raises(KeyboardInterrupt):
            write(Sieve({3, 4, 900, 4999}, after))
    written = write(again := Sieve({3, 4, 900, 4999}, interrupts=False))
    assert again.seen[0] > 900
    assert [row["n"] for row in dfn.load(*written.paths)] == [3, 4, 900, 4999]


class Stalling(str):
    """Pickling it takes as long as a collection of garbage may."""

    def __reduce__(self):
        time.sleep(0.1)
        return str, (str(self),)


def test_one_stall_does_not_end_the_checkpoints_of_a_part():
    def write(sieve):
        kept = NUMBERED.filter(sieve).assign(text=lambda row: Stalling("a"))
        return kept.write("{part}.parquet", resume=True, checkpoint_every=0)

    with pytest.raises(KeyboardInterrupt):
        write(Sieve({3, 4999}, after=10))
    written = write(again := Sieve({3, 4999}, interrupts=False))
    assert again.seen[0] > 3
    assert [row["n"] for row in dfn.load(*written.paths)] == [3, 4999]
