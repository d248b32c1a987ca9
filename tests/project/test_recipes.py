"""Each recipe's program is taken from its page and run, and what the page says of it is checked.

The test of `some-page.md` is `test_some_page`. It fails if it leaves a block or table unchecked.
"""

import csv
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tarfile
import threading
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from importlib.util import find_spec
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

import numpy
import pyarrow
import pytest
import requests
from pyarrow import parquet

import datafun as dfn
from tests.helpers import jsonl, message, put, unavailable
from tests.models import EMBEDDER, TOKENIZER, needs_model
from tests.project import recipe_inputs as inputs
from tests.project.recipe_pages import FOLDER, Page
from tests.servers import postgres
from tests.servers.opensearch import fill
from tests.servers.web import DROP, Reply, flaky, forward_to

PAGES = sorted(path.stem for path in FOLDER.glob("*.md"))
API = "https://api.example.com"


@pytest.fixture
def page(request):
    return Page(request.node.name.removeprefix("test_").replace("_", "-"))


@pytest.fixture
def torch():
    """PyTorch on one thread, as more are far slower while other tests use the cores."""
    if not find_spec("torch"):
        unavailable("PyTorch is not installed: run `make torch`")
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch
    torch.set_num_threads(threads)


def checkpoint_often(page, monkeypatch, rows_per_file):
    """Gives a short run checkpoints and several parts, however long a checkpoint takes."""
    page.changes = {"rows_per_file=10_000": f"{rows_per_file=}, checkpoint_every=0"}
    monkeypatch.setattr("datafun.connectors.driver._CHECKPOINT_SHARE", float("inf"))


