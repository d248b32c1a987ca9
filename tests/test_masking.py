"""A secret leaves by no door."""

import pickle
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import pytest
import requests

import datafun as dfn
from tests.helpers import put
from tests.servers import azure
from tests.servers.web import Reply, free_port, static

SECRET = "hush-hush"


def fetch(url, **ignored):
    requests.get(url, params={"appid": SECRET}).raise_for_status()


def error_text(call):
    with pytest.raises((dfn.DatafunError, ValueError, ZeroDivisionError)) as raised:
        call()
    return "".join(traceback.format_exception_only(raised.value))


def views(ds):
    return [
        repr(ds),
        str(ds.summary()),
        str(ds.explain()),
        ds.visualize(full=True).mermaid,
        ds._repr_html_(),
    ]


def test_a_secret_leaves_by_no_door(serve):
    refusing = serve(lambda request: Reply(f"No {request.target}".encode(), 401)).url
    answering = serve(lambda request: {"data": [1, 2], "next": f"?p=2&appid={SECRET}"}).url
    files = serve(static(b"1\n{\n2\n", {"ETag": '"a"'})).url
    closed = f"127.0.0.1:{free_port()}"

    def secret(url, path=""):
        return f"{url.replace('://', f'://me:{SECRET}@')}/{path}?appid={SECRET}"

    urls = dfn.load([refusing, f"http://{closed}"])
    failures = []
    dead = dfn.DeadLetters("out/dead.jsonl")
    skipping = urls.map(lambda url: fetch(url, api_key="hush-hush"), on_error="skip")
    api = dfn.load("rest", secret(answering), items="data", paginate=False)
    lines = dfn.load(secret(files, "a.jsonl"), on_error=dead)
    query = dfn.load("sql", url=f"postgresql://me@{closed}/a?password=a@{SECRET}", query="select 1")
    headers = urls.map(lambda url: {"X-Api-Key": "hush-hush", "a": "Bearer hush-hush"})

    shown = [text for ds in (skipping, api, lines, query, headers) for text in views(ds)]
    shown += [repr(api.config), repr(query.config)]
    with pytest.warns(dfn.DatafunWarning) as caught:
        shown.append(str(skipping.profile()))
    shown += [str(warning.message) for warning in caught]
    urls.map(fetch, on_error=failures.append).count()
    shown += [repr(failures), *(failure.traceback for failure in failures)]
    elements = secret(refusing, "a" * 200), {"password": SECRET}, Path(f"a?appid={SECRET}" * 9)
    for call in (
        dfn.load("rest", secret(refusing)).collect,
        dfn.load("rest", secret(answering), items="data").collect,
        dfn.load("rest", secret(answering), items="rows").collect,
        dfn.load(secret(refusing, "a.csv")).collect,
        dfn.load("elk", host=f"http://me:{SECRET}@{closed}", index="a", retries=0).collect,
        query.collect,
        lambda: urls.write_sql(f"host=h password={SECRET}", "t"),
        *(dfn.load([element]).map(lambda _: 1 / 0).collect for element in elements),
    ):
        shown.append(error_text(call))
    assert [text for text in shown if "hush" in text] == []

    class Calls(dfn.Job):
        key = "url"

        def process(self, item):
            yield fetch(item["url"])

    assert Calls("out/runs.db").run(urls.map(lambda url: {"url": url})).failed == 2
    urls.map(lambda url: fetch(url, token="hush-hush"), on_error=dead).count()
    urls.map(fetch, on_error=failures.append).cache(path="out/kept", version=1).count()
    dfn.load("rest", secret(answering), paginate=False, cache=True, download_path="answers").count()
    with dfn.Incremental("out/files.state") as new:
        assert lines.pipe(new).count() == 2
    for number, ds in enumerate([api, lines]):
        with ds.open() as run:
            next(run)
            put(f"out/{number}.checkpoint", pickle.dumps(run.state_dict()))
    assert [path for path in Path().rglob("*") if "hush" in path.name] == []
    stored = [path for path in Path("out").rglob("*") if path.is_file()]
    assert len(stored) >= 6
    assert [path for path in stored if b"hush" in path.read_bytes()] == []


def test_a_dead_letters_element_stays_exact():
    elements = [f"https://me:{SECRET}@a.example/?appid={SECRET}", ({"password": SECRET},)]
    dead = dfn.DeadLetters("dead.jsonl")
    dfn.load(elements).map(int, on_error=dead).count()
    assert dead.elements().collect() == elements


@pytest.mark.parametrize(
    "text", ["ann@a.example", "s3://a/year=202?/day=1/*.csv", "key='id'", "Why? a = 1 & b"]
)
def test_what_is_no_secret_is_shown(text):
    assert text in error_text(dfn.load([text]).map(lambda _: 1 / 0).collect)


def test_containers_of_one_account_are_told_apart():
    def new_lines(container):
        with dfn.Incremental("files.state") as new:
            return dfn.load(f"abfss://{container}@account/*.txt").pipe(new).collect()

    with azure.containers({"one/a.txt": b"1\n", "two/a.txt": b"2\n"}):
        assert [new_lines("one"), new_lines("two"), new_lines("one")] == [["1"], ["2"], []]
    assert "abfss://one@account" in repr(dfn.load("abfss://one@account/a.txt"))
    assert SECRET not in repr(dfn.load(f"abfss://me:{SECRET}@account/a.txt"))


TAKERS = {
    "write_sql": lambda place: dfn.load([{"a": 1}]).write_sql(place, "t"),
    "load": lambda place: dfn.load("sql", url=place, query="select 1"),
    "job": lambda place: type("Mine", (dfn.Job,), {"process": lambda self, item: [item]})(place),
}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize(
    "place",
    [
        "host=h password=hush",
        "password=hush dbname=a.db",
        "me:hush@h/shop",
        "$DATABASE_URL",
        "a.csv",
    ],
)
def test_text_that_names_no_database_is_refused(place, taker):
    put("a.csv", "a\n1\n")
    before = sorted(Path().iterdir())
    with pytest.raises(ValueError, match="neither a database's URL nor a SQLite file") as raised:
        TAKERS[taker](place)
    assert "hush" not in str(raised.value)
    assert sorted(Path().iterdir()) == before


def test_a_sqlite_file_may_have_any_name():
    TAKERS["write_sql"]("sqlite:///shop")
    TAKERS["write_sql"]("shop")
    with closing(sqlite3.connect("shop")) as db:
        assert db.execute("select a from t").fetchall() == [(1,), (1,)]


def fail(*arguments, **options):
    raise OSError


@pytest.mark.parametrize(
    "f",
    [
        lambda u: fail(auth=("me", "hush"), a="shown"),
        lambda u: fail(auth=slice("me", "hush"), a="shown"),
        lambda u: fail({"Authorization": "Basic " + u + "hush"}, "shown"),
        lambda u: fail(token=f"{u}:hush", a="shown"),
        lambda u: fail(token=u or """it's hush""", a="shown"),
        lambda u: fail(auth_headers={"X": ["a)", b"hush"]}, a="shown"),
    ],
)
def test_each_literal_in_a_credential_is_masked(f):
    ds = dfn.load(["a"]).map(f, on_error=dfn.DeadLetters("dead.jsonl"))
    assert ds.count() == 0
    letter = Path("dead.jsonl").read_text()
    assert "hush" not in repr(ds) + letter
    assert "***" in repr(ds)
    assert "shown" in letter
