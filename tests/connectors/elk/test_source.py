import json
import ssl
import time
from base64 import b64decode, b64encode
from datetime import date, datetime, timedelta, timezone
from hashlib import sha256

import pytest
import requests
import trustme

import datafun as dfn
from tests.helpers import message, put
from tests.servers.opensearch import fill
from tests.servers.web import DROP, Reply, flaky, forward_to

COUNT = 600
FIRST = datetime(2021, 9, 1)


def day(n):
    return (FIRST + timedelta(days=n)).isoformat() + "Z"


@pytest.fixture(scope="session")
def url(search_url):
    documents = [
        {"n": n, "group": n % 3, "@timestamp": day(n / 2), "other": day(-n)} for n in range(COUNT)
    ]
    fill(search_url, "logs", documents)
    chats = [
        {"messages": [{"date": day(n), "by": 1}, {"date": day(n + 100), "by": 2}]} for n in range(5)
    ]
    fill(search_url, "chat-list", chats)
    fill(search_url, "chat-nested", chats, {"messages": {"type": "nested"}})
    fill(search_url, "chat-object", [{"messages": {"date": day(n)}} for n in range(5)])
    return search_url


def elk(host, **options):
    return dfn.load("elk", **{"host": host, "index": "logs", "page_size": 50, **options})


def ids(ds):
    return sorted(int(hit["_id"]) for hit in ds)


def open_scrolls(url):
    [node] = requests.get(f"{url}/_nodes/stats/indices/search").json()["nodes"].values()
    return node["indices"]["search"]["scroll_current"]


@pytest.mark.parametrize(
    "options", [{}, {"slices": 3}, {"tiebreaker": "n"}, {"tiebreaker": "n", "page_size": 10_000}]
)
def test_every_hit_once(url, options):
    hits = elk(url, **options).collect()
    assert ids(hits) == list(range(COUNT))
    assert all(hit["_source"]["n"] == int(hit["_id"]) for hit in hits)
    assert elk(url, query={"query": {"term": {"n": -1}}}, **options).collect() == []


def test_a_sort_is_kept(url):
    ds = elk(url, query={"sort": {"group": "desc"}}, tiebreaker="n")
    assert [hit["_source"]["n"] for hit in ds] == sorted(range(COUNT), key=lambda n: -(n % 3))


def test_the_scroll_is_always_cleared(url):
    before = open_scrolls(url)
    elk(url).take(1), elk(url).count()
    with pytest.raises(KeyError):
        elk(url).map(lambda hit: hit["absent"]).collect()
    assert open_scrolls(url) <= before


def test_query_files_as_copied_from_kibana(url):
    body = {
        "size": 0,
        "from": 0,
        "track_total_hits": False,
        "aggs": {"a": {"terms": {"field": "group"}}},
        "stored_fields": ["*"],
        "_source": False,
        "query": {"term": {"n": 1}},
    }
    console = "\ufeffGET logs/_search\n{ // two\n"
    console += '"query": {"query_string": {"query": """n:"2" OR x:"//#" """}}}'
    ds = elk(url, path=[put("a.json", json.dumps(body)), put("b.json", console)])
    assert [hit["_source"]["n"] for hit in ds] == [1, 2]
    with pytest.raises(dfn.DatafunError, match=r"c\.json is not.*line 2"):
        elk(url, path=put("c.json", '{\n"query": START}')).collect()


@pytest.mark.parametrize("part", [{"from": 10}, {"collapse": {}}, {"terminate_after": 5}])
def test_what_would_cut_the_result_short_is_refused(part):
    with pytest.raises(ValueError, match=next(iter(part))):
        elk("localhost", query=part)


def stamp(**bounds):
    return {"range": {"@timestamp": bounds}}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"match_all": {}}, [2, 3, 4]),
        (stamp(gte="{{start}}", lte="{{end}}"), [2, 3, 4]),
        ({"bool": {"must": [{"bool": {"filter": stamp(gte="")}}]}}, [2, 3, 4]),
        ({"bool": {"filter": [stamp(gte="?")], "should": {"term": {"n": 3}}}}, [2, 3, 4]),
        ({"bool": {"should": [{"term": {"n": 3}}, stamp(gte=day(2))]}}, [3, 4]),
        ({"bool": {"must_not": stamp(gte=day(2))}}, [2, 3]),
        ({"bool": {"filter": {"range": {"other": {"gte": day(-2)}}}}}, [2]),
    ],
)
def test_dates_restrict_any_query(url, query, expected):
    ds = elk(url, query={"query": query}, start_isodate=day(1), end_isodate=day(2))
    assert ids(ds) == expected