def files_in(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def watch(monkeypatch, owner, method, crash_at):
    """Gives a list of the method's calls, one of which is interrupted as by Ctrl-C."""
    calls, real = [], getattr(owner, method)

    def watched(self, *args, **options):
        calls.append((args, options))
        if len(calls) == crash_at:
            raise KeyboardInterrupt
        return real(self, *args, **options)

    monkeypatch.setattr(owner, method, watched)
    return calls


@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_a_test_and_its_links_lead_to_files(name):
    assert f"test_{name.replace('-', '_')}" in globals()
    targets = re.findall(r"\]\((?!http)([^)#]+)", (FOLDER / f"{name}.md").read_text())
    assert targets
    assert [target for target in targets if not (FOLDER / target).is_file()] == []


def test_index():
    linked = re.findall(r"\]\(([\w-]+)\.md\)", (FOLDER / "index.md").read_text())
    assert sorted([*linked, "index"]) == PAGES


@pytest.mark.slow
def test_api_to_postgres(page, serve, postgres_url, monkeypatch):
    import psycopg

    url = postgres.new_database(postgres_url)
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("SHOP_TOKEN", "hush")
    shop = inputs.Shop(json.loads(page.block("json"))["data"])
    api = serve(flaky(shop, seed=1, share=0.4))
    page.changes = {API: api.url}

    def table():
        with psycopg.connect(url) as connection:
            columns = "id, status, total, customer_name, updated_at"
            return connection.execute(f"select {columns} from orders order by id").fetchall()

    def expected():
        return [
            (
                id,
                each["status"],
                Decimal(each["total"]),
                each["customer"] and each["customer"]["name"],
                datetime.fromisoformat(each["updated_at"]),
            )
            for id, each in sorted(shop.orders.items())
            if each["total"] != "unknown" and each["status"] != "lost"
        ]

    assert page.run() == page.block("text")
    assert len(api.requests) > 4, "some of the four pages should have needed a retry"
    assert shop(api.requests[0]) == json.loads(page.block("json"))
    assert table() == expected()
    page.check_examples()

    api.respond = shop
    assert page.run() == "0 orders loaded, 0 refused\n"
    assert api.requests[-1].query["updated_since"] == "2024-05-01T13:00:00Z"

    # A late order, a changed one, a mended one, and one that the table refuses.
    before = table(), Path("orders.state").read_bytes()
    late, lost = inputs.order(251, minute=245), inputs.order(252, 302, "lost")
    changed = {**inputs.order(1, 300, "refunded"), "customer": None}
    shop.change(late, changed, inputs.order(2, 301), lost)
    with psycopg.connect(url) as connection:
        connection.execute("alter table orders add check (status <> 'lost')")
    api.respond = lambda request: (
        Reply({}, 500) if "cursor" in request.query else {"data": [late], "next_cursor": "1"}
    )
    with pytest.raises(dfn.ServiceError):
        page.run()
    assert (table(), Path("orders.state").read_bytes()) == before

    api.respond = shop
    assert page.run() == "3 orders loaded, 1 refused\n"
    assert table() == expected()

    os.remove("orders.state")
    assert page.run() == "251 orders loaded, 1 refused\n"
    assert table() == expected()
    assert [each["id"] for each in page.names["refused"].elements("write_sql")] == [252, 252]

    shop.change({**inputs.order(253, 400), "updated_at": "yesterday"})
    with pytest.raises(dfn.DataError, match="yesterday"):
        page.run()
    assert not page.unchecked


@pytest.mark.slow
def test_logs_to_lake(page, serve, search_url, monkeypatch):
    logs = [*inputs.records(page.block("json")), *inputs.logs()]
    mapping = {"event_id": {"type": "keyword"}, "@timestamp": {"type": "date"}}
    fill(search_url, "app-logs-1", logs, mapping)
    forward = forward_to(search_url)
    proxy = serve(forward)
    monkeypatch.setenv("ES_URL", proxy.url)
    monkeypatch.setenv("ES_API_KEY", "hush")

    def export(*days):
        monkeypatch.setattr(sys, "argv", ["export_logs.py", *days])
        return page.run()

    def lake():
        return sorted(parquet.read_table("lake").to_pylist(), key=itemgetter("event_id"))

    def expected():
        for log in sorted(logs, key=itemgetter("event_id")):
            at = datetime.fromisoformat(log["@timestamp"])
            if (days := (at - inputs.MAY).days) in (0, 1):
                same = {name: log.get(name) for name in ("event_id", "service", "error")}
                yield {"day": f"2024-05-0{days + 1}", "time": at, **same, **log["http"]}

    def is_later_page(request):
        return b"search_after" in request.body

    faults = [DROP]
    proxy.respond = lambda each: faults.pop() if faults and is_later_page(each) else forward(each)
    assert export("2024-05-01", "2024-05-02") == page.block("text")
    assert not faults
    assert proxy.requests[-1].headers["authorization"] == "ApiKey hush"
    assert lake() == list(expected())
    page.check_examples()

    logs.append({**logs[0], "event_id": "late"})
    requests.post(f"{search_url}/app-logs-1/_doc?refresh=true", json=logs[-1]).raise_for_status()
    before = files_in("lake")
    proxy.respond = lambda each: Reply({}, 503) if is_later_page(each) else forward(each)
    with pytest.raises(dfn.ServiceError):
        export("2024-05-01", "2024-05-02")
    assert files_in("lake") == before

    proxy.respond = forward
    export("2024-05-01", "2024-05-01")
    assert lake() == list(expected())
    without_errors = parquet.read_schema("lake/day=2024-05-01/service=search/part-000000.parquet")
    assert without_errors.field("error").type == pyarrow.string()
    requests.delete(f"{search_url}/app-logs-1").raise_for_status()
    assert not page.unchecked


def test_workbook_report(page):
    import openpyxl

    def report():
        return [list(row) for row in openpyxl.load_workbook("report.xlsx").active.values]

    ledger, budget, shown = page.table(0), page.table(1), page.table(2)
    inputs.save_workbook(ledger, budget)
    page.run()
    assert report() == [[inputs.cell(text) for text in row] for row in shown]

    spent = Counter()
    for _, department, _, amount in ledger[1:-1]:
        spent[department] += Decimal(amount.replace(",", ""))
    assert {row[0]: Decimal(row[4]) for row in shown[1:] if row[4]} == spent
    assert spent.total() == Decimal(ledger[-1][-1])

    before = report()
    inputs.save_workbook([*ledger[:2], ["2024-01-10", "IT", "Cables", "tbc"], *ledger[2:]], budget)
    with pytest.raises(dfn.DataError) as raised:
        page.run()
    assert re.search(r"(row|line) 5\b", message(raised))
    assert "Amount" in message(raised)
    inputs.save_workbook(ledger, [*budget, ["IT", "1"]])
    with pytest.raises(dfn.DataError, match="'IT'"):
        page.run()
    assert report() == before

    inputs.save_workbook(ledger, [*budget, ["Legal", "200"]])
    page.run()
    assert report() == [*before[:2], ["Legal", None, None, 180, 180, 200, 20], *before[3:]]
    assert not page.unchecked


def test_click_sessions(page):
    def sessions():
        rows = parquet.read_table("sessions.parquet").to_pylist()
        return sorted(rows, key=itemgetter("user", "start"))

    expected = sorted(inputs.save_clicks(page.block("text", 0)), key=itemgetter("user", "start"))
    assert page.run() == page.block("text", 1)
    assert sessions()[2:] == expected
    page.check_examples()
    [letter] = inputs.records(Path("unreadable.jsonl").read_text())
    assert (Path(letter["path"]).name, letter["line"]) == ("web0.jsonl.gz", 5)

    before = sessions()
    late = {"id": "late", "user": "ann", "time": "2024-05-01T09:20:00Z", "page": "/"}
    packed = gzip.compress(jsonl([late]).encode())
    put("clicks/late.jsonl.gz", packed[:-12])
    with pytest.raises(dfn.DataError, match=r"late\.jsonl\.gz"):
        page.run()
    assert sessions() == before

    put("clicks/late.jsonl.gz", packed)
    page.changes = {'"1GB"': '"100KB"'}
    page.run()
    extended = {**before[0], "clicks": 3, "end": datetime(2024, 5, 1, 9, 20, tzinfo=UTC)}
    assert sessions() == [extended, *before[1:]]
    assert len(Path("unreadable.jsonl").read_text().splitlines()) == 2
    assert not page.unchecked


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
def test_pretraining_corpus(page, monkeypatch):
    needs_model(TOKENIZER)
    from tokenizers import Tokenizer
    from transformers.utils import cached_file

    tide = "The tide comes in twice a day, and the ferry waits for it at the old harbour wall."
    texts = [tide, *inputs.save_crawl(page.block("json"))]
    plain = Tokenizer.from_file(cached_file(TOKENIZER, "tokenizer.json"))
    tokens = [id for text in texts for id in plain.encode(text + "<|endoftext|>").ids]
    expected = [tokens[end - 1024 : end] for end in range(1024, len(tokens) + 1, 1024)]

    def corpus():
        return parquet.read_table("corpus")["input_ids"].to_pylist()

    assert page.run() == page.block("text")
    assert corpus() == expected
    counts = [step["out"] for step in page.names["written"].stats]
    assert counts[:6] == [853, 853, 752, len(texts), len(texts), len(expected)]
    page.check_examples()

    checkpoint_often(page, monkeypatch, rows_per_file=5)
    calls = watch(monkeypatch, type(page.names["tokenizer"]), "__call__", crash_at=3)
    with pytest.raises(KeyboardInterrupt):
        page.run()
    assert page.run() == page.block("text")
    assert corpus() == expected
    assert sum(tide in batch for (batch,), _ in calls) == 1

    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        page.run()
    put("crawl/2.jsonl", jsonl([{"text": "More"}]))
    with pytest.raises(dfn.CheckpointError):
        page.run()
    assert not page.unchecked


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
def test_batch_inference(page, torch, monkeypatch):
    needs_model(EMBEDDER)
    from transformers import AutoModel, AutoTokenizer, BertModel

    articles = [each for each in inputs.save_articles(page.block("json")) if each["text"]]
    tokenizer, model = AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)

    def alone(text):
        tokens = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        mean = model(**tokens).last_hidden_state[0].mean(0).detach().numpy()
        return mean / numpy.linalg.norm(mean)

    expected = [alone(each["text"]) for each in articles[::9]]

    def check_vectors():
        table = parquet.read_table("vectors")
        assert table["id"].to_pylist() == [each["id"] for each in articles]
        assert table.schema.field("vector").type == pyarrow.list_(pyarrow.float32())
        assert numpy.allclose(table["vector"].to_pylist()[::9], expected, atol=1e-4)

    loads = watch(monkeypatch, BertModel, "__init__", crash_at=None)
    assert page.run() == page.block("text")
    assert len(loads) == 1
    check_vectors()
    page.check_examples()

    os.remove("failed.jsonl")
    checkpoint_often(page, monkeypatch, rows_per_file=20)
    # The first batch has the bad article, and so takes 31 calls.
    calls = watch(monkeypatch, BertModel, "forward", crash_at=35)
    with pytest.raises(KeyboardInterrupt):
        page.run()
    assert page.run() == page.block("text")
    assert 0 < sum(len(options["input_ids"]) for _, options in calls[35:]) < len(articles)
    check_vectors()
    assert not page.unchecked


