import gzip

import pytest

import datafun as dfn
from tests.helpers import Spy

ROWS = [{"day": f"d{n % 2}", "n": str(n)} for n in range(6)]


def by_n(ds):
    return sorted(ds, key=lambda row: row["n"])


def visible(s3):
    return [key for key in s3.keys() if not key.startswith(".datafun/")]  # noqa: SIM118


@pytest.mark.parametrize("path", ["in", "in/", "in/*.jsonl", "**/*.jsonl"])
def test_each_pass_lists_anew(s3, path):
    s3.put("in/a.jsonl", "1\n")
    ds = dfn.load("jsonl", f"{s3.url}/{path}")
    assert ds.collect() == [1]
    s3.put("in/a.jsonl", "11\n")
    s3.put("in/b.jsonl", "2\n")
    assert ds.collect() == [11, 2]


def test_a_folder_tells_its_format(s3):
    s3.put("in/", "")
    s3.put("in/_SUCCESS", "")
    s3.put("in/a.csv", "n\n1\n")
    assert dfn.load(f"{s3.url}/in").collect() == [{"n": "1"}]


def test_an_object_that_is_replaced_during_a_pass_raises(s3):
    s3.put("a.jsonl", "1\n")
    s3.put("b.jsonl", "2\n")
    with pytest.raises(dfn.DatafunError, match=r"b\.jsonl was replaced"):
        dfn.load(f"{s3.url}/*.jsonl").map(lambda n: s3.put("b.jsonl", "3\n")).collect()


@pytest.mark.parametrize("name", ["a.jsonl", "in/{part}.csv", "day={day}/{part}.parquet"])
@pytest.mark.parametrize("resume", [False, True], ids=["plain", "resumable"])
def test_a_mistyped_bucket_raises_before_the_work(s3, name, resume):
    name = name.replace("a.jsonl", "{part}.jsonl") if resume else name
    with pytest.raises(dfn.DatafunError, match="bucket 'mistyped' does not exist"):
        dfn.load(ROWS).map(spy := Spy()).write(f"s3://mistyped/{name}", resume=resume)
    assert not spy.seen
    assert "mistyped" not in [each["Name"] for each in s3.client.list_buckets()["Buckets"]]


def test_a_bucket_that_goes_during_a_write_is_not_made_again(s3):
    def rows():
        yield from ROWS
        s3.client.delete_bucket(Bucket=s3.name)

    with pytest.raises((dfn.DatafunError, FileNotFoundError), match="bucket"):
        dfn.load(rows).write(s3.url + "/day={day}/{part}.jsonl")
    assert s3.name not in [each["Name"] for each in s3.client.list_buckets()["Buckets"]]


def test_a_state_in_a_mistyped_bucket_raises(s3):
    with (
        pytest.raises(dfn.DatafunError, match="bucket 'mistyped' does not exist"),
        dfn.Incremental("s3://mistyped/a.state") as new,
    ):
        dfn.load(s3.put("a.jsonl", "1\n")).pipe(new).collect()


def test_partitions_read_back(s3):
    dfn.load(ROWS).write(s3.url + "/lake/day={day}/{part}.parquet")
    assert visible(s3) == ["lake/day=d0/000000.parquet", "lake/day=d1/000000.parquet"]
    assert by_n(dfn.load(s3.url + "/lake")) == ROWS


@pytest.mark.parametrize("name", ["{part}.jsonl", "day={day}/{part}.jsonl"], ids=["parts", "lake"])
def test_a_write_resumes(s3, name):
    def write(f):
        ds = dfn.load(range(3000)).map(lambda n: {"day": "d", "n": n}).map(f)
        return ds.write(f"{s3.url}/{name}", rows_per_file=1000, resume=True, checkpoint_every=0)

    def interrupt(row):
        if row["n"] == 2900:
            raise KeyboardInterrupt
        return row

    with pytest.raises(KeyboardInterrupt):
        write(interrupt)
    written = write(spy := Spy())
    assert len(spy.seen) < 3000
    assert [row["n"] for row in dfn.load(path=written.paths)] == list(range(3000))
    assert not [key for key in visible(s3) if key.startswith(".")]


def test_stale_parts_go(s3):
    dfn.load(range(3)).write(s3.url + "/{part}.jsonl", rows_per_file=1)
    dfn.load([7]).write(s3.url + "/{part}.jsonl")
    assert visible(s3) == ["000000.jsonl"]


def test_a_part_that_another_program_replaced_is_kept(s3):
    dfn.load(range(3)).write(s3.url + "/{part}.jsonl", rows_per_file=1)
    assert dfn.load(s3.url + "/*.jsonl").count() == 3
    s3.put("000002.jsonl", "9\n")
    with pytest.raises(dfn.DataError, match=r"000002\.jsonl"):
        dfn.load([7]).write(s3.url + "/{part}.jsonl")
    assert dfn.load(s3.url + "/*.jsonl").collect() == [0, 1, 9]


@pytest.mark.parametrize(("ending", "missing"), [("parquet", None), ("csv", "")])
def test_a_late_field(s3, ending, missing):
    rows = dfn.load([{"n": "1"}, {"n": "2", "late": "x"}])
    rows.write(f"{s3.url}/{{part}}.{ending}", rows_per_file=1)
    assert dfn.load(f"{s3.url}/*.{ending}").collect() == [
        {"n": "1", "late": missing},
        {"n": "2", "late": "x"},
    ]
    assert len(visible(s3)) == 2


def test_incremental(s3):
    def run():
        with dfn.Incremental(s3.url + "/a.state") as new:
            return dfn.load(s3.url + "/in/*.jsonl").pipe(new).collect()

    s3.put("in/a.jsonl", "1\n")
    s3.put("in/b.jsonl", "2\n")
    assert run() == [1, 2]
    s3.put("in/b.jsonl", "3\n")
    s3.put("in/c.jsonl", "4\n")
    assert run() == [3, 4]
    assert run() == []


@pytest.mark.parametrize("path", ["mk", "mk/"])
def test_an_empty_object_does_not_hide_the_folder_of_its_name(s3, path):
    s3.put("mk", "")
    s3.put("mk/a.jsonl", "1\n")
    assert dfn.load(f"{s3.url}/{path}").collect() == [1]
    assert dfn.load(s3.put("empty.jsonl", "")).collect() == []


def test_a_key_may_hold_two_colons(s3):
    dfn.load([1]).write(s3.url + "/c::d.jsonl")
    assert s3.keys() == ["c::d.jsonl"]
    assert dfn.load(s3.url + "/c::d.jsonl").collect() == [1]


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cached_copy_of_an_earlier_version_is_not_read(s3, cache):
    def run():
        options = {cache: {"cache_storage": "copies"}}
        with dfn.Incremental("a.state") as new:
            ds = dfn.load(f"{cache}::{s3.url}/*.jsonl", storage_options=options)
            return ds.pipe(new).collect()

    s3.put("a.jsonl", "1\n")
    assert run() == [1]
    s3.put("a.jsonl", "2\n")
    assert [run(), run()] == [[2], []]


def test_gzip_under_a_plain_name_is_named(s3):
    body = gzip.compress(b"1\n")
    s3.client.put_object(Bucket=s3.name, Key="a.jsonl", Body=body, ContentEncoding="gzip")
    with pytest.raises(dfn.DataError, match=r"is gzip data.*\.gz"):
        dfn.load(s3.url + "/a.jsonl").collect()
