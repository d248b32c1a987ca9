"""The errors that are stored hold no credentials, and those that functions get are whole."""

import json
import pickle
import sqlite3
from base64 import b64decode
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Event

import pytest
import requests

import datafun as dfn
from tests.helpers import unavailable
from tests.servers.web import DROP, Reply

SECRET = "not-for-the-disk"


@pytest.fixture
def api(serve):
    headers = {"Set-Cookie": f"session={SECRET}", "Retry-After": "0"}
    refusal = Reply({"error": "expired"}, 401, headers)
    moved = Reply(b"", 307, {**headers, "Location": f"/new?key={SECRET}"})
    return serve(lambda request: {"/drop": DROP, "/moved": moved}.get(request.path, refusal))


@pytest.fixture(params=["requests", "httpx"])
def client(request):
    names = ["httpx", "httpx2"] if request.param == "httpx" else [request.param]
    return next(filter(find_spec, names), None) or unavailable("httpx is not installed")


def post(url, client="requests"):
    import_module(client).post(
        f"{url}?page=2&api_key={SECRET}",
        headers={"Authorization": f"Bearer {SECRET}", "X-Shop": SECRET, "Cookie": f"a={SECRET}"},
        json={"password": SECRET},
    ).raise_for_status()


def stored_error(call, **options):
    """What a job gives back for the error of `call`, once the store is found to be clean."""

    class Calls(dfn.Job):
        key = "id"

        def process(self, item):
            yield call()

    assert Calls("runs.db").run([{"id": 1}], **options).failed == 1
    with closing(sqlite3.connect("runs.db")) as store:
        assert SECRET not in "".join(store.iterdump())
        [[packed]] = store.execute("select error from datafun_failures")
    assert SECRET.encode() not in b64decode(json.loads(packed)["pickle"])
    [failure] = Calls("runs.db").failures()
    return failure.error


def test_a_job_stores_the_answer_but_no_credential(api, client):
    seen = []
    error = stored_error(lambda: post(api.url, client), retries=1, retry_on=seen.append)
    assert type(error) is type(seen[0])
    assert (error.response.status_code, error.response.json()) == (401, {"error": "expired"})
    assert error.response.headers["retry-after"] == "0"
    assert error.request.headers["authorization"] == "***"
    assert error.request.headers["content-type"] == "application/json"
    assert str(error.request.url).endswith("?page=***&api_key=***")
    assert seen[0].request.headers["authorization"] == f"Bearer {SECRET}"
    assert SECRET in str(seen[0])


def test_a_login_in_the_url_is_not_stored(api, client):
    error = stored_error(lambda: post(api.url.replace("://", f"://ann:{SECRET}@"), client))
    assert error.response.status_code == 401


def test_a_request_that_got_no_answer(api, client):
    error = stored_error(lambda: post(api.url + "/drop", client))
    assert type(error).__module__.startswith(client)


def test_the_requests_before_a_redirect(api):
    error = stored_error(lambda: post(api.url + "/moved"))
    assert [response.status_code for response in error.response.history] == [307]


def test_a_request_inside_an_error_of_the_users(api):
    class Refused(Exception):
        pass

    def call():
        try:
            post(api.url)
        except requests.HTTPError as error:
            raise Refused({"answers": [error.response]}) from error

    assert stored_error(call).args[0]["answers"][0].status_code == 401


def test_the_error_from_a_worker_process_is_whole(api):
    failures = []
    dfn.load([api.url]).map(post, on_error=failures.append).parallel(2).collect()
    assert failures[0].error.request.headers["authorization"] == f"Bearer {SECRET}"


def test_dead_letters_hold_no_credential(api):
    dfn.load([api.url]).map(post, on_error=dfn.DeadLetters("dead.jsonl")).collect()
    assert "api_key=***" in Path("dead.jsonl").read_text()
    assert SECRET not in Path("dead.jsonl").read_text()


def test_a_cache_on_disk_holds_no_credential(api):
    failures = []
    dfn.load([api.url]).map(post, on_error=failures.append).cache(path="kept", version=1).collect()
    assert failures[0].error.response.status_code == 401
    assert failures[0].error.request.headers["authorization"] == "***"
    files = [path for path in Path("kept").rglob("*") if path.is_file()]
    assert files and not any(SECRET.encode() in path.read_bytes() for path in files)


def test_a_checkpoint_holds_no_credential(api):
    failures, is_read = [], Event()
    urls = dfn.load(["", api.url, "last"]).tap(lambda url: url == "last" and is_read.set())
    ds = urls.map(lambda url: "://" in url and post(url), on_error=failures.append).prefetch(10)
    with ds.open() as run:
        next(run)
        is_read.wait()
        state = run.state_dict()
    assert b"api_key=***" in pickle.dumps(state)
    assert SECRET.encode() not in pickle.dumps(state)
    assert len(list(ds.open(state))) == 1
    assert [failure.error.response.status_code for failure in failures] == [401]