def labels():
    with open("labels.csv", newline="") as file:
        return {int(row["id"]): row["label"] for row in csv.DictReader(file)}


@pytest.fixture
def labelling(serve, monkeypatch):
    page, api = Page("api-labelling"), serve(inputs.Labeller())
    page.changes = {API: api.url}
    tickets = inputs.tickets(page.block("json"))
    put("tickets.jsonl", jsonl(tickets))
    monkeypatch.setenv("LABEL_API_KEY", "hush")
    return page, api, tickets


LABELS = {id: "bug" if id % 2 else "billing" for id in range(40) if id != 2}


@pytest.mark.slow
def test_api_labelling(labelling):
    page, api, tickets = labelling
    texts = [ticket["text"] for ticket in tickets]
    api.respond = faulty = inputs.Labeller(*texts[10:13])
    assert page.run() == page.block("text", 0)
    assert labels() == LABELS
    assert {text: len(at) for text, at in faulty.calls.items()} == Counter(texts + texts[10:13])
    refused_at, retried_at = faulty.calls[texts[10]]
    assert retried_at - refused_at >= 1
    page.check_examples()

    def run():
        api.requests.clear()
        return page.run(), sorted(request.json["text"] for request in api.requests)

    assert run() == (page.block("text", 1), [""])

    tickets[1]["text"] = "I was charged"
    put("tickets.jsonl", jsonl([*tickets, {"id": 40, "text": "It froze"}]))
    assert run()[1] == ["", "I was charged", "It froze"]
    assert labels() == LABELS | {1: "billing", 40: "bug"}

    page.changes['version = "1"'] = 'version = "2"'
    began = time.monotonic()
    assert len(run()[1]) == 41
    assert time.monotonic() - began >= 40 / 50, "a busy machine only makes this longer"
    assert not page.unchecked


