import time
from base64 import b64encode
from pathlib import Path

import pytest
import requests

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.helpers import message, put
from tests.servers.web import DROP, Reply, flaky, free_port, in_turn

RECORDS = list(range(25))


def api(request, records=RECORDS):
    """Pages of 10, in every style at once. It caps the page size without saying so."""
    asked = {**request.query, **(request.json if request.body else {})}
    at = int(asked.get("cursor") or asked.get("offset") or (int(asked.get("page", 1)) - 1) * 10)
    more = at + 10 < len(records)
    link = f"?cursor={at + 10}&a=b;c&key={asked.get('key')}"
    body = {
        "data": records[at : at + 10],
        "meta": {"next": more and str(at + 10), "total": len(records), "pages": 3},
        "@odata.next": link if more else None,
    }
    header = f'<?cursor=0>; title="a, b; rel=next"; rel=first, <{link}>; rel="next last"'
    return Reply(body, headers={"Link": header} if more else {})


def rest(server, **options):
    return dfn.load("rest", path=server.url + "/items", **options)


PAGINATORS = [
    (LinkHeader(), 3),
    (NextUrl("@odata.next"), 3),
    (Cursor("meta.next"), 3),
    (Page(), 4),
    (Page(total_pages="meta.pages"), 3),
    (Offset(), 4),
    (Offset(total="meta.total"), 3),
]


@pytest.mark.parametrize(("paginate", "calls"), PAGINATORS, ids=str)
def test_paginators(serve, paginate, calls):
    server = serve(api)
    ds = rest(server, paginate=paginate, items="data", params={"key": "hush", "limit": 100})
    assert ds.collect() == RECORDS
    assert [r.target.count("key=hush") + r.target.count("limit=") for r in server.requests] == [
        2
    ] * calls
    assert ds.take(10) == RECORDS[:10]
    assert len(server.requests) == calls + 1


def test_next_url_f_gives_whole_answers(serve):
    ds = rest(serve(api), next_url_f=lambda body: body["@odata.next"]).map(lambda b: b.clear() or 1)
    assert ds.count() == 3


def test_a_cursor_goes_in_the_body_that_has_its_name(serve):
    server = serve(api)
    options = {"method": "post", "json": {"q": 1, "cursor": None}, "paginate": Cursor("meta.next")}
    assert rest(server, items="data", **options).collect() == RECORDS
    assert server.requests[-1].json == {"q": 1, "cursor": "20"}


@pytest.mark.parametrize(
    "last",
    [
        {"data": [2]},
        {"data": [2], "next": None},
        {"data": [2], "next": ""},
        {"data": [2], "next": "b", "has_more": False},
    ],
)
def test_ways_to_end(serve, last):
    server = serve(in_turn({"data": [1], "next": 0}, {"data": None, "next": "a"}, last))
    assert rest(server, items="data", paginate=Cursor("next")).collect() == [1, 2]
    assert len(server.requests) == 3


def test_empty_pages_end_a_cursor_that_does_not(serve):
    server = serve(in_turn({"data": [1], "next": "a"}, {"data": [], "next": "a"}))
    ds = rest(server, items="data", paginate=Cursor("next"))
    assert ds.collect() == [1]
    server.respond = lambda request: {"data": [], "next": len(server.requests)}
    with pytest.raises(dfn.DataError, match=r"20 empty pages.*partial_ok=True"):
        ds.collect()
    with pytest.warns(dfn.DatafunWarning, match="20 empty pages"):
        assert rest(server, items="data", paginate=Cursor("next"), partial_ok=True).collect() == []


