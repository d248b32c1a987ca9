import gzip
import os
import pickle
import threading
import zipfile
from itertools import islice
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import put
from tests.servers.web import Reply


def images(n):
    return [
        {"path": put(f"img/{at // 100:02}/{at:04}.png", b"%d" % at), "bytes": b"%d" % at}
        for at in range(n)
    ]


def load(**options):
    return dfn.load("files", path="img/**/*.png", **options)


def paths(records):
    return [record["path"] for record in records]


def test_each_file_is_a_record_of_its_very_bytes():
    contents = {"in/_SUCCESS": b"", "in/a.gz": gzip.compress(b"a"), "in/b.zip": b"PK\3\4"}
    expected = [{"path": put(name, data), "bytes": data} for name, data in contents.items()]
    assert dfn.load("files", path="in").collect() == expected
    assert dfn.load("files", path="in", allowed_extensions="zip").collect() == expected[2:]


def test_a_folders_subfolders_are_not_left_out_in_silence():
    put("in/a.png", "a"), put("in/cats/b.png", "b")
    with pytest.raises(dfn.DataError, match=r"in/cats/b\.png, would be passed over"):
        dfn.load("files", path="in").count()
    assert dfn.load("files", path="in/*").count() == 1


def test_it_reads_a_bucket_and_an_archive(bucket):
    bucket.put("a.png", b"a"), bucket.put("b.png", b"b", gzipped=True)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("c.png", b"c")
    got = dfn.load("files", path=["gs://data/*.png", "zip://*.png::a.zip"]).collect()
    assert [tuple(record.values()) for record in got] == [
        ("gs://data/a.png", b"a"),
        ("gs://data/b.png", b"b"),
        ("zip://c.png::a.zip", b"c"),
    ]


def test_shards_and_shuffles_go_by_single_files():
    expected = images(300)
    assert load().shard(7, 2).collect() == expected[2::7]
    shuffled = load().shuffle(1).collect()
    assert sorted(paths(shuffled)) == paths(expected)
    assert len({path[:6] for path in paths(shuffled[:20])}) == 3


@pytest.mark.parametrize("after", [lambda d: d.shuffle(3), lambda d: d.shard(2, 1).parallel(2)])
def test_many_files_resume_from_a_small_checkpoint_that_notices_a_change(after):
    images(2100)
    ds = after(load())
    with ds.open() as run:
        first, state = list(islice(run, 777)), run.state_dict()
    assert len(pickle.dumps(state)) < 6000
    assert first + list(ds.open(state)) == ds.collect()
    put("img/15/1500.png", "other")
    with pytest.raises(dfn.CheckpointError, match="files from number 1,001 on has changed"):
        ds.open(state)


def removing_the_second(ds):
    return ds.tap(lambda record: record["path"].endswith("0.png") and os.remove("img/00/0001.png"))


def test_a_file_that_cannot_be_read_goes_to_on_error():
    expected, heard = images(3), []
    assert removing_the_second(load(on_error=heard.append)).collect() == expected[::2]
    assert [(failure.element, failure.path) for failure in heard] == [("img/00/0001.png",) * 2]
    images(3)
    with pytest.raises(dfn.DataError, match=r"0001\.png: it cannot be read: No such file"):
        removing_the_second(load()).collect()


def test_a_later_failure_has_the_whole_record_and_its_file():
    expected, heard = images(2), []
    load().map(lambda record: int(record["path"]), on_error=heard.append).collect()
    assert [(f.element, f.path) for f in heard] == [(each, each["path"]) for each in expected]


def test_incremental_gives_only_the_new_files():
    for n, expected in (2, ["0.png", "1.png"]), (3, ["2.png"]):
        for at in range(n):
            os.path.exists(f"{at}.png") or put(f"{at}.png", "a")
        with dfn.Incremental("state.json") as new:
            assert paths(dfn.load("files", path="*.png").pipe(new).collect()) == expected


def test_a_cache_on_disk_follows_the_files():
    for n in 3, 4:
        expected = images(n)
        assert load().cache(path="kept").collect() == expected


def downloads(bucket):
    return [each for each in bucket.server.requests if each.query.get("alt") == "media"]


def test_no_bytes_are_fetched_for_paths_alone(bucket):
    urls = [bucket.put(f"{n}.png", b"a") for n in range(3)]
    ds = dfn.load("files", path="gs://data/*.png")
    assert (ds.count(), ds.map(lambda record: record["path"]).collect()) == (3, urls)
    assert downloads(bucket) == []
    assert ds.filter(lambda r: "1" in r["path"]).collect() == [{"path": urls[1], "bytes": b"a"}]


def test_remote_files_are_fetched_several_at_a_time_and_come_in_order(bucket):
    together = threading.Barrier(8, timeout=60)
    for n in range(16):
        bucket.put(f"{n:02}.png", b"%d" % n)

    def respond(request):
        if request.query.get("alt") == "media":
            together.wait()
        return bucket(request)

    bucket.server.respond = respond
    got = dfn.load("files", path="gs://data/*.png").collect()
    assert [int(record["bytes"]) for record in got] == list(range(16))


def test_fetching_stays_within_its_bytes(bucket, monkeypatch):
    monkeypatch.setattr("datafun.connectors.files.whole_files._BYTES_AHEAD", 25)
    for n in range(9):
        bucket.put(f"{n}.png", b"0123456789")
    for taken, _ in enumerate(dfn.load("files", path="gs://data/*.png"), 1):
        assert len(downloads(bucket)) <= taken + 1


def test_a_remote_failure_comes_in_its_turn(bucket):
    for n in range(3):
        bucket.put(f"{n}.png", b"a")
    bucket.server.respond = lambda r: Reply(status=403) if "1.png" in r.path else bucket(r)
    events = []
    ds = dfn.load("files", path="gs://data/*.png", on_error=lambda f: events.append(str(f.error)))
    ds.tap(lambda record: events.append(record["bytes"])).collect()
    assert events[::2] == [b"a", b"a"]
    assert "403" in events[1]


def test_a_folder_named_files_is_read_by_its_path():
    put("files/a.txt", "a")
    with pytest.raises(TypeError, match=r'needs the option path=.*load\("./files"\)'):
        dfn.load("files")
    assert dfn.load("./files").collect() == dfn.load(Path("files")).collect() == ["a"]


def test_a_file_that_is_rewritten_during_the_pass_raises():
    images(2)
    with pytest.raises(dfn.DataError, match=r"0001\.png was replaced or changed"):
        load().tap(lambda record: put("img/00/0001.png", "other")).collect()