@pytest.mark.slow
def test_labelling_goes_on_after_a_kill(labelling):
    page, api, tickets = labelling
    first, rest = ([each["text"] for each in part] for part in (tickets[:20], tickets[20:]))
    labeller, is_killed = api.respond, threading.Event()

    class Label(dfn.Job):
        key = "id"

    def stalling(request):
        if request.json["text"] not in first:
            is_killed.wait()
        return labeller(request)

    api.respond = stalling
    with subprocess.Popen([sys.executable, page.save()]) as process:
        try:
            while not api.requests or Label("labels.db").results().count() < 19:
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            process.kill()
            is_killed.set()

    assert page.run() == "Report(processed=20, unchanged=19, skipped=0, failed=1)\n"
    assert labels() == LABELS
    assert {len(labeller.calls[text]) for text in first if text} == {1}
    assert all(labeller.calls[text] for text in rest)


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_image_shards(page, torch):
    def epoch(number):
        """Each image's number, which its grey half tells, and whether it was mirrored."""
        page.names["dataset"].set_epoch(number)
        for images, classes in page.names["loader"]:
            assert images.shape[1:] == (3, 64, 64)
            for image, label in zip(images, classes, strict=True):
                left, right = (255 * image[0, 32, [4, -4]]).tolist()
                n = round(min(left, right) / 2)
                assert label == n % 3
                yield n, right < left

    inputs.save_shards()
    with tarfile.open("shards/train-000.tar") as tar:
        assert tar.getnames()[:4] == page.block("text", 0).split()
    assert page.run() == page.block("text", 1)
    assert torch.load("model.pt").keys() == page.names["model"].state_dict().keys()
    assert page.names["damaged"].elements().count() == 2
    page.check_examples()

    first, second = list(epoch(0)), list(epoch(1))
    orders = [[n for n, _ in each] for each in (first, second)]
    assert sorted(orders[0]) == sorted(orders[1]) == [n for n in range(120) if n != 7]
    assert orders[0] != orders[1]
    assert sum(b == a + 1 for a, b in pairwise(orders[0])) < 20
    assert 30 < sum(is_mirrored for _, is_mirrored in first) < 90
    assert dict(first) != dict(second)

    page.run()
    assert list(epoch(0)) == first

    os.remove("shards/train-002.tar")
    with pytest.raises(FileNotFoundError, match="train-002"):
        next(iter(page.names["dataset"]))
    assert not page.unchecked


def calls_of_ours():
    for task, *_, call in Page("from-other-tools").table()[1:]:
        is_slow = "parallel" in call or "torch" in call
        yield pytest.param(call.strip("`"), id=task, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("call", list(calls_of_ours()))
def test_from_other_tools(call, serve, request):
    """A name or an option that does not exist raises."""
    if "torch" in call:
        request.getfixturevalue("torch")
    rows = [{"id": n, "k": "a", "c": "x", "n": n, "tags": ["new"]} for n in range(3)]
    for extension in "csv", "jsonl", "xlsx":
        dfn.load(rows).write(f"a.{extension}")
    with closing(sqlite3.connect("a.db")) as connection:
        connection.executescript("create table s (n); insert into s values (1)")
    names = {
        "dfn": dfn,
        "rows": rows,
        "ds": dfn.load(rows),
        "other": dfn.load([{"k": "a", "town": "Ely"}]),
        "f": dict,
        "g": len,
        "db": "sqlite:///a.db",
        "query": "select n from s",
        "api": serve(lambda request: rows).url if "api" in call else None,
    }
    result = eval(call, names)
    assert result.collect() if isinstance(result, dfn.Dataset) else result
