"""`write_elk` against a server that misbehaves, and with records that cannot be written."""

from base64 import b64encode
from datetime import time
from functools import reduce
from threading import Barrier, Event

import pytest

import datafun as dfn
from tests.helpers import jsonl, message, put
from tests.servers.bulk import MemoryIndex, documents_in, is_bulk
from tests.servers.web import Reply, flaky

#: Two of these do not fit in one request.
LARGE = "x" * 600_000


@pytest.fixture
def index():
    return MemoryIndex()


@pytest.fixture
def write(serve, index):
    def write(records, respond=index, **options):
        ds = records if isinstance(records, dfn.Dataset) else dfn.load(records)
        return ds.write_elk("books", host=serve(respond).url, **options)

    return write


def hit(index, id, **source):
    return {"_index": index, "_id": id, "_score": None, "_source": source, "sort": [0]}


def test_requests_are_sized_in_bytes(write, index):
    write([{"k": k, "text": "x" * 300_000} for k in range(7)], id="k")
    assert sorted(map(len, index.received)) == [1, 3, 3]


def test_requests_after_the_first_overlap(write, index):
    together = Barrier(3, timeout=30)

    def respond(request):
        if is_bulk(request) and index.received:
            together.wait()
        return index(request)

    assert write([{"text": LARGE}] * 4, respond, retries=0).rows == 4


def test_the_first_records_arrive_first_even_if_they_are_sent_again(write, index):
    write([{"k": "a", "busy": 3, "text": LARGE}, {"k": "b", "text": LARGE}], id="k")
    assert list(index.documents) == ["a", "b"]


def test_a_request_waits_for_an_earlier_one_with_its_id(write, index):
    third_is_written = Event()

    def respond(request):
        version = documents_in(request)[0][1]["v"] if is_bulk(request) else None
        if version == 1:
            third_is_written.wait(30)
        reply = index(request)
        if version == 3:
            third_is_written.set()
        return reply

    write([{"k": k, "v": v, "text": LARGE} for v, k in enumerate("xaab")], respond, id="k")
    assert index.received == [["x"], ["b"], ["a"], ["a"]]
    assert index.documents["a"]["v"] == 2


def test_only_the_busy_item_is_sent_again(write, index):
    assert write([{"k": "a"}, {"k": "b", "busy": 2}, {"k": "c"}], id="k").rows == 3
    assert index.received == [["a", "b", "c"], ["b"], ["b"]]


@pytest.mark.parametrize(
    ("later", "stays"),
    [({}, 2), ({"busy": 1}, 2), ({"bad": "no"}, 1)],
    ids=["written", "busy", "refused"],
)
def test_a_busy_item_does_not_replace_a_later_one(write, index, later, stays):
    records = [{"k": "a", "v": 1, "busy": 1}, {"k": "a", "v": 2, **later}]
    write(records, id="k", on_error=lambda failure: None)
    assert index.documents["a"]["v"] == stays


def test_an_item_that_stays_busy_ends_the_write(write):
    with pytest.raises(dfn.ServiceError, match=r"too busy.*queue is full.*3 tries"):
        write([{"busy": 9}], retries=2, on_error="skip")


@pytest.mark.parametrize("id", [None, "k"])
def test_a_flaky_server_ends_with_the_right_documents(write, index, id):
    records = [{"k": n % 37, "n": n, "busy": n % 3, "text": "x" * 30_000} for n in range(200)]
    assert write(records, flaky(index, seed=1, share=0.4), id=id, retries=20).rows == 200
    stored = sorted(source["n"] for source in index.documents.values())
    assert stored == list(range(200 - 37 if id else 0, 200))


def test_413_makes_requests_smaller_and_costs_only_a_document_that_is_too_large(write, index):
    def respond(request):
        return Reply(b"", 413) if len(request.body) > 1000 else index(request)

    records = [{"n": n, "text": "x" * (2000 if n == 7 else 50)} for n in range(30)]
    failures = []
    assert write(records, respond, id="n", on_error=failures.append).rows == 29
    assert list(index.documents) == [str(n) for n in range(30) if n != 7]
    assert "413" in str(failures[0].error)


def test_failures_come_in_the_order_of_the_input_with_their_lines(write):
    records = [{"k": 1, "bad": "a", "text": LARGE}, {}, {"k": 3, "text": LARGE}, {"k": 4, "bad": 0}]
    put("a.jsonl", jsonl([*records, 5]))
    failures = []
    assert write(dfn.load("a.jsonl"), id="k", on_error=failures.append).rows == 1
    assert [(each.path, each.line) for each in failures] == [("a.jsonl", n) for n in (1, 2, 4, 5)]
    assert failures[0].element == records[0]


