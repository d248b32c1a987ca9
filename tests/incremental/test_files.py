"""With no `by`: new and changed files."""

import pytest

import datafun as dfn
from tests.helpers import jsonl, put, python


def run(*args, **options):
    with dfn.Incremental("a.state") as new:
        return dfn.load(*args, **options).pipe(new).collect()


@pytest.mark.parametrize("ending", ["jsonl", "csv.gz", "parquet", "arrow", "avro"])
@pytest.mark.parametrize("storage", ["", "memory://"], ids=["local", "fsspec"])
def test_new_and_changed_files(storage, ending, tmp_path):
    def write(name, value):
        dfn.load([{"v": value}]).write(f"{storage}{tmp_path}/in/{name}.{ending}")

    pattern = f"{storage}{tmp_path}/in/*.{ending}"
    write("a", "1")
    write("b", "2")
    assert len(run(pattern)) == 2
    write("b", "changed")
    write("c", "new")
    assert run(pattern) == [{"v": "changed"}, {"v": "new"}]
    assert run(pattern) == []


OPENED = """
import sys, datafun as dfn
sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
for format in "jsonl", "csv", "parquet":
    with dfn.Incremental(f"{format}.state") as new:
        dfn.load(f"in/*.{format}*").pipe(new).write("out.parquet")
"""


def test_no_other_file_is_opened():
    formats = "jsonl", "csv", "parquet"
    for format in formats:
        dfn.load([{"v": 1}]).write(f"in/old.{format}")
        with dfn.Incremental(f"{format}.state") as new:
            dfn.load(f"in/*.{format}").pipe(new).count()
        dfn.load([{"v": 2}]).write(f"in/new.{format}")
    opened = {line for line in python(OPENED).splitlines() if line.startswith("in/")}
    assert opened == {f"in/new.{format}" for format in formats}


@pytest.mark.parametrize("source", ["gcs", "gcs-jsonl"])
def test_a_bucket(bucket, source):
    bucket.put("old.jsonl", jsonl([1]))
    assert len(run(source, path="gs://data/*", cache=False)) == 1
    bucket.put("new.jsonl", jsonl([2]))
    bucket.server.requests.clear()
    assert len(run(source, path="gs://data/*", cache=False)) == 1
    assert not [request for request in bucket.server.requests if "old.jsonl" in request.path]


def test_a_file_that_comes_back_is_not_new():
    put("in/a.jsonl", "1")
    put("in/b.jsonl", "2")
    run("in/*.jsonl")
    run("in/b.jsonl")
    assert run("./in/*.jsonl") == []


def test_the_state_may_lie_among_the_files():
    put("a.txt", "1")
    assert [run("text", path="*"), run("text", path="*")] == [["1"], []]


def test_a_file_with_no_version_must_go_by_its_records(serve):
    url = serve(lambda request: b'{"n": 1}\n').url + "/a.jsonl"
    with pytest.raises(dfn.RunError, match=r"no time or version.*by="):
        run(url)
    for expected in [{"n": 1}], []:
        with dfn.Incremental("a.state", by="n") as new:
            assert dfn.load(url).pipe(new).collect() == expected


def test_a_resumed_run_leaves_later_files_to_the_next():
    put("in/b.jsonl", "1\n2")
    with dfn.Incremental("a.state") as new, dfn.load("in/*.jsonl").pipe(new).open() as opened:
        next(opened)
        state = opened.state_dict()
    put("in/a.jsonl", "3")
    with dfn.Incremental("a.state") as new:
        assert list(dfn.load("in/*.jsonl").pipe(new).open(state)) == [2]
    assert run("in/*.jsonl") == [3]


def test_another_source_is_refused():
    with pytest.raises(ValueError, match="Give by="):
        run([1])
