"""A list comes whole, or an error says why not."""

from itertools import islice

import pytest

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.servers.web import Reply, in_turn


def rest(server, items="data", **options):
    return dfn.load("rest", path=server.url, items=items, **options)


def with_ids(count):
    return [{"id": n} for n in range(count)]


def listing(serve, records, change=None, at_request=2, size=5, total=None):
    """Serves at most `size` records at a time, and changes the list just before one request."""

    def respond(request):
        if change and len(server.requests) == at_request:
            change(records)
        query = request.query
        at = int(query["offset"]) if "offset" in query else (int(query["page"]) - 1) * size
        return {"data": records[at : at + size]} | ({total: len(records)} if total else {})

    server = serve(respond)
    return server


def add(count):
    return lambda records: [records.insert(0, {"id": -n - 1}) for n in range(count)]


def delete(count):
    return lambda records: [records.pop(0) for _ in range(count)]


@pytest.mark.parametrize("records", [with_ids(18), list(range(18))], ids=["ids", "values"])
@pytest.mark.parametrize("at_request", [2, 4])
@pytest.mark.parametrize("total", [None, "count"])
@pytest.mark.parametrize("change", [add(1), add(3), delete(1), delete(3)])
def test_offsets_realign(serve, change, total, at_request, records):
    server = listing(serve, list(records), change, at_request, total=total)
    ds = rest(server, params={"limit": 100}, paginate=Offset(total=total))
    assert ds.collect() == records


def test_a_record_added_before_the_last_request_is_not_doubled(serve):
    server = listing(serve, with_ids(3), add(1), at_request=3)
    assert rest(server, paginate=Offset()).collect() == with_ids(3)


def test_a_step_may_change_the_records_that_overlap(serve):
    ds = rest(listing(serve, [{"n": n} for n in range(12)]), paginate=Offset())
    assert ds.map(lambda record: record.pop("n")).collect() == list(range(12))


def swap_last_away(records):
    records.insert(7, records.pop(4))


@pytest.mark.parametrize("change", [delete(5), add(9), swap_last_away, list.clear])
def test_offsets_that_cannot_realign_raise(serve, change):
    server = listing(serve, with_ids(18), change)
    with pytest.raises(dfn.DataError, match=r"lost or doubled.*overlap=False"):
        rest(server, paginate=Offset()).collect()


@pytest.mark.parametrize("size", [1, 2, 4])
def test_equal_records_all_come(serve, size):
    records = {1: [1, 2, 3], 2: [1, 7, 7, 7, 7, 2], 4: [7] * 6}[size]
    assert rest(listing(serve, records, size=size), paginate=Offset()).collect() == records


def test_equal_records_hide_no_shift(serve):
    records = [0, 1, 2, 3, 4, 5, 7, 7, 7, 8, 9]
    server = listing(serve, list(records), delete(1), size=8)
    assert rest(server, paginate=Offset()).collect() == records


def test_a_page_that_holds_only_the_overlap_is_not_the_end(serve):
    def respond(request):
        at = int(request.query["offset"])
        return {"data": with_ids(6)[at : at + (1 if at == 2 else 3)]}

    assert rest(serve(respond), paginate=Offset()).collect() == with_ids(6)