def test_skipped_records_are_counted(write):
    with pytest.warns(dfn.DatafunWarning, match="'write_elk' skipped 2 records.*first"):
        assert write([{"bad": "first"}, {}, {"bad": "second"}], on_error="skip").rows == 1


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        pytest.param({"k": 1, "v": [float("nan")]}, "holds NaN", id="NaN"),
        pytest.param({"k": 1, "v": float("-inf")}, "holds -Infinity", id="infinity"),
        pytest.param({"k": 1, "v": b"a"}, "JSON has no bytes", id="bytes"),
        pytest.param([1], "A document is a dict", id="list"),
        pytest.param({"v": 1}, "no field 'k'", id="no id"),
        pytest.param({"k": None}, "An id is text", id="None as id"),
        pytest.param({"k": True}, "An id is text", id="bool as id"),
        pytest.param({"k": 1.0}, "An id is text", id="float as id"),
        pytest.param({"k": ""}, "1 to 512 bytes", id="empty id"),
        pytest.param({"k": "é" * 257}, "1 to 512 bytes", id="long id"),
        pytest.param({"k": "\ud800"}, "surrogates", id="surrogate in id"),
        pytest.param({**hit("a", "1", k=1), "new": 1}, "'new' would be lost", id="beside _source"),
    ],
)
def test_a_record_that_cannot_be_a_document_costs_only_itself(write, index, record, problem):
    failures = []
    write([{"k": "a"}, record, {"k": "b"}], id="k", on_error=failures.append)
    assert list(index.documents) == ["a", "b"]
    assert [problem in str(failure.error) for failure in failures] == [True]


def test_an_error_of_the_id_function_is_raised_after_the_records_before_it(write, index):
    with pytest.raises(ZeroDivisionError) as raised:
        write([{"n": 1}, {"n": 0}, {"n": 2}], id=lambda record: 2 // record["n"])
    assert "'write_elk' (books), on element {'n': 0}" in message(raised)
    assert list(index.documents) == ["2"]


def test_a_field_named_like_the_id_leaves_the_source(write, index):
    write([{"_id": "a", "n": 1}], id="_id")
    assert index.documents == {"a": {"n": 1}}


@pytest.mark.parametrize(
    ("id", "expected"), [("k", "x"), (lambda hit: hit["_index"], "a")], ids=["field", "function"]
)
def test_id_overrides_that_of_a_hit(write, index, id, expected):
    write([hit("a", "1", k="x")], id=id)
    assert index.documents == {expected: {"k": "x"}}


def test_hits_of_two_indexes_raise_only_if_one_is_replaced(write):
    write([hit("a", "1"), hit("b", "2")])
    with pytest.raises(dfn.DataError, match="of hits that share an _id"):
        write([hit("a", "3"), hit("b", "3")])
    assert write([hit("a", "3"), hit("b", "3")], id="_id").rows == 2


def test_a_document_in_the_failure_store_is_refused(write):
    answer = {"items": [{"create": {"status": 201, "failure_store": "used"}}]}
    with pytest.raises(dfn.DataError, match="failure store"):
        write([{}], lambda request: answer)


@pytest.mark.parametrize("answer", [b"<html>", {"items": []}], ids=["no JSON", "no items"])
def test_an_answer_without_a_result_for_each_document_raises(write, answer):
    with pytest.raises(dfn.ServiceError, match="no result for each"):
        write([{}], lambda request: answer)


def test_a_failed_refresh_raises(write, index):
    with pytest.raises(dfn.ServiceError, match="failed on some shards") as raised:
        write([{}], lambda asked: index(asked) if is_bulk(asked) else {"_shards": {"failed": 1}})
    assert "not yet searchable" in message(raised)


@pytest.mark.parametrize("status", [200, 401], ids=["item", "request"])
def test_credentials_are_sent_but_not_shown(write, status):
    def respond(request):
        error = {"reason": f"denied {request.headers['authorization']}"}
        return Reply({"items": [{"index": {"status": 403, "error": error}}]}, status)

    with pytest.raises(dfn.DatafunError, match=r"denied Basic \*\*\*") as raised:
        write([{}], respond, username="me", password="hunter2")
    assert b64encode(b"me:hunter2").decode() not in message(raised)


@pytest.mark.parametrize("name", ["", "..", "a/b", "a*", "a,b", "_all", "a?b", None], ids=repr)
def test_a_bad_index_name_fails_at_the_call(serve, index, name):
    with pytest.raises((TypeError, ValueError), match="index must"):
        dfn.load([{}]).write_elk(name, host=serve(index).url)


@pytest.mark.parametrize("option", [{"id": 1}, {"on_error": "ignore"}, {"timeout": 0}], ids=str)
def test_a_bad_option_fails_at_the_call(write, option):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(option))} "):
        write([{}], **option)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(403, "security"), (404, "index_not_found"), (503, "unavailable_shards"), (500, "translog")],
)
def test_a_fault_of_the_server_is_not_skipped(write, status, kind):
    answer = {"items": [{"index": {"status": status, "error": {"type": f"{kind}_exception"}}}]}
    with pytest.raises(dfn.ServiceError, match=kind):
        write([{}], lambda request: answer, on_error="skip")


def test_a_deep_record_with_a_time_is_written(write, index):
    record = reduce(lambda inner, _: {"a": inner}, range(500), {"at": time(12)})
    assert write([record]).rows == 1
