import os
import re
import time

import pytest

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Page
from tests.helpers import ROOT
from tests.servers.web import Reply, in_turn

RECORDS = [{"id": str(n)} for n in range(18)]


def page(at):
    at = int(at or 0)
    return RECORDS[at : at + 5], at + 5 if at + 5 < len(RECORDS) else None


def graphql(request):
    nodes, after = page(request.json["variables"]["after"])
    info = {"endCursor": str(after or len(RECORDS)), "hasNextPage": bool(after)}
    return {"data": {"viewer": {"repositories": {"nodes": nodes, "pageInfo": info}}}}


def odata(request):
    if "$skiptoken" in request.query and len(request.query) > 1:
        return Reply({"error": {"message": "The link was changed"}}, 400)
    value, after = page(request.query.get("$skiptoken") or request.query.get("$skip"))
    return {"value": value} | ({"@odata.nextLink": f"?$skiptoken={after}"} if after else {})


def services(request):
    query = request.query
    if request.path.endswith("issues"):
        records, after = page(query.get("after"))
        return Reply(records, headers={"Link": f'<?after={after}>; rel="next"'} if after else {})
    if request.path.endswith("charges"):
        data, after = page(int(query.get("starting_after", -1)) + 1)
        return {"object": "list", "data": data, "has_more": bool(after)}
    if request.path.endswith("list"):
        channels, after = page(query.get("cursor"))
        metadata = {"next_cursor": str(after or "")}
        return {"ok": True, "channels": channels, "response_metadata": metadata}
    return odata(request) if request.path.endswith("users") else graphql(request)


@pytest.mark.parametrize("recipe", ["issues", "charges", "channels", "users", "repositories"])
def test_a_recipe_gives_every_record(serve, recipe):
    server, names = serve(services), {"dfn": dfn}
    text = re.sub(r"https://[\w.]+", server.url, (ROOT / "docs/paging.md").read_text())
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    assert (names[recipe].collect(), len(server.requests)) == (RECORDS, 4)


def rest(server, **options):
    return dfn.load("rest", path=server.url, **options)


GRAPHQL = {
    "method": "POST",
    "json": {"query": "..."},
    "items": "data.things.nodes",
    "paginate": Cursor("data.things.pageInfo.endCursor", param="variables.after"),
}
FIRST = {"data": {"things": {"nodes": [1], "pageInfo": {"endCursor": "a", "hasNextPage": True}}}}
FAILED = {"data": None, "errors": [{"message": "Timed out"}]}


@pytest.mark.parametrize(
    "answers, words",
    [
        ([FAILED], "page 1.*Timed out"),
        ([FIRST, FAILED], "page 2.*Timed out"),
        ([FIRST, {**FAILED, "data": {"things": None}}], "Timed out"),
        ([FIRST, {"ok": False, "error": "invalid_cursor"}], "invalid_cursor"),
        ([FIRST, {"data": None}], "page 1 said that there is more"),
        ([FIRST, Reply(status=204)], "page 1 said that there is more"),
    ],
    ids=["first", "later", "nested", "slack", "null", "no body"],
)
def test_a_failure_under_a_good_status_raises_and_is_not_cached(serve, answers, words):
    with pytest.raises(dfn.DatafunError, match=words):
        rest(serve(in_turn(*answers)), **GRAPHQL, cache=True, download_path="c").collect()
    assert os.listdir("c/rest-1") == []


def test_errors_beside_records_raise(serve):
    partial = {**FAILED, "data": {"things": {"nodes": [1, None], "pageInfo": {"endCursor": None}}}}
    server = serve(lambda request: partial)
    with pytest.raises(dfn.ServiceError, match=r"Timed out.*partial_ok=True"):
        rest(server, **GRAPHQL).take(1)
    with pytest.warns(dfn.DatafunWarning, match="Timed out"):
        assert rest(server, **GRAPHQL, partial_ok=True).collect() == [1, None]