def test_an_api_that_rounds_its_offset_needs_no_overlap(serve):
    server = serve(lambda r: {"data": with_ids(12)[int(r.query["offset"]) // 4 * 4 :][:4]})
    with pytest.raises(dfn.DataError, match="overlap=False"):
        rest(server, paginate=Offset()).collect()
    assert rest(server, paginate=Offset(), overlap=False).collect() == with_ids(12)


@pytest.mark.parametrize("change", [add(1), delete(1)])
@pytest.mark.parametrize("total", [None, "total"])
@pytest.mark.parametrize(("paginate", "size"), [(Page(), 5), (Offset(), 1)], ids=["page", "offset"])
def test_pages_that_cannot_overlap_raise_on_a_shift(serve, paginate, size, total, change):
    server = listing(serve, with_ids(12), change, size=size, total=total)
    with pytest.raises(dfn.DataError, match="page 2 does not begin where page 1 ended"):
        rest(server, paginate=paginate).collect()


@pytest.mark.parametrize("paginate", [Page(), Offset()], ids=["page", "offset"])
def test_a_list_may_grow_at_its_end_and_change_in_place(serve, paginate):
    def change(records):
        records[4] = {"id": 4, "seen": True}
        records.append({"id": 12})

    server = listing(serve, with_ids(12), change, total="total")
    assert rest(server, paginate=paginate).collect() == with_ids(13)


@pytest.mark.parametrize("cache", [False, True])
def test_a_realigned_pass_is_cached_and_resumes(serve, cache):
    server = listing(serve, with_ids(18), delete(2))
    ds = rest(server, paginate=Offset(), cache=cache, download_path="c")
    with ds.open() as run:
        given = list(islice(run, 7))
        state = run.state_dict()
        assert given + list(run) == with_ids(18)
    requests = len(server.requests)
    # Only the cache still has the first page as it was.
    resumed = ds.open(state) if cache else ds.open(state, resume="anyway")
    assert list(resumed) == with_ids(18)[7:]
    assert (len(server.requests) == requests) == cache
    assert ds.collect() == with_ids(18)[0 if cache else 2 :]


def test_a_checkpoint_does_not_resume_from_a_cache_of_other_pages(serve):
    server = listing(serve, with_ids(18))
    ds = rest(server, paginate=Offset(), cache=True, download_path="c")
    with ds.open() as run:
        list(islice(run, 11))
        state = run.state_dict()
    rest(server, paginate=Offset(), cache=True, download_path="c", overlap=False).collect()
    assert list(ds.open(state)) == with_ids(18)[11:]


@pytest.mark.parametrize(
    "headers",
    [{"X-Total-Count": 3}, {"X-WP-TotalPages": 2}, {"Content-Range": "0-1/3"}, {"X-Next-Page": 2}],
    ids=str,
)
@pytest.mark.parametrize("items", [".", None])
def test_a_header_that_shows_more_raises(serve, items, headers):
    server = serve(lambda request: Reply([1, 2], headers=headers))
    with pytest.raises(dfn.DataError, match=f"{next(iter(headers)).lower()}.*paginate=False"):
        rest(server, items).collect()


@pytest.mark.parametrize(
    "answer",
    [
        {"id": 1, "tags": ["a"], "next": "/posts/2"},
        {"title": "One", "next_url": "/two", "count": 9},
        {"count": 9, "tags": ["a"]},
        {"total": 99, "lines": [{"price": 99}]},
        [1, 2],
    ],
    ids=str,
)
def test_a_single_answer_is_never_refused(serve, answer):
    reply = Reply(answer, headers={"X-Next-Page": "", "X-Total-Count": 1})
    assert rest(serve(lambda request: reply), items=None).collect() == [answer]


LINK_AND_TOTAL = {"Link": "<?p=2>; rel=next", "X-Total": 5}
SHORT = {
    "cursor": (Cursor("c"), {"data": [1], "c": "a", "total": 5}, {"data": [2]}),
    "given total": (Cursor("c", total="n"), {"data": [1], "c": "a", "n": 5}, {"data": [2]}),
    "link": (NextUrl("c"), {"data": [1], "c": "?p=2", "@odata.count": 5}, {"data": [2]}),
    "header": (None, Reply({"data": [1]}, headers=LINK_AND_TOTAL), {"data": [2]}),
    "offset": (Offset(), {"data": [1, 2], "meta": {"total": "5"}}, {"data": []}),
}


@pytest.mark.parametrize("style", SHORT)
def test_an_end_short_of_a_total_raises_also_from_the_cache(serve, style):
    paginate, *replies = SHORT[style]
    server = serve(in_turn(*replies))
    options = {"paginate": paginate, "cache": True, "download_path": "c", "overlap": False}
    with pytest.raises(dfn.DataError, match=r"2 of its 5 records.*partial_ok=True"):
        rest(server, **options).collect()
    server.respond = in_turn(*replies)
    with pytest.warns(dfn.DatafunWarning, match="2 of its 5 records"):
        assert rest(server, **options, partial_ok=True).collect() == [1, 2]
    server.requests.clear()
    with pytest.raises(dfn.DataError, match="2 of its 5 records"):
        rest(server, **options).collect()
    assert server.requests == []


def test_a_refused_run_goes_on_with_the_remedy(serve):
    server = serve(lambda request: {"data": [1, 2], "count": 5})
    with rest(server).open() as run:
        next(run)
        state = run.state_dict()
    assert list(rest(server, paginate=False).open(state)) == [2]


def test_a_cache_of_one_page_is_not_taken_for_the_list(serve):
    first = Reply({"data": [1]}, headers={"Link": "<?p=2>; rel=next"})
    server = serve(lambda request: {"data": [2]} if request.query else first)
    for paginate, records in (False, [1]), (None, [1, 2]):
        ds = rest(server, paginate=paginate, cache=True, download_path="c")
        assert ds.cache(path="kept", version=1).collect() == records


@pytest.mark.parametrize(
    ("paginate", "params"), [(Cursor("c"), {"cursor": "a"}), (LinkHeader(), {"page": 3})]
)
def test_a_total_counts_what_the_user_passed_over(serve, paginate, params):
    server = serve(lambda request: {"data": [5], "total_count": 5})
    assert rest(server, paginate=paginate, params=params).collect() == [5]


@pytest.mark.parametrize(
    ("path", "beside"),
    [("data.-1.idd", {}), ("bookmak", {"bookmark": "a"}), ("token", {"cursor": "a"})],
)
def test_a_mistyped_cursor_raises(serve, path, beside):
    with pytest.raises(dfn.DataError, match=path):
        rest(serve(lambda request: {"data": with_ids(2), **beside}), paginate=Cursor(path)).count()


def test_another_token_on_the_only_page_is_no_cursor(serve):
    server = serve(lambda request: {"data": [1], "nextSyncToken": "a"})
    assert rest(server, paginate=Cursor("nextPageToken")).collect() == [1]


@pytest.mark.parametrize(
    "zero", [[1, 2], [3], [], Reply(status=400), Reply(status=500), {"error": "No"}], ids=str
)
def test_page_zero_of_an_api_that_counts_from_one_is_no_error(serve, zero):
    pages = {"0": zero, "1": [1, 2], "2": [3], "3": []}
    server = serve(lambda request: pages[request.query["page"]])
    assert rest(server, ".", paginate=Page()).collect() == [1, 2, 3]
    assert [each.query["page"] for each in server.requests].count("0") == 1


def test_page_zero_can_be_left_out(serve):
    server = serve(lambda request: [[0], [1], []][int(request.query["page"])])
    with pytest.raises(dfn.DataError, match=r"has a page 0.*the value 1 in params="):
        rest(server, ".", paginate=Page()).collect()
    assert rest(server, ".", paginate=Page(), params={"page": 1}).collect() == [1]


@pytest.mark.parametrize(
    "beside",
    [
        {"total": 900},
        {"total": {"value": 900, "relation": "eq"}},
        {"numFound": 900},
        {"next": "eyJp"},
        {"cursor": "eyJp", "count": 2},
        {"meta": {"cursor": 7}},
        {"more": True},
        {"isLast": False},
        {"links": [{"rel": "next", "href": "/x?page=2"}]},
    ],
    ids=str,
)
@pytest.mark.parametrize("items", ["data", "result.data", None])
def test_a_field_beside_the_list_that_shows_more_raises(serve, items, beside):
    answer = {"data": with_ids(2), **beside}
    server = serve(lambda request: {"id": 1, "result": answer} if "." in str(items) else answer)
    with pytest.raises(dfn.DataError, match=f"{next(iter(beside))}.*paginate=False"):
        rest(server, items).collect()
    assert rest(server, items, paginate=False).count() == (2 if items else 1)


@pytest.mark.parametrize(
    "beside",
    [
        {"id": 7, "total": 900},
        {"total": 99},
        {"id": 7, "next": "a-later-post", "more": True},
        {"total": 2, "cursor": "a"},
        {"isLast": True, "cursor": "a", "total": 12},
        {"next": None, "more": False, "links": [{"rel": "self", "href": "/"}]},
        {"author": {"next": "a"}},
    ],
    ids=str,
)
def test_a_field_that_shows_no_more_is_not_refused(serve, beside):
    lines = [{"price": 90}, {"price": 9}]
    assert rest(serve(lambda request: {"data": lines, **beside})).collect() == lines


@pytest.mark.parametrize("beside", [{"total_count": 900}, {"next_url": "/x"}, {"next": "a"}])
def test_a_mistyped_function_raises(serve, beside):
    server = serve(lambda request: {"data": [1, 2], **beside})
    options = {"next_url_f": lambda answer: answer.get("nextUrl")}
    with pytest.raises(dfn.DataError, match=r"next_url_f=.*partial_ok=True"):
        rest(server, **options).collect()
    with pytest.warns(dfn.DatafunWarning, match="next_url_f="):
        assert rest(server, **options, partial_ok=True).collect() == [1, 2]


KEYS = {
    "repeating id": lambda n: {"id": n // 2, "line": n},
    "sku": lambda n: {"sku": f"s{n}", "kind": "a"},
    "two fields": lambda n: {"order": n // 2, "line": n % 2},
}


def signing(server):
    """Gives each record a link that differs with each request. Page 0 is page 1."""
    respond = server.respond

    def signed(request):
        if request.query.get("page") == "0":
            request.query["page"] = "1"
        records = respond(request)["data"]
        link = f"?sig={len(server.requests)}-"
        return {"data": [{"r": each | {"url": f"{link}{each}"}} for each in records]}

    server.respond = signed
    return server


def unsigned(ds):
    return [{name: v for name, v in each["r"].items() if name != "url"} for each in ds]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("change", [add(1), delete(1)])
def test_offsets_realign_whatever_the_key(serve, change, size, key):
    records = list(map(KEYS[key], range(10)))
    server = listing(serve, list(records), change, size=size)
    assert rest(server, paginate=Offset()).collect() == records


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("paginate", [Page(), Offset()], ids=["page", "offset"])
def test_a_field_may_vary_with_each_request(serve, paginate, length, key):
    records = list(map(KEYS[key], range(length)))
    server = signing(listing(serve, records, size=3))
    assert unsigned(rest(server, paginate=paginate)) == records


@pytest.mark.parametrize("key", ["repeating id", "sku"])
def test_a_varying_field_hides_no_shift(serve, key):
    records = list(map(KEYS[key], range(12)))
    server = signing(listing(serve, list(records), delete(1)))
    assert unsigned(rest(server, paginate=Offset())) == records
    with pytest.raises(dfn.DataError, match="lost or doubled"):
        rest(signing(listing(serve, records, delete(1))), paginate=Page()).collect()


@pytest.mark.parametrize("paginate", [Page(), Offset()], ids=["page", "offset"])
def test_a_rank_is_not_taken_for_a_key(serve, paginate):
    def change(records):
        records[2:] = [{"rank": n, "id": n + 1} for n in range(2, 11)]

    server = listing(serve, [{"rank": n, "id": n} for n in range(12)], change)
    with pytest.raises(dfn.DataError, match="lost or doubled"):
        rest(server, paginate=paginate).collect()


def test_a_changed_first_page_refuses_a_checkpoint(serve):
    records = with_ids(18)
    ds = rest(listing(serve, records), paginate=Offset()).map(lambda record: record.pop("id"))

    def state_after(count, run):
        with run:
            list(islice(run, count))
            return run.state_dict()

    state = state_after(5, ds.open(state_after(2, ds.open())))
    assert list(ds.open(state)) == list(range(7, 18))
    records[0] = {"id": 0, "is_new": True}
    with pytest.raises(dfn.CheckpointError, match='resume="anyway"'):
        list(ds.open(state))
    state = state_after(5, ds.open(state, resume="anyway"))
    assert list(ds.open(state)) == list(range(12, 18))
    records[1] = {"id": 1, "is_new": True}
    with pytest.raises(dfn.CheckpointError, match='resume="anyway"'):
        list(ds.open(state))
