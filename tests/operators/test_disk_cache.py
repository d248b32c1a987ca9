import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count, islice
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import ROOT, Spy, jsonl, message, put, python
from tests.operators.test_cache import AFTER, numbers
from tests.servers.web import Reply

pytestmark = pytest.mark.slow

RECORDS = [{"id": n, "text": f"é{n}", "tags": [n]} for n in range(3000)]
VALUES = [
    *([n] * 20 for n in (1, -1, 2**40, 2**63, 2**70, 0.5, True)),
    [1, 1.0] * 10,
    *(None, True, 1, 2**70, -0.0, "\udcff", b"a", (1, [2]), {1: 2}, {3}, {}, OrderedDict(a=1)),
    *({"a": 1, "b": 2}, {"b": 2, "a": 1}, Decimal("1.10"), datetime(2020, 1, 1, tzinfo=UTC)),
]
#: The fixture has each form of frame and of column.
STORED = [(1, b"a"), *[{"id": n, "tokens": [n] * 20, "tags": ["a"]} for n in range(20)]]
FIXTURE = ROOT / "tests/fixtures/disk-cache-1"


def logged(element):
    with open("calls", "a") as file:
        file.write(".")
    return element


def calls():
    return len(Path("calls").read_text()) if os.path.exists("calls") else 0


def kept():
    return sorted(Path("kept").iterdir())


def cached(data=range(1000), **options):
    return dfn.load(data).map(logged).cache(path="kept", **options)


def test_a_later_dataset_reads_what_an_earlier_one_kept():
    assert cached(RECORDS).collect() == cached(RECORDS).collect() == RECORDS
    assert calls() == len(RECORDS)
    assert [file.suffix for file in kept()] == [".cache"]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_values_come_back_exactly(value):
    elements = [value] * 3 + [{"a": value}] * 4 + VALUES
    assert repr(cached(elements).collect()) == repr(cached(elements).collect()) == repr(elements)
    assert calls() == len(elements)


def test_it_keeps_elements_as_they_were_when_they_passed():
    def reusing():
        record = {}
        for record["n"] in range(9):
            yield record

    ds = dfn.load(reusing).cache(path="kept", version=1)
    assert ds.map(lambda record: record.pop("n")).collect() == list(range(9))
    assert ds.collect() == [{"n": n} for n in range(9)]


def test_a_pass_that_uses_some_fields_gives_the_same_and_failures_are_whole():
    ds, heard = dfn.load(put("a.jsonl", jsonl(RECORDS))).cache(path="kept"), []
    for _ in range(2):
        assert ds.filter(lambda r: r["id"] % 500 == 7).collect() == RECORDS[7::500]
        assert ds.map(lambda r: 1 / (r["id"] - 2500), on_error=heard.append).count() == 2999
    assert [(f.element, f.path, f.line) for f in heard] == [(RECORDS[2500], "a.jsonl", 2501)] * 2


def test_elements_keep_their_files_and_lines_under_parallel():
    for n in range(6):
        put(f"in/{n}.txt", "1\nx\n")
    heard = []
    ds = dfn.load("in/*.txt").cache(path="kept").map(int, on_error=heard.append)
    assert ds.count() == ds.parallel(2).count() == 6
    assert [(f.path, f.line) for f in heard] == [(f"in/{n}.txt", 2) for n in range(6)] * 2


def test_a_look_reads_little_and_keeps_nothing():
    ds = dfn.load(count).map(logged).cache(path="kept", version=1)
    assert ds.take(3) == [0, 1, 2]
    assert (calls(), kept()) == (3, [])


def test_explain_fills_nothing():
    assert "shard" in cached().shard(2, 0).explain()
    assert os.listdir() == []


