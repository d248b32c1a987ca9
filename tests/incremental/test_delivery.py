"""When the state moves, for records and for files."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import datafun as dfn
from tests.helpers import jsonl, put

ROWS = [{"at": n} for n in range(6)]


@pytest.fixture(params=["at", None], ids=["records", "files"])
def by(request):
    put("in/a.jsonl", jsonl(ROWS[:3]))
    put("in/b.jsonl", jsonl(ROWS[3:]))
    return request.param


def source():
    return dfn.load("jsonl", path="in")


def run(by, use=dfn.Dataset.collect):
    with dfn.Incremental("a.state", by=by) as new:
        return use(source().pipe(new))


def fail(*_):
    raise OSError("no")


def failed_write(ds, path="out.jsonl"):
    """It fails after its input has ended."""
    with suppress(OSError):
        ds.sort("at").map(fail).write(path)


def failed_publish(ds, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="no"):
        rename = os.replace
        patch.setattr(os, "replace", lambda a, b: fail() if b == "out.jsonl" else rename(a, b))
        ds.write("out.jsonl", **options)


def failed_branch(ds):
    with suppress(OSError):
        ds.fork(a=lambda each: fail(each.collect()))


def failed_loop(ds):
    with suppress(OSError):
        for row in ds.prefetch(100):
            if row == ROWS[-1]:
                fail()


class Keep(dfn.Job):
    key = "at"

    def process(self, item):
        yield item


class StopAtLast(Keep):
    def process(self, item):
        if item == ROWS[-1]:
            raise dfn.Stop


STAYS = {
    "nothing": lambda ds: None,
    "take": lambda ds: ds.take(2),
    "show of all": lambda ds: ds.show(100),
    "profile": lambda ds: ds.profile(),
    "limit": lambda ds: ds.limit(2).write("out.jsonl"),
    "sort, limit": lambda ds: ds.sort("at").limit(2).collect(),
    "sort, limit, cache": lambda ds: ds.sort("at").limit(2).cache().collect(),
    "prefetch, limit": lambda ds: ds.prefetch(100).limit(5).collect(),
    "workers, limit": lambda ds: ds.map(dict, workers=2).limit(5).collect(),
    "shorter zip": lambda ds: ds.sort("at").zip([1]).collect(),
    "failed write": failed_write,
    "failed publish": failed_publish,
    "failed loop": failed_loop,
    "failed branch": failed_branch,
    "branch that takes": lambda ds: ds.fork(a=lambda each: each.take(1)),
    "stopped job": lambda ds: StopAtLast("a.db").run(ds),
    "count, limit": lambda ds: (ds.count(), ds.limit(1).collect()),
    "one of two writes": lambda ds: (failed_write(ds), ds.write("other.jsonl")),
}
MOVES = {
    "count": lambda ds: ds.count(),
    "loop": list,
    "open": lambda ds: list(ds.open()),
    "parquet": lambda ds: ds.write("out.parquet"),
    "resumable": lambda ds: ds.write("out.jsonl", resume=True),
    "limit not reached": lambda ds: ds.limit(7).collect(),
    "limit of another input": lambda ds: ds.concat(dfn.load([1, 2]).limit(1)).collect(),
    "take, write, take": lambda ds: (ds.take(1), ds.write("out.jsonl"), ds.take(1)),
    "second try": lambda ds: (failed_write(ds), ds.write("out.jsonl")),
    "prefetch": lambda ds: ds.prefetch(2).collect(),
    "cache": lambda ds: ((kept := ds.cache()).take(100), kept.collect()),
    "fork": lambda ds: ds.fork(a=lambda each: each.take(1), b=list),
    "job": lambda ds: Keep("a.db").run(ds),
    "every shard": lambda ds: [ds.shard(2, index).collect() for index in range(2)],
}


@pytest.mark.parametrize("use", STAYS)
def test_the_state_stays(by, use):
    run(by, STAYS[use])
    assert run(by) == ROWS


@pytest.mark.parametrize("use", MOVES)
def test_the_state_moves(by, use):
    run(by, MOVES[use])
    assert run(by) == []


def test_an_error_in_the_block(by):
    with pytest.raises(OSError, match="no"):
        run(by, lambda ds: fail(ds.collect()))
    assert run(by) == ROWS


def test_a_limit_before_the_pipe(by):
    with dfn.Incremental("a.state", by=by) as new:
        source().limit(4).pipe(new).collect()
    assert run(by) == ROWS


def test_parallel_before_the_pipe(by):
    with dfn.Incremental("a.state", by=by) as new, ThreadPoolExecutor(2) as pool:
        assert source().map(dict).parallel(2, pool).pipe(new).write("out/{part}.jsonl").rows == 6
    assert run(by) == []


def test_a_source_that_is_loaded_twice(by):
    with dfn.Incremental("a.state", by=by) as new:
        source().pipe(new).take(1)
        source().pipe(new).collect()
    assert run(by) == []


def test_one_shard_warns(by):
    with pytest.warns(dfn.DatafunWarning, match="shards"):
        run(by, lambda ds: ds.shard(2, 0).collect())
    assert run(by) == ROWS


@pytest.mark.parametrize("by", ["at"], indirect=True)
def test_the_state_of_a_shard_fits_no_other(by):
    with dfn.Incremental("a.state", by=by) as new:
        source().shard(2, 1).pipe(new).collect()
    with dfn.Incremental("a.state", by=by) as new, pytest.raises(dfn.CheckpointError):
        source().shard(2, 0).pipe(new)


def test_several_datasets(by):
    with dfn.Incremental("a.state", by=by) as new:
        assert [dfn.load(f"in/{name}.jsonl").pipe(new).count() for name in "ba"] == [3, 3]
    assert run(by) == []


def test_a_dataset_that_is_not_read_holds_the_others_back(by):
    with (
        pytest.warns(dfn.DatafunWarning, match="not moved"),
        dfn.Incremental("a.state", by=by) as new,
    ):
        dfn.load("in/a.jsonl").pipe(new).take(1)
        dfn.load("in/b.jsonl").pipe(new).collect()
    assert run(by) == ROWS


def test_what_comes_after_the_write_is_left_for_the_next_run(by):
    run(by, lambda ds: (ds.write("out.jsonl"), put("in/c.jsonl", '{"at": 9}'), ds.collect()))
    assert run(by) == [{"at": 9}]


def test_a_run_after_the_block_raises(by):
    with pytest.raises(dfn.RunError, match="inside the block"):
        run(by, lambda ds: ds).collect()


def test_a_write_that_had_only_to_publish(by):
    run(by, lambda ds: failed_publish(ds, resume=True))
    assert run(by, lambda ds: ds.write("out.jsonl", resume=True)).rows == 6
    assert run(by) == []


@pytest.mark.parametrize(
    "later",
    [lambda ds: ds, lambda ds: ds.concat([]).prefetch(9), lambda ds: ds.shuffle(9, seed=1)],
    ids=["alone", "read ahead", "ended"],
)
@pytest.mark.parametrize("given", [1, 4, 6])
def test_progress_travels_in_a_checkpoint(by, later, given):
    def begin(ds):
        with later(ds).open() as opened:
            return [next(opened) for _ in range(given)], opened.state_dict()

    first, state = run(by, begin)
    rest = run(by, lambda ds: list(later(ds).open(state)))
    assert sorted(first + rest, key=str) == ROWS
    assert run(by) == []


KILLED = """
import os, time, datafun as dfn
def slow(row):
    time.sleep(0.06)
    return os._exit(9) if row["at"] == 4 else row
with dfn.Incremental("a.state", by={by!r}) as new:
    rows = dfn.load("jsonl", path="in").pipe(new).map(slow)
    rows.write("out.jsonl", resume=True, checkpoint_every=0)
"""


def test_a_killed_write_goes_on(by):
    assert subprocess.run([sys.executable, "-c", KILLED.format(by=by)]).returncode == 9
    again = []
    run(by, lambda ds: ds.map(lambda r: again.append(r) or r).write("out.jsonl", resume=True))
    assert len(again) < len(ROWS)
    assert dfn.load("out.jsonl").collect() == ROWS
    assert run(by) == []