def test_an_answer_that_is_the_element_may_hold_errors(serve):
    assert rest(serve(lambda request: FAILED)).collect() == [FAILED]


ODATA = {"items": "value", "paginate": NextUrl("@odata.nextLink")}


def test_an_odata_option_is_not_added_again(serve):
    assert rest(serve(odata), params={"$skip": 2}, **ODATA).collect() == RECORDS[2:]


def test_a_refused_link_that_was_added_to_names_carry(serve):
    with pytest.raises(dfn.ServiceError, match=r"400.*added 'key'.*carry=\[\]"):
        rest(serve(odata), params={"key": "k"}, **ODATA).collect()


def test_carry_names_the_parameters_to_add(serve):
    server = serve(in_turn(Reply([1], headers={"Link": "<?p=2>; rel=next"}), [2]))
    ds = rest(server, params={"key": "k", "q": 1}, items=".", paginate=LinkHeader(carry=["key"]))
    assert (ds.collect(), server.requests[1].query) == ([1, 2], {"p": "2", "key": "k"})
    with pytest.raises(ValueError, match=r"\$ option"):
        NextUrl("next", carry=["$top"])


@pytest.mark.parametrize("paginate", [None, Cursor("page.token")], ids=["none", "mistyped"])
@pytest.mark.parametrize(
    "sign",
    [
        {"next": "https://a.example/?p=2"},
        {"@odata.nextLink": "?p=2"},
        {"nextPageToken": "a"},
        {"response_metadata": {"next_cursor": "a"}},
        {"_links": {"next": {"href": "/2"}}},
        {"pageInfo": {"hasNextPage": True}},
    ],
    ids=str,
)
def test_pages_that_are_left_unread_raise(serve, sign, paginate):
    with pytest.raises(dfn.DataError, match=next(iter(sign))):
        rest(serve(lambda request: {"data": [1], **sign}), items="data", paginate=paginate).count()


def test_has_more_without_a_paginator_raises(serve):
    with pytest.raises(dfn.DataError, match=r"has_more.*paginate=False"):
        rest(serve(lambda request: {"data": [1], "has_more": True}), items="data").count()


@pytest.mark.parametrize(
    "answer",
    [
        {"next": None},
        {"next": "Monday", "next_bill": "May"},
        {"has_more": False, "next_cursor": "a"},
    ],
    ids=str,
)
def test_a_last_page_is_quiet(serve, answer):
    assert rest(serve(lambda request: answer)).collect() == [answer]


def test_a_page_with_a_cursor_may_omit_its_list(serve):
    answers = {"nextPageToken": "a"}, {"files": [1], "nextPageToken": "b"}, {}
    paginate = Cursor("nextPageToken", param="pageToken")
    assert rest(serve(in_turn(*answers)), items="files", paginate=paginate).collect() == [1]
    with pytest.raises(dfn.DataError, match="page 2: items='file'"):
        rest(serve(in_turn(*answers)), items="file", paginate=paginate).collect()


def test_a_page_number_reaches_into_the_body(serve):
    server = serve(lambda request: [1] * (request.json["page"]["number"] == 3))
    body = {"page": {"size": 9, "number": 3}}
    rest(server, method="POST", json=body, items=".", paginate=Page("page.number")).collect()
    assert [each.json["page"] for each in server.requests] == [
        {"size": 9, "number": number} for number in (3, 4, 3)
    ]


@pytest.mark.parametrize("status, body", [(403, {}), (429, {}), (200, FAILED)])
def test_an_exhausted_rate_limit_is_waited_out(serve, status, body):
    reset = time.time() + 0.3
    limited = Reply(body, status, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset})
    server = serve(lambda request: limited if time.time() < reset - 0.01 else [1])
    assert rest(server, method="POST", items=".", retries=1).collect() == [1]


def test_only_a_403_that_asks_for_a_wait_is_retried(serve):
    assert rest(serve(in_turn(Reply({}, 403, {"Retry-After": "0"}), [1]))).collect() == [[1]]
    with pytest.raises(dfn.ServiceError, match="403"):
        rest(serve(in_turn(Reply({}, 403, {"X-RateLimit-Remaining": "9"}), [1]))).collect()