def test_an_error_comes_after_the_elements_before_it_and_nothing_is_kept():
    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(dfn.load(range(9)).map(lambda n: n + 0 // (n - 5)).cache(path="kept"))
    assert (got, kept()) == ([0, 1, 2, 3, 4], [])


def test_an_iterator_goes_on_after_a_look():
    ds = dfn.load(iter(range(20))).cache(path="kept", version=1)
    assert ds.take(2) == [0, 1]
    assert ds.collect() == ds.collect() == list(range(20))


def test_readers_in_one_process_share_one_filling():
    ds = cached()
    with ThreadPoolExecutor(3) as pool:
        got = list(pool.map(list, [ds.zip(ds).map(max), cached(), cached().shard(1000, 0)]))
    assert got == [list(range(1000)), list(range(1000)), [0]]
    assert calls() == 1000


def test_shards_are_even_and_the_same_on_the_first_pass():
    shards = [cached().shard(4, index).collect() for index in range(4)]
    assert sorted(n for shard in shards for n in shard) == list(range(1000))
    assert all(230 < len(shard) < 290 for shard in shards)
    assert shards[0] == cached().shard(4, 0).collect() != list(range(0, 1000, 4))
    assert calls() == 1000


def test_a_small_buffer_shuffles_it_all():
    shuffled = cached().shuffle(2).collect()
    assert sorted(shuffled) == list(range(1000))
    assert max(shuffled[:50]) > 500


def test_an_empty_cache_has_empty_shards():
    assert cached([]).shard(2, 1).collect() == cached([]).collect() == []


def test_workers_need_none_of_the_steps_before_it():
    lock = threading.Lock()
    ds = dfn.load(n for n in range(500)).map(lambda n: lock and n).cache(path="kept", version=1)
    assert ds.map(str).parallel(2).collect() == list(map(str, range(500)))


def test_shards_before_it_have_a_cache_each_and_are_not_zipped():
    put("in/a.txt", "1\n"), put("in/b.txt", "2\n")
    shards = [dfn.load("in/*.txt").shard(2, index).cache(path="kept") for index in range(2)]
    assert [ds.collect() for ds in shards] == [["1"], ["2"]]
    with pytest.raises(dfn.RunError, match="zip would pair"):
        shards[0].zip([1]).collect()


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.shard(2, 1).shuffle(3)])
def test_it_resumes_whether_or_not_it_was_kept(after, is_deleted):
    with after(cached()).open() as run:
        first, state = list(islice(run, 123)), run.state_dict()
        rest = list(run)
    if is_deleted:
        shutil.rmtree("kept")
    assert list(after(cached()).open(state)) == rest
    assert first + rest == after(cached()).collect()


def test_pieces_of_another_length_do_not_resume():
    def shard(below):
        return dfn.load(range(900)).filter(lambda n: n < below).cache(path="kept").shard(2, 0)

    with shard(500).open() as run:
        next(run)
        state = run.state_dict()
    with pytest.raises(dfn.CheckpointError, match=r"had 500 elements.* has 600"):
        shard(600).open(state)


@pytest.mark.parametrize("after", AFTER)
def test_a_failure_is_reported_once_however_often_the_run_is_resumed(after):
    expected = AFTER[after](numbers([]).cache()).collect()
    heard, got, state = [], [], None
    for _ in range(len(expected) + 1):
        with AFTER[after](numbers(heard).cache(path="kept")).open(state) as run:
            got += islice(run, 1)
            state = run.state_dict()
    assert (got, heard) == (expected, ["x", "y"])


def test_a_failure_comes_in_its_turn_and_once():
    events = []
    for _ in range(2):
        numbers(events).cache(path="kept").tap(events.append).collect()
    assert events == [1, "x", 3, "y", 1, 3]


def test_a_shard_reports_the_failures_of_its_filling():
    heard = []
    got = [numbers(heard).cache(path="kept").shard(2, index).collect() for index in range(2)]
    assert (got, heard) == ([[1], [3]], ["x", "y"])


def test_a_failure_that_was_only_read_ahead_is_reported_by_a_later_run():
    heard = []
    with numbers(heard).cache(path="kept").prefetch(9).open() as run:
        assert next(run) == 1
        while not list(Path("kept").glob("*.cache")):
            run.state_dict()
    assert heard == []
    for _ in range(2):
        assert numbers(heard).cache(path="kept").collect() == [1, 3]
    assert heard == ["x", "y"]


FILLER = """
import os, sys, time, datafun as dfn
def slow(n):
    with open("calls", "a") as file:
        file.write(".")
    if n == 50 and os.environ.get("HOLD"):
        print("filling", flush=True)
        sys.stdin.read()
    return n
ds = dfn.load(range(300)).map(slow).cache(path="kept")
print("starting", flush=True)
print(eval(sys.argv[1]))
"""


