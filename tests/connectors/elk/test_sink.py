"""`write_elk` against OpenSearch."""

import json
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from uuid import uuid4

import numpy as np
import pytest
import requests

import datafun as dfn
from tests.helpers import jsonl, message, put
from tests.servers.bulk import is_bulk
from tests.servers.opensearch import fill
from tests.servers.web import DROP, forward_to

SETTINGS = {"number_of_shards": 1, "number_of_replicas": 0}


class Target:
    def __init__(self, url):
        self.url, self.name = url, f"w{uuid4().hex}"

    def ask(self, method, path, body=None):
        requests.request(method, f"{self.url}/{path}", json=body).raise_for_status()

    def write(self, records, **options):
        ds = records if isinstance(records, dfn.Dataset) else dfn.load(records)
        return ds.write_elk(self.name, **{"host": self.url, **options})

    def hits(self):
        return dfn.load("elk", host=self.url, index=self.name)

    def documents(self):
        return {hit["_id"]: hit["_source"] for hit in self.hits()}

    def numbers(self):
        return sorted(hit["_source"]["n"] for hit in self.hits())

    def roll_over(self):
        self.ask("POST", f"{self.name}/_rollover")


@pytest.fixture
def index(search_url):
    return Target(search_url)


@pytest.fixture
def stream(index):
    """Only its template exists."""
    template = {"index_patterns": [index.name], "template": {"settings": SETTINGS}}
    index.ask("PUT", f"_index_template/{index.name}", {**template, "data_stream": {}})
    return index


@pytest.fixture
def alias(index):
    aliases = {index.name: {"is_write_index": True}}
    index.ask("PUT", f"{index.name}-000001", {"settings": SETTINGS, "aliases": aliases})
    return index


def events(n):
    return [{"@timestamp": "2024-05-02", "n": i} for i in range(n)]


def losing_a_reply(url, then=lambda: None):
    """Carries out the first bulk request that writes anything, but hangs up."""
    forward, writes = forward_to(url), count()

    def respond(request):
        reply = forward(request)
        if is_bulk(request) and b"201" in reply.body and next(writes) == 0:
            then()
            return DROP
        return reply

    return respond


def test_documents_are_searchable_at_once_under_ids_that_stay_text(index):
    index.ask("PUT", index.name, {"settings": {**SETTINGS, "refresh_interval": -1}})
    ids = ["007", 'a"}}\n{"delete":{', "é/../?*", "x" * 512]
    written = index.write([{"k": id} for id in ids], id="k")
    assert (written.rows, written.paths) == (4, [])
    assert index.documents() == {id: {"k": id} for id in ids}


def test_an_index_name_stays_text(index):
    index.name += "-é%2f&a=b"
    index.write(events(1))
    assert index.numbers() == [0]


def test_two_writes_without_id_both_land(index):
    index.write(events(2))
    index.write(events(2))
    assert index.numbers() == [0, 0, 1, 1]


def test_no_records(index):
    assert index.write([]).rows == 0


def test_values_are_converted_as_in_json_lines(index):
    record = {
        "at": datetime(2024, 5, 2, tzinfo=UTC),
        "price": Decimal("0.10"),
        "vector": np.array([1, 2]),
        "large": 2**63 - 1,
        "text": "NaN\u2028\n",
    }
    index.write([record], id=lambda _: np.int64(7))
    dfn.load([record]).write("a.jsonl")
    assert index.documents() == {"7": dfn.load("a.jsonl").collect()[0]}


def test_a_copy_keeps_ids_sources_and_routing(index):
    source = Target(index.url)
    fill(source.url, source.name, [{"n": 0}, {"n": 1}], shards=1)
    source.ask("PUT", f"{source.name}/_doc/r?routing=shop&refresh=true", {"n": 2})
    assert index.write(source.hits()).rows == 3
    assert index.documents() == source.documents()
    assert [hit["_routing"] for hit in index.hits() if "_routing" in hit] == ["shop"]


