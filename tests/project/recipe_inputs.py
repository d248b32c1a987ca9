"""The files and APIs that the recipes read. Each input begins with what its page shows."""

import gzip
import io
import json
import re
import tarfile
import time
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import count
from pathlib import Path
from random import Random

from tests.helpers import jsonl, put
from tests.servers.web import DROP, Reply

MAY = datetime(2024, 5, 1, tzinfo=UTC)
WORDS = ["rain", "ferry", "hill", "tomato", "seven", "café", "walks", "under", "old", "north"]


def records(lines):
    return [json.loads(line) for line in lines.splitlines()]


def order(id, minute, status="paid"):
    return {
        "id": id,
        "status": status,
        "total": f"{id}.25",
        "customer": {"name": f"Customer {id}"},
        "updated_at": f"{MAY + timedelta(hours=9, minutes=minute):%Y-%m-%dT%H:%M:%SZ}",
    }


class Shop:
    """An API of orders. Its first page has two, as the recipe shows, and the others a hundred."""

    def __init__(self, shown):
        self.orders = {each["id"]: each for each in shown}
        self.change(*(order(id, minute=id) for id in range(3, 251)))

    def change(self, *orders):
        self.orders |= {each["id"]: each for each in orders}

    def __call__(self, request):
        if request.headers.get("authorization") != "Bearer hush":
            return Reply({"error": "Who are you?"}, 401)
        since, start = request.query["updated_since"], int(request.query.get("cursor", 0))
        changed = [each for each in self.orders.values() if each["updated_at"] >= since]
        changed.sort(key=lambda each: each["updated_at"])
        end = start + (100 if start else 2)
        return {"data": changed[start:end], "next_cursor": str(end) if end < len(changed) else None}


def logs():
    """4,000 a day from 30 April to 3 May, in two time zones."""
    for n in range(16_000):
        at = MAY + timedelta(days=-1, milliseconds=21_600 * n)
        at = at.astimezone(timezone(timedelta(hours=2 * (n % 2))))
        is_error = n % 20 == 0 and n >= 8000
        yield {
            "event_id": f"e{n + 2}",
            "@timestamp": at.isoformat(),
            "service": "checkout" if n % 3 else "search",
            "http": {"status": 500 if is_error else 200, "ms": n % 700},
            **({"error": "timed out"} if is_error else {}),
        }


def cell(text):
    """What Excel holds for a cell of a page's table."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return date.fromisoformat(text)
    return float(text) if re.fullmatch(r"-?[\d.]+", text) else text or None


def save_workbook(ledger, budget):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in ("Ledger", [["Expenses 2024"], [], *ledger]), ("Budget", budget):
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([cell(text) for text in row])
    book.save("ledger.xlsx")


def save_clicks(shown):
    """Gives the 600 sessions that the clicks after the shown ones were made from."""
    chance, ids, clicks, sessions = Random(0), count(5), [], []
    for user in map("user{}".format, range(150)):
        at = MAY
        for _ in range(4):
            start = at = at + timedelta(seconds=chance.choice([1801, 7200]))
            pages = chance.choices(["/", "/help", "/cart"], k=chance.randint(1, 6))
            for index, page in enumerate(pages):
                at += timedelta(seconds=chance.choice([1, 90, 1800]) if index else 0)
                local = at.astimezone(timezone(timedelta(hours=chance.choice([0, -5]))))
                click = {"id": f"c{next(ids)}", "user": user, "time": local.isoformat()}
                clicks += [{**click, "page": page}] * chance.choice([1, 1, 1, 2])
            session = {"user": user, "start": start, "end": at}
            sessions.append({**session, "landing": pages[0], "clicks": len(pages)})
    chance.shuffle(clicks)
    for server, text in enumerate([shown, jsonl(clicks[::2]), jsonl(clicks[1::2])]):
        put(f"clicks/web{server}.jsonl.gz", gzip.compress(text.encode()))
    return sessions


def save_crawl(shown):
    """Gives the clean texts that the pages after the shown ones were made from."""
    chance, texts, pages = Random(0), [], []
    for n in range(600):
        # The first is longer than a sequence.
        words = " ".join(chance.choices(WORDS, k=chance.randint(10, 60) if n else 1500))
        texts.append(f"Page {n}\n{words}")
        pages.append(f" Page  {n}\r\n\n" + words.replace("é", "e\N{COMBINING ACUTE ACCENT}"))
        if n % 4 == 0:
            pages.append(chance.choice(texts).upper())
        if n % 6 == 0:
            pages.append(f"Error {n}")
    pages = [{"url": f"https://example.com/{n}", "text": text} for n, text in enumerate(pages)]
    put("crawl/0.jsonl", shown + jsonl(pages[:400]))
    put("crawl/1.jsonl", jsonl(pages[400:]))
    return texts


def save_articles(shown):
    chance = Random(0)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(1, 6))) for _ in range(196)]
    more = [{"id": id, "text": text} for id, text in enumerate([*texts, "rain " * 600], 3)]
    put("articles/0.jsonl", shown + jsonl(more[:90]))
    put("articles/1.jsonl", jsonl(more[90:]))
    return records(shown) + more


def tickets(shown):
    topics = ["I was charged for order", "The app crashes on screen"]
    return records(shown) + [{"id": id, "text": f"{topics[id % 2]} {id}"} for id in range(3, 40)]


class Labeller:
    """An API that labels a text. The first call for some texts meets a fault."""

    def __init__(self, busy=None, broken=None, dropped=None):
        self.faults = {
            busy: Reply({}, 429, {"Retry-After": "1"}),
            broken: Reply({}, 503),
            dropped: DROP,
        }
        #: When each text was sent.
        self.calls = defaultdict(list)

    def __call__(self, request):
        text = request.json["text"]
        self.calls[text].append(time.monotonic())
        if request.headers.get("authorization") != "Bearer hush":
            return Reply({}, 401)
        if not text:
            return Reply({}, 400)
        return self.faults.pop(text, {"label": "billing" if "charged" in text else "bug"})


def save_shards():
    """120 images, of which number 7 is cut short. Image n is grey 2n on the left, else white."""
    from PIL import Image

    Path("shards").mkdir()
    for shard in range(4):
        with tarfile.open(f"shards/train-{shard:03}.tar", "w") as tar:
            for n in range(30 * shard, 30 * shard + 30):
                image = Image.new("RGB" if n % 5 else "L", (96, 64 + n), "white")
                image.paste(Image.new("L", (48, 64 + n), 2 * n))
                image.save(jpeg := io.BytesIO(), "JPEG", quality=100)
                picture = jpeg.getvalue()[: 200 if n == 7 else None]
                for field, content in ("jpg", picture), ("cls", b"%d" % (n % 3)):
                    member = tarfile.TarInfo(f"{n:04}.{field}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