def started(expression, **environment):
    process = subprocess.Popen(
        [sys.executable, "-c", FILLER, expression],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    )
    assert process.stdout.readline() == "starting\n"
    return process


def result(process):
    return eval(process.communicate()[0])


def test_one_process_fills_it_and_the_others_wait():
    first = started("ds.shard(2, 0).collect()", HOLD="1")
    assert first.stdout.readline() == "filling\n"
    others = started("ds.shard(2, 1).collect()"), started("ds.collect()")
    assert sorted(result(first) + result(others[0])) == result(others[1]) == list(range(300))
    assert (calls(), len(kept())) == (300, 1)


def test_a_waiting_process_takes_over_from_a_killed_one():
    with started("ds.collect()", HOLD="1") as first:
        assert first.stdout.readline() == "filling\n"
        second = started("ds.collect()")
        first.send_signal(signal.SIGKILL)
    assert result(second) == list(range(300))
    assert (calls(), len(kept())) == (351, 1)


def test_what_a_killed_process_left_is_removed_by_any_filling():
    with started("ds.collect()", HOLD="1") as first:
        assert first.stdout.readline() == "filling\n"
        first.send_signal(signal.SIGKILL)
    assert not list(Path("kept").glob("*.cache"))
    cached().collect()
    assert len(kept()) == 1


def test_no_one_waits_for_a_reader_that_has_stopped():
    with started("[it := iter(ds), print(next(it), flush=True), input(), sum(it)][-1]") as first:
        assert first.stdout.readline() == "0\n"
        impatient = "setattr(dfn.operators.cache.folder, 'STALL_SECONDS', 0) or ds.count()"
        assert result(started(impatient)) == 300
        assert first.communicate("\n")[0] == f"{sum(range(300))}\n"
    assert len(kept()) == 1


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
def test_a_loaders_workers_divide_it_on_the_first_pass():
    pytest.importorskip("torch")
    code = "__import__('torch').utils.data.DataLoader(ds.to_torch(), None, num_workers=2)"
    assert result(started(f"sorted({code})")) == list(range(300))
    assert calls() == 300


def test_it_replaces_its_outdated_file_and_deletes_no_other():
    cached(version=1).collect()
    [old] = kept()
    alike = str(old)[:-38] + "0" * 32 + ".cache"
    others = [Path(put(name, "mine")) for name in (alike, "kept/notes.txt", "kept/.a.tmp")]
    dfn.load([1]).cache(path="kept").collect()
    cached(version=2).collect()
    assert not old.exists()
    assert len(kept()) == 5
    assert {file.read_text() for file in others} == {"mine"}


def test_a_cache_that_is_being_read_is_not_deleted():
    python(FILLER, "ds.count()")
    reading = (
        "[it := iter(ds.shuffle(1)), print(next(it) * 0, flush=True), input(), len([*it])][-1]"
    )
    with started(reading) as reader:
        assert reader.stdout.readline() == "0\n"
        cached(range(300)).collect()
        assert reader.communicate("\n")[0] == "299\n"


@pytest.mark.parametrize("length", [0, 20, 40, 500, -1])
def test_a_truncated_file_is_made_again(length):
    cached().collect()
    [file] = kept()
    file.write_bytes(file.read_bytes()[:length])
    with pytest.warns(dfn.DatafunWarning, match="is damaged.*made again"):
        assert cached().collect() == list(range(1000))


@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.shuffle(2)])
def test_a_changed_byte_raises_and_the_next_run_makes_it_again(after):
    expected = after(cached()).collect()
    [file] = kept()
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(dfn.DataError, match=r"damaged: the checksum.*Run again"):
        after(cached()).collect()
    assert after(cached()).collect() == expected


def stored_chain(folder, heard):
    """No function's bytecode is in it, so its name is the same under every Python."""
    elements = ["1", "x", "3"]
    numbers = dfn.load(elements).map(int, on_error=heard.append)
    return numbers.concat(STORED).cache(path=folder)


def test_a_cache_of_format_1_is_read():
    shutil.copytree(FIXTURE, "kept")
    before, heard = kept(), []
    assert stored_chain("kept", heard).collect() == [1, 3, *STORED]
    assert (heard, kept()) == ([], before)


