"""The files, the bucket and the API that the stored runs read. A change here voids them."""

import bz2
import gzip
import json
import lzma
import socket
import sqlite3
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit
from zipfile import ZipFile

import requests

import datafun as dfn
from tests.servers.web import Reply
from tests.stored import stored

NUMBERS = [5, 3, 8, 3, 0, 12, 7, 7, 1, 20, 9, 4]
RECORDS = [{"n": n, "m": at} for at, n in enumerate(NUMBERS)]
#: Checkpoints and cache keys hold the URL, so it cannot have the test server's port.
API = "http://127.0.0.1:9"


def lines(values):
    return "".join(f"{value}\n" for value in values)


def jsonl(values):
    return lines(map(json.dumps, values))


def csv(records):
    return "n,m\n" + lines(f"{record['n']},{record['m']}" for record in records)


def padded(count, size):
    return [{"n": n, "m": "x" * size} for n in range(count)]


def spoiled(numbers):
    """JSON Lines in which a broken line follows each third number."""
    return lines(n if n % 3 else f"{n}\n{{{n}" for n in numbers)


def text_files():
    export = lines(f"{n};1.{at:03},5;0{at % 9 + 1}/02/2024;-;é" for at, n in enumerate(NUMBERS))
    files = {
        "a.txt": lines(NUMBERS),
        "wide.txt": lines(f" é{n} " for n in NUMBERS).encode("utf-16-le"),
        "a.csv": csv(RECORDS),
        "a.tsv": csv(RECORDS).replace(",", "\t"),
        "quoted.csv": "n,m\n" + "".join(f'{n},"\n"\n\n' for n in NUMBERS),
        "export.csv": f"A title\nn;price;day;note;mark\n{export}".encode("cp1252"),
        "bare.csv": lines(f"{n}|x" for n in NUMBERS),
        "spoiled.csv": "n,m\n" + lines(f"{n if n % 3 else 'x'},{n}" for n in range(1, 19)),
        "a.json": json.dumps(NUMBERS),
        "nested.json": json.dumps({"a": {"rows": RECORDS}}, indent=1),
        "a.jsonl": jsonl(RECORDS),
        "spoiled.jsonl": spoiled(range(1, 25)),
        "parts/a.txt": lines(NUMBERS[:5]),
        "parts/b.txt": "",
        "parts/c.txt": lines(NUMBERS[5:]),
        "query.json": json.dumps({"query": {"range": {"n": {"gte": 3}}}}),
        # Longer than a block, so that a position is an offset and not only a count.
        "long.txt": lines(f"{n:<9000}" for n in range(30)),
        "long.csv": csv(padded(60, 4000)) + "1,2,3\n",
        "long.json": json.dumps(padded(30, 9000), indent=1),
        "long.jsonl": jsonl(padded(30, 9000)) + "{\n",
        # Three ranges of 4 MiB.
        "ranges.jsonl": jsonl(padded(18, 500_000)) + "{\n",
    }
    for part in range(4):
        numbers = range(part * 6, part * 6 + 6)
        files[f"four/{part}.jsonl"] = jsonl(numbers)
        files[f"four/{part}.csv"] = csv({"n": n, "m": part} for n in numbers)
        files[f"four/{part}.json"] = json.dumps(list(numbers))
        files[f"spoiled/{part}.jsonl"] = spoiled(numbers)
    return files


def _first_files():
    import pyarrow.parquet

    parquet = BytesIO()
    table = pyarrow.Table.from_pylist(RECORDS)
    pyarrow.parquet.write_table(table, parquet, row_group_size=3, store_schema=False)
    dfn.load(NUMBERS).write("a.jsonl.zst")
    text = jsonl(NUMBERS).encode()
    files = {
        "a.parquet": parquet.getvalue(),
        "a.jsonl.gz": gzip.compress(text, mtime=0),
        "a.jsonl.bz2": bz2.compress(text),
        "a.jsonl.xz": lzma.compress(text),
        "a.jsonl.zst": Path("a.jsonl.zst").read_bytes(),
        "long.jsonl.gz": gzip.compress(jsonl(padded(30, 9000)).encode(), mtime=0),
    }
    for part in range(4):
        text = spoiled(range(part * 6, part * 6 + 6)).encode()
        files[f"spoiled/{part}.jsonl.gz"] = gzip.compress(text, mtime=0)
    return files


