import gzip
import sys
import zlib
from importlib import import_module
from itertools import count
from random import Random

import pytest

import datafun as dfn
from tests.helpers import jsonl, message
from tests.servers.web import DROP, Reply, flaky, static

RECORDS = [{"n": n, "text": Random(n).randbytes(50).hex()} for n in range(3000)]
CONTENT = jsonl(RECORDS).encode()
TAGGED = {"ETag": '"1"'}
SERVERS = {
    "ranges": {"headers": TAGGED},
    "no-ranges": {"headers": TAGGED, "ranges": False},
    "no-version": {},
    "weak-version": {"headers": {"ETag": 'W/"1"'}},
}
SIGNED = "/a%2Fb%7e%3D/x:y.jsonl?sig=a%2Fb%3d%2B+c&at=10%3A00&scope=a/b&list=[1]"


def cut_once(before, after=None, **how):
    """The first download is cut halfway, and `after` answers from then on."""
    downloads = count()

    def respond(request):
        if request.method == "HEAD":
            return before(request)
        if next(downloads):
            return (after or before)(request)
        reply = before(request)
        return Reply(reply.body, reply.status, reply.headers, cut=0.5, **how)

    return respond


def test_a_url_is_sent_as_given(serve):
    server = serve(static(b"1\n"))
    assert dfn.load(server.url + SIGNED).collect() == [1]
    assert {each.target for each in server.requests} == {SIGNED}


def test_a_redirect_is_followed_as_given(serve):
    server = serve(static(b"1\n"))
    front = serve(lambda request: Reply(b"", 302, {"Location": server.url + SIGNED}))
    assert dfn.load(front.url + "/a.jsonl").collect() == [1]
    assert {each.target for each in server.requests} == {SIGNED}


def test_what_no_request_can_hold_is_escaped(serve):
    server = serve(static(b"1\n"))
    assert dfn.load(server.url + "/é 100%.jsonl").collect() == [1]
    assert {each.target for each in server.requests} == {"/%C3%A9%20100%25.jsonl"}


@pytest.mark.parametrize("is_exempt", [False, True], ids=["http_proxy", "no_proxy"])
def test_the_environment_chooses_the_proxy(serve, monkeypatch, is_exempt):
    origin, proxy = serve(static(b'"origin"\n')), serve(static(b'"proxy"\n'))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1" if is_exempt else "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert dfn.load(origin.url + "/a.jsonl").collect() == ["origin" if is_exempt else "proxy"]


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Key": "k"}, "block_size": 0, "cache_type": "none"},
        {"client_kwargs": {"headers": {"Key": "k"}, "trust_env": False}},
        {"params": {"key": "k"}, "ssl": False, "timeout": 30},
    ],
    ids=["headers", "client_kwargs", "params"],
)
def test_the_options_of_fsspec_hold(serve, options):
    def respond(request):
        has_key = "key" in request.headers | request.query
        return static(b"1\n")(request) if has_key else Reply(b"", 403)

    assert dfn.load(serve(respond).url + "/a.jsonl", storage_options=options).collect() == [1]


@pytest.mark.parametrize("kind", SERVERS.values(), ids=SERVERS)
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet", "a.arrow"])
def test_faults_change_nothing(serve, name, kind):
    dfn.load(RECORDS).write(name)
    with open(name, "rb") as file:
        server = serve(flaky(cut_once(static(file.read(), **kind)), seed=1, share=0.4))
    ds = dfn.load(f"{server.url}/{name}", storage_options={"retries": 9})
    assert ds.collect() == RECORDS


def test_after_a_cut_only_the_rest_is_fetched(serve):
    # More than buffers hold, as a client drops what is in them when it sees the cut.
    server = serve(cut_once(static(CONTENT * 100, TAGGED)))
    assert dfn.load(server.url + "/a.jsonl").count() == 100 * len(RECORDS)
    assert server.requests[-1].headers["range"].startswith("bytes=")


@pytest.mark.parametrize("kind", SERVERS.values(), ids=SERVERS)
def test_a_cut_is_noticed_in_an_answer_with_no_length(serve, kind):
    server = serve(cut_once(static(b"1\n" * 1000, **kind), declares_length=False))
    assert dfn.load(server.url + "/a.jsonl").count() == 1000