def test_forms_of_a_date(url):
    east = timezone(timedelta(hours=12))
    assert (
        ids(elk(url, end_isodate="2021-09-01"))
        == ids(elk(url, end_isodate=date(2021, 9, 1)))
        == [0, 1]
    )
    assert (
        ids(elk(url, end_isodate=FIRST))
        == ids(elk(url, end_isodate=datetime(2021, 9, 1, 12, tzinfo=east)))
        == [0]
    )
    with pytest.raises(dfn.DatafunError, match="has no field 'time'"):
        elk(url, end_isodate=FIRST, date_field="time").collect()


@pytest.mark.parametrize("index", ["chat-list", "chat-nested", "chat-object", "chat-*"])
def test_a_date_inside_messages(url, index):
    span = {"start_isodate": day(1), "end_isodate": day(2), "date_field_separator": "/"}
    ds = elk(url, index=index, date_field="messages/date", **span)
    assert ids(ds) == sorted([1, 2] * (3 if "*" in index else 1))


def test_a_nested_range_stays_with_its_neighbours(url):
    both = [{"term": {"messages.by": 2}}, {"range": {"messages.date": {"gte": "START"}}}]
    query = {"query": {"nested": {"path": "messages", "query": {"bool": {"must": both}}}}}
    ds = elk(
        url, index="chat-nested", query=query, date_field="messages.date", end_isodate=day(100)
    )
    assert ids(ds) == [0]


@pytest.mark.parametrize("index", ["absent", "absent-*"])
def test_no_index_raises(url, index):
    with pytest.raises(dfn.DatafunError, match="No index matches"):
        elk(url, index=index).collect()


def test_an_expired_scroll_raises(url):
    with pytest.raises(dfn.DatafunError, match="keep_alive="):
        for n, _ in enumerate(elk(url, keep_alive="100ms")):
            time.sleep(1.0 * (n == 0))


def test_a_tiebreaker_that_is_not_unique_raises(url):
    with pytest.raises(dfn.DatafunError, match="'group' must be unique"):
        elk(url, tiebreaker="group").collect()


def changed(reply, **parts):
    return {**json.loads(reply.body), **parts}


@pytest.mark.parametrize("tiebreaker", [None, "n"])
@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ({"timed_out": True}, "timed out"),
        ({"_shards": {"total": 2, "successful": 1, "failed": 1}}, "shards failed"),
        ({"hits": {"hits": []}, "_scroll_id": None}, "100 of its 600"),
    ],
)
def test_a_short_result_never_looks_complete(url, serve, tiebreaker, parts, problem):
    forward = forward_to(url)
    proxy = serve(
        lambda r: changed(forward(r), **parts) if len(proxy.requests) == 3 else forward(r)
    )
    with pytest.raises(dfn.DatafunError, match=problem):
        elk(proxy.url, tiebreaker=tiebreaker).collect()


def test_a_lost_page_of_a_scroll_raises(url, serve):
    forward = forward_to(url)
    proxy = serve(lambda r: (forward(r), DROP)[len(proxy.requests) == 3])
    with pytest.raises(dfn.DatafunError, match="tiebreaker="):
        elk(proxy.url).collect()
    assert [r.method for r in proxy.requests] == ["POST", "POST", "POST", "DELETE"]


@pytest.mark.parametrize("seed", range(3))
def test_seeded_faults(url, serve, seed):
    proxy = serve(flaky(forward_to(url), seed))
    assert ids(elk(proxy.url, page_size=5, tiebreaker="n")) == list(range(COUNT))
    proxy.respond = flaky(forward_to(url), seed, share=0.01)
    try:
        assert ids(elk(proxy.url, page_size=5)) == list(range(COUNT))
    except dfn.DatafunError as error:
        assert "could skip a page" in str(error)


def test_tls_and_credentials(url, serve):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    password = "hush:@/é #?"

    def guarded(request):
        kind, _, key = request.headers.get("authorization", "").partition(" ")
        known = key == "a2V5" if kind == "ApiKey" else b64decode(key).decode() == f"me:{password}"
        return forward_to(url)(request) if known else Reply(b"<h1>Who?</h1>", 401)

    at = {"port": str(serve(guarded, tls=tls).server_port), "ca_certs": "ca.pem"}
    assert elk("127.0.0.1", username="me", password=password, **at).count() == COUNT
    assert elk("https://127.0.0.1/", api_key="a2V5", **at).count() == COUNT
    # The client joins the second part of a cloud id to the first, which makes 127.0.0.1.
    cloud_id = "ours:" + b64encode(f"0.0.1:{at['port']}$127".encode()).decode()
    assert elk(None, cloud_id=cloud_id, api_key="a2V5", ca_certs="ca.pem").count() == COUNT
    wrong = elk("127.0.0.1", username="me", password="hush", **at)
    with pytest.raises(dfn.DatafunError, match=r"/logs/_search got status 401.*Who") as raised:
        wrong.collect()
    assert "hush" not in message(raised) + repr(wrong) + repr(wrong.config)
    with pytest.raises(dfn.DatafunError, match="ca_certs="):
        elk("127.0.0.1", port=at["port"]).collect()


