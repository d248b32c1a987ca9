import os
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

import datafun as dfn
from tests.helpers import jsonl, put
from tests.servers.web import Reply

OLD = jsonl({"n": n, "text": "old" * 30} for n in range(3000))


def replace(path):
    os.replace(put("new", OLD.replace("old", "new")), path)


def rewrite(path):
    put(path, OLD.replace("old", "new"))
    os.utime(path, (1, 1))


CHANGES = {
    "rewritten": rewrite,
    "rewritten-longer": lambda path: put(path, OLD.replace("old", "newer")),
    "cut-short": lambda path: os.truncate(path, len(OLD) // 2),
}


def read_across(ds, change):
    with ds.open() as run:
        first = next(run)
        change()
        return [first, *run]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_an_open_file_raises(change):
    with pytest.raises(dfn.DatafunError, match=r"a\.jsonl was replaced or changed"):
        read_across(dfn.load(put("a.jsonl", OLD)), lambda: change("a.jsonl"))


def test_an_open_file_that_is_replaced_is_read_whole():
    rows = read_across(dfn.load(put("a.jsonl", OLD)), lambda: replace("a.jsonl"))
    assert jsonl(rows) == OLD


@pytest.mark.parametrize(
    "arrange",
    [lambda ds: ds.shuffle(2, seed=0), lambda ds: ds.shard(2, 0)],
    ids=["shuffle", "shard"],
)
def test_a_file_that_is_replaced_between_its_ranges_raises(arrange, monkeypatch):
    monkeypatch.setattr("datafun.formats.lines.RANGE_BYTES", 10_000)
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        read_across(arrange(dfn.load(put("a.jsonl", OLD))), lambda: replace("a.jsonl"))


def test_a_worker_refuses_a_replaced_file():
    paths = [put(f"{n}.jsonl", "1\n") for n in range(9)]
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        read_across(dfn.load("jsonl", paths).parallel(1), lambda: replace(paths[-1]))


def test_a_parquet_file_that_is_rewritten_raises():
    from pyarrow import parquet, table

    def write(first):
        rows = table({"n": range(first, first + 10)})
        parquet.write_table(rows, "a.parquet", row_group_size=2)
        os.utime("a.parquet", (first, first))

    write(1)
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        read_across(dfn.load("a.parquet"), lambda: write(2))


@pytest.mark.parametrize("name", ["a.jsonl", "b.jsonl"], ids=["open", "only-listed"])
def test_a_log_may_grow(name):
    def append():
        with Path(name).open("a") as log:
            log.write("1\n")

    put("a.jsonl", OLD), put("b.jsonl", OLD)
    assert len(read_across(dfn.load("*.jsonl"), append)) == 6001


@pytest.mark.parametrize("name", ["a.jsonl", "b.jsonl"], ids=["open", "only-listed"])
def test_a_replaced_fsspec_file_raises(name, tmp_path):
    folder, memory = f"memory://{tmp_path.name}/", fsspec.filesystem("memory")
    memory.pipe({folder + "a.jsonl": OLD.encode(), folder + "b.jsonl": OLD.encode()})
    new = OLD.replace("old", "new").encode()
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        read_across(dfn.load(folder + "*.jsonl"), lambda: memory.pipe(folder + name, new))


def test_a_replaced_web_file_raises(serve):
    headers = {"ETag": '"1"'}
    url = serve(lambda request: Reply(b"1\n", 200, dict(headers))).url
    ds = dfn.load("jsonl", [f"{url}/a", f"{url}/b"])
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        read_across(ds, lambda: headers.update(ETag='"2"'))


@pytest.mark.parametrize("format", ["text", "csv", "jsonl"])
@pytest.mark.parametrize("reload", [False, True], ids=["same-dataset", "loaded-again"])
def test_a_second_pass_over_a_pipe_raises(format, reload):
    reading, writing = os.pipe()
    os.write(writing, b'"a"\n"b"\n')
    os.close(writing)
    with open(reading):
        ds = dfn.load(format, f"/dev/fd/{reading}")
        assert ds.count() == (1 if format == "csv" else 2)
        with pytest.raises(dfn.DatafunError, match=r"is a pipe.*cache\(\)"):
            (dfn.load(format, f"/dev/fd/{reading}") if reload else ds).count()


def test_cache_keeps_standard_input():
    code = "import datafun as d; s = d.load('text', '/dev/stdin').cache(); print(*s, *s)"
    assert subprocess.check_output([sys.executable, "-c", code], input=b"a\n") == b"a a\n"