@pytest.mark.parametrize(
    ("paginate", "replies", "problem"),
    [
        (Cursor("c"), [{"data": [n], "c": "aba"[n]} for n in range(3)], "leads back"),
        (NextUrl("c"), [{"data": [1], "c": "/items"}], "leads back"),
        (Page(), [{"data": [1], "at": 1}, {"data": [1], "at": 2}], "same as an earlier"),
        (Offset(total="n"), [{"data": [1], "n": 5}, {"data": [], "n": 5}], "1 of its 5"),
        (Offset(total="count"), [{"data": [1], "n": 5}], "total='count' finds no number"),
        (Cursor("c"), [{"data": [1], "has_more": True}], "says that there is more"),
        (Page(), [{"data": [1]}, {"error": "quota"}], "answered with an error: quota"),
        (Page(), [{"data": [1]}, {"note": "quota"}], "items='data' finds no field.*quota"),
    ],
)
def test_what_would_lose_or_repeat_records_raises(serve, paginate, replies, problem):
    with pytest.raises(dfn.DatafunError, match=problem):
        rest(serve(in_turn(*replies)), items="data", paginate=paginate).collect()


def test_a_link_header_is_followed_unasked(serve):
    server = serve(api)
    assert rest(server).count() == 3
    assert rest(server, items="data").collect() == RECORDS
    assert rest(server, items="data", paginate=False).collect() == RECORDS[:10]


def test_a_mistyped_cursor_raises(serve):
    with pytest.raises(dfn.DataError, match=r"by its field 'meta\.next'"):
        rest(serve(api), paginate=Cursor("meta.cursor")).count()


@pytest.mark.parametrize(
    ("reply", "elements"),
    [(Reply(b"", 204), []), (Reply([1], 201), [[1]]), (Reply(b"\xef\xbb\xbf[NaN, 1]"), None)],
)
def test_every_success(serve, reply, elements):
    got = rest(serve(in_turn(reply))).collect()
    assert got == elements if elements is not None else str(got) == "[[nan, 1]]"


FAULTS = {
    "408": Reply(b"", 408),
    "429": Reply(b"", 429),
    "500": Reply(b"", 500),
    "drop": DROP,
    "cut": Reply([1, 2], cut=0.5),
    "cut, no length": Reply([1, 2], cut=0.5, declares_length=False),
    "cut to nothing": Reply([1, 2], cut=0, declares_length=False),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_what_is_safe_is_repeated(serve, fault):
    def call(**options):
        return rest(serve(in_turn(FAULTS[fault], [1])), **options).collect()

    assert call() == call(method="POST", idempotent=True) == [[1]]
    if fault in ("408", "429"):
        assert call(method="POST") == [[1]]
    else:
        with pytest.raises(dfn.DatafunError, match="idempotent=True"):
            call(method="POST")


def test_waits(serve):
    times = []
    replies = in_turn(Reply(b"", 429, {"Retry-After": "0.3"}), [1])
    rest(serve(lambda request: times.append(time.monotonic()) or replies(request))).collect()
    assert times[1] - times[0] >= 0.3
    began = time.monotonic()
    rest(serve(api), paginate=LinkHeader(), rate=10).collect()
    assert time.monotonic() - began >= 0.2
    far = Reply(b"", 503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})
    with pytest.raises(dfn.DatafunError, match="over an hour"):
        rest(serve(in_turn(far))).collect()


def test_errors_say_what_happened_and_keep_secrets(serve):
    secrets = {"params": {"key": "hush-hush"}, "auth_headers": {"X-Key": "hush-too"}}
    server = serve(lambda r: Reply(f"No such: {r.target} {r.headers['x-key']}".encode(), 404))
    slow = serve(lambda request: time.sleep(0.3))
    for url, problem in [
        (server.url, f"GET {server.url}/ got status 404: No such"),
        (f"http://me:hush@127.0.0.1:{free_port()}", "refused. Gave up after 2 tries"),
        (slow.url, "timed out"),
        (serve(in_turn(Reply(b"<html>Log in"))).url, "no JSON"),
    ]:
        ds = dfn.load("rest", path=url + "/", retries=1, timeout=0.1, **secrets)
        with pytest.raises(dfn.DatafunError, match=problem) as raised:
            ds.collect()
        assert "hush" not in message(raised) + repr(ds) + repr(ds.config) + str(ds.summary())
    assert len(server.requests) == 1


