import json
import pickle
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import jsonl, put

ROWS = [{"n": n} for n in range(100)]


def files():
    return [put(f"{at}.jsonl", jsonl(ROWS[at::2]) + "\n{bad\n") for at in range(2)]


def chain(ds):
    return (
        ds.filter(lambda r: r["n"] % 2, name="odd")
        .map(lambda r: {"m": 1 // (r["n"] % 5)}, on_error=bool)
        .flat_map(lambda r: [r, r])
    )


EXPECTED = {
    "jsonl": (102, 100, 2),
    "odd": (100, 50, 0),
    "map": (50, 40, 10),
    "flat_map": (40, 80, 0),
    "write": (80, 80, 0),
}


def table(stats):
    return {row["step"]: (row["in"], row["out"], row["failures"]) for row in stats}


@pytest.mark.parametrize("resume", [False, True])
def test_a_write(resume):
    written = chain(dfn.load("jsonl", files(), on_error=bool)).write("a.jsonl", resume=resume)
    assert table(written.stats) == EXPECTED
    assert written == dfn.Written(80, ["a.jsonl"])


@pytest.mark.parametrize("path", ["a.jsonl", "a-{part}.jsonl"])
def test_workers_count(path):
    written = chain(dfn.load("jsonl", files(), on_error=bool)).parallel(2).write(path)
    assert table(written.stats) == EXPECTED | {"parallel": (80, 80, 0)}


def test_workers_that_reduce_count_elements():
    ds = dfn.load(ROWS).concat([]).filter(lambda r: r["n"] > 9).parallel(2)
    stats = table(ds.group_by(lambda r: r["n"] % 3).agg(n="count").write("a.jsonl").stats)
    assert [stats[step] for step in ("concat", "filter", "parallel", "group_by")] == [
        (100, 100, 0),
        (100, 90, 0),
        (90, 90, 0),
        (90, 3, 0),
    ]


@pytest.mark.parametrize("crash_at", [1, 30, 79])
def test_a_resumed_write_counts_both_runs(crash_at):
    calls = iter(range(1000))

    def crash_once(row):
        if next(calls) == crash_at:
            raise KeyboardInterrupt

    ds = chain(dfn.load("jsonl", files(), on_error=bool)).sort("m").tap(crash_once)
    with pytest.raises(KeyboardInterrupt):
        ds.write("a.jsonl", resume=True, checkpoint_every=0)
    stats = ds.write("a.jsonl", resume=True).stats
    assert table(stats) == EXPECTED | {"sort": (80, 80, 0), "tap": (80, 80, 0)}
    assert Path("a.jsonl").read_text().count("\n") == 80


def test_rows_that_stay_in_arrow_count():
    dfn.load(ROWS).write("a.parquet")
    ds = dfn.load("a.parquet")
    assert table(ds.select("n").write("b.parquet").stats)["select"] == (100, 100, 0)
    assert table(ds.filter(lambda r: r["n"] < 7).write("b.parquet").stats)["filter"] == (100, 7, 0)
    firsts = ds.map_batches(lambda batch: batch.slice(0, 1), 30, format="arrow")
    assert table(firsts.write("b.parquet").stats) == {
        "parquet": (100, 100, 0),
        "map_batches": (100, 4, 0),
        "write": (4, 4, 0),
    }


def test_rows_that_a_database_refuses():
    written = dfn.load([{"n": 1}, {}]).write_sql("a.db", "t", on_error=bool)
    assert table(written.stats)["write_sql"] == (2, 1, 1)


def test_a_run_shows_how_far_it_is():
    with dfn.load(range(100)).filter(lambda n: n % 10 == 9).open() as run:
        next(run), next(run)
        assert table(run.stats) == {"iterable": (20, 20, 0), "filter": (20, 2, 0)}


def stats_of_a_run(ds):
    with ds.open() as run:
        list(run)
    return run.stats


@pytest.mark.parametrize(
    "stats_of", [stats_of_a_run, lambda ds: ds.write("out.jsonl").stats], ids=["run", "write"]
)
def test_stats_are_a_list_that_shows_as_a_table(stats_of):
    stats = stats_of(dfn.load(range(2000)).filter(bool, name="<b>"))
    plain = list(stats)
    assert plain[1] == {"step": "<b>", "in": 2000, "out": 1999, "failures": 0}
    assert stats == plain == json.loads(json.dumps(stats)) == pickle.loads(pickle.dumps(stats))
    assert repr(stats) == repr(plain)
    assert str(stats).splitlines()[2].split() == ["<b>", "2,000", "1,999", "0"]
    assert ">&lt;b&gt;</td>" in stats._repr_html_()
    assert ">1,999</td>" in stats._repr_html_()