def test_a_refusal_names_its_cause_file_and_line(index):
    put("a.jsonl", jsonl([{"n": 1}, {"n": "two"}, {"n": 3}]))
    with pytest.raises(dfn.DataError, match=r"status 400.*failed to parse field \[n\]") as raised:
        index.write(dfn.load("a.jsonl"))
    assert "a.jsonl, line 2" in message(raised)


@pytest.mark.parametrize("id", [None, "n"])
def test_a_lost_reply_doubles_nothing(index, serve, id):
    assert index.write(events(3), id=id, host=serve(losing_a_reply(index.url)).url).rows == 3
    assert index.numbers() == [0, 1, 2]


def test_a_data_stream_is_made_from_its_template(stream):
    assert stream.write(events(3)).rows == 3
    assert stream.numbers() == [0, 1, 2]
    assert all(hit["_index"].startswith(".ds-") for hit in stream.hits())


def test_a_data_stream_takes_an_equal_document_again_but_refuses_another(stream):
    stream.write(events(2), id="n")
    same, other = events(2)
    failures = []
    assert stream.write([same, {**other, "x": 1}], id="n", on_error=failures.append).rows == 1
    assert [failure.element["n"] for failure in failures] == [1]
    assert "another document with the id '1'" in str(failures[0].error)


@pytest.mark.parametrize(("kind", "id"), [("stream", None), ("stream", "n"), ("alias", None)])
def test_a_lost_reply_and_a_rollover_double_nothing(index, request, serve, kind, id):
    request.getfixturevalue(kind)
    proxy = serve(losing_a_reply(index.url, then=index.roll_over))
    assert index.write(events(3), id=id, host=proxy.url).rows == 3
    assert index.numbers() == [0, 1, 2]


def interrupted(index, serve, ds):
    """Writes it all, but stops before a checkpoint says so. Gives the options that resume it."""
    proxy = serve(losing_a_reply(index.url))
    options = {"host": proxy.url, "resume": True, "retries": 0}
    with pytest.raises(dfn.ServiceError):
        index.write(ds, **options)
    return options


@pytest.mark.parametrize("kind", ["stream", "alias"])
def test_a_resume_after_a_rollover_doubles_nothing(index, request, serve, kind):
    request.getfixturevalue(kind)
    options = interrupted(index, serve, events(3))
    index.roll_over()
    assert index.write(events(3), **options).rows == 3
    assert index.numbers() == [0, 1, 2]


def test_a_resumed_stream_refuses_rows_that_have_changed(stream, serve):
    clock = count()
    ds = dfn.load(events(2)).map(lambda event: {**event, "seen": next(clock)})
    options = interrupted(stream, serve, ds)
    with pytest.raises(dfn.DataError, match="keeps what the interrupted run wrote"):
        stream.write(ds, **options)
    stream.write(ds, **options | {"resume": "anyway"})
    assert stream.numbers() == [0, 1]


def test_a_checkpoint_is_refused_once_its_index_is_deleted(index):
    ds = dfn.load(range(3)).map(lambda n: {"n": 2 // (2 - n)})
    with pytest.raises(ZeroDivisionError):
        index.write(ds, resume=True, checkpoint_every=0)
    index.ask("DELETE", index.name)
    with pytest.raises(dfn.DatafunError, match=r"is gone.*To start again, delete"):
        index.write(ds, resume=True)


def block(index):
    index.ask("PUT", index.name, {"settings": {**SETTINGS, "blocks.write": True}})


def close(index):
    index.ask("PUT", index.name, {"settings": SETTINGS})
    index.ask("POST", f"{index.name}/_close")


def misname(index):
    index.name = index.name.upper()


def leave_no_write_index(index):
    aliases = {index.name: {"is_write_index": False}}
    index.ask("PUT", f"{index.name}-1", {"settings": SETTINGS, "aliases": aliases})


def name_a_pipeline(index):
    index.ask("PUT", index.name, {"settings": {**SETTINGS, "default_pipeline": index.name}})


def add_pipeline(index, *processors):
    index.ask("PUT", f"_ingest/pipeline/{index.name}", {"processors": processors})
    name_a_pipeline(index)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (block, "cluster_block"),
        (close, "index_closed"),
        (misname, "must be lowercase"),
        (leave_no_write_index, "no write index"),
        (name_a_pipeline, "does not exist"),
    ],
)
def test_a_fault_of_the_index_is_not_skipped(index, spoil, words):
    spoil(index)
    with pytest.raises(dfn.ServiceError, match=words):
        index.write(events(2), on_error="skip")