@pytest.mark.parametrize("kind", SERVERS.values(), ids=SERVERS)
def test_two_versions_are_never_mixed(serve, kind):
    headers = {name: tag.replace("1", "2") for name, tag in kind.get("headers", {}).items()}
    new = static(CONTENT.replace(b"text", b"TEXT"), **kind | {"headers": headers})
    old = cut_once(static(CONTENT, **kind), new, declares_length=False)
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        dfn.load(serve(old).url + "/a.jsonl").collect()


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.jsonl.gz", gzip.compress(CONTENT)),
        ("a.jsonl.gz", gzip.compress(gzip.compress(CONTENT))),
        ("a.jsonl", gzip.compress(CONTENT)),
    ],
    ids=["repeats-the-name", "on-top-of-the-name", "plain-name"],
)
@pytest.mark.parametrize("is_cut", [False, True], ids=["whole", "cut"])
def test_content_encoding(serve, name, body, is_cut):
    whole = static(body, TAGGED | {"Content-Encoding": "gzip"})
    server = serve(cut_once(whole, cut_once(whole)) if is_cut else whole)
    assert dfn.load(f"{server.url}/{name}").collect() == RECORDS


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Reply(b"", 503), "503.*3 tries"), (DROP, "3 tries"), (Reply(b"", 403), "403")],
    ids=["busy", "dropped", "forbidden"],
)
def test_an_error_names_the_file_and_not_its_signature(serve, reply, words):
    url = serve(lambda request: reply).url + "/a.jsonl?sig=secret"
    with pytest.raises(dfn.DatafunError, match=rf"a\.jsonl failed.*{words}") as raised:
        dfn.load(url, storage_options={"retries": 2}).collect()
    assert "secret" not in message(raised)


def zstd(data):
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return import_module(module).compress(data)


ENCODERS = {
    "gzip": ("gzip", gzip.compress),
    "x-gzip": ("x-gzip", gzip.compress),
    "members": ("gzip", lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:])),
    "deflate": ("deflate", zlib.compress),
    "bare-deflate": ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    "zstd": ("zstd", zstd),
}


@pytest.mark.parametrize(("encoding", "encode"), ENCODERS.values(), ids=ENCODERS)
def test_an_encoded_body_that_ends_early_is_never_taken_for_the_file(serve, encoding, encode):
    body, headers = encode(CONTENT), TAGGED | {"Content-Encoding": encoding}
    server = serve(cut_once(cut_once(static(body, headers), declares_length=False)))
    ds = dfn.load(server.url + "/a.jsonl", storage_options={"retries": 2})
    assert ds.collect() == RECORDS
    for end in len(body) // 2, -1:
        server.respond = static(body[:end], headers)
        with pytest.raises(dfn.ServiceError, match="data ends early"):
            ds.collect()


@pytest.mark.parametrize("status", [202, 302, 304])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_an_answer_that_is_not_the_file_raises(serve, name, status):
    url = serve(lambda request: Reply(b"", status)).url
    with pytest.raises(dfn.ServiceError, match=f"{status} .* not the file"):
        dfn.load(f"{url}/{name}", missing_ok=True).collect()


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(b"", 302, {"Location": "/a.jsonl"}), "redirects without end"),
        (Reply(b"", 404), "Check the path, or"),
    ],
    ids=["loop", "absent"],
)
def test_the_advice_fits_a_web_address(serve, reply, words):
    with pytest.raises(dfn.DatafunError, match=words):
        dfn.load(serve(lambda request: reply).url + "/a.jsonl").collect()


def test_a_query_gives_no_field(serve):
    url = serve(static(b'{"n": 1}\n')).url + "/day=1/a.jsonl?sig=secret/x=y/z"
    assert dfn.load(url, hive=True).collect() == [{"n": 1, "day": "1"}]


def after_one(ds):
    with ds.open() as run:
        next(run)
        return run.state_dict()


def test_resuming_a_file_with_no_version_must_be_asked_for(serve):
    ds = dfn.load(serve(static(b"1\n2\n")).url + "/a.jsonl")
    state = after_one(ds)
    with pytest.raises(dfn.CheckpointError, match=r"no time or version.*anyway"):
        ds.open(state)
    with ds.open(state, resume="anyway") as run:
        assert list(run) == [2]


def test_a_checkpoint_knows_a_file_by_its_time(serve):
    server = serve(static(b"1\n2\n", {"Last-Modified": "Wed, 01 May 2024 00:00:00 GMT"}))
    ds = dfn.load(server.url + "/a.jsonl")
    state = after_one(ds)
    without_fingerprints = {key: value for key, value in state.items() if key != "fingerprints"}
    for each in state, without_fingerprints | {"format": 1, "revision": 1}:
        with ds.open(each) as run:
            assert list(run) == [2]
    server.respond = static(b"2\n1\n", {"Last-Modified": "Thu, 02 May 2024 00:00:00 GMT"})
    with pytest.raises(dfn.CheckpointError, match=r"a\.jsonl has changed"):
        ds.open(state)


@pytest.mark.parametrize("id", ["csv", "jsonl", "json"])
@pytest.mark.parametrize("opening", [b"<!DOCTYPE html>\n<html>", b"\n<!-- sso -->\n<HTML lang=en>"])
def test_a_login_page_is_not_taken_for_data(serve, id, opening):
    url = serve(static(opening + b"\n<body>Sign in</body>\n</html>")).url + "/export"
    with pytest.raises(dfn.DataError, match="gave a web page"):
        dfn.load(id, path=url, on_error="skip").collect()
    assert dfn.load("text", path=url).collect()[-1] == "</html>"