TIMES = [f"2024-05-01T{clock}Z" for clock in ("10:00:00", "10:00:00.900", "23:59:59.999999999")]


@pytest.mark.parametrize(
    "kind, span, expected",
    [
        ("date", {"end_isodate": TIMES[0]}, [0]),
        ("date_nanos", {"end_isodate": datetime(2024, 5, 1, 10)}, [0]),
        ("date_nanos", {"start_isodate": "2024-05-01", "end_isodate": "2024-05-01"}, [0, 1, 2]),
        ("date_nanos", {"start_isodate": "2024-05-01T10:00:00.000000001Z"}, [1, 2]),
    ],
)
def test_bounds_are_exact(url, kind, span, expected):
    fill(url, "exact", [{"at": at} for at in TIMES], {"at": {"type": kind}})
    assert ids(elk(url, index="exact", date_field="at", **span)) == expected


@pytest.mark.parametrize("kind", ["text", "keyword"])
def test_a_date_field_that_is_no_date_is_refused(url, kind):
    fill(url, "worded", [{"at": at} for at in TIMES], {"at": {"type": kind}})
    with pytest.raises(dfn.DataError, match=f"mapped as {kind}"):
        elk(url, index="worded", date_field="at", start_isodate="2024-05-01").count()


def test_dates_beside_knn_are_refused(url):
    with pytest.raises(dfn.DataError, match="filter of 'knn'"):
        elk(url, query={"knn": {"field": "v", "k": 1}}, end_isodate=day(1)).count()


@pytest.mark.parametrize("kind", ["long", "keyword", "double", "date"])
@pytest.mark.parametrize("order", ["asc", "desc"])
def test_documents_that_lack_the_sort_field_come_too(url, kind, order):
    documents = [{"n": n} | ({"v": n} if n % 3 else {}) for n in range(40)]
    fill(url, "sparse", documents, {"v": {"type": kind}}, shards=3)
    ds = elk(url, index="sparse", query={"sort": {"v": order}}, tiebreaker="n", page_size=2)
    assert ids(ds) == list(range(40))


def test_a_refusal_to_sort_on_id_names_the_remedy(serve):
    reason = "Fielddata access on the _id field is disallowed, you can re-enable it"
    server = serve(lambda request: Reply({"error": {"root_cause": [{"reason": reason}]}}, 400))
    with pytest.raises(dfn.ServiceError, match=r"do not sort on _id.*unique keyword"):
        elk(server.url, tiebreaker="_id").count()


def test_a_text_field_as_tiebreaker_names_its_keyword_subfield(url):
    fill(url, "named", [{"n": n, "eid": f"e{n}", "note": "a"} for n in range(5)])
    with pytest.raises(dfn.ServiceError, match=r'a text field\. Give tiebreaker="eid\.keyword"'):
        elk(url, index="named", tiebreaker="eid").count()
    assert ids(elk(url, index="named", tiebreaker="eid.keyword", page_size=2)) == list(range(5))
    with pytest.raises(dfn.ServiceError, match="Sort by a keyword"):
        elk(url, index="named", query={"sort": "note"}, tiebreaker="n").count()


def test_each_request_is_signed(url, serve):
    def signature(method, address, body):
        return sha256(f"{method} {address}".encode() + (body or b"")).hexdigest()

    def sign(request):
        request.headers["Authorization"] = signature(request.method, request.url, request.body)
        return request

    def guarded(request):
        address = f"http://{request.headers['host']}{request.target}"
        if request.headers.get("authorization") != signature(request.method, address, request.body):
            return Reply({}, 403)
        return forward_to(url)(request)

    host = serve(guarded).url
    hits = elk(host, index="logs,logs", end_isodate=day(1), auth=sign)
    assert hits.write_elk("signed", host=host, auth=sign).rows == 3
    with pytest.raises(dfn.ServiceError, match=r"403.*auth"):
        elk(host).count()