@pytest.mark.parametrize("how", ["redirect", "link"])
@pytest.mark.parametrize("own_session", [False, True])
def test_credentials_stay_with_their_origin(serve, how, own_session, monkeypatch):
    monkeypatch.setenv("NETRC", put("netrc", "default login someone password else"))
    other = serve(in_turn([2]))
    onward = (
        Reply([1], 302, {"Location": other.url})
        if how == "redirect"
        else Reply([1], 200, {"Link": f"<{other.url}>; rel=next"})
    )
    server = serve(in_turn(onward))
    with requests.Session() as session:
        session.headers["X-Session"] = "hush"
        ds = rest(
            server,
            headers={"X-Api-Key": "hush", "Accept": "x/y"},
            auth_headers={"Authorization": "hush"},
            params={"key": "hush"},
            paginate=LinkHeader(),
            session=session if own_session else None,
        )
        assert ds.collect()[-1] == [2]
    assert server.requests[0].headers["authorization"] == "hush"
    assert ("x-session" in server.requests[0].headers) == own_session
    assert "hush" not in str(other.requests)
    assert other.requests[0].headers["accept"] == "x/y"


def test_a_password_in_the_url_serves_every_page(serve):
    server = serve(api)
    dfn.load("rest", path=server.url.replace("//", "//me:p%40ss@"), paginate=LinkHeader()).count()
    assert [r.headers["authorization"] for r in server.requests] == [
        "Basic " + b64encode(b"me:p@ss").decode()
    ] * 3


@pytest.mark.parametrize(("status", "method"), [(302, "POST"), (307, "POST"), (303, "GET")])
def test_a_redirect_keeps_the_method(serve, status, method):
    server = serve(in_turn(Reply(b"", status, {"Location": "/moved"}), [1]))
    rest(server, method="POST", json={"a": 1}).collect()
    assert (server.requests[1].method, bool(server.requests[1].body)) == (method, method == "POST")


def test_the_cache_keeps_completed_passes_of_the_same_request(serve):
    server = serve(api)

    def calls(run=list, **options):
        before = len(server.requests)
        options = {"paginate": LinkHeader(), "params": {"key": "hush"}, **options}
        got = run(rest(server, items="data", cache=True, download_path="cache", **options))
        assert got == RECORDS[: len(got)]
        return len(server.requests) - before

    assert [calls(lambda ds: ds.take(12)), calls(), calls()] == [2, 3, 0]
    assert calls(auth_headers={"X-Key": "hush"}) == calls(params={"q": 1}) == 3
    follow = {"paginate": None, "next_url_f": lambda body: body["@odata.next"]}
    assert [calls(**follow), calls(**follow)] == [3, 0]
    with pytest.warns(dfn.DatafunWarning, match="shows more"):
        assert calls(paginate=None, next_url_f=lambda body: None, partial_ok=True) == 1
    assert calls(**follow) == 3
    assert "hush" not in str(list(Path("cache").rglob("*")))


def test_seeded_faults(serve):
    records = list(range(1200))
    server = serve(flaky(lambda request: api(request, records), seed=3))
    assert rest(server, items="data", paginate=Cursor("meta.next")).collect() == records
    assert len(server.requests) > 130


@pytest.mark.parametrize(
    "options",
    [
        {"path": "example.com"},
        {"paginate": LinkHeader},
        {"paginate": Page(), "next_url_f": len},
        {"headers": {"X": "hush\r\nY: 1"}},
        {"method": "GET /x"},
        {"timeout": 0},
        {"itemz": "data"},
        {"paginate": True},
        {"partial_ok": "no"},
    ],
)
def test_a_bad_option_fails_at_load(options):
    with pytest.raises((TypeError, ValueError)) as raised:
        dfn.load("rest", **{"path": "http://127.0.0.1:9", **options})
    assert "hush" not in str(raised.value)


def test_a_rate_holds_from_round_to_round(serve):
    began = time.monotonic()
    assert dfn.load("rest", serve(lambda request: 1).url, rate=20).repeat(7).count() == 7
    assert time.monotonic() - began >= 0.3