def test_a_value_that_reads_like_a_fault_of_the_index_costs_only_itself(index):
    values = 0, "no write index is defined", "only write ops with an op_type of create", "\ud800"
    failures = []
    assert index.write([{"n": n} for n in values], on_error=failures.append).rows == 1
    assert len(failures) == 3


def test_a_pipeline_may_refuse_one_document(index):
    add_pipeline(index, {"fail": {"if": "ctx.n == 1", "message": "Not one"}})
    failures = []
    assert index.write(events(3), on_error=failures.append).rows == 2
    assert ["Not one" in str(failure.error) for failure in failures] == [True]


def test_documents_that_a_pipeline_drops_are_not_counted(index):
    add_pipeline(index, {"drop": {"if": "ctx.n == 1"}})
    with pytest.warns(dfn.DatafunWarning, match="drops some documents"):
        assert index.write(events(3)).rows == 2
    assert index.numbers() == [0, 2]


@pytest.mark.parametrize("loses_a_reply", [False, True])
def test_equal_hits_that_share_an_id_raise_in_a_data_stream(stream, serve, loses_a_reply):
    [event] = events(1)
    hits = [{"_index": f".ds-logs-{n}", "_id": "a", "_source": event} for n in (1, 2)]
    host = serve(losing_a_reply(stream.url)).url if loses_a_reply else stream.url
    with pytest.raises(dfn.DataError, match="of hits that share an _id"):
        stream.write(hits, host=host)
    assert stream.numbers() == [0]


NUMBERS = (
    '"long":[0.12345678901234567890123,9007199254740993.0,1e400,-1E-400,0.5],'
    '"whole":123456789012345678901234567890,"none":null'
)


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        pytest.param("a", lambda ds: ds, id="plain"),
        pytest.param(r"\ud800 \\ud800", lambda ds: ds, id="lone surrogate"),
        pytest.param("a", lambda ds: ds.map(deepcopy).prefetch(2), id="prefetch"),
        pytest.param("a", lambda ds: ds.map(deepcopy).parallel(2), id="parallel"),
    ],
)
def test_a_copy_changes_no_number_and_no_text(index, text, steps):
    source, document = Target(index.url), f'{{{NUMBERS},"text":"{text}"}}'
    for each in source, index:
        each.ask("PUT", each.name, {"settings": SETTINGS, "mappings": {"enabled": False}})
    kind = {"content-type": "application/json"}
    requests.put(f"{source.url}/{source.name}/_doc/1?refresh=true", document, headers=kind)
    assert index.write(steps(source.hits())).rows == 1
    assert requests.get(f"{index.url}/{index.name}/_source/1").text == document
    assert source.documents() == {"1": json.loads(document)}
    assert {type(n) for n in source.documents()["1"]["long"]} == {float}


@pytest.mark.parametrize("query", [{"_source": False}, {"stored_fields": "_none_"}], ids=str)
def test_a_hit_without_its_source_is_refused(index, query):
    index.write(events(1))
    hits = dfn.load("elk", host=index.url, index=index.name, query=query)
    with pytest.raises(dfn.DataError, match=r"lacks its _source.*out of the query"):
        Target(index.url).write(hits)
