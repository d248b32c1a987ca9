"""The state's file: its lock, its storages and its format."""

import shutil

import pytest

import datafun as dfn
from tests.helpers import ROOT, put


def run(state, rows, **options):
    with dfn.Incremental(state, by="at", **options) as new:
        return dfn.load(rows).pipe(new).collect()


@pytest.fixture(params=["local", "memory", "gs"])
def state(request, tmp_path):
    if request.param == "gs":
        request.getfixturevalue("emulator")
        return f"gs://data/{tmp_path.name}/a.state"
    return {"local": tmp_path / "new/a.state", "memory": f"memory://{tmp_path}/a"}[request.param]


def test_on_any_storage(state):
    run(state, [{"at": 1}])
    run(state, [{"at": 2}])
    assert run(state, [{"at": 2}, {"at": 3}]) == [{"at": 3}]


def test_one_run_at_a_time(state):
    with dfn.Incremental(state, by="at"), pytest.raises(dfn.RunError, match="Another run"):
        run(state, [])


def test_a_state_that_changed_meanwhile_is_left():
    run("other.state", [{"at": 5}])
    with pytest.raises(dfn.RunError, match="was changed"), dfn.Incremental("a", by="at") as new:
        dfn.load([{"at": 9}]).pipe(new).tap(lambda _: shutil.copy("other.state", "a")).count()
    assert dfn.Incremental("a", by="at").since == 5


@pytest.mark.parametrize(
    ("content", "words"),
    [("", "not the state"), ('{"a": 1}', "not the state"), ('{"incremental": 3}', "Upgrade")],
    ids=["empty", "foreign", "newer"],
)
def test_another_file_is_refused(content, words):
    with pytest.raises(dfn.CheckpointError, match=words):
        run(put("a.state", content), [])


def test_a_checkpoint_from_another_state_is_refused():
    with dfn.Incremental("a", by="at") as new, dfn.load([]).pipe(new).open() as opened:
        checkpoint = opened.state_dict()
    run("a", [{"at": 1}])
    with dfn.Incremental("a", by="at") as new, pytest.raises(dfn.CheckpointError, match="state"):
        dfn.load([]).pipe(new).open(checkpoint)


@pytest.mark.parametrize("key", [None, "id"])
def test_format_1_of_records(key):
    shutil.copy(ROOT / f"tests/fixtures/incremental-1-{key or 'content'}.json", "a.state")
    rows = [{"id": n, "at": f"2024-05-01T10:00:0{n}Z"} for n in range(5)]
    assert run("a.state", rows, key=key, lag=2) == [rows[2], rows[4]]


def test_format_1_of_files(bucket):
    shutil.copy(ROOT / "tests/fixtures/incremental-1-files.json", "a.state")
    bucket.put("a.jsonl", "1")
    bucket.put("b.jsonl", "2")
    with dfn.Incremental("a.state") as new:
        assert dfn.load("gs://data/*.jsonl").pipe(new).collect() == [2]