def from_database():
    sqlite3.connect("a.db").close()
    return dfn.load("sql", url="a.db", query="select 1 as n")


UNVERSIONED = {
    "generator function": lambda: dfn.load(lambda: iter([1])),
    "iterator": lambda: dfn.load(iter([1])),
    "sql": from_database,
    "custom": type("One", (dfn.DatasetSource,), {"_generate_examples": lambda self: iter([1])}),
    "second input": lambda: dfn.load([]).concat(iter([1])),
    "cache in memory": lambda: dfn.load([1]).cache(),
}


@pytest.mark.parametrize("source", UNVERSIONED)
def test_a_source_that_shows_no_change_needs_a_version(source):
    with pytest.raises(ValueError, match=r"Nothing shows when the data of step .* version="):
        UNVERSIONED[source]().cache(path="kept")
    for version in 1, 1, 2:
        ds = UNVERSIONED[source]().map(logged).cache(path="kept", version=version)
        assert ds.cache(path="again").count() == 1
    assert calls() == 2


def test_a_web_address_with_no_version_needs_one(serve):
    ds = dfn.load(serve(lambda request: Reply(b"a\n")).url + "/a.txt")
    with pytest.raises(dfn.RunError, match=r"a\.txt has no time or version"):
        ds.cache(path="kept").collect()
    assert ds.cache(path="kept", version=1).collect() == ["a"]


def test_it_is_made_again_when_its_input_changes():
    put("in/a.txt", "a\n")
    extra = ["x"]
    ds = dfn.load("in/*.txt").concat(extra).cache(path="kept")
    assert ds.collect() == ["a", "x"]
    put("in/a.txt", "aa\n")
    assert ds.collect() == ["aa", "x"]
    put("in/b.txt", "b\n")
    assert ds.collect() == ["aa", "b", "x"]
    extra[0] = "y"
    assert ds.collect() == ["aa", "b", "y"]
    assert len(kept()) == 1


def test_what_a_function_does_to_its_own_state_is_no_change():
    ds = dfn.load(range(5)).map(spy := Spy()).cache(path="kept")
    assert ds.collect() == ds.collect() == spy.seen


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"version": 1}, ValueError, "Give path= too"),
        ({"path": ""}, ValueError, "path is empty"),
        ({"path": 1}, TypeError, "path must be text"),
        ({"path": "s3://a/b"}, ValueError, "local folder"),
        ({"path": "a", "version": object()}, TypeError, "text or an integer"),
    ],
)
def test_bad_arguments_raise_at_the_call(options, error, words):
    with pytest.raises(error, match=words):
        dfn.load([1]).cache(**options)


def test_a_name_like_a_path_points_to_the_option():
    with pytest.warns(dfn.DatafunWarning, match="give path='out/kept'"):
        dfn.load([1]).cache("out/kept")


def test_it_cannot_follow_incremental():
    with dfn.Incremental("state.json") as new, pytest.raises(ValueError, match="Incremental"):
        dfn.load(put("a.txt", "a")).pipe(new).cache(path="kept", version=1)


def test_a_file_in_the_folders_place_is_left_alone():
    with pytest.raises(dfn.RunError, match="Cannot keep the cache in"):
        dfn.load([1]).cache(path=put("a", "mine")).collect()
    assert Path("a").read_text() == "mine"


def test_an_element_that_does_not_pickle_is_named():
    with pytest.raises(dfn.DataError) as raised:
        dfn.load(put("a.txt", "a")).map(lambda _: threading.Lock()).cache(path="kept").collect()
    assert "from a.txt, line 1 on disk, as it does not pickle" in message(raised)
    assert kept() == []


def test_the_folder_is_shown_as_it_was_written():
    ds = dfn.load([1]).cache(path="kept")
    assert repr(ds) == "<Dataset cache(kept)>"
    assert "cache#40;kept#41;" in ds.visualize().mermaid


def test_a_later_cache_does_not_depend_on_how_the_folder_was_written():
    for path in "kept", os.path.abspath("kept"):
        assert dfn.load([1]).cache(path=path).cache(path="later").collect() == [1]
        os.makedirs("names", exist_ok=True)
        shutil.copytree("later", "names", dirs_exist_ok=True)
    assert sorted(os.listdir("names")) == sorted(os.listdir("later"))
