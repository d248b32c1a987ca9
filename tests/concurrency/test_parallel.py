import csv
import gzip
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import add, itemgetter
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import jsonl, message, peak_megabytes, put

RECORDS = [{"n": n, "k": n % 7, "pad": "x" * 1000} for n in range(10_000)]
N = itemgetter("n")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A file of three byte ranges, with a damaged line in the last."""
    text = jsonl(RECORDS[:9000]) + "{\n" + jsonl(RECORDS[9000:])
    return put(str(tmp_path_factory.mktemp("data") / "a.jsonl"), text)


@pytest.fixture
def ds(path):
    return dfn.load(path, on_error=bool)


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d.map(N).filter(lambda n: n % 3).flat_map(lambda n: [n, -n]),
        lambda d: d.map(N).shuffle(50),
        lambda d: d.shard(2, 1).map(N),
        lambda d: d.map(N).shard(5, 1).map(str),
        lambda d: d.map(N, workers=2).sampling(0.5).limit(3000).batch(7),
        lambda d: d.concat(d).map(N),
    ],
)
def test_the_same_elements_in_the_same_order(ds, steps):
    assert steps(ds).parallel(2).collect() == steps(ds).collect()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.json", "{part}.parquet"])
@pytest.mark.slow
def test_every_format(name):
    dfn.load(RECORDS[:3000]).write(name, rows_per_file=1000 if "{" in name else None)
    ds = dfn.load(name.replace("{part}", "*"), **{"items": "."} if name == "a.json" else {})
    assert ds.parallel(2).collect() == ds.collect()
    assert ds.parallel(2).count() == 3000


class WhoReads(dfn.DatasetSource):
    def partitions(self):
        return [0, 1, 2]

    def read_partition(self, partition):
        yield partition, os.getpid()


def test_workers_read_a_custom_source():
    partitions, readers = zip(*WhoReads().parallel(2), strict=True)
    assert partitions == (0, 1, 2)
    assert os.getpid() not in readers


def test_an_error_keeps_its_traceback_step_file_and_line(path):
    def fussy(record):
        return 1 / (record["n"] - 8000)

    with pytest.raises(ZeroDivisionError) as raised:
        dfn.load(path).map(fussy).parallel(2).collect()
    assert "step 'map' (fussy)" in message(raised)
    assert "a.jsonl, line 8001" in message(raised)
    assert "in fussy" in str(raised.value.__cause__)
    with pytest.warns(dfn.DatafunWarning, match="skipped 1 record.*line 9001"):
        assert dfn.load(path, on_error="skip").parallel(2).count() == 10_000


def test_a_map_left_serial_warns(ds):
    with pytest.warns(dfn.DatafunWarning, match="'map' is left serial: 'limit'"):
        late = ds.filter(bool).limit(5).map(N).parallel(2)
    assert [name for name, _ in late.summary()] == ["jsonl", "filter", "parallel", "limit", "map"]
    with pytest.warns(dfn.DatafunWarning, match="before 'repeat'"):
        ds.map(N).repeat(2).parallel(2)


def test_reductions_happen_in_the_workers(ds):
    # These elements cannot travel, so only results can.
    stuck = ds.assign(pad=lambda record: (n for n in ()))
    kinds = "sum", "mean", "min", "max", "first", "last", "list", "nunique", "count"
    for memory in "1GB", 2000:
        for reduce in (
            lambda d, m=memory: d.group_by("k", memory=m).agg(
                **{kind: ("n", kind) for kind in kinds}
            ),
            lambda d, m=memory: d.group_by("k", memory=m).aggregate(
                int, lambda r, s: s + r["n"], combine=add
            ),
        ):
            assert reduce(stuck.parallel(2)).collect() == reduce(ds).collect()
    listed = stuck.parallel(2).aggregate(
        list, lambda r, seen: seen.append(r["n"]) or seen, combine=add
    )
    assert listed.collect() == [list(range(10_000))]
    assert stuck.parallel(2).count() == 10_000
    assert ds.parallel(2).aggregate(int, lambda r, n: n + 1).collect() == [10_000]


@pytest.mark.slow
def test_workers_write_a_part_for_each_partition(ds):
    written = ds.select("n").parallel(2).write("out/{part}.jsonl.gz")
    assert (written.rows, len(written.paths)) == (10_000, 3)
    assert dfn.load(written.paths[0]).map(N).take(1) == [0]
    with pytest.raises(ZeroDivisionError):
        ds.map(lambda r: 1 / (r["n"] - 9999)).parallel(2).write("out/{part}.jsonl.gz")
    assert sorted(f"out/{name}" for name in os.listdir("out")) == written.paths
    assert dfn.load("out/*.jsonl.gz").map(N).collect() == list(range(10_000))
    assert len(ds.parallel(2).write("{part}.csv", rows_per_file=2500).paths) == 4
    assert dfn.load(range(5)).parallel(2).write("{part}.json").rows == 5
    formula = dfn.load(put("a.jsonl.gz", gzip.compress(b'{"a": "=A1"}')))
    [path] = formula.parallel(2).write("escaped/{part}.csv").paths
    assert list(csv.reader(Path(path).read_text().splitlines())) == [["a"], ["'=A1"]]


def dying_once(marker):
    def f(record):
        if record["n"] == 5000 and not os.path.exists(marker):
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return record["n"]

    return f


@pytest.mark.slow
def test_a_killed_worker_loses_and_doubles_nothing(ds):
    assert ds.map(dying_once("a")).parallel(2).collect() == list(range(10_000))
    assert ds.map(dying_once("b"), using="processes", workers=2).collect() == list(range(10_000))
    assert ds.map(dying_once("c")).parallel(2).write("{part}.jsonl").rows == 10_000
    assert dfn.load("0*.jsonl").collect() == list(range(10_000))
    with pytest.raises(dfn.DatafunError, match="died 4 times"):
        dfn.load([1]).map(os._exit).parallel(1).collect()


@pytest.mark.slow
def test_any_executor(ds):
    spawn = multiprocessing.get_context("spawn")
    for executor in ThreadPoolExecutor(2), ProcessPoolExecutor(2, spawn):
        with executor:
            assert ds.map(lambda r: r["n"]).parallel(executor=executor).collect() == list(
                range(10_000)
            )


def test_a_dask_cluster_that_loses_a_worker(ds, dask_client, tmp_path):
    numbers = ds.map(dying_once(tmp_path / "died"))
    assert numbers.parallel(executor=dask_client).collect() == list(range(10_000))
    assert (tmp_path / "died").exists()
    assert dfn.load(range(50)).map(lambda n: -n, executor=dask_client).collect()[-1] == -49
    assert ds.parallel(executor=dask_client).group_by("k").agg(n="count").take(1) == [
        {"k": 0, "n": 1429}
    ]


def test_to_dask(ds, dask_client):
    bag = ds.map(N).to_dask()
    assert bag.npartitions == 3
    assert dask_client.compute(bag).result() == list(range(10_000))
    assert ds.map(N).limit(3).to_dask().compute(scheduler="synchronous") == [0, 1, 2]


@pytest.mark.slow
def test_no_parquet_part_is_empty(ds):
    written = ds.select("n").filter(lambda r: r["n"] > 9990).parallel(2).write("{part}.parquet")
    assert written.paths == os.listdir() == ["000000.parquet"]


@pytest.mark.slow
def test_large_results_of_short_lines_fill_neither_the_caller_nor_a_worker():
    for name in "ab":
        put(f"{name}.txt", "x\n" * 300)
    code = """
def grown(line):
    worker_peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000
    return line * 10**6, worker_peak
peaks = [peak for _, peak in dfn.load("*.txt").map(grown).parallel(2)]
assert len(peaks) == 600 and max(peaks) < 150, max(peaks)
"""
    assert peak_megabytes(code) < 150


@pytest.mark.slow
def test_a_run_resumes_in_the_middle_of_large_results_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    heard, paths = [], [put(f"{name}.txt", "1\n2\nx\n" * 12) for name in "ab"]
    ds = dfn.load("text", paths).map(lambda n: n * int(n) * 10**6, on_error=heard.append)
    with ds.parallel(2).open() as run:
        first = [len(next(run)) for _ in range(19)]
        assert list(tmp_path.glob("datafun-*/*"))
        state = run.state_dict()
    assert first + list(map(len, ds.parallel(2).open(state))) == [10**6, 2 * 10**6] * 24
    assert [failure.line for failure in heard] == [*range(3, 37, 3)] * 2
    assert list(tmp_path.glob("datafun-*")) == []
