from dataclasses import replace
from itertools import cycle
from random import Random

import pytest

import datafun as dfn
from tests.servers.web import DROP, Reply

MIB = 1024**2
LINES = [Random(n).randbytes(MIB // 2).hex() for n in range(17)]
BUSY = Reply({"error": {"message": "Busy"}}, 503)
DENIED = Reply({"error": {"message": "Denied"}}, 403)


def chunks(bucket):
    return [len(each.body) for each in bucket.server.requests if each.method == "PUT" and each.body]


def content(bucket, name):
    return bucket.objects[name][1].decode()


def spoil_chunk(bucket, number, fault):
    def respond(request):
        is_it = request.body and request.method == "PUT" and len(chunks(bucket)) == number
        return fault(request) if is_it else bucket(request)

    bucket.server.respond = respond


def test_a_large_object_goes_in_chunks(bucket):
    dfn.load(LINES).write("gs://data/a.txt")
    assert chunks(bucket) == [8 * MIB, 8 * MIB, MIB + 17]
    assert content(bucket, "a.txt").split() == LINES


@pytest.mark.parametrize("number", [2, 3], ids=["middle", "last"])
@pytest.mark.parametrize("kept", [0, MIB // 4, None], ids=["refused", "cut", "answer-lost"])
def test_only_what_the_server_lacks_is_sent_again(bucket, kept, number):
    def fault(request):
        bucket(replace(request, body=request.body[:kept]))
        return BUSY if kept == 0 else DROP

    spoil_chunk(bucket, number, fault)
    dfn.load(LINES).write("gs://data/a.txt")
    assert content(bucket, "a.txt").split() == LINES
    again = 0 if kept is None else chunks(bucket)[number - 1] - kept
    assert sum(chunks(bucket)) == 17 * MIB + 17 + again


def test_each_chunk_has_its_own_retries(bucket):
    def respond(request):
        is_refused = request.method == "PUT" and request.body and len(chunks(bucket)) % 2
        return BUSY if is_refused else bucket(request)

    bucket.server.respond = respond
    dfn.load(LINES).write("gs://data/a.txt", storage_options={"retries": 1})
    assert content(bucket, "a.txt").split() == LINES


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv.gz", "a.parquet", "a.arrow"])
def test_the_right_to_create_is_enough(bucket, name):
    """Nothing is deleted or copied, which a retention policy would refuse too."""
    bucket.server.respond = lambda r: bucket(r) if r.path.startswith("/upload") else DENIED
    rows = [{"n": "1"}] * 3000 + [{"n": "2", "late": "x"}]
    dfn.load(rows).write(f"gs://data/{name}")
    bucket.server.respond = bucket
    assert list(bucket.objects) == [name]
    assert dfn.load(f"gs://data/{name}").collect()[3000:] == rows[-1:]


def test_an_empty_object_is_written(bucket):
    dfn.load([]).write("gs://data/a.jsonl")
    assert content(bucket, "a.jsonl") == ""


def test_a_missing_right_raises_before_the_work(bucket):
    bucket.server.respond = lambda request: DENIED
    with pytest.raises(dfn.DatafunError, match=r"Writing gs://data/a\.jsonl.*403"):
        dfn.load([0]).map(lambda n: 1 / n).write("gs://data/a.jsonl")


@pytest.mark.parametrize("is_damaged", [False, True], ids=["refused", "damaged"])
def test_a_failed_upload_leaves_the_earlier_object(bucket, is_damaged):
    def fault(request):
        return bucket(replace(request, body=request.body[::-1])) if is_damaged else DENIED

    url = bucket.put("a.txt", "old\n")
    spoil_chunk(bucket, 2, fault)
    with pytest.raises(dfn.DatafunError, match=r"Writing gs://data/a\.txt"):
        dfn.load(LINES).write(url)
    assert list(bucket.objects) == ["a.txt"]
    assert content(bucket, "a.txt") == "old\n"


@pytest.mark.parametrize("ranges", [[None], ["bytes=0-0", None]], ids=["stuck", "to-and-fro"])
def test_an_upload_that_gets_no_further_gives_up(bucket, ranges):
    stored = cycle(ranges)

    def respond(request):
        if request.method != "PUT":
            return bucket(request)
        kept = next(stored) if request.body else None
        return Reply(b"", 308, {"Range": kept} if kept else {})

    bucket.server.respond = respond
    with pytest.raises(dfn.ServiceError, match=r"kept nothing.*Gave up after 6"):
        dfn.load(["some text"]).write("gs://data/a.txt")