@pytest.mark.parametrize("paginate", [Cursor("next"), Page()], ids=["cursor", "page"])
@pytest.mark.parametrize(
    "failure",
    [
        {"errors": [{"message": "Over quota"}]},
        {"error": "Over quota"},
        {"error": True, "message": "Over quota"},
        {"success": False, "message": "Over quota"},
        {"status": "DENIED", "error_message": "Over quota"},
    ],
    ids=str,
)
def test_an_error_beside_an_empty_list_raises_and_is_not_cached(serve, failure, paginate):
    server = serve(in_turn({"data": [1], "next": "a"}, {"data": [], **failure}))
    with pytest.raises(dfn.ServiceError, match=r"page 2.*Over quota"):
        rest(server, items="data", paginate=paginate, cache=True, download_path="c").collect()
    assert os.listdir("c/rest-1") == []


def test_an_error_beside_an_empty_list_raises_without_items(serve):
    server = serve(in_turn({"data": [1], "next": "a"}, {"data": [], "error": "Over quota"}))
    with pytest.raises(dfn.ServiceError, match="Over quota"):
        rest(server, paginate=Cursor("next")).collect()


def test_an_error_beside_a_list_of_records_is_not_cached_even_if_accepted(serve):
    server = serve(lambda request: {"data": [1], "error": "Cut short"})
    with pytest.warns(dfn.DatafunWarning, match="Cut short"):
        ds = rest(server, items="data", cache=True, download_path="c", partial_ok=True)
        assert ds.collect() == [1]
    assert os.listdir("c/rest-1") == []


@pytest.mark.parametrize("error", [None, [], 0, "0", {"code": "ok", "log_id": "a"}], ids=str)
def test_an_error_field_may_say_that_all_is_well(serve, error):
    assert rest(serve(lambda request: {"data": [], "error": error}), items="data").collect() == []


def test_the_records_may_be_errors(serve):
    assert rest(serve(lambda request: {"errors": [1]}), items="errors").collect() == [1]


GOOGLE = {"items": "files", "paginate": Cursor("nextPageToken", param="pageToken")}
FILES = {"kind": "list", "files": [1], "nextPageToken": "a"}


@pytest.mark.parametrize(
    "answers, records",
    [([FILES, {"kind": "list"}], [1]), ([FILES, {"prefixes": ["a/"]}], [1]), ([{"kind": "a"}], [])],
    ids=["last", "beside another list", "only"],
)
def test_a_last_page_may_omit_its_list_and_its_cursor(serve, answers, records):
    assert rest(serve(in_turn(*answers)), **GOOGLE).collect() == records


@pytest.mark.parametrize(
    "answers",
    [
        [{"items": [1]}],
        [{"items": []}],
        [{"result": {"files": [1]}, "nextPageToken": "a"}, {"kind": "list"}],
        [FILES, {"message": "Try later"}],
    ],
    ids=["mistyped", "mistyped and empty", "deeper", "a complaint"],
)
def test_an_omitted_list_hides_no_mistake(serve, answers):
    with pytest.raises(dfn.DataError, match="items='files' finds no field"):
        rest(serve(in_turn(*answers)), **GOOGLE).collect()


@pytest.mark.parametrize("carry", [None, ["$$app_token"]])
def test_socratas_token_is_carried(serve, carry):
    server = serve(in_turn(Reply([1], headers={"Link": "<?p=2>; rel=next"}), [2]))
    params = {"$$app_token": "t", "$skip": 1}
    rest(server, params=params, items=".", paginate=LinkHeader(carry=carry)).collect()
    assert server.requests[1].query == {"p": "2", "$$app_token": "t"}