def _later_files():
    """The formats that came with release 1.1. `kinds` holds each one, in two folders."""
    cells = [{"n": n, "price": f"1.{n:03},5", "day": "01/02/2024" if n else "-"} for n in NUMBERS]
    samples = [{"__key__": str(at), "n": b"%d" % n} for at, n in enumerate(NUMBERS)]
    for top in ".", "kinds/k=1", "kinds/k=2":
        for extension in "arrow", "avro":
            dfn.load(RECORDS).write(f"{top}/a.{extension}")
        dfn.load(cells).write(f"{top}/a.xlsx")
        dfn.load(samples).write(f"{top}/a.tar")
    for top in "kinds/k=1", "kinds/k=2":
        dfn.load(cells).write(f"{top}/a.csv", delimiter=";")
        dfn.load(RECORDS).write(f"{top}/a.parquet")
        dfn.load(RECORDS).write(f"{top}/a.jsonl")
        Path(top, "a.json").write_text(jsonl([{"rows": RECORDS[:5]}, {"rows": RECORDS[5:]}]))
        Path(top, "a.txt").write_text(lines(f" é{n}" for n in NUMBERS), "cp1252")
    dfn.load({"k": n % 2, "n": n} for n in NUMBERS).write("lake/k={k}/a.parquet")
    with ZipFile("a.zip", "w") as archive:
        for part in range(3):
            archive.writestr(f"{part}.jsonl", spoiled(range(part * 6, part * 6 + 6)))
    return stored.files_in(".") | {
        "doubt.csv": "#,a\n" + lines(f"{letter},y" for letter in "abcde"),
        "types.csv": "a,b,c,d,e,f,g,h\n" + "1,1.5,1.50,true,2024-02-29,2024-02-29T01:02,x,yz\n" * 3,
    }


def record():
    """Stores the inputs whose bytes depend on the version of a library."""
    make = _first_files if stored.recording() == "1.0" else _later_files
    stored.save("inputs", {"files": make()})


class Numbered(dfn.Job):
    key = "m"


def make_files():
    stored.put_files(text_files() | stored.load("inputs", "files"))
    stored.put_files(stored.load("inputs", "files", "1.1"))
    with closing(sqlite3.connect("a.db")) as database, database:
        database.execute("create table t (n, m)")
        database.executemany("insert into t values (:n, :m)", RECORDS)
    dfn.load(NUMBERS).map(len, on_error=dfn.DeadLetters("dead.jsonl")).collect()
    Numbered("jobs.db").run(RECORDS)


def fill_bucket(bucket):
    """The order matters: it gives each object its generation."""
    binary = stored.load("inputs", "files")
    bucket.put("a.txt", lines(NUMBERS))
    bucket.put("a.csv", csv(RECORDS))
    bucket.put("a.json", json.dumps({"rows": RECORDS}))
    bucket.put("a.parquet", binary["a.parquet"])
    bucket.put("parts/a.jsonl", jsonl(NUMBERS[:5]))
    bucket.put("parts/b.jsonl", binary["a.jsonl.gz"])
    bucket.put("parts/c.jsonl", jsonl(NUMBERS[5:]))
    bucket.put("long.jsonl", jsonl(padded(30, 9000)))
    bucket.put("odd/.a name: é?.txt", lines(NUMBERS))
    described, _ = bucket.objects["parts/b.jsonl"]
    described["contentEncoding"] = "gzip"
    for name, content in stored.load("inputs", "files", "1.1").items():
        if name.startswith("kinds/"):
            bucket.put(name, content)


def answer(request):
    """Pages of five numbers, which every paginator can follow."""
    asked = request.query | (request.json if request.body else {})
    at = (int(asked["page"]) - 1) * 5 if "page" in asked else int(asked.get("at") or 0)
    has_more = at + 5 < len(NUMBERS)
    link = f"?key=k&at={at + 5}" if has_more else None
    body = {
        "data": NUMBERS[at : at + 5],
        "next": link,
        "cursor": str(at + 5) if has_more else None,
        "more": has_more,
        "total": len(NUMBERS),
        "pages": 3,
    }
    return Reply(body, headers={"Link": f'<{link}>; rel="next"'} if has_more else {})


@contextmanager
def at_one_address(url):
    """Gives `API`, and has connections to it reach this server, for a client with no session."""
    resolve, ports = socket.getaddrinfo, {urlsplit(API).port: urlsplit(url or API).port}

    def moved(host, port, *arguments, **options):
        return resolve(host, ports.get(port, port), *arguments, **options)

    with patch("socket.getaddrinfo", moved):
        yield API


class _ToServer(requests.adapters.HTTPAdapter):
    def __init__(self, url):
        super().__init__()
        self._url = url

    def send(self, request, **options):
        moved = request.copy()
        moved.url = request.url.replace(API, self._url, 1)
        response = super().send(moved, **options)
        response.url = request.url
        return response


@contextmanager
def session_to(server):
    """A session whose requests for `API` go to the server."""
    with requests.Session() as session:
        session.trust_env = False
        # The default headers are in a cache's key, and depend on what is installed.
        session.headers.clear()
        session.mount(API, _ToServer(server.url))
        yield session