@pytest.mark.parametrize(
    "param, body, params",
    [
        ("page.cursor", {"q": 1}, {}),
        ("page.cursor", {"page": None}, {}),
        ("page.cursor", {"page": {"size": 9}}, {"page.cursor": None}),
        ("page.at.cursor", {"page": {"size": 9}}, {}),
        ("variables.cursor", {"q": 1}, {}),
    ],
    ids=str,
)
def test_a_dotted_parameter_stays_in_the_query(serve, param, body, params):
    server = serve(in_turn({"data": [1], "next": "a"}, {"data": [2]}))
    paginate = Cursor("next", param=param)
    rest(server, method="POST", json=body, params=params, items="data", paginate=paginate).count()
    assert (server.requests[1].query, server.requests[1].json) == ({param: "a"}, body)


@pytest.mark.parametrize(
    ("about", "sign"),
    [
        ({"count": 3}, "count"),
        ({"page": 1, "pages": 2}, "pages"),
        ({"meta": {"totalPages": 2}}, "meta.totalPages"),
        ({"offset": 0, "total": 3}, "total"),
    ],
)
def test_a_count_of_more_records_or_pages_raises(serve, about, sign):
    url = serve(lambda request: {"rows": [1, 2], **about}).url
    with pytest.raises(dfn.DataError, match=f"by its field '{sign}'.*Page or Offset"):
        dfn.load("rest", path=url, items="rows").collect()
    assert dfn.load("rest", path=url, items="rows", paginate=False).collect() == [1, 2]


@pytest.mark.parametrize(
    "about", [{"count": 2}, {"id": 1, "total": 99}, {"pages": 320}, {"likes": {"count": 7}}]
)
def test_other_numbers_do_not(serve, about):
    url = serve(lambda request: {"rows": [1, 2], **about}).url
    assert dfn.load("rest", path=url, items="rows").collect() == [1, 2]


@pytest.mark.parametrize(
    ("about", "options"),
    [({"pages": 2}, {"total_pages": "pages"}), ({"total_count": 3}, {}), ({}, {})],
)
def test_pages_that_count_from_zero_are_noticed(serve, about, options):
    def answer(request):
        first = 2 * int(request.query["page"])
        return {"rows": [1, 2, 3][first : first + 2], **about}

    def read(**start):
        pages = dfn.paginate.Page(**options, **start)
        return dfn.load("rest", path=serve(answer).url, items="rows", paginate=pages).collect()

    with pytest.raises(dfn.DataError, match="ive Page start=0"):
        read()
    assert read(start=0) == [1, 2, 3]


def test_a_refused_page_past_the_end_names_the_remedy(serve):
    url = serve(lambda request: [1] if request.query["page"] == "1" else Reply(status=404)).url
    with pytest.raises(dfn.ServiceError, match=r"That was page=2\..*total_pages="):
        dfn.load("rest", path=url, items=".", paginate=dfn.paginate.Page()).collect()


def test_the_hint_for_a_mistyped_cursor_is_a_whole_path(serve):
    url = serve(lambda request: {"rows": [1], "meta": {"next": "a"}}).url
    with pytest.raises(dfn.DataError, match=r"its field 'meta\.next'"):
        dfn.load("rest", path=url, items="rows", paginate=dfn.paginate.Cursor("meta.nxt")).count()


@pytest.mark.parametrize(
    ("options", "given", "remedy"),
    [({}, [3], "start=0"), ({"start": 0, "has_more": "last"}, [1, 2], "has_more= is true")],
)
def test_an_end_before_the_stated_number_of_pages_raises(serve, options, given, remedy):
    def answer(request):
        page = int(request.query["page"])
        return {"rows": [1, 2, 3][2 * page : 2 * page + 2], "totalPages": 2, "last": page > 0}

    pages = dfn.paginate.Page(**options)
    with pytest.raises(dfn.DataError, match=f"'totalPages'.*{remedy}.*partial_ok=True"):
        rest(serve(answer), items="rows", paginate=pages).collect()
    with pytest.warns(dfn.DatafunWarning, match="1 of its 2 pages"):
        assert rest(serve(answer), items="rows", paginate=pages, partial_ok=True).collect() == given
